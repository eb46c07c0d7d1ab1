// Key order, and the options that the manual lists.
#include <arrow/type.h>

#include <fstream>

#include "format/json.h"
#include "format/value.h"
#include "support/testing.h"
#include "table/merge/keys.h"

namespace tarn {
namespace {

Value KeyValue(const Type& type, const Json& json) {
  if (json.is_boolean()) return int64_t{json.get<bool>()};
  if (json.is_number()) return json.get<int64_t>();
  auto text = json.get<std::string>();
  if (type.id == TypeId::kDouble) return std::strtod(text.c_str(), nullptr);
  if (type.id != TypeId::kVarBinary) return text;
  std::string bytes;
  for (size_t i = 0; i < text.size(); i += 2) {
    bytes += static_cast<char>(std::stoi(text.substr(i, 2), nullptr, 16));
  }
  return bytes;
}

TEST(KeysTest, OrderIsJavasAloneAndBeforeAnotherColumn) {
  SKIP_WITHOUT_SHARED("paimon/vectors.json");
  const Json vectors =
      Json::parse(std::ifstream(SharedPath("paimon/vectors.json"))).at("key_order");
  ASSERT_FALSE(vectors.empty());
  for (const Json& vector : vectors) {
    const Type type = Must(ParseType(vector.at("type").get<std::string>()));
    Row rising;
    Row falling;
    for (const Json& value : vector.at("ascending")) {
      if (value.is_null()) continue;  // No key is null.
      rising.push_back(KeyValue(type, value));
      falling.emplace_back(-std::ssize(rising));
    }
    const std::array columns{Must(ToArray(type, rising)),
                             Must(ToArray({TypeId::kBigInt}, falling))};
    for (const size_t width : {1, 2}) {
      const EncodedKeys keys = EncodedKeys::Of(std::span(columns).first(width));
      for (size_t row = 1; row < keys.size(); ++row) {
        EXPECT_LT(keys.Compare(row - 1, keys, row), 0) << ToString(type) << " row " << row;
        EXPECT_LT(Compare(rising[row - 1], rising[row]), 0) << ToString(type) << " row " << row;
      }
    }
  }
}

TEST(OptionsTest, TheManualListsExactlyThoseThatAreHonoured) {
  std::ifstream manual(SourcePath("docs/options.md"));
  std::vector<std::string> listed;
  for (std::string line; std::getline(manual, line);) {
    if (line.starts_with("| `")) listed.push_back(line.substr(3, line.find('`', 3) - 3));
  }
  EXPECT_THAT(listed, testing::UnorderedElementsAreArray(KnownOptions()));
}

}  // namespace
}  // namespace tarn

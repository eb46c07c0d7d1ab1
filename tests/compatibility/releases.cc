#include "compatibility/releases.h"

#include <absl/strings/str_split.h>

#include <cstdlib>
#include <filesystem>
#include <map>

#include "util/text.h"

namespace tarn {
namespace {

namespace fs = std::filesystem;
using testing::IsEmpty;

using LakeFiles = std::map<std::string, std::string>;  // The bytes at each path.

constexpr std::string_view kColdScheme = "s3:/";

std::vector<int64_t> VersionOf(const std::string& release) {
  std::vector<int64_t> numbers;
  for (const std::string_view part : absl::StrSplit(release, '.')) {
    numbers.push_back(ParseInt(part).value_or(INT64_MAX));
  }
  return numbers;
}

void StoreRelease(const LakeFiles& files, const std::string& folder) {
  for (const auto& [path, bytes] : files) {
    const size_t start = path.starts_with(kColdScheme) ? kColdScheme.size() : 0;
    Must(Storage::Default()->PutIfAbsent(folder + path.substr(start), bytes));
  }
}

LakeFiles LoadRelease(const fs::path& folder) {
  LakeFiles files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    const std::string path = entry.path().string().substr(folder.string().size());
    files[Format("{}{}", path.starts_with("/cold/") ? kColdScheme : "", path)] =
        Must(Storage::Default()->Read(entry.path()));
  }
  return files;
}

void TestCopy(const StoredTableTest& test, const LakeFiles& files) {
  const Lake lake;
  for (const auto& [path, bytes] : files) {
    Must(lake.memory->Put(path, bytes, Storage::Durability::kDurable));
  }
  {
    const auto table = Must(OpenTable(test.path, lake.runtime()));
    EXPECT_THAT(Must(table->Check()).damage, IsEmpty());
    test.use(lake, *table);
    EXPECT_THAT(Must(table->Check()).damage, IsEmpty());
  }
  ASSERT_OK(DropTable(test.path, lake.runtime()));
  const std::string name = fs::path(test.path).filename();
  for (const auto& [path, bytes] : lake.memory->Files()) {
    EXPECT_THAT(path, testing::Not(testing::ContainsRegex('/' + name + "(/|\\.tarn-)")));
  }
}

}  // namespace

void TestEachRelease(const StoredTableTest& test) {
  const Lake today;
  test.write(today, test.path);
  if (const char* folder = std::getenv("TARN_STORE_TABLES")) {
    StoreRelease(today.memory->Files(), fs::absolute(folder));
  }
  TestCopy(test, today.memory->Files());

  int releases = 0;
  for (const auto& release : fs::directory_iterator(SourcePath("tests/compatibility"))) {
    if (!release.is_directory()) continue;
    if (VersionOf(release.path().filename()) < VersionOf(test.since)) continue;
    SCOPED_TRACE(release.path());
    TestCopy(test, LoadRelease(release.path()));
    ++releases;
  }
  EXPECT_GT(releases, 0) << "no release has stored " << test.path;
}

SchemaPtr DayIdNote() {
  return arrow::schema({arrow::field("day", arrow::int32()), arrow::field("id", arrow::int64()),
                        arrow::field("note", arrow::utf8())});
}

}  // namespace tarn

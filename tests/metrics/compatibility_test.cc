// Every version must open, whole, the tables in tests/compatibility/. Never change those. When a
// format changes, add a folder: run this program with --gtest_also_run_disabled_tests.
#include <filesystem>
#include <fstream>

#include "logical/fixture.h"
#include "tarn/lookup.h"
#include "tarn/stream.h"

namespace tarn::logical {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr std::string_view kColdScheme = "s3:/";

SchemaPtr StoredSchema() {
  return arrow::schema({arrow::field("day", arrow::int32()), arrow::field("id", arrow::int64()),
                        arrow::field("note", arrow::utf8())});
}

TEST(CompatibilityTest, DISABLED_WritesTodaysTables) {
  const Lake lake;
  const TableDefinition definition{
      StoredSchema(), {"day", "id"}, {"day"}, {{"tarn.offload.path", "s3://cold/tier"}}};
  const auto keyed = Must(Table::Create("/lake/keyed", definition, lake.runtime()));
  Must(
      keyed->Upsert(BatchOf(StoredSchema(), R"([[1, 1, "old"], [1, 2, "cold"], [2, 3, "gone"]])")));
  Must(keyed->AddTag("first", ""));
  Must(keyed->maintenance()->Compact({}));
  Must(keyed->Follow({.from = "latest", .consumer = "billing"}));
  const std::array kinds{RowKind::kInsert, RowKind::kDelete};
  Must(keyed->Write(BatchOf(StoredSchema(), R"([[1, 1, "hot"], [2, 3, null]])"), kinds));
  Must(keyed->maintenance()->Run({}));

  const auto tables = lake.Open();
  SampleBatch samples;
  Must(samples.AddSeries("up", std::array{Label{"job", "api"}}));
  samples.AddSample(1000, 0.5);
  Must(tables->WriteSamples(samples));
  const BatchPtr rows = BatchOf(StoredSchema(), R"([[1, -7, "kept"]])");
  Must(WriteTo(*tables, {{"acme", rows, {"day", "id"}}, {"dropped", rows, {"id"}}}));
  Must(tables->Drop("dropped"));

  for (const auto& [path, bytes] : lake.memory->Files()) {
    const fs::path file = SourcePath("tests/compatibility/new") +
                          path.substr(path.starts_with(kColdScheme) ? kColdScheme.size() : 0);
    create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << bytes;
  }
}

void Load(const fs::path& folder, MemoryStorage& memory) {
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    const std::string path = entry.path().string().substr(folder.string().size());
    Must(memory.Put(Format("{}{}", path.starts_with("/cold/") ? kColdScheme : "", path),
                    Must(Storage::Default()->Read(entry.path())), Storage::Durability::kDurable));
  }
}

void ExpectKeyedTableIsWhole(const Lake& lake) {
  const auto keyed = Must(Table::Open("/lake/keyed", lake.runtime()));
  EXPECT_THAT(Must(keyed->Check()).damage, IsEmpty());
  EXPECT_EQ(Must(keyed->Summarize()).cold_files, 2);
  EXPECT_THAT(Lines(Must(keyed->Scan({}))), ElementsAre("1|1|hot", "1|2|cold"));
  EXPECT_EQ(Must(keyed->Count({.at = "first"})), 3);
  LookupRow row;
  EXPECT_TRUE(Must(Must(keyed->NewLookup({}))->Get({int64_t{1}, int64_t{2}}, row)));
  const auto stream = Must(keyed->Follow({.consumer = "billing", .until_end = true}));
  EXPECT_THAT(Lines([&] { return Must(stream->Next()).rows; }),
              testing::UnorderedElementsAre("1|1|hot", "2|3|null"));
  for (const ServiceReport& report : Must(keyed->maintenance()->Run({}))) {
    EXPECT_OK(report.error);
    EXPECT_FALSE(report.enabled && report.full) << report.reason;
  }
}

void ExpectLogicalTablesAreWhole(const Lake& lake) {
  const auto tables = lake.Open();
  EXPECT_THAT(Must(tables->physical()->Check()).damage, IsEmpty());
  EXPECT_THAT(NamesIn(*tables), ElementsAre("acme", "up"));
  EXPECT_THAT(RowsIn(*tables, "up", {.columns = {"job", "__value"}}), ElementsAre("api|0.5"));
  Must(WriteTo(*tables, {{"acme", BatchOf(StoredSchema(), R"([[1, -7, "replaced"]])")}}));
  Maintain(*tables);
  EXPECT_THAT(RowsIn(*tables, "acme"), ElementsAre("1|-7|replaced"));
  EXPECT_EQ(Must(tables->physical()->Count({})), 2);
}

TEST(CompatibilityTest, OpensTheTablesOfEveryVersion) {
  int versions = 0;
  for (const auto& version : fs::directory_iterator(SourcePath("tests/compatibility"))) {
    SCOPED_TRACE(version.path());
    const Lake lake;
    Load(version.path(), *lake.memory);
    ExpectKeyedTableIsWhole(lake);
    ExpectLogicalTablesAreWhole(lake);
    ASSERT_OK(Table::Drop("/lake/keyed", lake.runtime()));
    EXPECT_THAT(Must(lake.memory->List("s3://cold/tier")), IsEmpty());
    ++versions;
  }
  EXPECT_GT(versions, 0);
}

}  // namespace
}  // namespace tarn::logical

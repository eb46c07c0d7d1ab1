// A logical table is a range of the physical keys, which the other tables do not disturb.
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>

#include "logical/fixture.h"
#include "tarn/lookup.h"

namespace tarn::logical {
namespace {

using testing::ElementsAre;
using P = Predicate;

class LogicalScopeTest : public testing::Test {
 protected:
  LogicalScopeTest() {
    for (const char* name : {"a", "b", "c"}) {
      Must(WriteTo(*tables_, {HostRows(name, schema_, R"([["h1", 1], ["h2", 2]])")}));
    }
  }

  // By another path, so that this process's lookups are not told of its commits.
  std::shared_ptr<LogicalTables> AsAnotherProcess() const {
    std::filesystem::create_directory_symlink(folder_ / "t", folder_ / "link");
    return Must(LogicalTables::Open(folder_ / "link", {.cache_directory = folder_ / "cache"}));
  }

  // Through a handle of its own. It asks storage only when it is told to.
  std::shared_ptr<Lookup> LookupIn(std::string_view name, LookupOptions options = {}) const {
    options.refresh_interval = std::chrono::hours(1);
    return Must(
        Must(OpenTable(Format("{}/t#{}", folder_.path(), name), runtime_))->NewLookup(options));
  }

  // A host's row, such as "h1|1", or "absent".
  static std::string Get(Lookup& lookup, std::string_view host) {
    LookupRow row;
    return Must(lookup.Get({host}, row)) ? Lines(Must(row.ToBatch()))[0] : "absent";
  }

  int64_t SnapshotRequests() const { return spy_->Counts("/snapshot").calls; }

  const SchemaPtr schema_ = HostAnd("value", arrow::int64());
  TempDir folder_;
  std::shared_ptr<SpyStorage> spy_ = SpyStorage::Make(Storage::Default());
  Runtime runtime_{.storage = spy_, .cache_directory = folder_ / "cache"};
  std::shared_ptr<LogicalTables> tables_ =
      Must(LogicalTables::OpenOrCreate(folder_ / "t", {{"write-only", "true"}}, runtime_));
};

TEST_F(LogicalScopeTest, ASyncIsNotStarvedByWritesToTheTablesAroundIt) {
  const auto writer = Must(Must(tables_->OpenLogical("b"))->NewWriter({.sync = true}));
  ASSERT_OK(writer->Write(BatchOf(schema_, R"([["h2", 2], ["h3", 3]])"), {}));
  // Each attempt is overtaken by a file whose range of keys includes those of b.
  spy_->Before([&, other = AsAnotherProcess()](const StorageCall& call) {
    if (call.op != StorageOp::kCreate || !call.path.ends_with(".parquet")) return Status::OK();
    return WriteTo(*other, {HostRows("a", schema_, R"([["h1", 7]])"),
                            HostRows("c", schema_, R"([["h1", 7]])")})
        .status();
  });
  const CommitSummary summary = Must(writer->Commit());
  spy_->Reset();
  EXPECT_EQ(summary.inserted, 1);
  EXPECT_EQ(summary.deleted, 1);
  EXPECT_THAT(RowsIn(*tables_, "b"), ElementsAre("h2|2", "h3|3"));
  EXPECT_THAT(RowsIn(*tables_, "c"), ElementsAre("h1|7", "h2|2"));
}

TEST_F(LogicalScopeTest, AConditionalWriteFailsOnlyForAChangeToItsOwnTable) {
  const auto b = Must(tables_->OpenLogical("b"));
  const auto write_since = [&](int64_t snapshot) {
    const auto writer = Must(b->NewWriter({.if_unchanged_since = snapshot}));
    Must(writer->Write(BatchOf(schema_, R"([["h1", 5]])"), {}));
    return writer->Commit();
  };
  const LogicalRows of_a = HostRows("a", schema_, R"([["h9", 9]])");
  const LogicalRows of_c = HostRows("c", schema_, R"([["h9", 9]])");
  LogicalRows delete_in_b = HostRows("b", schema_, R"([["h2", null]])");
  delete_in_b.kinds = {RowKind::kDelete};

  const int64_t start = Must(b->LatestSnapshot());
  Must(WriteTo(*tables_, {of_a, of_c}));
  const int64_t written = Must(write_since(start)).snapshot;
  Must(WriteTo(*tables_, {of_a, delete_in_b, of_c}));
  Must(WriteTo(*tables_, {of_a}));
  EXPECT_ERROR(write_since(written), kConflict, "has changed since");
  EXPECT_THAT(RowsIn(*tables_, "b"), ElementsAre("h1|5"));
}

TEST_F(LogicalScopeTest, MoreOpenTablesAddNothingToACommit) {
  std::vector<std::shared_ptr<Lookup>> lookups;
  const auto requests_with = [&](size_t open) {
    while (lookups.size() < open) lookups.push_back(LookupIn(lookups.size() % 2 == 0 ? "a" : "b"));
    for (int round = 0; round < 2; ++round) {  // The first makes them busy.
      spy_->Reset();
      Must(WriteTo(*tables_, {HostRows("c", schema_, R"([["h1", 3]])")}));
      for (const auto& lookup : lookups) EXPECT_EQ(Get(*lookup, "h1"), "h1|1");
    }
    return SnapshotRequests();
  };
  const int64_t with_one = requests_with(1);
  EXPECT_LE(requests_with(50), with_one + 10);  // A commit skips lookups that it finds idle.
}

TEST_F(LogicalScopeTest, OneRefreshServesAllOpenTables) {
  const auto a = LookupIn("a");
  const auto b = LookupIn("b");
  const auto other = AsAnotherProcess();
  Must(WriteTo(*other, {HostRows("b", schema_, R"([["h1", 8]])")}));
  EXPECT_EQ(Get(*b, "h1"), "h1|1");
  Must(a->Refresh());
  spy_->Reset();
  EXPECT_EQ(Get(*b, "h1"), "h1|8");
  EXPECT_EQ(SnapshotRequests(), 0);
  EXPECT_EQ(b->stats().hits, 2);
  EXPECT_EQ(a->stats().hits, 0);

  ASSERT_OK(Must(other->OpenLogical("b"))->Alter({.add = {arrow::field("note", arrow::utf8())}}));
  Must(a->Refresh());
  EXPECT_EQ(Get(*b, "h1"), "h1|8|null");
  EXPECT_EQ(Get(*a, "h1"), "h1|1");
  Must(other->Drop("b"));
  Must(a->Refresh());
  EXPECT_ERROR(b->Find({ArrayOf(arrow::utf8(), R"(["h1"])")}), kNotFound, "dropped");
}

TEST_F(LogicalScopeTest, LookupsSeeThisProcessesChangeOfColumnsAtOnce) {
  const auto now = LookupIn("a");
  const auto past = LookupIn("a", {.at = "1"});
  const auto by_value = LookupIn("a", {.by = {"value"}});
  Must(WriteTo(*tables_, {HostRows("a", HostAnd("note", arrow::utf8()), R"([["h2", "x"]])")}));
  EXPECT_EQ(Get(*now, "h2"), "h2|null|x");
  EXPECT_EQ(Get(*past, "h2"), "h2|2|null");
  EXPECT_THAT(Lines(Must(by_value->Find({ArrayOf(arrow::int64(), "[1]")})).rows),
              ElementsAre("h1|1|null"));
  EXPECT_THAT(RowsIn(*tables_, "a", {.where = "note IS NULL", .at = "1"}),
              ElementsAre("h1|1|null", "h2|2|null"));

  ASSERT_OK(Must(tables_->OpenLogical("a"))->Alter({.drop = {"value"}}));
  LookupRow row;
  EXPECT_EQ(Must(now->ProbeOne({{"h2"}}, row, Lookup::Wait::kNo)), Lookup::Outcome::kPending);
  EXPECT_EQ(Get(*now, "h2"), "h2|x");
  ASSERT_OK(DropTable(folder_ / "t", runtime_));
  EXPECT_ERROR(now->Refresh(), kNotFound, "dropped");
  EXPECT_ERROR(now->Get({"h2"}, row), kNotFound, "dropped");
}

TEST_F(LogicalScopeTest, PresentKeysAreAnsweredInAnOutageThatFollowsAnotherTablesCreation) {
  const auto a = LookupIn("a");
  const auto b = LookupIn("b");
  ASSERT_OK(b->Warm());
  Must(AsAnotherProcess()->Create("new", {schema_, {"host"}}));
  Must(a->Refresh());
  spy_->FailCall(1, Fault::kLasting);
  EXPECT_EQ(Get(*b, "h1"), "h1|1");
  EXPECT_ERROR(a->Refresh(), kIo, "");
  const int64_t requests = SnapshotRequests();
  EXPECT_EQ(Get(*b, "h1"), "h1|1");
  EXPECT_EQ(SnapshotRequests(), requests);
  LookupRow row;
  EXPECT_ERROR(b->Get({"h7"}, row), kIo, "cannot refresh");
}

TEST_F(LogicalScopeTest, AForkedChildHasItsOwnRefresher) {
  const auto a = LookupIn("a");
  Must(WriteTo(*AsAnotherProcess(), {HostRows("a", schema_, R"([["h1", 8]])")}));
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(Get(*a, "h1") == "h1|8" ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(Get(*a, "h1"), "h1|1");
}

TEST_F(LogicalScopeTest, APredicateAppliesToItsOwnColumnsAndRows) {
  const auto b = Must(tables_->OpenLogical("b"));
  Must(b->Upsert(BatchOf(schema_, R"([["h3", 3], ["x", 4]])")));
  const P on_tag = P::StartsWith("host", "h");
  const ScanOptions options{.columns = {"value"}, .where = "value > 1", .predicate = on_tag};
  EXPECT_THAT(RowsIn(*tables_, "b", options), ElementsAre("2", "3"));
  EXPECT_EQ(Must(b->Count(options)), 2);
  EXPECT_EQ(Must(b->Count({.predicate = P::Compare("value", P::kLess, 4)})), 3);
  EXPECT_THAT(RowsIn(*tables_, "b", {.where = "host > 'h1'", .limit = 1}), ElementsAre("h2|2"));
  const auto lookup = LookupIn("b", {.predicate = on_tag});
  EXPECT_EQ(Get(*lookup, "h3"), "h3|3");
  EXPECT_EQ(Get(*lookup, "x"), "absent");

  const std::vector<std::string> splits = Must(b->PlanSplits(options));
  ASSERT_EQ(splits.size(), 1);
  EXPECT_THAT(Lines(Must(b->ScanSplit(splits[0]))), ElementsAre("2", "3"));
  EXPECT_ERROR(Must(tables_->OpenLogical("a"))->ScanSplit(splits[0]), kInvalid, "this table's");
  EXPECT_ERROR(tables_->physical()->ScanSplit(splits[0]), kInvalid, "this table's");
}

}  // namespace
}  // namespace tarn::logical

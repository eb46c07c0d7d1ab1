// Each storage call of a round fails in turn, in each way. The rows never change, every snapshot
// that is left stays whole, and later rounds finish the work and leave no stray file.
#include "support/maintained_table.h"
#include "table/write/conform.h"
#include "table/write/table_writer.h"

namespace tarn {
namespace {

using testing::IsEmpty;

class ServiceFaultTest : public testing::TestWithParam<Fault> {
 protected:
  static MaintainedTable::Settings Settings(MaintainedTable::Settings more) {
    more.insert({{"snapshot.num-retained.min", "1"}, {"num-sorted-run.compaction-trigger", "2"}});
    return more;
  }

  // `after` is what the table holds once the service is done.
  static void Sweep(MaintainedTable& table, Service service,
                    const std::vector<std::string>& after) {
    const std::vector<std::string> before = table.Scan();
    table.memory().LosePower();  // Or a loss further on would undo hints of the set-up.
    const auto start = table.memory().Clone();
    const int64_t start_ms = table.NowMs();
    const auto random = Random::Seeded(1);
    const bool dies = GetParam() == Fault::kLasting || GetParam() == Fault::kLostReplyThenLasting;
    for (int64_t nth = 1; !HasFailure(); ++nth) {
      SCOPED_TRACE(nth);
      table.Restore(*start, start_ms);
      table.spy().FailCall(nth, GetParam());
      const auto reports = table->maintenance()->Run({.only = {service}});
      const Status status = reports.ok() ? reports->at(0).error : reports.status();
      const bool fired = table.spy().fault_fired();
      const bool blames_storage =
          Is(status, ErrorKind::kIo) || Is(status, ErrorKind::kOutcomeUnknown);
      if (!status.ok()) ASSERT_TRUE(fired && blames_storage) << status;
      if (dies || !fired) table.memory().LosePower(nth % 2 == 0 ? random.get() : nullptr);

      table.Restart();
      ASSERT_THAT(table.Scan(), testing::AnyOf(status.ok() ? after : before, after));
      table.Strays();
      if (status.ok()) ASSERT_EQ(table.OwedTasks(service), 0);

      table.Sleep(std::chrono::days(2));
      if (service != Service::kClean) table.Round(service);
      table.Round(Service::kClean, {.full = true});
      ASSERT_EQ(table.OwedTasks(service), 0);
      ASSERT_EQ(table.Scan(), after);
      ASSERT_THAT(table.Strays(), IsEmpty());
      if (fired) continue;
      EXPECT_GT(nth, 40);
      break;
    }
  }
};

TEST_P(ServiceFaultTest, Compaction) {
  MaintainedTable table(Settings({}));
  table.Write(0, 0, 2);
  table.Write(0, 0, 2);
  Sweep(table, Service::kCompact, table.Expected());
}

TEST_P(ServiceFaultTest, Clustering) {
  MaintainedTable table(Settings({{"clustering.columns", "id,value"}}), /*keyed=*/false);
  table.AddRuns(0, 2);
  Sweep(table, Service::kCluster, table.Expected());
}

TEST_P(ServiceFaultTest, Expiry) {
  MaintainedTable table(Settings({{"snapshot.num-retained.max", "1"},
                                  {"changelog-producer", "input"},
                                  {"partition.expiration-time", "30 d"},
                                  {"partition.timestamp-formatter", "yyyyMMdd"}}));
  table.Write(0, 0);
  Must(table->AddTag("first", ""));
  table.Write(0, 0);
  const std::vector<std::string> after = table.Expected();
  table.Round(Service::kCompact);
  table.Write(19991231, 0);
  Sweep(table, Service::kClean, after);
}

// Writes as an import into very many partitions does, with its entries in manifests.
Result<Written> WriteSpilling(const MaintainedTable& table, const BatchPtr& rows) {
  ARROW_ASSIGN_OR_RAISE(const auto store,
                        TableStore::Open(MaintainedTable::kRoot, table.WatchedRuntime()));
  ARROW_ASSIGN_OR_RAISE(const TableView view, CurrentView(store));
  ARROW_ASSIGN_OR_RAISE(TableWriter writer, TableWriter::Make(view, {.most_buckets = 2}));
  ARROW_RETURN_NOT_OK(writer.Add(Must(Conform(*view.layout, rows, {}))));
  return writer.Commit();
}

TEST_P(ServiceFaultTest, SpillingWrite) {
  MaintainedTable table(Settings({}));
  table.Write(0, 0, 2);
  table.memory().LosePower();
  const auto start = table.memory().Clone();
  const auto before = table.Expected();
  const BatchPtr rows = table.NewRows(0, 0, 3);
  table.Expect(rows);
  for (int64_t nth = 1; nth == 1 || table.spy().fault_fired(); ++nth) {
    SCOPED_TRACE(nth);
    table.Restore(*start, table.NowMs());
    table.spy().FailCall(nth, GetParam());
    const bool written = WriteSpilling(table, rows).ok();
    table.memory().LosePower();
    ASSERT_THAT(table.Scan(),
                testing::AnyOf(written ? table.Expected() : before, table.Expected()));
    table.Sleep(std::chrono::days(2));
    Must(Must(table.Other()->maintenance()->Run({.only = {Service::kClean}, .full = true}))[0]
             .error);
    ASSERT_THAT(table.Strays(), IsEmpty());
  }
}

TEST(SpillingWriteTest, WinsOverARivalThatCommitsFirst) {
  MaintainedTable table({{"changelog-producer", "input"}, {"bucket", "1"}});
  table.Write(0, 0, 2);
  const auto start = table.memory().Clone();
  const BatchPtr rival = table.NewRows(3, 0);
  const BatchPtr rows = table.NewRows(0, 0, 5);
  table.Expect(rows);
  for (int64_t nth = 1; nth == 1 || table.Latest() > 2; ++nth) {
    SCOPED_TRACE(nth);
    table.Restore(*start, table.NowMs());
    table.spy().Reset();
    table.spy().Before([&](const StorageCall& call) {
      if (call.number != nth || table.Latest() > 1) return Status::OK();
      Must(table.Other()->Upsert(rival));
      return table.Other()->Upsert(rival).status();
    });
    const Written written = Must(WriteSpilling(table, rows));
    ASSERT_EQ(written.summary.files, 5);
    ASSERT_EQ(written.buckets.size(), 5);
    const auto store = table.Store();
    const SnapshotPtr snapshot = Must(store->history().Latest());
    ASSERT_EQ(Must(store->manifests().ReadList(snapshot->delta)).size(), 3);
    ASSERT_EQ(snapshot->delta_records, 5);
    ASSERT_EQ(snapshot->changelog_records, 5);
    ASSERT_EQ(table.Scan(), table.Expected());
    ASSERT_THAT(table.Strays(), IsEmpty());
  }
}

std::string NameOfFault(const testing::TestParamInfo<Fault>& info) {
  constexpr std::array kNames = {"Once", "Lasting", "LostReply", "LostReplyThenLasting"};
  return kNames.at(static_cast<size_t>(info.param));
}

INSTANTIATE_TEST_SUITE_P(, ServiceFaultTest,
                         testing::Values(Fault::kOnce, Fault::kLasting, Fault::kLostReply,
                                         Fault::kLostReplyThenLasting),
                         NameOfFault);

}  // namespace
}  // namespace tarn

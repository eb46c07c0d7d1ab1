// Rollback, rescale, purge and copy beside a writer and a maintainer, against a plain map: in
// seeded runs, and with every storage call failing in turn. TARN_SEEDS=FIRST:COUNT runs other
// seeds.
#include <arrow/array/array_primitive.h>
#include <arrow/record_batch.h>

#include <algorithm>

#include "support/manual_runtime.h"
#include "support/seeds.h"
#include "support/strays.h"
#include "support/table_model.h"
#include "tarn/lookup.h"
#include "tarn/maintenance.h"
#include "tarn/stream.h"

namespace tarn {
namespace {

enum class TableAction : uint8_t {
  kWrite,
  kMaintain,
  kCompact,
  kRollback,
  kRescale,
  kPurge,
  kCopy
};
constexpr std::array kTableActionNames = {"write",   "maintain", "compact", "rollback",
                                          "rescale", "purge",    "copy"};

// Lets a consumer run while a purge waits for it.
class ClockWithErrand final : public Clock {
 public:
  int64_t NowMs() override { return now_ms; }
  void Sleep(std::chrono::milliseconds duration) override {
    now_ms += duration.count();
    if (errand) errand();
  }

  int64_t now_ms = 1'700'000'000'000;
  std::function<void()> errand;
};

class RestoringWorld {
 public:
  explicit RestoringWorld(uint64_t seed) : random_(seed), source_(random_), model_(source_) {
    memory_ = MemoryStorage::Make(clock_);
    Must(Table::Create(kRoot, model_.definition(), RuntimeOn(memory_)));
    Start();
    Follow();
    while (states_.size() < 3) Must(Act(processes_[0], TableAction::kWrite));
    Follow();
  }

  // The same table on a copy of its storage, in other processes.
  RestoringWorld(const RestoringWorld& other, uint64_t seed)
      : random_(seed),
        source_(other.source_),
        model_(other.model_),
        states_(other.states_),
        clock_(other.clock_),
        memory_(other.memory_->Clone()),
        replica_(other.replica_) {
    Start();
  }

  ~RestoringWorld() {
    clock_->errand = nullptr;
    lookup_.reset();
    reader_tasks_->RunAll();
  }

  const std::map<std::string, std::string>& options() const { return model_.definition().options; }

  // One process acts. At one of its storage calls the other may overtake it, or it may fail.
  void Step() {
    const size_t who = random_() % 2;
    const auto action = static_cast<TableAction>(OneIn(3) ? random_() % 3 : 3 + (random_() % 4));
    const auto call = static_cast<int64_t>(1 + (random_() % (OneIn(2) ? 60 : 250)));
    story_ += Format("\n{}:", who);
    if (OneIn(4)) {
      ActWithFault(processes_[who], action, call, static_cast<Fault>(random_() % 4));
    } else {
      ActBesideOther(who, action, OneIn(3) ? 0 : call);
    }
    ExpectAllAgree();
    if (OneIn(2)) Must(Act(processes_[who], TableAction::kWrite));
    if (OneIn(10)) MoveTag();
    clock_->now_ms += OneIn(8) ? 2 * 3600 * 1000 : 10;
  }

  // False once the action makes fewer calls than that.
  bool FailAt(TableAction action, int64_t call, Fault fault) {
    const bool fired = ActWithFault(processes_[0], action, call, fault);
    ExpectAllAgree();
    if (fired && call % 8 == 0) {
      EXPECT_OK(Act(processes_[0], action)) << "when it is run again";
      ExpectNothingLeftOver();
    }
    return fired;
  }

  void ExpectNothingLeftOver() {
    story_ += "\nclean up";
    Must(Act(processes_[0], TableAction::kWrite));
    ExpectAllAgree();
    for (int round = 0; round < 2; ++round) {
      clock_->now_ms += 48 * 3600 * 1000;
      Follow();
      ASSERT_OK(Maintain(*reader_, {.full = true}));
    }
    ExpectAllAgree();
    EXPECT_THAT(Strays(), testing::IsEmpty());
  }

  std::string Story() const {
    std::string story = model_.definition().partition_by.empty() ? "" : "partitioned ";
    for (const auto& [name, value] : options()) story += Format("{}={} ", name, value);
    return story + story_;
  }

 private:
  static constexpr const char* kRoot = "/lake/t";
  static constexpr const char* kBackup = "s3://backup/t";

  struct Process {
    std::shared_ptr<SpyStorage> faults;
    std::shared_ptr<Table> table;
    std::function<void()> on_commit;  // What its next change of rows does to the model.
  };

  bool OneIn(int count) { return random_() % count == 0; }

  Runtime RuntimeOn(std::shared_ptr<Storage> storage,
                    std::shared_ptr<Executor> io_executor = Executor::Inline()) {
    return {std::move(storage),
            clock_,
            Random::Seeded(random_()),
            Executor::Inline(),
            cache_.path(),
            std::move(io_executor),
            timer_};
  }

  void Start() {
    for (Process& process : processes_) Restart(process);
    reader_ = Must(Table::Open(kRoot, RuntimeOn(memory_, reader_tasks_)));
  }

  // The model changes at the instant when storage takes a snapshot, whatever its maker is told.
  void Restart(Process& process) {
    const auto witness = SpyStorage::Make(memory_);
    witness->After([this, &process](const StorageCall& call) {
      const int64_t id = std::ssize(states_) + 1;
      if (call.op == StorageOp::kPutIfAbsent &&
          call.path == Format("{}/snapshot/snapshot-{}", kRoot, id)) {
        story_ += Format(" [{}]", id);
        const bool compacts = Must(memory_->Read(call.path)).find("COMPACT") != std::string::npos;
        if (process.on_commit && !compacts) std::exchange(process.on_commit, nullptr)();
        states_.push_back(model_);
      }
      return Status::OK();
    });
    process.faults = SpyStorage::Make(witness);
    process.table = Must(Table::Open(kRoot, RuntimeOn(process.faults)));
  }

  void ActBesideOther(size_t who, TableAction action, int64_t call) {
    processes_[who].faults->Reset();
    processes_[who].faults->Before([=, this](const StorageCall& now) {
      if (now.number != call) return Status::OK();
      story_ += Format(" (before {}:", now.path);
      overtaken_ = true;
      for (uint64_t acts = 1 + (random_() % 4); acts > 0; --acts) {
        const uint64_t other = OneIn(2) ? 0 : random_() % (action == TableAction::kCopy ? 6 : 7);
        EXPECT_OK(Act(processes_[1 - who], static_cast<TableAction>(other)));
      }
      story_ += ')';
      return Status::OK();
    });
    EXPECT_OK(Act(processes_[who], action));
    processes_[who].faults->Reset();
    overtaken_ = false;
  }

  bool ActWithFault(Process& process, TableAction action, int64_t call, Fault fault) {
    story_ += Format(" fault {} at call {}", static_cast<int>(fault), call);
    process.faults->Reset();
    process.faults->FailCall(call, fault);
    const Status status = Act(process, action);
    const bool fired = process.faults->fault_fired();
    process.faults->Reset();
    if (!fired) EXPECT_OK(status);
    if (!fired) return false;

    memory_->LosePower(Random::Seeded(random_()).get());
    for (Process& each : processes_) Restart(each);
    if (const auto copy = Table::Open(kBackup, RuntimeOn(memory_)); copy.ok()) {
      EXPECT_EQ(RowsOf(**copy), model_.Rows()) << "in a copy that opens";
    }
    std::ignore = Table::Drop(kBackup, RuntimeOn(memory_));
    // Where reads skip level 0, rows whose commit failed late show after the next compaction.
    if (options().contains("deletion-vectors.enabled") || options().contains("ignore-delete")) {
      EXPECT_OK(process.table->maintenance()->Compact({}));
    }
    return true;
  }

  Status Act(Process& process, TableAction action) {
    story_ += Format(" {}", kTableActionNames.at(static_cast<size_t>(action)));
    const Status status = [&] {
      switch (action) {
        case TableAction::kWrite:
          return Write(process);
        case TableAction::kMaintain:
          return Maintain(*process.table, {.full = OneIn(3)});
        case TableAction::kCompact:
          return process.table->maintenance()->Compact({}).status();
        case TableAction::kRollback:
          return Rollback(process);
        case TableAction::kRescale:
          return Rescale(process);
        case TableAction::kPurge:
          return Purge(process);
        default:
          return Copy(process);
      }
    }();
    process.on_commit = nullptr;
    return status;
  }

  Status Write(Process& process) {
    const bool edits = states_.size() >= 3 && OneIn(4);
    const auto operation = edits ? source_.RandomEdit(random_) : source_.RandomWrite(random_);
    if (edits) story_ += ' ' + operation.Text();
    process.on_commit = [this, operation] { model_.Apply(operation); };
    return source_.Run(operation, *process.table).status();
  }

  static Status Maintain(Table& table, const MaintenanceOptions& options) {
    ARROW_ASSIGN_OR_RAISE(const auto reports, table.maintenance()->Run(options));
    for (const ServiceReport& report : reports) ARROW_RETURN_NOT_OK(report.error);
    return Status::OK();
  }

  Status Rollback(Process& process) {
    const std::vector<SnapshotInfo> log = Must(reader_->Log());
    const bool to_tag = tagged_ > 0 && OneIn(2);
    const int64_t id = to_tag ? tagged_ : log[random_() % log.size()].id;
    story_ += Format(" to {}", id);
    process.on_commit = [this, id] { model_ = states_[id - 1]; };
    const auto done = process.table->Rollback(to_tag ? "kept" : std::to_string(id), {});
    if (overtaken_ && Is(done.status(), ErrorKind::kExpired)) return Status::OK();
    ARROW_RETURN_NOT_OK(done);
    if (!overtaken_) EXPECT_EQ(model_.Rows(), states_[id - 1].Rows());
    return Status::OK();
  }

  Status Rescale(Process& process) {
    const auto buckets = static_cast<int64_t>(2 + (2 * (random_() % 2)));
    Follow();
    const auto done = process.table->Rescale(buckets, {});
    if (!model_.keyed() || options().at("bucket") == "-1") {
      if (!process.faults->fault_fired()) EXPECT_ERROR(done, kUnsupported, "bucket=-1");
      return Status::OK();
    }
    ARROW_RETURN_NOT_OK(done);
    if (overtaken_) return Status::OK();
    EXPECT_EQ(Follow(), 0) << "changes from a rescale";
    for (const DataFileInfo& file : Must(reader_->Files(""))) EXPECT_LT(file.bucket, buckets);
    EXPECT_EQ(Must(reader_->Rescale(buckets, {.dry_run = true})).partitions, 0);
    return Status::OK();
  }

  Status Purge(Process& process) {
    const auto errand = std::exchange(clock_->errand, [this] { Follow(); });
    const auto done = process.table->Purge({});
    clock_->errand = errand;
    if (process.faults->fault_fired()) return done.status();
    if (tagged_ > 0) {
      EXPECT_ERROR(done, kConflict, "the tag 'kept'");
    } else if (overtaken_ && !done.ok()) {
      EXPECT_ERROR(done, kConflict, "purge");
    } else if (!overtaken_) {
      ARROW_RETURN_NOT_OK(done);
      EXPECT_EQ(Must(reader_->Summarize()).stored_rows, model_.Rows().size());
      EXPECT_EQ(Must(reader_->Log()).front().id, done->snapshot);
      EXPECT_THAT(Strays(), testing::IsEmpty()) << "after a purge";
    }
    return Status::OK();
  }

  Status Copy(Process& process) {
    ARROW_ASSIGN_OR_RAISE(const CopySummary done,
                          CopyTable(kRoot, kBackup, {}, RuntimeOn(process.faults)));
    const auto alone = SpyStorage::Make(memory_);
    const auto copy = Must(Table::Open(kBackup, RuntimeOn(alone)));
    EXPECT_EQ(RowsOf(*copy), states_[done.snapshot - 1].Rows()) << "in the copy";
    EXPECT_THAT(Must(copy->Check()).damage, testing::IsEmpty());
    EXPECT_EQ(alone->Counts(kBackup).bytes_read, alone->Counts().bytes_read);

    // It can be written and offloaded in its own right.
    TableModel model = states_[done.snapshot - 1];
    const TableModel::Operation write = source_.RandomWrite(random_);
    model.Apply(write);
    EXPECT_OK(model.Run(write, *copy));
    EXPECT_OK(Maintain(*copy, {}));
    EXPECT_EQ(RowsOf(*copy), model.Rows()) << "in the copy, after a write";
    return Table::Drop(kBackup, RuntimeOn(memory_));
  }

  static std::vector<std::string> RowsOf(const Table& table, const std::string& at = "") {
    std::vector<std::string> rows = Lines(Must(table.Scan({.at = at})));
    std::ranges::sort(rows);
    return rows;
  }

  std::vector<std::string> Strays() const {
    std::vector<std::string> strays = UnreferencedFiles(memory_, kRoot);
    std::erase(strays, Format("{}/consumer/consumer-replica", kRoot));
    return strays;
  }

  // Returns the number of changes.
  int Follow() {
    const auto stream = Must(reader_->Follow(
        {.from = "earliest", .consumer = "replica", .mode = ChangeMode::kDiff, .until_end = true}));
    int changes = 0;
    for (ChangeBatch batch = Must(stream->Next()); batch.rows; batch = Must(stream->Next())) {
      for (size_t row = 0; const std::string& line : Lines(batch.rows)) {
        ++changes;
        if (!IsRetraction(batch.kinds[row++])) {
          replica_.insert(line);
        } else if (const auto old = replica_.find(line); old != replica_.end()) {
          replica_.erase(old);
        } else {
          ADD_FAILURE() << "snapshot " << batch.snapshot << " retracts the unknown row " << line;
        }
      }
    }
    Must(stream->Acknowledge());
    return changes;
  }

  void ExpectAllAgree() {
    EXPECT_EQ(RowsOf(*reader_), model_.Rows()) << "by scanning";
    if (tagged_ > 0) EXPECT_EQ(RowsOf(*reader_, "kept"), states_[tagged_ - 1].Rows());
    Follow();
    EXPECT_EQ(std::vector(replica_.begin(), replica_.end()), model_.Rows()) << "by following";
    if (!model_.keyed()) return;

    if (!lookup_) {
      lookup_ = Must(reader_->NewLookup({.cache = OneIn(3) ? CacheMode::kFull : CacheMode::kPartial,
                                         .refresh_interval = std::chrono::milliseconds(0)}));
    }
    if (OneIn(3)) ASSERT_OK(lookup_->Warm());
    const LookupResult result = Must(lookup_->Find(TableModel::AllKeys()));
    std::vector<std::string> found;
    for (int64_t row = 0; const std::string& line : Lines(result.rows)) {
      if (result.found->Value(row++)) found.push_back(line);
    }
    std::ranges::sort(found);
    EXPECT_EQ(found, model_.Rows()) << "by lookup";
    reader_tasks_->RunOne();
  }

  void MoveTag() {
    story_ += " tag";
    if (std::exchange(tagged_, 0) > 0) return Must(reader_->RemoveTag("kept"));
    tagged_ = Must(reader_->AddTag("kept", "")).snapshot.id;
  }

  std::mt19937_64 random_;
  TableModel source_;  // Of new rows; never rolled back, so that no appended row comes twice.
  TableModel model_;
  std::vector<TableModel> states_;  // By snapshot, from 1.
  TempDir cache_;
  const std::shared_ptr<ClockWithErrand> clock_ = std::make_shared<ClockWithErrand>();
  const std::shared_ptr<ManualTimer> timer_ = std::make_shared<ManualTimer>();
  const std::shared_ptr<ManualExecutor> reader_tasks_ = std::make_shared<ManualExecutor>();
  std::shared_ptr<MemoryStorage> memory_;
  std::array<Process, 2> processes_;
  bool overtaken_ = false;
  int64_t tagged_ = 0;
  std::string story_;

  std::shared_ptr<Table> reader_;
  std::shared_ptr<Lookup> lookup_;
  std::multiset<std::string> replica_;
};

TEST(RestoringSimulationTest, ScanLookupAndFollowAgreeWithAPlainMap) {
  const SeedRange seeds = SeedsToRun(80);
  for (uint64_t seed = seeds.first; seed < seeds.end; ++seed) {
    RestoringWorld world(seed);
    try {
      for (int step = 0; step < 6 && !HasFailure(); ++step) world.Step();
      if (!HasFailure()) world.ExpectNothingLeftOver();
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    ASSERT_FALSE(HasFailure()) << "TARN_SEEDS=" << seed << ":1\n" << world.Story();
  }
}

// The first seed whose table has deletion vectors and a cold tier, and keeps its history.
uint64_t SeedOfRichTable(const std::string& buckets) {
  for (uint64_t seed = 1;; ++seed) {
    std::mt19937_64 random(seed);
    auto options = TableModel(random).definition().options;
    if (options["bucket"] == buckets && options["snapshot.num-retained.max"] == "100" &&
        options["deletion-vectors.enabled"] == "true" && !options["tarn.offload.path"].empty() &&
        options["file.format"] == "parquet" && options["target-file-size"] == "128 mb") {
      return seed;
    }
  }
}

class RestoringFaultTest : public testing::TestWithParam<TableAction> {};

TEST_P(RestoringFaultTest, IsAllOrNothingWhereverStorageFails) {
  const RestoringWorld before(SeedOfRichTable(GetParam() == TableAction::kRescale ? "1" : "-1"));
  for (const Fault fault : {Fault::kOnce, Fault::kLostReplyThenLasting}) {
    int64_t call = 1;
    for (bool fired = true; fired; ++call) {
      RestoringWorld world(before, /*seed=*/5);
      fired = world.FailAt(GetParam(), call, fault);
      ASSERT_FALSE(HasFailure()) << world.Story();
    }
    EXPECT_GT(call, 30) << "so few calls cannot have done the work";
  }
}

INSTANTIATE_TEST_SUITE_P(Each, RestoringFaultTest,
                         testing::Values(TableAction::kRollback, TableAction::kRescale,
                                         TableAction::kPurge, TableAction::kCopy),
                         [](const auto& info) {
                           return kTableActionNames.at(static_cast<size_t>(info.param));
                         });

}  // namespace
}  // namespace tarn

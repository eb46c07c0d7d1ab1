// Writers, maintainers, readers and a consumer on simulated storage and time, against a plain map.
// A seed fixes the table's options, every step, every fault and every interleaving.
// TARN_SEEDS=FIRST:COUNT runs other seeds.
#include <arrow/array/array_primitive.h>
#include <arrow/record_batch.h>

#include <algorithm>

#include "format/snapshot.h"
#include "support/cache_damage.h"
#include "support/manual_runtime.h"
#include "support/seeds.h"
#include "support/strays.h"
#include "support/table_model.h"
#include "tarn/lookup.h"
#include "tarn/maintenance.h"
#include "tarn/stream.h"
#include "util/text.h"

namespace tarn {
namespace {

class Simulation {
 public:
  explicit Simulation(uint64_t seed) : random_(seed), model_(random_) {
    Must(Table::Create(kRoot, model_.definition(), RuntimeOn(memory_)));
    for (Process& process : processes_) Restart(process);
    reader_ = Must(Table::Open(kRoot, RuntimeOn(memory_, reader_tasks_)));
  }

  ~Simulation() {
    lookup_.reset();
    reader_tasks_->RunAll();
  }

  void Run(int steps) {
    for (int step = 0; step < steps && !testing::Test::HasFailure(); ++step) {
      Step();
      ExpectScansAgree();
      if (model_.keyed() && OneIn(3)) ExpectLookupsAgree();
      if (OneIn(4)) ExpectReplicaAgrees();
      // The lookup's builds, sweeps and early refreshes.
      for (uint64_t tasks = random_() % 4; tasks > 0; --tasks) reader_tasks_->RunOne();
      timer_->Advance(std::chrono::milliseconds(random_() % 1500));
      if (OneIn(12)) MoveTag();
      if (OneIn(12)) clock_->Sleep(std::chrono::hours(random_() % 30));
    }
    if (!testing::Test::HasFailure()) ExpectNothingLeftOver();
  }

  std::string Story() const {
    std::string story = model_.definition().partition_by.empty() ? "" : "partitioned ";
    for (const auto& [name, value] : model_.definition().options) story += name + '=' + value + ' ';
    return story + story_;
  }

 private:
  static constexpr const char* kRoot = "/lake/t";

  struct Process {
    std::shared_ptr<SpyStorage> faults;
    std::shared_ptr<Table> table;
    std::optional<TableModel::Operation> unpublished;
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

  // The model changes at the instant when storage takes a writer's snapshot, whatever it is told.
  void Restart(Process& process) {
    const auto witness = SpyStorage::Make(memory_);
    witness->After([this, &process](const StorageCall& call) {
      if (call.op != StorageOp::kPutIfAbsent || !call.path.starts_with(snapshot_prefix_)) {
        return Status::OK();
      }
      const int64_t id = std::stoll(call.path.substr(snapshot_prefix_.size()));
      if (id > latest_) {
        latest_ = id;
        story_ += Format(" [{}]", id);
        // An edit may first lift the rows that others have left at level 0.
        const Snapshot snapshot = Must(ParseSnapshot(memory_->Files().at(call.path)));
        if (process.unpublished && snapshot.kind != CommitKind::kCompact) {
          model_.Apply(*process.unpublished);
          process.unpublished.reset();
        }
      }
      return Status::OK();
    });
    process.faults = SpyStorage::Make(witness);
    process.table = Must(Table::Open(kRoot, RuntimeOn(process.faults)));
  }

  Status Write(Process& process, const TableModel::Operation& operation) {
    story_ += ' ' + operation.Text();
    process.unpublished = operation;
    const Result<CommitSummary> summary = model_.Run(operation, *process.table);
    const bool was_published = !std::exchange(process.unpublished, std::nullopt);
    ARROW_RETURN_NOT_OK(summary);
    EXPECT_EQ(summary->committed, was_published);
    // An acknowledged write that made no snapshot must have had no effect to make.
    if (!summary->committed && !interleaved_) model_.Apply(operation);
    return Status::OK();
  }

  static Status Maintain(Table& table, const MaintenanceOptions& options) {
    ARROW_ASSIGN_OR_RAISE(const auto reports, table.maintenance()->Run(options));
    for (const ServiceReport& report : reports) ARROW_RETURN_NOT_OK(report.error);
    return Status::OK();
  }

  Status Act(Process& process) {
    const uint64_t draw = random_() % 14;
    if (draw < 6) return Write(process, model_.RandomWrite(random_));
    if (draw < 11) return Write(process, model_.RandomEdit(random_));
    story_ += draw < 13 ? " maintain" : " compact";
    if (draw < 13) return Maintain(*process.table, {.full = OneIn(4)});
    return process.table->maintenance()->Compact({}).status();
  }

  // One process acts. At one of its storage calls it may be overtaken by the other, or fail, or
  // lose power.
  void Step() {
    const size_t who = random_() % 2;
    Process& process = processes_[who];
    story_ += Format("\n{}:", who);
    process.faults->Reset();
    const auto call = static_cast<int64_t>(1 + (random_() % (OneIn(2) ? 30 : 120)));
    interleaved_ = OneIn(3);
    if (interleaved_) {
      process.faults->Before([=, this](const StorageCall& now) {
        if (now.number != call) return Status::OK();
        story_ += Format(" (before {}:", now.path);
        for (uint64_t acts = 1 + (random_() % 3); acts > 0; --acts)
          EXPECT_OK(Act(processes_[1 - who]));
        story_ += ')';
        return Status::OK();
      });
    } else if (OneIn(3)) {
      const uint64_t fault = random_() % 4;
      story_ += Format(" fault {} at call {}", fault, call);
      process.faults->FailCall(call, static_cast<Fault>(fault));
    }
    const Status status = Act(process);
    const bool faulted = process.faults->fault_fired();
    process.faults->Reset();
    if (!faulted) EXPECT_OK(status);
    if (!faulted && !OneIn(8)) return;

    story_ += " power loss";
    memory_->LosePower(Random::Seeded(random_()).get());
    for (Process& each : processes_) Restart(each);
    // Where reads skip level 0, a write that failed late shows after the next compaction.
    if (!status.ok() && HidesLevel0()) ASSERT_OK(process.table->maintenance()->Compact({}));
  }

  bool HidesLevel0() const {
    const auto& options = model_.definition().options;
    return options.contains("deletion-vectors.enabled") || options.contains("ignore-delete");
  }

  static std::vector<std::string> InOrder(std::vector<std::string> lines) {
    std::ranges::sort(lines);
    return lines;
  }

  std::vector<std::string> Scan(const ScanOptions& options) {
    return InOrder(Lines(Must(reader_->Scan(options))));
  }

  void ExpectScansAgree() {
    EXPECT_EQ(Scan({}), model_.Rows());
    if (!OneIn(3)) return;
    const int least = static_cast<int>(random_() % 25);
    EXPECT_EQ(Scan({.where = Format("a >= {}", least)}), model_.Rows(least));
    EXPECT_EQ(Must(reader_->Count({})), model_.Rows().size());
    if (tagged_) EXPECT_EQ(Scan({.at = "kept"}), *tagged_);
  }

  void ExpectLookupsAgree() {
    if (!lookup_ || OneIn(4)) {
      constexpr auto kBudgets = std::to_array<int64_t>({0, 12 << 10, 1 << 30, 1 << 30});
      lookup_ =
          Must(reader_->NewLookup({.cache = OneIn(3) ? CacheMode::kFull : CacheMode::kPartial,
                                   .refresh_interval = std::chrono::milliseconds(0),
                                   .cache_bytes = kBudgets[random_() % kBudgets.size()],
                                   .memory_bytes = 8 * kBudgets[random_() % kBudgets.size()]}));
    }
    if (OneIn(2)) ASSERT_OK(lookup_->Warm());
    if (OneIn(4)) DamageCachedFile(cache_.path(), random_());
    const LookupResult result = Must(lookup_->Find(TableModel::AllKeys()));
    std::vector<std::string> found;
    for (int64_t row = 0; const std::string& line : Lines(result.rows)) {
      if (result.found->Value(row++)) found.push_back(line);
    }
    EXPECT_EQ(InOrder(found), model_.Rows()) << "by lookup";
  }

  void ExpectReplicaAgrees() {
    const ChangeMode mode = model_.keyed() && OneIn(2) ? ChangeMode::kDiff : ChangeMode::kUpserts;
    const auto stream =
        Must(reader_->Follow({.consumer = "replica", .mode = mode, .until_end = true}));
    for (ChangeBatch batch = Must(stream->Next()); batch.rows; batch = Must(stream->Next())) {
      for (size_t row = 0; const std::string& line : Lines(batch.rows)) {
        const std::string key = line.substr(0, line.find('|', line.find('|') + 1));
        const bool retracts = IsRetraction(batch.kinds[row++]);
        if (mode == ChangeMode::kDiff || !model_.keyed()) {
          EXPECT_EQ(replica_[key], retracts ? line : "") << "in snapshot " << batch.snapshot;
        }
        replica_[key] = retracts ? "" : line;
      }
    }
    ASSERT_OK(stream->Acknowledge());
    followed_ = true;
    std::vector<std::string> rows;
    for (const auto& [key, line] : replica_) {
      if (!line.empty()) rows.push_back(line);
    }
    EXPECT_EQ(InOrder(rows), model_.Rows()) << "by following";
  }

  void MoveTag() {
    story_ += " tag";
    if (tagged_) ASSERT_OK(reader_->RemoveTag("kept"));
    if (latest_ == 0) return;
    ASSERT_OK(reader_->AddTag("kept", ""));
    tagged_ = model_.Rows();
  }

  void ExpectNothingLeftOver() {
    story_ += "\nclean up";
    while (latest_ == 0)
      ASSERT_OK(
          Write(processes_[0], model_.RandomWrite(random_)));  // Until then nothing is an orphan.
    if (followed_) ASSERT_OK(reader_->consumers()->Remove("replica"));
    for (int round = 0; round < 2; ++round) {
      clock_->Sleep(std::chrono::hours(48));
      ASSERT_OK(Maintain(*reader_, {.full = true}));
    }
    ExpectScansAgree();
    EXPECT_THAT(UnreferencedFiles(memory_, kRoot), testing::IsEmpty());
  }

  std::mt19937_64 random_;
  TableModel model_;
  TempDir cache_;
  const std::shared_ptr<FakeClock> clock_ = std::make_shared<FakeClock>();
  const std::shared_ptr<ManualTimer> timer_ = std::make_shared<ManualTimer>();
  const std::shared_ptr<ManualExecutor> reader_tasks_ = std::make_shared<ManualExecutor>();
  const std::shared_ptr<MemoryStorage> memory_ = MemoryStorage::Make(clock_);
  const std::string snapshot_prefix_ = std::string(kRoot) + "/snapshot/snapshot-";
  std::array<Process, 2> processes_;
  int64_t latest_ = 0;
  bool interleaved_ = false;
  std::string story_;

  std::shared_ptr<Table> reader_;
  std::shared_ptr<Lookup> lookup_;
  std::map<std::string, std::string> replica_;  // Rows by key; empty for none.
  bool followed_ = false;
  std::optional<std::vector<std::string>> tagged_;
};

TEST(SimulationTest, ScanLookupAndFollowAgreeWithAPlainMap) {
  const SeedRange seeds = SeedsToRun(160);
  for (uint64_t seed = seeds.first; seed < seeds.end; ++seed) {
    Simulation simulation(seed);
    try {
      simulation.Run(seed % 8 == 0 ? 24 : 8);  // Short runs try more kinds of table.
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    ASSERT_FALSE(HasFailure()) << "TARN_SEEDS=" << seed << ":1\n" << simulation.Story();
  }
}

}  // namespace
}  // namespace tarn

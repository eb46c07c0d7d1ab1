#include "services/row_expiry.h"

#include <algorithm>
#include <chrono>
#include <limits>

#include "format/cast_text.h"
#include "format/stats.h"
#include "services/compact.h"
#include "services/planner.h"
#include "services/restate.h"
#include "services/round.h"
#include "services/runner.h"
#include "services/service_position.h"
#include "table/read/stored_column.h"
#include "table/write/edit_writer.h"
#include "table/write/lift_all.h"
#include "text/print.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr const char* kLifetimeOption = "record-level.expire-time";
constexpr const char* kTimeFieldOption = "record-level.time-field";

// As in Paimon, an integer counts seconds below this, and milliseconds from it on.
constexpr int64_t kLeastMilliseconds = 1'000'000'000'000;
constexpr int64_t kNanosecondsPerMs = 1'000'000;

// When a file without statistics is due: only reading it can tell, and rewriting it gives it some.
constexpr int64_t kDueUnknown = INT64_MIN;

int64_t ClampToInt64(Int128 value) {
  using Limits = std::numeric_limits<int64_t>;
  return static_cast<int64_t>(std::clamp<Int128>(value, Limits::min(), Limits::max()));
}

Int128 DivideDown(Int128 value, int64_t unit) {
  return (value / unit) - (value % unit < 0 ? 1 : 0);
}

// The column that says how old a row is.
class RowTime {
 public:
  static Result<RowTime> Of(const Layout& layout) {
    const Options& options = layout.options;
    if (!options.Has(kTimeFieldOption)) {
      return Invalid("{} needs {}, the column that holds a row's time", kLifetimeOption,
                     kTimeFieldOption);
    }
    ARROW_ASSIGN_OR_RAISE(const Columns column,
                          At(Format("option {}", kTimeFieldOption),
                             layout.Resolve({&options.Text(kTimeFieldOption), 1})));
    const Field& field = layout.schema.fields[column[0]];
    if (field.type.id != TypeId::kInt && field.type.id != TypeId::kBigInt &&
        !IsTimestamp(field.type)) {
      return Invalid("option {}: column {} is {}, but must be a TIMESTAMP, an INT or a BIGINT",
                     kTimeFieldOption, Quote(field.name), ToString(field.type));
    }
    ARROW_ASSIGN_OR_RAISE(const StatsMode mode,
                          ParseStatsMode(options.ForField(field.name, "stats-mode")
                                             .value_or(options.Text("metadata.stats-mode"))));
    if (mode.kind < StatsMode::kTruncate) {
      return Invalid(
          "{} is planned from the least value of {} in each file; set fields.{}.stats-mode=full",
          kLifetimeOption, Quote(field.name), field.name);
    }
    return RowTime(column[0], field);
  }

  int column() const { return column_; }

  // Keeps the rows whose whole second, millisecond or finer unit lies before `time_ms`.
  Predicate Before(int64_t time_ms) const {
    const auto below = [&](int64_t unit_ns) {
      return Predicate::Compare(
          field_.name, Predicate::kLess,
          ClampToInt64(DivideDown(Int128{time_ms} * kNanosecondsPerMs, unit_ns)));
    };
    if (IsTimestamp(field_.type)) return below(NanosecondsPerUnit(field_.type));
    return Predicate::Or(
        {below(UnitOf(0)),
         Predicate::And(
             {Predicate::Compare(field_.name, Predicate::kGreaterOrEqual, kLeastMilliseconds),
              below(kNanosecondsPerMs)})});
  }

  // The first time for which Before() keeps a row with this value.
  int64_t EndMs(int64_t value) const {
    return ClampToInt64(-DivideDown(-(Int128{value} + 1) * UnitOf(value), kNanosecondsPerMs));
  }

 private:
  RowTime(int column, Field field) : column_(column), field_(std::move(field)) {}

  int64_t UnitOf(int64_t value) const {
    if (IsTimestamp(field_.type)) return NanosecondsPerUnit(field_.type);
    return value < kLeastMilliseconds ? 1000 * kNanosecondsPerMs : kNanosecondsPerMs;
  }

  int column_;
  Field field_;
};

// Finds the buckets that are due, and compacts them.
class RowExpiry final : public Strategy {
 public:
  RowExpiry(const TableView& view, RowTime time)
      : Strategy(view),
        time_(std::move(time)),
        lifetime_(view.options().Duration(kLifetimeOption)),
        slack_(std::min<std::chrono::milliseconds>(lifetime_ / 10, std::chrono::days(1))),
        compaction_(MakeCompaction(/*rewrites_compact=*/false)),
        rewrite_(MakeCompaction(/*rewrites_compact=*/true)) {}

  std::string Fingerprint() const override {
    return FingerprintOf(view().options(), {kLifetimeOption, kTimeFieldOption});
  }

  Result<Verdict> Examine(std::span<const Bucket> partition, int64_t now_ms) const override {
    Verdict verdict;
    for (const Bucket& bucket : partition) {
      int64_t due_ms = INT64_MAX;
      for (const FilePtr& file : bucket.files) {
        ARROW_ASSIGN_OR_RAISE(const int64_t file_due_ms, DueMs(bucket.id, *file));
        due_ms = std::min(due_ms, file_due_ms);
      }
      if (due_ms > now_ms) {
        if (due_ms < INT64_MAX) verdict.DueAt(due_ms);
        continue;
      }
      // A bucket that is compact already needs it only once its rows have been deleted.
      const Strategy& strategy = due_ms == kDueUnknown ? *rewrite_ : *compaction_;
      ARROW_ASSIGN_OR_RAISE(Verdict compaction, strategy.Examine({&bucket, 1}, now_ms));
      Work work{.buckets = {bucket}};
      if (!compaction.work.empty()) work = std::move(compaction.work.front());
      work.files = std::ssize(bucket.files);
      work.bytes = TotalBytes(bucket.files);
      work.reason = "remove expired rows";
      verdict.work.push_back(std::move(work));
    }
    return verdict;
  }

  Result<Changes> Execute(const Attempt& attempt, const Work& work) const override {
    return work.detail.empty() ? Changes() : compaction_->Execute(attempt, work);
  }

  Status Commit(const Attempt& attempt, const Changes& changes) const override {
    return compaction_->Commit(attempt, changes);
  }

 private:
  std::unique_ptr<Strategy> MakeCompaction(bool rewrites_compact) const {
    return MakeCompactStrategy(view(), {.extent = CompactionGoal::kEverything,
                                        .lifting = CompactionGoal::kLeaveLevel0,
                                        .rewrites_compact = rewrites_compact});
  }

  Result<int64_t> DueMs(const BucketId& bucket, const DataFileMeta& file) const {
    const Layout& layout = *view().layout;
    const int column = time_.column();
    ARROW_ASSIGN_OR_RAISE(const LayoutPtr written_as, view().store->LayoutOf(file.schema_id));
    if (StoredPosition(layout, *written_as, column) < 0) return INT64_MAX;
    ARROW_ASSIGN_OR_RAISE(const auto stats,
                          std::ranges::count(layout.partition_key, column) > 0
                              ? StatsOfPartition(layout, bucket.partition, file.rows)
                              : StatsOfFile(view(), file));
    if (stats[column].null_count == file.rows) return INT64_MAX;
    const int64_t written_ms = file.creation_time_ms.value_or(0);
    const auto* least = std::get_if<int64_t>(&stats[column].min);
    if (least == nullptr) return kDueUnknown;
    const int64_t due_ms = TimeAfter(time_.EndMs(*least), lifetime_);
    // Where rows expire all the time, a bucket must not be rewritten for each of them.
    const bool was_just_rewritten = file.level > 0 && written_ms < TimeAfter(due_ms, slack_) &&
                                    due_ms < TimeAfter(written_ms, slack_);
    return was_just_rewritten ? TimeAfter(due_ms, slack_) : due_ms;
  }

  const RowTime time_;
  const std::chrono::milliseconds lifetime_;
  const std::chrono::milliseconds slack_;
  const std::unique_ptr<Strategy> compaction_;  // It also executes the work of the next.
  const std::unique_ptr<Strategy> rewrite_;
};

Status DeleteExpiredRows(const TableView& view, const RowTime& time, std::span<const Choice> due,
                         bool dry_run, ServiceReport& report) {
  const int64_t oldest_kept_ms = ClampToInt64(Int128{view.runtime().clock->NowMs()} -
                                              view.options().Duration(kLifetimeOption).count());
  RowEdit edit{.kind = RowEdit::kDelete, .dry_run = dry_run, .precondition = [&] {
                 return CheckNotAltered(view);
               }};
  ARROW_ASSIGN_OR_RAISE(edit.condition.filter,
                        Filter::Bind(time.Before(oldest_kept_ms), view.layout->schema.fields));
  for (const Choice& choice : due) edit.buckets.push_back(choice.bucket);
  std::ranges::sort(edit.buckets);
  ARROW_ASSIGN_OR_RAISE(const Written written, EditWriter(view, std::move(edit)).Commit());
  const CommitSummary& summary = written.summary;
  if (summary.committed && view.layout->lifts_level0) {
    ARROW_RETURN_NOT_OK(LiftLevel0(view, summary.snapshot));
  }
  report.explanation.push_back(
      Format("delete {}{} from before {}", summary.deleted_is_upper_bound ? "at most " : "",
             Counted(summary.deleted, "row"), FormatTimeMs(oldest_kept_ms)));
  return Status::OK();
}

}  // namespace

Status ExpireRows(const TableView& view, const MaintenanceOptions& options,
                  std::optional<int64_t> budget_bytes, ServiceReport& report) {
  // Paimon, too, expires no rows of an append table.
  if (!view.options().Has(kLifetimeOption) || !view.layout->keyed()) return Status::OK();
  ARROW_ASSIGN_OR_RAISE(const RowTime time, RowTime::Of(*view.layout));
  const RowExpiry strategy(view, time);
  ServiceReport own{.service = report.service};
  ARROW_ASSIGN_OR_RAISE(const auto due,
                        ChooseTasks(strategy, kRowExpiryPosition,
                                    {options.full, options.dry_run, budget_bytes}, own));
  report.partitions_examined += own.partitions_examined;
  report.partitions_planned += own.partitions_planned;
  report.partitions_deferred += own.partitions_deferred;
  if (due.empty()) return Status::OK();
  CountTasks(due, report);
  const Status deleted = DeleteExpiredRows(view, time, due, options.dry_run, report);
  if (Is(deleted, ErrorKind::kConflict)) {  // The next round looks again.
    report.tasks_conflicted += std::ssize(due);
    return Status::OK();
  }
  ARROW_RETURN_NOT_OK(deleted);
  if (options.dry_run) return Status::OK();
  report.tasks_committed += std::ssize(due);
  // A compaction that loses a race is due again in the next round.
  RunTasks(strategy, due, {.stop = options.stop}, own);
  return own.error;
}

Status CheckRowExpiryOptions(const Layout& layout) {
  const Options& options = layout.options;
  if (!options.Has(kLifetimeOption)) {
    if (!options.Has(kTimeFieldOption)) return Status::OK();
    return Invalid("{} needs {}, such as '30 d'", kTimeFieldOption, kLifetimeOption);
  }
  if (layout.keyed()) return RowTime::Of(layout).status();
  return Invalid(
      "{} needs a table with a key; in an append table, expire partitions or delete by condition",
      kLifetimeOption);
}

}  // namespace tarn

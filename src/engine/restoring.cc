// The calls of StoredTable that roll back, rescale and purge.
#include "engine/table.h"
#include "services/iceberg.h"
#include "services/purge.h"
#include "services/rescale.h"
#include "services/rollback.h"
#include "table/schema/foreign_options.h"
#include "tarn/cache.h"
#include "util/text.h"

namespace tarn {

Result<RollbackSummary> Table::Rollback(std::string_view /*to*/,
                                        const RollbackOptions& /*options*/) {
  return Unsupported("{} cannot be rolled back", uri());
}

Result<RescaleSummary> Table::Rescale(int64_t /*buckets*/, const RescaleOptions& /*options*/) {
  return Unsupported("{} cannot be rescaled", uri());
}

Result<PurgeSummary> Table::Purge(const PurgeOptions& /*options*/) {
  return Unsupported("{} cannot be purged", uri());
}

Result<SnapshotPtr> StoredTable::SnapshotToRestore(std::string_view when) const {
  if (when.empty()) return Invalid("name the snapshot id, tag or time to roll back to");
  return store_->history().Resolve(when);
}

Status StoredTable::CheckFitsColumns(const TableView& view, const Snapshot& snapshot,
                                     std::string_view when) const {
  ARROW_ASSIGN_OR_RAISE(const LayoutPtr then, store_->LayoutOf(snapshot.schema_id));
  return At(Format("snapshot {} does not fit today's columns", snapshot.id),
            CheckNoneRounded(*this, then->schema, view.layout->schema, when));
}

Result<RollbackSummary> StoredTable::Rollback(std::string_view to, const RollbackOptions& options) {
  WaitForUpkeep();
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr target, SnapshotToRestore(to));
  ARROW_ASSIGN_OR_RAISE(const TableView view, CurrentView(store_));
  ARROW_RETURN_NOT_OK(view.layout->writable);
  if (view.options().Has("tarn.logical.role") &&
      view.options().Text("tarn.logical.role") == "metadata") {
    return Invalid("{} says what the rows of logical tables mean, and cannot be rolled back",
                   uri());
  }
  ARROW_RETURN_NOT_OK(CheckFitsColumns(view, *target, to));
  return RollBack(view, target, options.dry_run);
}

Result<RescaleSummary> StoredTable::Rescale(int64_t buckets, const RescaleOptions& options) {
  constexpr int64_t kMostBuckets = 1 << 16;
  if (buckets < 1 || buckets > kMostBuckets) {
    return Invalid("a table can have 1 to {} buckets, not {}", Grouped(kMostBuckets), buckets);
  }
  WaitForUpkeep();
  ARROW_ASSIGN_OR_RAISE(const TableView view, CurrentView(store_));
  ARROW_RETURN_NOT_OK(view.layout->writable);
  ARROW_RETURN_NOT_OK(CheckOptionsAllow(*view.layout, Operation::kHashKeys));
  if (view.layout->buckets < 0) {
    return Unsupported(
        "{} has no fixed number of buckets to change: it has bucket={}{}; to fix one, import its "
        "rows into a new table",
        uri(), view.layout->buckets, view.layout->keyed() ? ", and adds buckets as it grows" : "");
  }
  // First, so that partitions which begin meanwhile need no rewriting.
  if (!options.dry_run) {
    ARROW_RETURN_NOT_OK(Alter({.set_options = {{"bucket", std::to_string(buckets)}}}));
  }
  Result<RescaleSummary> summary = RescalePartitions(view, static_cast<int32_t>(buckets), options);
  if (!options.dry_run) ShowInIceberg(store_);
  return summary;
}

Result<PurgeSummary> StoredTable::Purge(const PurgeOptions& options) {
  return PurgeErasing(options, nullptr);
}

Result<PurgeSummary> StoredTable::PurgeErasing(const PurgeOptions& options,
                                               const RowEraser& erase) {
  WaitForUpkeep();
  ARROW_ASSIGN_OR_RAISE(const TableView view, CurrentView(store_));
  ARROW_RETURN_NOT_OK(view.layout->writable);
  ARROW_ASSIGN_OR_RAISE(PurgeSummary summary, PurgeStoredFiles(view, options, erase));
  ARROW_ASSIGN_OR_RAISE(const CacheInfo cache, (options.dry_run ? DescribeCache : ClearCache)(
                                                   store_->root(), view.runtime()));
  for (const CacheInfo::TableUse& use : cache.tables) summary.cache_files_deleted += use.files;
  return summary;
}

}  // namespace tarn

// Rolling back one logical table, and what a purge erases for all of them.
#include <absl/container/flat_hash_set.h>
#include <arrow/array/array_base.h>
#include <arrow/record_batch.h>

#include "logical/dropped.h"
#include "logical/tables.h"
#include "util/gather.h"

namespace tarn::logical {
namespace {

// What the metadata has dropped, and the physical table may still hold.
struct DroppedData {
  LiveTables live;
  std::map<std::string, absl::flat_hash_set<int64_t>> ids_by_retired_slot;

  Result<BatchPtr> operator()(const Layout& layout, BatchPtr rows) const {
    const auto id_at = [&](int64_t row) {
      return rows->column_data(kIdPosition)->GetValues<int64_t>(1)[row];
    };
    std::vector<uint32_t> kept;
    for (uint32_t row = 0; row < rows->num_rows(); ++row) {
      if (live.Has(id_at(row))) kept.push_back(row);
    }
    ARROW_ASSIGN_OR_RAISE(rows, KeepRows(rows, kept));

    for (const auto& [slot, ids] : ids_by_retired_slot) {
      const int column = layout.schema.Find(slot);
      if (column < 0) continue;
      const ArrayPtr values = rows->column(column);
      std::vector<RowRef> sources(rows->num_rows());
      bool erases = false;
      for (uint32_t row = 0; row < sources.size(); ++row) {
        const bool is_dropped = values->IsValid(row) && ids.contains(id_at(row));
        if (!is_dropped) sources[row] = {0, row};
        erases |= is_dropped;
      }
      if (!erases) continue;
      ARROW_ASSIGN_OR_RAISE(const ArrayPtr erased, Gather({&values, 1}, sources));
      ARROW_ASSIGN_OR_RAISE(rows, rows->SetColumn(column, rows->schema()->field(column), erased));
    }
    return rows;
  }
};

}  // namespace

Result<RowEraser> EraserOfDroppedData(MetadataStore& metadata) {
  DroppedData dropped;
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, metadata.Latest());
  ARROW_ASSIGN_OR_RAISE(dropped.live, LiveTables::Load(metadata, snapshot));
  ARROW_ASSIGN_OR_RAISE(const auto listed, metadata.List(snapshot));
  std::vector<std::string_view> names;
  for (const LogicalTableInfo& table : listed) names.push_back(table.name);
  ARROW_ASSIGN_OR_RAISE(const auto tables, metadata.Find(snapshot, names));
  for (const DescriptorPtr& table : tables) {
    if (!table) continue;
    for (const std::string& slot : table->retired_slots) {
      dropped.ids_by_retired_slot[slot].insert(table->id);
    }
  }
  if (dropped.live.has_all() && dropped.ids_by_retired_slot.empty()) return RowEraser();
  return RowEraser(std::move(dropped));
}

Result<RollbackSummary> RestoreRows(Table& table, std::string_view when, int64_t snapshot,
                                    bool dry_run) {
  ARROW_ASSIGN_OR_RAISE(const auto rows, table.Scan({.at = std::string(when)}));
  ARROW_ASSIGN_OR_RAISE(const auto writer, table.NewWriter({.sync = true, .dry_run = dry_run}));
  for (const Result<BatchPtr>& batch : *rows) {
    ARROW_RETURN_NOT_OK(batch);
    ARROW_RETURN_NOT_OK(writer->Write(*batch, {}));
  }
  ARROW_ASSIGN_OR_RAISE(const int64_t previous, table.LatestSnapshot());
  ARROW_ASSIGN_OR_RAISE(const CommitSummary commit, writer->Commit());
  return RollbackSummary{.snapshot = commit.snapshot,
                         .committed = commit.committed,
                         .restored_snapshot = snapshot,
                         .previous_snapshot = previous,
                         .rows_changed = commit.inserted + commit.updated + commit.deleted};
}

}  // namespace tarn::logical

// Showing a table with `tarn.iceberg` to Iceberg's readers. These rules keep that right:
//
//  1. The metadata is derived. It is published after a commit and is no part of it, so it can
//     neither fail nor undo one. It names the snapshot that it shows, and the next publisher goes
//     on from there. If it is lost or damaged, it is made again.
//  2. A publisher reads the current version first, and the table's history afterwards. Versions
//     follow each other without a fork (iceberg_folder.h), so they never go backwards.
//  3. Before a snapshot ends, or the files of a tag go, a version that does not list it is current.
//     Later versions list only what that one does, newer snapshots, and those that have a tag.
//
// All of these are thread-safe, and cost nothing for a table without the option.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "table/metadata/store.h"
#include "tarn/iceberg.h"
#include "tarn/table_info.h"

namespace tarn {

struct IcebergRequest {
  /// Follow only the commits and the schema that this handle has seen, and leave tags as they are.
  bool from_memory = false;
  int64_t oldest_snapshot = 0;  ///< List none before it, unless it has a tag.
  /// Publish a version even if nothing has changed. So no publisher that began earlier succeeds.
  bool fence = false;
  bool rebuild = false;  ///< Take nothing from the version before.
};

/// Brings the metadata up to date. kUnsupported if files must be rewritten first, which
/// SwitchOnIceberg() does.
Status PublishIceberg(const std::shared_ptr<TableStore>& store, const IcebergRequest& request = {});

/// PublishIceberg() after a change that stands whatever happens here. A failure is logged.
void ShowInIceberg(const std::shared_ptr<TableStore>& store, const IcebergRequest& request = {});

/// The same for the table at `root`, which is `source` renamed or copied. Metadata holds whole
/// paths.
void ShowMovedInIceberg(TableStore& source, const std::string& root);

/// Nothing for a table without the option. It only reads.
Result<std::optional<IcebergStatus>> IcebergStatusOf(const std::shared_ptr<TableStore>& store);

// In iceberg_switch.cc

/// Before `next` is added as the schema after `view`'s: what a switch would fail on at once.
Status CheckMayApplyIcebergOption(const TableView& view, const Layout& next);

/// For a table that has the option: gives it deletion vectors if it needs them, rewrites the files
/// that Iceberg cannot read, and publishes. Writers may go on. After a failure, call it again.
Status SwitchOnIceberg(const std::shared_ptr<TableStore>& store);

/// Once it has been added: switches on or off, or shows the new columns.
Status ApplyIcebergOption(const std::shared_ptr<TableStore>& store, const Layout& before,
                          const Layout& next);

/// For maintenance: publishes, and finishes a switch or a rewrite if one is owed.
Status CatchUpIceberg(const std::shared_ptr<TableStore>& store);

// In iceberg_check.cc

/// The files of the current version that are missing or damaged. It only reads.
Result<std::vector<CheckReport::Damage>> FindIcebergDamage(
    const std::shared_ptr<TableStore>& store);

/// Makes the metadata again if there are any. A commit notices only those that it has to read.
Status MendIceberg(const std::shared_ptr<TableStore>& store);

// In iceberg_cleaning.cc. Each returns how many files it deleted.

/// Deletes the metadata that only snapshots before `oldest` used, once those have ended under
/// rule 3. Its cost follows what it deletes.
Result<int64_t> ExpireIcebergFiles(const std::shared_ptr<TableStore>& store, int64_t oldest);

/// Lists the folder, and deletes all that no retained snapshot or tag uses. Once the option is off,
/// that is all of Tarn's files there.
Result<int64_t> SweepIcebergFiles(const std::shared_ptr<TableStore>& store);

}  // namespace tarn

// What the option `tarn.iceberg` asks of a table.
#pragma once

#include "table/schema/layout.h"

namespace tarn {

inline constexpr const char* kIcebergOption = "tarn.iceberg";
inline constexpr const char* kIcebergSnapshotsOption = "tarn.iceberg.snapshots";

inline bool HasIceberg(const Layout& layout) { return layout.options.Flag(kIcebergOption); }

/// Whether a key's row may come from several files, which no Iceberg reader would merge.
inline bool MergesOnRead(const Layout& layout) { return layout.keyed() && !layout.hides_level0; }

/// Whether the option is being switched on, and the table has yet to get deletion vectors.
inline bool AwaitsDeletionVectors(const Layout& layout) {
  return MergesOnRead(layout) && !layout.deletion_vectors && HasIceberg(layout);
}

/// kUnsupported, by name, for a column or an option with which the table cannot be shown rightly.
Status CheckIcebergTable(const Layout& layout);

/// Adds to a schema with the option what that implies: microseconds for the timestamps in columns
/// that hold no data yet, from position `first_new` on, and deletion vectors if no column does.
void AddWhatIcebergNeeds(size_t first_new, TableSchema& schema);

}  // namespace tarn

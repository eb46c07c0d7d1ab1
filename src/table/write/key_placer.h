// Cross-partition upsert: finding each written key's place in a table whose key lacks a partition
// column. The rules are Java's:
//  - Under deduplicate a row goes to the partition that it names, and a delete goes to the old one.
//  - Under the other merge engines a row stays in the partition of its key's first row.
//
// Java keeps an index of all keys in each writer. Here the data files are asked, so there is
// nothing to build or to go stale, and any number of writers can work at once.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "table/merge/stream_merge.h"
#include "table/read/bucket.h"

namespace tarn {

/// What the rows are for.
struct Placing {
  enum Kind : uint8_t {
    kUpsert,
    kPatch,      ///< Each row ends with an int32 that says which of `omitted` it lacks.
    kSync,       ///< A key whose last row is a retraction counts as not given.
    kOverwrite,  ///< The same, and they replace their partitions, so no key may be in another.
    kTruncate,   ///< They replace all rows.
    kFind,       ///< They are only keys. Those that have no row are left out.
  };

  Kind kind = kUpsert;
  const std::vector<Columns>* omitted = nullptr;
};

/// Takes rows that name their true partitions, and with dynamic buckets each one's bucket.
using PlacedRows = std::function<Status(const BatchPtr&, std::span<const int32_t> buckets)>;

/// `given` has conformed rows, grouped by the sort key. What it passes on is right for as long as
/// no commit after `snapshot` writes one of their keys.
Status PlaceKeys(const TableView& view, const SnapshotPtr& snapshot, const Placing& placing,
                 GroupStream given, const PlacedRows& take);

}  // namespace tarn

// What a Lookup's options mean under one version of the table's schema.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "lookup/cache_directory.h"
#include "lookup/memory_budget.h"
#include "lookup/row_format.h"
#include "table/filter/filter.h"
#include "table/merge/merger.h"
#include "table/metadata/store.h"
#include "tarn/lookup.h"

namespace tarn {

/// Immutable.
struct LookupPlan {
  static Result<std::shared_ptr<const LookupPlan>> Make(TableView view,
                                                        const LookupOptions& options);

  /// A column of an answer: stored in the row, or else part of the key that found it.
  struct Source {
    const RowFormat::Slot* slot = nullptr;
    int key_part = 0;
  };

  /// Columns to take from the rows found.
  struct Projection {
    Columns columns;
    std::vector<Source> sources;
    SchemaPtr schema;  ///< With every field nullable.
  };

  /// A probe's columns that play one role, as positions in `primary_key`, and their types.
  struct KeyParts {
    std::vector<int> positions;
    std::vector<Type> types;

    arrow::ArrayVector Of(const arrow::ArrayVector& key) const;
  };

  TableView view;
  std::shared_ptr<CacheDirectory> directory;
  MemoryBudget memory;
  bool full_cache = false;
  bool all_partitions = false;  ///< Whether every partition is loaded, not those asked for.
  bool follows = false;         ///< The table, rather than staying at one snapshot.
  LookupShare share;

  Columns key;  ///< What callers give.
  SchemaPtr key_schema;
  /// Whether `key` is less than the primary key: the first columns of the sort key, with all of the
  /// partition key or none of it.
  bool by_prefix = false;
  bool secondary = false;  ///< Whether `key` is neither that nor the primary key.
  Projection output;
  Projection output_and_key;
  Filter filter;
  Projection filter_input;

  // The rest is for keyed tables.

  Columns primary_key;  ///< In the order of `key`, if that has the same columns.
  KeyParts sort_key;
  KeyParts partition_key;
  KeyParts bucket_key;
  /// Whether a key's versions must go through the merger, rather than the newest being its row.
  bool folds = false;
  std::optional<Merger> merger;
  RowFormat format;  ///< Of the merger's columns.
  Projection merger_input;
  Projection both_keys;  ///< The primary key, then the rest of `key`.
  /// The bytes in each column of a key, 0 for text or binary. Empty unless the key is the primary
  /// key, has only such columns and integers, and finds rows that need no filtering.
  std::vector<int> plain_key_widths;

  const Layout& layout() const { return *view.layout; }

  /// Whether this bucket's rows may be cached.
  bool Keeps(const BucketId& bucket) const { return bucket.bucket % share.count == share.index; }

  /// `columns` must be in the key or in `format`. The result is valid while the plan lives.
  Projection Project(Columns columns) const;

  /// Whether the filter leaves room for rows in partitions with these statistics.
  bool MayMatchPartition(std::span<const ColumnStats> stats) const;
};

using PlanPtr = std::shared_ptr<const LookupPlan>;

}  // namespace tarn

// What a table's options say about merging each column.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "table/schema/layout.h"

namespace tarn {

enum class Aggregate : uint8_t {
  kKey,  ///< The same in every version.
  kLastValue,
  kLastNonNull,
  kFirstValue,
  kFirstNonNull,
  kSum,
  kProduct,
  kMin,
  kMax,
  kListAgg,
  kBoolAnd,
  kBoolOr,
  kCollect,
  kMergeMap,
  kNestedUpdate,
  kUnknown,  ///< See ColumnRule::supported.
};

/// Whether it merges the elements of arrays or maps.
inline bool MergesElements(Aggregate function) {
  return function == Aggregate::kCollect || function == Aggregate::kMergeMap ||
         function == Aggregate::kNestedUpdate;
}

/// Whether it builds on every value, so that writing a column's own value again may change it.
/// A null leaves such a column alone.
inline bool Accumulates(Aggregate function) {
  return function == Aggregate::kSum || function == Aggregate::kProduct ||
         function == Aggregate::kListAgg || MergesElements(function);
}

/// The options of `nested_update`. Members are given by position in the element's ROW.
struct NestedRule {
  enum class NullKeys : uint8_t { kMerge, kIgnore, kError };

  Columns key;
  Columns order;  ///< Of two elements with one key, the later one wins unless these are lower.
  NullKeys null_keys = NullKeys::kMerge;
  std::optional<int64_t> count_limit;
};

struct ColumnRule {
  Aggregate function = Aggregate::kLastNonNull;
  /// In a sequence group: whether a function was asked for, or the newest value simply stands.
  bool aggregated = false;
  bool ignores_retractions = false;
  std::string delimiter = ",";
  bool distinct = false;
  NestedRule nested;
  Status supported;  ///< Else what to tell whoever needs the column's versions merged.
  int group = -1;    ///< The sequence group that protects or is ordered by this column.
};

struct SequenceGroup {
  Columns order;
  bool deletes_row = false;  ///< A -D that is new in this group removes the whole row.
};

struct MergeRules {
  /// Refuses, by name, options that contradict each other.
  static Result<MergeRules> Of(const Layout& layout);

  std::vector<ColumnRule> columns;  ///< Empty unless the engine merges column by column.
  std::vector<SequenceGroup> groups;
  bool descending = false;  ///< Of `sequence.field`.
  bool ignores_retractions = false;
  bool delete_removes_row = false;

  /// OK if a row of this kind, -U or -D, can be merged; else what to set.
  Status accepts_update_before;
  Status accepts_delete;
};

}  // namespace tarn

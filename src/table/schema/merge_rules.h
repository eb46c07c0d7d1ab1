// What a table's options say about merging each column.
#pragma once

#include <cstdint>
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
};

struct ColumnRule {
  Aggregate function = Aggregate::kLastNonNull;
  /// In a sequence group: whether a function was asked for, or the newest value simply stands.
  bool aggregated = false;
  bool ignores_retractions = false;
  std::string delimiter = ",";
  bool distinct = false;
  int group = -1;  ///< The sequence group that protects or is ordered by this column.
};

struct SequenceGroup {
  Columns order;
  bool deletes_row = false;  ///< A -D that is new in this group removes the whole row.
};

struct MergeRules {
  /// Refuses, by name, functions that Tarn lacks and options that contradict each other.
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

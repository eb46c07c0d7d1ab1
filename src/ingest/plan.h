// Which of the files' columns goes to which of the table's, and what the table must become.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ingest/source.h"
#include "tarn/table.h"

namespace tarn::ingest {

struct PlanRules {
  bool add_columns = false;
  /// Whether a column that does not hold the new values may be given the type that does.
  std::function<bool(const Field& column, const Type& wider)> may_widen;
  /// The columns got their types from earlier pieces of this input, and so turn to text where the
  /// whole of it would have.
  bool types_were_inferred = false;
  /// More rows will come, so a column that has shown no value waits for one to give it a type.
  bool defer_empty_columns = false;
  /// A file needs no column but the key's, since the others keep their stored values.
  bool keep_missing_columns = false;
};

struct Plan {
  /// The table's columns afterwards: those that it has, then the new ones.
  std::vector<Field> fields;
  size_t existing = 0;
  std::vector<size_t> widened;
  std::vector<std::string> key;
  std::vector<std::string> partition_by;
  std::vector<std::string> deferred;
  /// For each source.
  std::vector<std::vector<Target>> targets;
};

/// `table` has no schema if it is to be created. Changes nothing.
Result<Plan> MakePlan(std::span<const SourcePtr> sources, const TableDefinition& table,
                      const PlanRules& rules, const Settings& settings);

/// Reads those of the targets that might have a bad value, and fails on the first.
Status CheckValuesFit(Source& source, std::vector<Target> targets, const Settings& settings);

}  // namespace tarn::ingest

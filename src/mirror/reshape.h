// Giving a table the columns of its source.
#pragma once

#include <optional>

#include "mirror/source_table.h"
#include "tarn/table.h"

namespace tarn::mirror {

/// A new table's columns and key.
TableDefinition DefinitionFor(const SourceTable& source, const std::set<int>& as_text);

struct Reshaping {
  SchemaChange change;
  /// Why the rows would need a new copy; empty if they would not.
  std::string loss;
  bool needs_other_key = false;  ///< Which no change can give.
};

/// What makes `table`, whose columns `binding` names, fit `source`. A column that is already wide
/// enough stays, and so does one that never was the source's.
Result<Reshaping> PlanReshaping(const TableDefinition& table, const Binding& binding,
                                const SourceTable& source);

}  // namespace tarn::mirror

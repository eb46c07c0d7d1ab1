// Asking PostgreSQL's catalog about a table.
#pragma once

#include <string>

#include "mirror/connection.h"
#include "mirror/source_table.h"

namespace tarn::mirror {

/// The publication of a slot's tables with a key, or of those without. The latter has no updates
/// and deletes, since PostgreSQL would make them fail.
std::string PublicationOf(const std::string& slot, bool has_key);

struct Description {
  SourceTable table;
  Lsn seen_at = 0;               ///< Whatever it shows was committed before this.
  std::string unlogged_columns;  ///< The generated ones that the log lacks, as a list.
  std::string heirs;             ///< The first few tables that inherit from it, likewise.
};

/// If the table cannot be mirrored, the error has the statement that mends that.
Result<Description> Describe(Connection& connection, const TableName& name,
                             const std::string& slot);

}  // namespace tarn::mirror

// Changing the members of nested columns. Users know members by name, and files by id.
#pragma once

#include "format/types.h"
#include "tarn/table.h"

namespace tarn {

/// `changed`, with the ids and descriptions that its members have in `stored`, and ids after
/// `highest_id` for the new ones.
Type WithMembersOf(const Type& stored, Type changed, int32_t& highest_id);

/// Widens(), with members matched by name. The keys of a map cannot change.
bool WidensByName(const Type& from, const Type& to);

/// Turns each added or widened `COLUMN.MEMBER` into a wider type for its nested column, which is
/// one of `columns`. The path passes through arrays and the values of maps. Any other name with a
/// dot stays a column's name.
Result<SchemaChange> ResolveMemberPaths(const arrow::Schema& columns, SchemaChange change);

}  // namespace tarn

// Schemas and their changes as Paimon's REST protocol spells them.
#pragma once

#include <string>

#include "format/json.h"
#include "table/schema/layout.h"

namespace tarn {

/// The text of a schema's file as the protocol's `Schema`. It need not be one that Tarn can read.
Result<Json> RestSchemaOf(std::string_view schema_file);

/// The protocol's `Schema` as a new table's. Options that Tarn does not know are other engines',
/// and are kept. It refuses what Tarn could not write, and any option that names a place.
Result<LayoutPtr> DefineFromRest(const std::string& root, const Json& schema);

/// A column that a change was refused for, because it is missing (kNotFound) or is there already
/// (kAlreadyExists).
using RefusedColumn = std::string;

/// The schema that follows `current` after an array of the protocol's `SchemaChange`, under the
/// rules of ChangeTable() and DefineFromRest().
Result<LayoutPtr> ApplyRestChanges(const Layout& current, const Json& changes, bool has_data,
                                   RefusedColumn& refused);

/// The array of changes that makes `next` of `current`.
Result<Json> RestChangesBetween(const TableSchema& current, const TableSchema& next);

}  // namespace tarn

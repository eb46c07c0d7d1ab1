// What is behind the functions of tarn/logical.h that take `TABLE` or `TABLE#NAME`.
#pragma once

#include "table/metadata/store.h"
#include "tarn/logical.h"

namespace tarn {

/// Where the table with this folder, or this address in a REST catalog, is.
Result<TableLocation> LocateTable(std::string_view table, const Runtime& runtime = {});

/// The plain or physical table at `location`, or one of its logical tables.
Result<std::shared_ptr<Table>> OpenTableAt(TableLocation location,
                                           const std::optional<std::string>& logical_name = {});

/// Also creates the physical table at `uri`, if need be.
Result<std::shared_ptr<Table>> CreateLogical(const std::string& uri, const std::string& name,
                                             TableDefinition definition, const Runtime& runtime);

/// Refuses options that were given for a new table, and that the existing one lacks.
Status CheckHasOptions(const Table& table, const OptionMap& given);

}  // namespace tarn

// tarn::Table over a TableStore.
#pragma once

#include <memory>
#include <string_view>

#include "table/store.h"
#include "tarn/table.h"

namespace tarn {

/// A table with the option `tarn.logical.role` takes rows and column changes only from its owner.
enum class Access : bool { kUser, kOwner };

std::shared_ptr<Table> TableOn(std::shared_ptr<TableStore> store, Access access);

/// The first half of Table::Create().
Result<std::shared_ptr<TableStore>> CreateStore(std::string_view uri,
                                                const TableDefinition& definition,
                                                const Runtime& runtime);

}  // namespace tarn

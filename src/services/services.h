// What the engine asks of the table services.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "table/store.h"
#include "tarn/maintenance.h"

namespace tarn {

std::shared_ptr<Maintenance> MaintenanceOf(std::shared_ptr<TableStore> store);

/// For a writer, after its commit: compacts those of the `written` buckets that are due, merges
/// manifests and expires snapshots. With nothing due it reads a few small files and writes none.
/// Losing a race is no error, and no error undoes the write.
Status MaintainAfterWrite(const TableView& view, std::span<const BucketId> written);

/// Removes a tag, and deletes the files that only it kept.
Status RemoveTag(std::shared_ptr<TableStore> store, std::string_view name);

/// For a table being created or altered: refuses options that the services could not honour.
Status CheckServiceOptions(const Layout& layout);

}  // namespace tarn

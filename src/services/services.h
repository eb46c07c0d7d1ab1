// What the engine asks of the table services.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "table/metadata/store.h"
#include "tarn/maintenance.h"

namespace tarn {

std::shared_ptr<Maintenance> MaintenanceOf(std::shared_ptr<TableStore> store);

// For a writer, after its commits. Losing a race is no error, and no error undoes a write.

/// Compacts those of the `written` buckets that are due, and merges manifests. With nothing due it
/// sends no request.
Status CompactAfterWrites(const TableView& view, std::span<const BucketId> written);

/// Sees to automatic tags. Then expires snapshots, up to `snapshot.expire.limit` for each of the
/// commits.
Status ExpireAfterWrites(const TableView& view, int64_t commits);

/// For a table being created or altered: refuses options that the services could not honour.
Status CheckServiceOptions(const Layout& layout);

}  // namespace tarn

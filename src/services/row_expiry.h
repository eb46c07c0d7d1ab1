// Deleting the rows of a keyed table once `record-level.time-field` is too long ago.
//
// Files' statistics say when a bucket is due, so one that nobody writes costs nothing until then.
// Its expired rows are deleted by condition, which followers see and which spares a row that is
// written again meanwhile. The bucket is then compacted, so that its statistics move on.
#pragma once

#include "table/metadata/store.h"
#include "tarn/maintenance.h"

namespace tarn {

/// A step of cleaning. It does nothing unless the table sets `record-level.expire-time`.
Status ExpireRows(const TableView& view, const MaintenanceOptions& options,
                  std::optional<int64_t> budget_bytes, ServiceReport& report);

Status CheckRowExpiryOptions(const Layout& layout);

}  // namespace tarn

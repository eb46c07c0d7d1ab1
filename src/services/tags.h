// Adding and removing tags: by hand, for each period of time, and when their time is up.
#pragma once

#include <chrono>
#include <optional>
#include <string_view>

#include "table/metadata/store.h"
#include "tarn/maintenance.h"

namespace tarn {

/// The tag is kept for `lifetime`, or else for `tag.default-time-retained`, or else for ever.
Status AddTag(const TableView& view, std::string_view name, Snapshot snapshot,
              std::optional<std::chrono::milliseconds> lifetime = std::nullopt);

/// Also deletes the files that only the tag kept.
Status RemoveTag(const TableView& view, std::string_view name);

/// Honours `tag.automatic-creation`, and removes tags that are too many or too old. Call it before
/// snapshots expire. Without such options it sends no request, unless the round is `full`.
Status MaintainTags(const TableView& view, const MaintenanceOptions& options,
                    ServiceReport& report);

Status CheckTagOptions(const Options& options);

}  // namespace tarn

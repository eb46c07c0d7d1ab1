// Storage that is reached with the credentials that a REST catalog gives out for one table.
#pragma once

#include <memory>

#include "catalog/rest_history.h"
#include "table/schema/options.h"

namespace tarn {

/// The runtime's storage for local paths, and S3 or OSS under the storage token of the table at
/// `root`, which it renews when half of its life is over. `settings` are the catalog's, and may
/// name the endpoint.
Result<std::shared_ptr<Storage>> StorageWithToken(const RestTable& table, std::string_view root,
                                                  const OptionMap& settings,
                                                  const Runtime& runtime);

}  // namespace tarn

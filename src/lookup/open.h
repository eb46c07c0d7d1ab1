// The lookup layer's entry point.
#pragma once

#include <memory>

#include "table/store.h"
#include "tarn/lookup.h"

namespace tarn {

Result<std::shared_ptr<Lookup>> OpenLookup(std::shared_ptr<TableStore> store,
                                           const LookupOptions& options);

}  // namespace tarn

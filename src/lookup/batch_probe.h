// Looking up a batch of primary keys in one Version.
#pragma once

#include "lookup/file_probe.h"
#include "tarn/lookup.h"

namespace tarn {

/// `keys` are the plan's primary key columns, with the table's types and one length.
Result<LookupResult> ProbeBatch(const ProbeContext& context, const arrow::ArrayVector& keys,
                                const LookupPlan::Projection& projection);

}  // namespace tarn

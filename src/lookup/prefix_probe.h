// Looking up a batch of key prefixes in one Version. Files are sorted by key, so the rows of a
// prefix lie together in each, and need no index but the files' own.
#pragma once

#include "lookup/file_probe.h"
#include "tarn/lookup.h"

namespace tarn {

/// `keys` are the key columns of a plan that is `by_prefix`, with the table's types and one length.
/// Each key's rows come in the order of their primary keys.
Result<LookupResult> ProbePrefixes(const ProbeContext& context, const arrow::ArrayVector& keys);

/// ProbeBatch() for a table whose key does not tell the partition. The whole key is the prefix.
Result<LookupResult> ProbeEveryPartition(const ProbeContext& context,
                                         const arrow::ArrayVector& keys,
                                         const LookupPlan::Projection& output);

}  // namespace tarn

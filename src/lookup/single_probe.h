// Looking up one key without Arrow.
#pragma once

#include <span>

#include "lookup/version.h"
#include "tarn/lookup.h"

namespace tarn {

/// kPending if it takes the batch path to answer: the key is unusual, or it meets a cold row,
/// damage, versions to fold or a row of more than `most_bytes`. The caller holds a ReadPin.
Lookup::Outcome ProbeSingle(const Version& version, const LookupPlan::Projection& output,
                            std::span<const Cell> key, LookupRow& row, bool may_wait,
                            uint32_t most_bytes);

/// The key's bucket among `buckets`, or nothing if it is not a plain key.
std::optional<int32_t> BucketOfPlainKey(const LookupPlan& plan, std::span<const Cell> key,
                                        int32_t buckets);

}  // namespace tarn

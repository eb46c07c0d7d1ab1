// Looking up a batch of primary keys in one Version.
#pragma once

#include "lookup/file_loader.h"
#include "lookup/version.h"
#include "tarn/lookup.h"

namespace tarn {

struct ProbeContext {
  const Version& version;
  FileLoader& loader;
  Lookup::Wait wait = Lookup::Wait::kYes;
  bool use_stand_ins = true;
};

/// `keys` are the plan's primary key columns, with the table's types and one length.
Result<LookupResult> ProbeBatch(const ProbeContext& context, const arrow::ArrayVector& keys,
                                const LookupPlan::Projection& projection);

}  // namespace tarn

// Lookups by columns other than the primary key.
//
// The index maps the hash of those columns to *candidates*. In a keyed table a candidate is a
// primary key, whose row is then looked up and compared. So an entry that has gone stale does no
// harm, and a commit need only add entries for the keys that it wrote. In an append table, whose
// rows do not change, a candidate is the row itself.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "lookup/batch_probe.h"

namespace tarn {

/// Immutable and thread-safe. Large parts of it are in unnamed files of the cache directory.
class SecondaryIndex {
 public:
  using Ptr = std::shared_ptr<const SecondaryIndex>;

  /// By scanning the table.
  static Result<Ptr> Build(const Version& version, std::stop_token stop = {});

  /// The index for the context's version, given the files that hold what changed since this one's.
  Result<Ptr> Update(const ProbeContext& context, std::span<const ManifestEntry> changed) const;

  /// `keys` are the plan's key columns, with the table's types and one length.
  Result<LookupResult> Probe(const ProbeContext& context, const arrow::ArrayVector& keys) const;

 private:
  struct Segment;
  class Builder;

  std::vector<std::shared_ptr<const Segment>> segments_;  // Oldest first.
  int64_t scanned_rows_ = 0;
  int64_t added_rows_ = 0;
};

}  // namespace tarn

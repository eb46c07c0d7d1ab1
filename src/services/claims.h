// Pending plans, as stored under tarn/plans/. A claim only spares others from doing the same work:
// it is the commit's conflict check that keeps data safe, so a claim may be lost or ignored.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "services/strategy.h"
#include "tarn/maintenance.h"

namespace tarn {

/// The claims in force at one moment.
class Claims {
 public:
  /// With `prune`, deletes the records of those that have lapsed.
  static Result<Claims> Load(const TableStore& store, bool prune);

  /// Oldest first.
  const std::vector<PendingPlan>& plans() const { return plans_; }

  /// Whether any of its files is claimed.
  bool Holds(const Work& work) const;

 private:
  std::vector<PendingPlan> plans_;
  absl::flat_hash_set<uint64_t> files_;  // Checksums of names.
};

/// One plan's claim. For one thread at a time.
class Claim {
 public:
  /// A claim that is `tied_to_process` lapses early, for planners on this machine, if it dies.
  Claim(TableView view, Service service, std::string id, std::span<const Work> work,
        bool tied_to_process);

  /// Stores it with a fresh lease, unless more than half of its lease is left.
  Status Renew();

 private:
  TableView view_;
  PendingPlan plan_;
  std::string machine_;  // Empty unless it is tied to this process.
  std::string files_;
};

/// Succeeds if there is no such plan.
Status ReleaseClaim(const TableStore& store, std::string_view id);

}  // namespace tarn

// Which partitions may hold a key that does not tell its own.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lookup/hints.h"
#include "lookup/probe_set.h"

namespace tarn {

using NamedPartition = std::pair<std::string, PartitionPtr>;

/// The partitions of one Version that have rows, by their ranges of keys. A partition's *place* is
/// its position in names() and partitions(). Thread-safe.
class PartitionIndex {
 public:
  /// `earlier` are the hints of an earlier version, or null.
  PartitionIndex(const LookupPlan& plan, std::vector<NamedPartition> all,
                 std::shared_ptr<PartitionHints> earlier);

  std::span<const std::string> names() const { return names_; }
  std::span<const Partition* const> partitions() const { return partitions_; }

  /// Sets `places` to those whose range of keys covers `key`.
  void FindCovering(const SoughtKey& key, std::vector<uint32_t>& places) const;

  /// Null unless a whole key is in one partition at most, and ranges do little to tell which.
  const std::shared_ptr<PartitionHints>& hints() const { return hints_; }

  // These need hints().
  std::optional<uint32_t> FindHint(uint64_t hash) const;
  void LearnHint(uint64_t hash, uint32_t place) const;

  /// Gives every key in the lookup files that are in memory its hint.
  void LearnAllHints(const LookupPlan& plan) const;

 private:
  // By place, and so by first key.
  std::vector<std::string> names_;
  std::vector<const Partition*> partitions_;
  std::vector<PartitionPtr> owners_;
  std::vector<KeyRange> ranges_;
  std::vector<uint32_t> reaches_;  // Of the places up to this one, that with the highest last key.

  std::shared_ptr<PartitionHints> hints_;
  absl::flat_hash_map<uint32_t, uint32_t> place_of_number_;
};

}  // namespace tarn

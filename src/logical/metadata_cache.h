// Descriptors in memory, for any number of physical tables within one bound.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstddef>
#include <list>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "logical/descriptor.h"
#include "util/fork.h"

namespace tarn::logical {

/// Thread-safe. The least recently used go first. Each owner keeps its own entries true.
class MetadataCache {
 public:
  using Owner = const void*;

  /// The process's own, of 256 MB.
  static std::shared_ptr<MetadataCache> Shared();

  explicit MetadataCache(size_t bound_bytes) : bound_bytes_(bound_bytes) {}

  /// One per name; null for a miss.
  std::vector<DescriptorPtr> Find(Owner owner, std::span<const std::string_view> names)
      TARN_EXCLUDES(mutex_);
  void Put(Owner owner, DescriptorPtr table) TARN_EXCLUDES(mutex_);
  void Erase(Owner owner, std::string_view name) TARN_EXCLUDES(mutex_);
  void Clear(Owner owner) TARN_EXCLUDES(mutex_);

  size_t bytes() const TARN_EXCLUDES(mutex_);

 private:
  struct Item {
    Owner owner;
    DescriptorPtr table;
  };
  using Items = std::list<Item>;

  void Remove(Items::iterator item) TARN_REQUIRES(mutex_);

  const size_t bound_bytes_;
  mutable ForkSafeMutex mutex_;
  size_t bytes_ TARN_GUARDED_BY(mutex_) = 0;
  Items items_ TARN_GUARDED_BY(mutex_);  // The most recently used first.
  // The names are views of the descriptors'.
  absl::flat_hash_map<std::pair<Owner, std::string_view>, Items::iterator> index_
      TARN_GUARDED_BY(mutex_);
};

}  // namespace tarn::logical

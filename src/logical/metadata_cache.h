// Descriptors in memory, for any number of physical tables within one bound.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "logical/descriptor.h"
#include "util/fork.h"
#include "util/lru.h"

namespace tarn::logical {

/// Thread-safe. The least recently used go first. Each owner keeps its own entries true.
class MetadataCache {
 public:
  using Owner = const void*;

  /// The process's own, of 256 MB.
  static std::shared_ptr<MetadataCache> Shared();

  explicit MetadataCache(int64_t bound_bytes) : bound_bytes_(bound_bytes) {}

  /// One per name; null for a miss.
  std::vector<DescriptorPtr> Find(Owner owner, std::span<const std::string_view> names)
      TARN_EXCLUDES(mutex_);
  void Put(Owner owner, const DescriptorPtr& table) TARN_EXCLUDES(mutex_);
  void Erase(Owner owner, std::string_view name) TARN_EXCLUDES(mutex_);
  void Clear(Owner owner) TARN_EXCLUDES(mutex_);

  int64_t bytes() const TARN_EXCLUDES(mutex_);

 private:
  using Key = std::pair<Owner, std::string_view>;  // The name is a view of the descriptor's.

  const int64_t bound_bytes_;
  mutable ForkSafeMutex mutex_;
  Lru<Key, DescriptorPtr> items_ TARN_GUARDED_BY(mutex_);
};

}  // namespace tarn::logical

// A cache of immutable values that drops the least recently used.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "util/mutex.h"

namespace tarn {

/// Thread-safe.
template <typename T>
class BoundedCache {
 public:
  explicit BoundedCache(int64_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  /// Null if absent.
  std::shared_ptr<const T> Get(std::string_view key) TARN_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    const auto found = places_.find(key);
    if (found == places_.end()) return nullptr;
    items_.splice(items_.begin(), items_, found->second);
    return found->second->value;
  }

  /// The newest value stays even if it is larger than the whole cache.
  void Put(std::string key, std::shared_ptr<const T> value, int64_t bytes) TARN_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    if (const auto old = places_.find(key); old != places_.end()) Drop(old->second);
    bytes += kItemBytes + std::ssize(key);
    while (!items_.empty() && used_bytes_ + bytes > capacity_bytes_) Drop(std::prev(items_.end()));
    items_.push_front({std::move(key), std::move(value), bytes});
    places_[items_.front().key] = items_.begin();
    used_bytes_ += bytes;
  }

  void Erase(std::string_view key) TARN_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    if (const auto old = places_.find(key); old != places_.end()) Drop(old->second);
  }

 private:
  static constexpr int64_t kItemBytes = 160;

  struct Item {
    std::string key;
    std::shared_ptr<const T> value;
    int64_t bytes = 0;
  };
  using Place = typename std::list<Item>::iterator;

  void Drop(Place item) TARN_REQUIRES(mutex_) {
    used_bytes_ -= item->bytes;
    places_.erase(item->key);
    items_.erase(item);
  }

  const int64_t capacity_bytes_;
  Mutex mutex_;
  std::list<Item> items_ TARN_GUARDED_BY(mutex_);  // Most recently used first.
  absl::flat_hash_map<std::string_view, Place> places_ TARN_GUARDED_BY(mutex_);
  int64_t used_bytes_ TARN_GUARDED_BY(mutex_) = 0;
};

}  // namespace tarn

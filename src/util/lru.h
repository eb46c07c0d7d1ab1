// Caches that drop what was least recently used.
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

/// Values with sizes, in order of use. It is for one thread, or for its owner's lock.
/// `Map` is a hash map, or std::map for a caller that needs FirstAfter().
template <typename Key, typename Value, template <typename...> class Map = absl::flat_hash_map>
class Lru {
 public:
  int64_t bytes() const { return bytes_; }

  /// Counts as a use. Null if absent.
  const Value* Find(const auto& key) {
    const auto found = places_.find(key);
    if (found == places_.end()) return nullptr;
    items_.splice(items_.end(), items_, found->second);
    return &found->second->value;
  }

  /// The value with the lowest key above `key`, or null. It does not count as a use.
  const Value* FirstAfter(const Key& key) const {
    const auto found = places_.upper_bound(key);
    return found == places_.end() ? nullptr : &found->second->value;
  }

  void Put(Key key, Value value, int64_t bytes) {
    Erase(key);
    places_.emplace(key, items_.insert(items_.end(), {key, std::move(value), bytes}));
    bytes_ += bytes;
  }

  void Erase(const auto& key) {
    if (const auto found = places_.find(key); found != places_.end()) Drop(found->second);
  }

  /// Drops items that `may_drop(key, value)` accepts, oldest first, down to `capacity_bytes`.
  void Trim(int64_t capacity_bytes, const auto& may_drop) {
    for (auto next = items_.begin(); next != items_.end() && bytes_ > capacity_bytes;) {
      if (const auto item = next++; may_drop(item->key, item->value)) Drop(item);
    }
  }
  void Trim(int64_t capacity_bytes) {
    Trim(capacity_bytes, [](const Key&, const Value&) { return true; });
  }

 private:
  struct Item {
    Key key;
    Value value;
    int64_t bytes = 0;
  };
  using Place = typename std::list<Item>::iterator;

  void Drop(Place item) {
    bytes_ -= item->bytes;
    places_.erase(item->key);
    items_.erase(item);
  }

  std::list<Item> items_;  // Least recently used first.
  Map<Key, Place> places_;
  int64_t bytes_ = 0;
};

/// An Lru of immutable values by name, within a bound. Thread-safe.
template <typename T>
class BoundedCache {
 public:
  explicit BoundedCache(int64_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  /// Null if absent.
  std::shared_ptr<const T> Get(std::string_view key) TARN_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    const auto* found = items_.Find(key);
    return found != nullptr ? *found : nullptr;
  }

  /// The newest value stays even if it is larger than the whole cache.
  void Put(std::string key, std::shared_ptr<const T> value, int64_t bytes) TARN_EXCLUDES(mutex_) {
    constexpr int64_t kBookkeepingBytes = 160;
    bytes += kBookkeepingBytes + 2 * std::ssize(key);
    const MutexLock lock(mutex_);
    items_.Trim(capacity_bytes_ - bytes);
    items_.Put(std::move(key), std::move(value), bytes);
  }

  void Erase(std::string_view key) TARN_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    items_.Erase(key);
  }

 private:
  const int64_t capacity_bytes_;
  Mutex mutex_;
  Lru<std::string, std::shared_ptr<const T>> items_ TARN_GUARDED_BY(mutex_);
};

}  // namespace tarn

// The rows that were lately read from data files or from the disk, kept on the heap by key.
//
// Entries are appended to segments and never change. A table of 64-byte lines, each with eight
// slots, points to them. A slot also counts its entry's uses, up to three. When room is needed the
// oldest segment goes, and each of its entries that has a use left moves to the newest, one use
// poorer. So readers take no lock, and a key that is asked for once is soon forgotten.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "lookup/sought_keys.h"
#include "tarn/runtime.h"
#include "util/mutex.h"

namespace tarn {

/// Thread-safe. Callers hold a ReadPin, and what they find is valid while it lives.
class HotRows {
 public:
  /// A key in one data file, which `file` names for as long as the process lives.
  struct Name {
    Name(uint64_t file, const SoughtKey& key)
        : bytes(key.bytes), hash(key.hash ^ HashShortKey(2 * file + (key.is_prefix ? 1 : 0))) {}

    std::string_view bytes;
    uint64_t hash;  ///< For the same bytes, it differs in every file.
  };

  struct Item {
    Name name;
    RowSpan rows;  ///< Empty if the file is known to lack the key.
  };

  HotRows();
  ~HotRows();

  // To overlap the cache misses of many keys, call each of these three for all of them in turn.
  void PrefetchLine(const Name& name) const { __builtin_prefetch(&LineOf(name.hash)); }
  void PrefetchEntry(const Name& name) const;
  std::optional<RowSpan> Find(const Name& name) const;

  /// Keeps those that fit, after making room as far as it can.
  void Add(std::span<const Item> items, int64_t capacity_bytes, const Runtime& runtime)
      TARN_EXCLUDES(mutex_);

  int64_t bytes() const { return *bytes_; }

 private:
  struct alignas(64) Line {
    std::array<std::atomic<uint64_t>, 8> slots{};
  };
  using Lines = std::vector<Line>;
  class Segment;
  struct Placed;

  Line& LineOf(uint64_t hash) const {
    Lines& lines = *lines_.load(std::memory_order_acquire);
    return lines[hash & (lines.size() - 1)];
  }

  const char* Append(const Name& name, RowSpan rows, size_t segment_bytes) TARN_REQUIRES(mutex_);
  void Publish(std::span<const Placed> entries) TARN_REQUIRES(mutex_);
  void DropOldest(size_t segment_bytes, const Runtime& runtime) TARN_REQUIRES(mutex_);
  void GrowIfCrowded(const Runtime& runtime) TARN_REQUIRES(mutex_);

  std::atomic<Lines*> lines_;
  // All that is allocated, including what readers may still see of dropped segments.
  const std::shared_ptr<std::atomic<int64_t>> bytes_ = std::make_shared<std::atomic<int64_t>>(0);

  Mutex mutex_;
  std::shared_ptr<Lines> owner_ TARN_GUARDED_BY(mutex_);                   // Of lines_.
  std::deque<std::shared_ptr<Segment>> segments_ TARN_GUARDED_BY(mutex_);  // Oldest first.
  int64_t live_bytes_ TARN_GUARDED_BY(mutex_) = 0;
  size_t used_slots_ TARN_GUARDED_BY(mutex_) = 0;
};

}  // namespace tarn

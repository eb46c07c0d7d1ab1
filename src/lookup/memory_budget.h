// The heap that all of a process's lookups share, and what it is spent on.
//
// First on what makes every key cheaper: open data files, up to a quarter; small lookup files and
// bucket hints, until half is gone; the lists of partitions' files, until three quarters are. Hot
// rows have all that is left.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "lookup/hot_rows.h"
#include "table/read/file_reader.h"

namespace tarn {

/// One Lookup's view of that heap, with its own idea of the total. Thread-safe.
class MemoryBudget {
 private:
  struct Shared;

 public:
  /// Counts some bytes as spent for as long as it lives.
  using Lease = std::shared_ptr<const void>;

  MemoryBudget() = default;
  explicit MemoryBudget(int64_t bytes);

  /// `$TARN_CACHE_MEMORY`, else an eighth of the memory that the process may use.
  static Result<int64_t> DefaultBytes();

  int64_t used_bytes() const;

  /// Null if that would take more than half of the budget.
  Lease TryLease(int64_t bytes) const;

  /// For what is needed whatever it costs. Its holder lets others go while IsCrowded().
  Lease LeaseAnyway(int64_t bytes) const;
  bool IsCrowded() const;

  const HotRows& hot_rows() const;
  void AddHotRows(std::span<const HotRows::Item> items, const Runtime& runtime) const;

  /// The place for one data file's reader, with its footer and page index. The reader goes when
  /// the place does, or when others are used more. Thread-safe.
  class ReaderPlace {
   public:
    explicit ReaderPlace(const MemoryBudget& budget)
        : shared_(budget.shared_), capacity_bytes_(budget.bytes_ / 4) {}
    ReaderPlace(const ReaderPlace&) = delete;
    ~ReaderPlace() { Close(); }

    Result<FileReader> Open(const TableView& view, const BucketId& bucket, const FilePtr& file);

    void Close();

   private:
    const std::shared_ptr<Shared> shared_;
    const int64_t capacity_bytes_;
    std::atomic<bool> filled_{false};
  };

 private:
  std::shared_ptr<Shared> shared_;
  int64_t bytes_ = 0;
};

}  // namespace tarn

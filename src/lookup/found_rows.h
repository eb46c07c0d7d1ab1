// From the versions that a batch's probes find to its answer: merging, filtering and unpacking.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "lookup/column_unpacker.h"
#include "lookup/lookup_plan.h"

namespace tarn {

/// For one thread. It points into lookup files, so it must not outlive the caller's ReadPin.
class FoundRows {
 public:
  /// `keys` are the plan's primary key columns. All must outlive it, as must the projection.
  FoundRows(const LookupPlan& plan, const arrow::ArrayVector& keys, ProbeMemory& memory);

  Status StartOutput(const LookupPlan::Projection& projection);

  bool Has(uint32_t key) const { return rows_[key] != nullptr; }

  /// Takes one of a key's versions, and returns the highest sequence number among them.
  int64_t Add(uint32_t key, const char* row, int32_t level) {
    const char*& newest = rows_[key];
    if (plan_.folds) AddToFold(key, row, level);
    if (newest == nullptr || plan_.format.Outranks(row, newest)) newest = row;
    return RowFormat::SequenceOf(newest);
  }

  /// Says that the keys before `end`, a multiple of 8 or the last, have all their versions.
  Status UnpackEarly(size_t end);

  /// `pending` are keys whose search is not over.
  Result<LookupResult> Finish(std::vector<uint32_t> pending);

 private:
  struct FoundVersion {
    uint32_t key;
    int32_t level;
    const char* row;
  };

  [[gnu::noinline]] void AddToFold(uint32_t key, const char* row, int32_t level);
  Status Fold();
  Result<BatchPtr> ToVersionBatch(std::span<const FoundVersion> versions) const;
  Status Filter();
  Status Unpack(size_t end);
  Result<arrow::ArrayVector> ColumnsOf(const LookupPlan::Projection& projection,
                                       std::span<const FoundVersion> versions) const;

  const LookupPlan& plan_;
  const arrow::ArrayVector& keys_;
  ProbeMemory& memory_;
  std::vector<const char*> rows_;  // For each key. Once unpacked, the null row stands for none.
  std::vector<int32_t> first_levels_;
  std::vector<FoundVersion> to_fold_;
  std::vector<RowBuffer> storage_;

  const LookupPlan::Projection* projection_ = nullptr;
  std::vector<ColumnUnpacker> unpackers_;  // For the projection's stored columns.
  size_t unpacked_ = 0;
};

/// Sets the result's `rows` and `found` to the chosen rows of `candidates`, whose first columns are
/// those of `schema`. A null RowRef is a miss.
Status TakeMatches(std::span<const BatchPtr> candidates, std::span<const RowRef> rows,
                   const SchemaPtr& schema, LookupResult& result);

}  // namespace tarn

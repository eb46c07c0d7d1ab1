// A predicate that is bound to columns: it selects rows, and rules out files by their statistics.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "format/value.h"
#include "tarn/predicate.h"
#include "util/batch_stream.h"

namespace tarn {

/// Immutable and cheap to copy. Columns are positions in the fields that it was bound to.
class Filter {
 public:
  struct Node;

  /// Keeps every row.
  Filter() = default;

  /// Checks the predicate as tarn/predicate.h describes.
  static Result<Filter> Bind(const Predicate& predicate, std::span<const Field> fields);

  /// ParseCondition(), and then Bind().
  static Result<Filter> Parse(std::string_view where, std::span<const Field> fields,
                              const Predicate& also = {});

  /// Keeps the rows whose `column` is at least the first and below the second value of some range.
  static Filter InRanges(int column, std::vector<std::pair<Value, Value>> ranges);

  /// Keeps the rows that both keep.
  Filter And(const Filter& other) const;

  /// The same condition where column i has become column `positions[i]`.
  Filter Renumber(std::span<const int> positions) const;

  bool keeps_all() const { return root_ == nullptr; }

  /// The columns mentioned, rising.
  std::vector<int> Columns() const;

  /// A weaker filter that mentions only `columns`: it keeps every row that this one keeps.
  Filter Restrict(std::span<const int> columns) const;

  /// The only values of `column` that a kept row can have, if the filter lists them (=, IN).
  std::optional<std::vector<Value>> ValuesOf(int column) const;

  /// False only if none of `rows` rows with these statistics can be kept.
  bool MayMatch(int64_t rows, absl::FunctionRef<ColumnStats(int column)> stats) const;

  /// True only if all of `rows` rows with these statistics are kept.
  bool MustMatch(int64_t rows, absl::FunctionRef<ColumnStats(int column)> stats) const;

  /// The rising positions of the rows kept. `batch` holds `columns`, which include Columns(),
  /// as its first columns.
  Result<std::vector<uint32_t>> Select(const arrow::RecordBatch& batch,
                                       std::span<const int> columns) const;

 private:
  explicit Filter(std::shared_ptr<const Node> root) : root_(std::move(root)) {}

  std::shared_ptr<const Node> root_;
};

}  // namespace tarn

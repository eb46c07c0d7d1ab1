// Which columns a join reads and gives, and how its output rows are put together.
#pragma once

#include <span>
#include <vector>

#include "tarn/join.h"
#include "util/batch_stream.h"

namespace tarn {

/// Immutable.
class JoinColumns {
 public:
  static Result<JoinColumns> Make(const Lookup& lookup, const SchemaPtr& input,
                                  std::span<const JoinOptions::Pair> on);

  const SchemaPtr& schema() const { return schema_; }

  /// kInvalid unless the batch has the columns that its reader promised.
  Status Check(const arrow::RecordBatch& input) const;

  arrow::ArrayVector KeysOf(const arrow::RecordBatch& input) const;

  /// The columns of a lookup's answer that the join gives. kConflict if one has been altered.
  Result<BatchPtr> RightOf(const arrow::RecordBatch& found) const;

  /// Row i of the result is row `input_rows[i]` of `input` beside row i of `right`.
  /// `input_rows` never falls.
  Result<BatchPtr> Combine(const BatchPtr& input, std::span<const uint32_t> input_rows,
                           const arrow::RecordBatch& right) const;

 private:
  SchemaPtr input_;
  SchemaPtr schema_;
  std::vector<int> keys_;  // In the input.
  SchemaPtr right_;        // As the table named them when the join began.
};

}  // namespace tarn

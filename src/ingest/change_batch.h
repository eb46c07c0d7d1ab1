// A source's changes as Arrow batches that say which values the source did not send.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tarn/writer.h"
#include "util/batch_stream.h"

namespace tarn::ingest {

/// What is known of one value of a change.
enum class Gap : uint8_t {
  kNone,      ///< It was sent.
  kOmitted,   ///< The change does not mention it. It is the stored value if there is one.
  kWithheld,  ///< It is unchanged and was not sent, so there must be a stored value.
  kDoubtful,  ///< In an old row: if it is null, zero or empty, it may have been made up.
};

/// A *change batch* has some of a table's columns and then three of its own. A -U row is the old
/// row of the +U that follows it in the same batch, and may have another key.
class ChangeBatch {
 public:
  static constexpr int kOwnColumns = 3;

  /// `gaps` goes row by row, with an entry for each column and then one for all that `rows` lacks.
  /// `lines` are for messages. Each may be empty, like `kinds`, which then are inserts.
  static Result<BatchPtr> Make(const arrow::RecordBatch& rows, std::vector<RowKind> kinds,
                               std::vector<Gap> gaps, std::vector<int64_t> lines);

  /// A mark on a batch: the source table was emptied just before its rows.
  static BatchPtr AfterTruncation(const arrow::RecordBatch& changes);
  static bool FollowsTruncation(const arrow::RecordBatch& changes);

  /// A view of `changes`, which must outlive it.
  explicit ChangeBatch(const arrow::RecordBatch& changes);

  int width() const { return width_; }
  std::span<const RowKind> kinds() const { return kinds_; }
  /// The column `width()` stands for those that the batch lacks.
  Gap gap(uint32_t row, int column) const { return gaps_[(size_t{row} * (width_ + 1)) + column]; }
  int64_t line(uint32_t row) const { return lines_[row]; }

 private:
  int width_;
  std::span<const RowKind> kinds_;
  const Gap* gaps_;
  const int64_t* lines_;
};

}  // namespace tarn::ingest

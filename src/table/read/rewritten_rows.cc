#include "table/read/rewritten_rows.h"

#include <arrow/array/array_base.h>
#include <arrow/compare.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <array>

#include "table/merge/versions.h"
#include "util/gather.h"

namespace tarn {
namespace {

class RewriteDiffer {
 public:
  RewriteDiffer(BatchStream before, BatchStream after, bool in_place)
      : old_{std::move(before)}, new_{std::move(after)}, in_place_(in_place) {}

  Result<BatchPtr> operator()() {
    ARROW_RETURN_NOT_OK(old_.Fill());
    ARROW_RETURN_NOT_OK(new_.Fill());
    if (!old_.batch && !new_.batch) return nullptr;
    if (!new_.batch) return old_.TakeRest(RowKind::kDelete);
    if (!old_.batch) return new_.TakeRest(RowKind::kInsert);

    std::vector<RowRef> rows;
    std::vector<RowKind> kinds;
    // Most rows are the same, so they are compared in ever longer steps.
    for (int64_t step = 1; old_.left() > 0 && new_.left() > 0;) {
      step = std::min({step, old_.left(), new_.left()});
      if (NextAreEqual(step)) {
        old_.next += step;
        new_.next += step;
        step *= 2;
      } else if (step > 1) {
        step = 1;
      } else {
        rows.push_back({0, static_cast<uint32_t>(old_.next++)});
        kinds.push_back(RowKind::kDelete);
        if (!in_place_) continue;
        rows.push_back({1, static_cast<uint32_t>(new_.next++)});
        kinds.push_back(RowKind::kInsert);
      }
    }
    ARROW_ASSIGN_OR_RAISE(const BatchPtr changed,
                          GatherRows(std::array{old_.batch, new_.batch}, rows));
    return WithKindColumn(*changed, std::move(kinds));
  }

 private:
  static Result<BatchPtr> WithKindColumn(const arrow::RecordBatch& rows,
                                         std::vector<RowKind> kinds) {
    return rows.AddColumn(rows.num_columns(), KindField().name, KindArray(std::move(kinds)));
  }

  struct Side {
    int64_t left() const { return batch ? batch->num_rows() - next : 0; }

    // Leaves a batch with rows to go, or none at the end.
    Status Fill() {
      while (left() == 0) {
        next = 0;
        ARROW_ASSIGN_OR_RAISE(batch, rows());
        if (!batch) break;
      }
      return Status::OK();
    }

    Result<BatchPtr> TakeRest(RowKind kind) {
      const BatchPtr rest = batch->Slice(std::exchange(next, batch->num_rows()));
      return WithKindColumn(*rest, std::vector(rest->num_rows(), kind));
    }

    BatchStream rows;
    BatchPtr batch;
    int64_t next = 0;
  };

  bool NextAreEqual(int64_t count) const {
    const auto exact = arrow::EqualOptions().nans_equal(true).signed_zeros_equal(false);
    for (int i = 0; i < old_.batch->num_columns(); ++i) {
      if (!old_.batch->column(i)->RangeEquals(old_.next, old_.next + count, new_.next,
                                              new_.batch->column(i), exact)) {
        return false;
      }
    }
    return true;
  }

  Side old_;
  Side new_;
  bool in_place_;
};

}  // namespace

BatchStream DiffRewrittenRows(BatchStream before, BatchStream after, bool in_place) {
  return RewriteDiffer(std::move(before), std::move(after), in_place);
}

}  // namespace tarn

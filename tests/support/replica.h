#pragma once

#include <arrow/record_batch.h>

#include <map>
#include <string>
#include <vector>

#include "support/testing.h"
#include "tarn/stream.h"
#include "tarn/table.h"

namespace tarn {

// A reader's copy of a table, kept from its stream alone.
class Replica {
 public:
  Replica(const Table& table, const FollowOptions& options)
      : stream_(Must(table.Follow(options))), exact_(options.mode == ChangeMode::kDiff) {
    for (const std::string& name : Must(table.Definition()).key) {
      key_.push_back(stream_->schema()->GetFieldIndex(name));
    }
  }

  ChangeStream& stream() { return *stream_; }

  // Applies all that has been committed, and returns it as lines like `+I 1|a`.
  Result<std::vector<std::string>> CatchUp() {
    std::vector<std::string> applied;
    for (bool whole = true;;) {
      const Result<ChangeBatch> changes = stream_->Next(std::chrono::milliseconds(0));
      if (changes.ok() ? !changes->rows : Is(changes.status(), ErrorKind::kTimedOut)) {
        EXPECT_TRUE(whole) << "no batch ended the snapshot";
        return applied;
      }
      ARROW_RETURN_NOT_OK(changes);
      EXPECT_OK(changes->rows->ValidateFull());
      EXPECT_EQ(changes->snapshot > snapshot_, whole);
      snapshot_ = changes->snapshot;
      whole = changes->ends_snapshot;
      const auto rows = Lines(changes->rows);
      const auto keys = key_.empty() ? rows : Lines(Must(changes->rows->SelectColumns(key_)));
      for (size_t i = 0; i < rows.size(); ++i) {
        Apply(changes->kinds.at(i), keys[i], rows[i]);
        applied.push_back(Format("{} {}", NameOf(changes->kinds[i]), rows[i]));
      }
    }
  }

  std::vector<std::string> Rows() {
    Must(CatchUp());
    std::vector<std::string> rows;
    for (const auto& [key, row] : rows_) rows.push_back(row);
    std::ranges::sort(rows);
    return rows;
  }

 private:
  void Apply(RowKind kind, const std::string& key, const std::string& row) {
    const auto old = rows_.find(key);
    if (exact_ && IsRetraction(kind)) {
      EXPECT_EQ(old != rows_.end() ? old->second : "no such row", row);
    } else if (exact_ && !key_.empty()) {
      EXPECT_TRUE(old == rows_.end()) << row << " came with no retraction";
    }
    if (exact_) {
      EXPECT_EQ(kind == RowKind::kUpdateAfter, retracted_.first == key) << row;
      EXPECT_NE(retracted_.second, row) << "an update that changed nothing";
      retracted_ = kind == RowKind::kUpdateBefore ? std::pair(key, row) : decltype(retracted_)();
    } else {
      EXPECT_NE(kind, RowKind::kUpdateBefore);
    }
    if (old != rows_.end() && (IsRetraction(kind) || !key_.empty())) rows_.erase(old);
    if (!IsRetraction(kind)) rows_.emplace(key, row);
  }

  std::unique_ptr<ChangeStream> stream_;
  bool exact_;
  std::vector<int> key_;
  int64_t snapshot_ = 0;
  std::multimap<std::string, std::string> rows_;
  std::pair<std::string, std::string> retracted_;  // The key and row of a -U just now.
};

}  // namespace tarn

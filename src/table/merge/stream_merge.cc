#include "table/merge/stream_merge.h"

#include <arrow/record_batch.h>

#include <algorithm>

#include "table/merge/keys.h"

namespace tarn {
namespace {

class RunMerge {
 public:
  RunMerge(std::vector<SortedInput> inputs, std::vector<int> key) : key_(std::move(key)) {
    for (SortedInput& input : inputs) cursors_.push_back({.input = std::move(input)});
  }

  // A call ends with the first key that uses up a batch, so it holds about one batch per input.
  Result<VersionGroups> Next() {
    VersionGroups groups;
    if (!std::exchange(started_, true)) ARROW_RETURN_NOT_OK(Start());
    size_t most_rows = 0;
    for (const Entry& entry : heap_) {
      Cursor& cursor = cursors_[entry.cursor];
      Enlist(cursor, groups);
      most_rows += cursor.keys.size() - cursor.row;
    }
    groups.versions.reserve(std::min(most_rows, kMostVersions));
    groups.ends.reserve(std::min(most_rows, kMostVersions));

    bool full = false;
    while (!heap_.empty()) {
      Cursor& cursor = cursors_[heap_[0].cursor];
      const uint32_t row = cursor.row++;
      groups.versions.push_back({cursor.source, row});
      const EncodedKeys* keys = &cursor.keys;
      if (cursor.row == cursor.keys.size()) [[unlikely]] {
        full = true;
        spent_ = std::move(cursor.keys);
        keys = &spent_;
        ARROW_ASSIGN_OR_RAISE(const bool more, Refill(cursor));
        if (more) {
          Enlist(cursor, groups);
        } else {
          heap_[0] = heap_.back();
          heap_.pop_back();
        }
      }
      if (!heap_.empty()) {
        Cursor& moved = cursors_[heap_[0].cursor];
        heap_[0].prefix = moved.keys.prefixes()[moved.row];
        SiftDown();
        const Cursor& next = cursors_[heap_[0].cursor];
        if (keys->Compare(row, next.keys, next.row) == 0) continue;
      }
      groups.ends.push_back(static_cast<uint32_t>(groups.versions.size()));
      if (full || groups.versions.size() >= kMostVersions) break;
    }
    return groups;
  }

 private:
  static constexpr size_t kMostVersions = 64 << 10;

  struct Cursor {
    SortedInput input;
    BatchPtr batch;
    EncodedKeys keys;
    uint32_t row = 0;
    uint32_t source = 0;  // The batch's place in the groups being filled.
  };

  struct Entry {
    uint64_t prefix;
    size_t cursor;
  };

  Status Start() {
    for (size_t i = 0; i < cursors_.size(); ++i) {
      ARROW_ASSIGN_OR_RAISE(const bool any, Refill(cursors_[i]));
      if (any) heap_.push_back({cursors_[i].keys.prefixes()[0], i});
    }
    std::ranges::sort(heap_, [this](Entry left, Entry right) { return Before(left, right); });
    return Status::OK();
  }

  Result<bool> Refill(Cursor& cursor) {
    do {
      ARROW_ASSIGN_OR_RAISE(cursor.batch, cursor.input.stream());
    } while (cursor.batch && cursor.batch->num_rows() == 0);
    if (!cursor.batch) return false;
    cursor.keys = EncodedKeys::Of(*cursor.batch, key_);
    cursor.row = 0;
    return true;
  }

  static void Enlist(Cursor& cursor, VersionGroups& groups) {
    cursor.source = static_cast<uint32_t>(groups.sources.size());
    groups.sources.push_back(cursor.batch);
    groups.levels.push_back(cursor.input.level);
  }

  bool Before(Entry left, Entry right) const {
    if (left.prefix != right.prefix) [[likely]]
      return left.prefix < right.prefix;
    const Cursor& one = cursors_[left.cursor];
    const Cursor& other = cursors_[right.cursor];
    const int order = one.keys.Compare(one.row, other.keys, other.row);
    return order != 0 ? order < 0 : left.cursor < right.cursor;
  }

  // The standard library has no way to replace a heap's top in one pass.
  void SiftDown() {
    const Entry moving = heap_[0];
    size_t hole = 0;
    for (size_t child = 1; child < heap_.size(); child = (2 * hole) + 1) {
      child +=
          static_cast<size_t>(child + 1 < heap_.size() && Before(heap_[child + 1], heap_[child]));
      if (!Before(heap_[child], moving)) break;
      heap_[hole] = heap_[child];
      hole = child;
    }
    heap_[hole] = moving;
  }

  std::vector<int> key_;
  std::vector<Cursor> cursors_;
  std::vector<Entry> heap_;
  EncodedKeys spent_;  // Of the batch that has just ended: its last key may go on in the next.
  bool started_ = false;
};

}  // namespace

GroupStream MergeRuns(std::vector<SortedInput> inputs, std::vector<int> key) {
  return [merge = RunMerge(std::move(inputs), std::move(key))]() mutable { return merge.Next(); };
}

BatchStream MapGroups(GroupStream groups,
                      absl::AnyInvocable<Result<BatchPtr>(VersionGroups)> make) {
  return [groups = std::move(groups), make = std::move(make)]() mutable -> Result<BatchPtr> {
    ARROW_ASSIGN_OR_RAISE(VersionGroups next, groups());
    if (next.ends.empty()) return nullptr;
    return make(std::move(next));
  };
}

BatchStream FoldGroups(GroupStream groups, Merger merger, Merger::Retractions retractions) {
  return MapGroups(
      std::move(groups),
      [merger = std::move(merger), retractions](VersionGroups next) -> Result<BatchPtr> {
        ARROW_ASSIGN_OR_RAISE(Merged merged, merger.Fold(std::move(next), retractions));
        return std::move(merged.rows);
      });
}

std::span<const RowRef> VersionsOf(const VersionGroups& groups, size_t key) {
  const uint32_t begin = key == 0 ? 0 : groups.ends[key - 1];
  return std::span(groups.versions).subspan(begin, groups.ends[key] - begin);
}

Result<BatchPtr> KeyColumns(const VersionGroups& groups, std::span<const RowRef> rows,
                            const std::vector<int>& key) {
  std::vector<BatchPtr> sources(groups.sources.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    ARROW_ASSIGN_OR_RAISE(sources[i], groups.sources[i]->SelectColumns(key));
  }
  return GatherRows(sources, rows);
}

}  // namespace tarn

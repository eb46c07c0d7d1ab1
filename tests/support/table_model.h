// A plain map that does what a table of each merge engine must do, and random tables to try it on.
#pragma once

#include <map>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "tarn/table.h"
#include "util/batch_stream.h"

namespace tarn {

/// Columns `part` and `id` (the key), `a` (a number) and `b` (text).
class TableModel {
 public:
  enum class Engine : uint8_t { kDeduplicate, kSequence, kFirstRow, kPartial, kSum, kAppend };
  static constexpr int kParts = 3;
  static constexpr int kIds = 12;

  struct Change {
    RowKind kind = RowKind::kInsert;
    std::pair<int, int> key;
    std::optional<int> a;
    std::optional<std::string> b;
  };
  using Changes = std::vector<Change>;

  /// Draws an engine and the table's other options.
  explicit TableModel(std::mt19937_64& random);

  const TableDefinition& definition() const { return definition_; }
  bool keyed() const { return engine_ != Engine::kAppend; }
  bool can_sync() const { return engine_ == Engine::kDeduplicate; }

  Changes RandomChanges(std::mt19937_64& random);
  BatchPtr BatchFor(const Changes& changes) const;
  static std::vector<RowKind> KindsFor(const Changes& changes);

  /// With `sync`, the changes replace all rows.
  void Apply(const Changes& changes, bool sync);

  /// As Lines() gives them, sorted. With `least_a`, only those whose `a` is no less.
  std::vector<std::string> Rows(std::optional<int> least_a = {}) const;

  /// Every key that a row may have, and some more, as key columns.
  static arrow::ArrayVector AllKeys();

 private:
  Engine engine_;
  TableDefinition definition_;
  std::map<std::pair<int, int>, Change> rows_;
  int appended_ = 0;
};

}  // namespace tarn

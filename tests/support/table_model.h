// A plain map that does what a table of each merge engine must do, and random tables to try it on.
#pragma once

#include <map>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tarn/table.h"
#include "util/batch_stream.h"

namespace tarn {

/// Columns `part` and `id` (the key), `a` (a number) and `b` (text). A table that sums `a` also has
/// `c`, an array or a map whose elements are merged.
class TableModel {
 public:
  enum class Engine : uint8_t { kDeduplicate, kSequence, kFirstRow, kPartial, kSum, kAppend };
  enum class Gathering : uint8_t { kCollect, kDistinct, kMap, kNested, kNestedByKey, kNestedUpTo3 };
  using Elements = std::vector<std::pair<int, int>>;  ///< Keys and values; `collect` has only keys.
  static constexpr int kParts = 3;
  static constexpr int kIds = 12;

  struct Change {
    RowKind kind = RowKind::kInsert;
    std::pair<int, int> key;
    std::optional<int> a;
    std::optional<std::string> b;
    std::optional<Elements> c;
  };
  using Changes = std::vector<Change>;

  /// Rows by their partition, a range of ids, and `a`. What is not set does not matter.
  struct Condition {
    std::optional<int> part;
    std::optional<std::pair<int, int>> ids;
    std::optional<int> least_a;
    bool lacks_a = false;

    bool Holds(const Change& row) const;
    std::string Text() const;
  };

  /// One commit.
  struct Operation {
    enum Kind : uint8_t { kWrite, kSync, kOverwrite, kPatch, kDeleteKeys, kDelete, kUpdate };

    Kind kind = kWrite;
    Changes changes;      ///< For an update, one with the new values.
    Condition condition;  ///< Of a sync, a delete or an update.
    bool of_a = false;    ///< Whether a patch or an update has `a`, or else `b`.

    std::string Text() const;
  };

  /// Draws an engine and the table's other options.
  explicit TableModel(std::mt19937_64& random);

  const TableDefinition& definition() const { return definition_; }
  bool keyed() const { return engine_ != Engine::kAppend; }

  Operation RandomWrite(std::mt19937_64& random);
  /// One that depends on the stored rows, and that this table can take.
  Operation RandomEdit(std::mt19937_64& random);

  void Apply(const Operation& operation);
  /// The same for a real table.
  Result<CommitSummary> Run(const Operation& operation, Table& table) const;

  /// As Lines() gives them, sorted. With `least_a`, only those whose `a` is no less.
  std::vector<std::string> Rows(std::optional<int> least_a = {}) const;

  /// Every key that a row may have, and some more, as key columns.
  static arrow::ArrayVector AllKeys();

 private:
  Changes RandomChanges(std::mt19937_64& random);
  Condition RandomCondition(std::mt19937_64& random) const;
  BatchPtr BatchFor(std::span<const Change> changes) const;
  void Merge(const Change& change);
  void AddColumnOfElements();
  void MergeElements(const Elements& more, Elements& all) const;
  std::string JsonOf(const std::optional<Elements>& elements) const;

  Engine engine_;
  Gathering gathering_ = Gathering::kCollect;
  bool takes_deletes_ = false;  // Whether a -D removes its row, where columns merge.
  TableDefinition definition_;
  std::map<std::pair<int, int>, Change> rows_;
  int appended_ = 0;
};

}  // namespace tarn

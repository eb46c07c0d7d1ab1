#include "commit_witness.h"

#include <arrow/array/array_primitive.h>
#include <arrow/buffer.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>

#include "support/testing.h"

namespace tarn {
namespace {

constexpr int32_t kSharedKeys = 3;
constexpr int32_t kMostOwnKeys = 3;

std::string SpellRows(const CommitWitness::Rows& rows) {
  std::string text = "{";
  for (const auto& [key, value] : rows) text += Format(" {}={}", key, value);
  return text + " }";
}

template <typename Array, typename Value>
ArrayPtr ColumnOf(std::vector<Value> values) {
  const int64_t length = std::ssize(values);
  return std::make_shared<Array>(length, arrow::Buffer::FromVector(std::move(values)));
}

}  // namespace

CommitWitness::CommitWitness(std::mt19937_64& random, const std::string& root,
                             const Runtime& runtime)
    : engine_(std::array{Engine::kDeduplicate, Engine::kDeduplicate, Engine::kSum, Engine::kSum,
                         Engine::kFirstRow, Engine::kAppend}[random() % 6]) {
  const auto pick = [&](std::initializer_list<const char*> choices) {
    return std::string(choices.begin()[random() % choices.size()]);
  };
  arrow::FieldVector fields = {arrow::field("id", arrow::int32()),
                               arrow::field("value", arrow::int64())};
  const bool partitioned = random() % (keyed() ? 4 : 2) == 0;
  if (partitioned) {
    fields.push_back(arrow::field("part", arrow::int32()));
    definition_.partition_by = {"part"};
  }
  definition_.schema = arrow::schema(std::move(fields));
  auto& options = definition_.options;
  options["file.compression"] = "none";
  options["snapshot.num-retained.min"] = "1";
  options["snapshot.num-retained.max"] = pick({"1", "1", "1", "2", "3", "100"});
  options["write-only"] = pick({"false", "false", "false", "true"});
  if (keyed()) {
    definition_.key = {"id"};
    if (partitioned) definition_.key.emplace_back("part");
    options["bucket"] = partitioned ? pick({"1", "1", "-1"}) : pick({"1", "2", "2", "3", "-1"});
    dynamic_buckets_ = options["bucket"] == "-1";
    if (dynamic_buckets_) options["dynamic-bucket.target-row-num"] = "4";
    options["num-sorted-run.compaction-trigger"] = pick({"2", "5", "5"});
    hides_rows_ = engine_ == Engine::kFirstRow || random() % 4 == 0;
    if (engine_ == Engine::kFirstRow) {
      options["merge-engine"] = "first-row";
    } else if (hides_rows_) {
      options["deletion-vectors.enabled"] = "true";
    }
    if (engine_ == Engine::kSum) {
      options["merge-engine"] = "aggregation";
      options["fields.value.aggregate-function"] = "sum";
    }
  }
  scans_appends_ = random() % 8 == 0;
  table_ = Must(Table::Create(root, definition_, runtime));
}

CommitWitness::WriteId CommitWitness::NewWrite(std::mt19937_64& random) {
  const auto id = static_cast<WriteId>(writes_.size());
  Rows& rows = writes_.emplace_back().rows;
  const int64_t value = (1000 * (id + 1)) + static_cast<int64_t>(random() % 1000);
  if (keyed() && random() % 2 == 0) rows.emplace_back(random() % kSharedKeys, value);
  const auto own_keys = static_cast<int32_t>(1 + (random() % kMostOwnKeys));
  for (int32_t i = 0; i < own_keys; ++i) {
    rows.emplace_back(kSharedKeys + (id * kMostOwnKeys) + i, value);
  }
  return id;
}

arrow::ArrayVector CommitWitness::KeyColumns(const Rows& rows) const {
  std::vector<int32_t> ids;
  std::vector<int32_t> parts;
  for (const auto& [key, value] : rows) {
    ids.push_back(key);
    parts.push_back(key % 2);
  }
  arrow::ArrayVector columns = {ColumnOf<arrow::Int32Array>(std::move(ids))};
  if (!definition_.partition_by.empty()) {
    columns.push_back(ColumnOf<arrow::Int32Array>(std::move(parts)));
  }
  return columns;
}

BatchPtr CommitWitness::BatchFor(WriteId write) const {
  const Rows& rows = writes_[write].rows;
  std::vector<int64_t> values;
  for (const auto& [key, value] : rows) values.push_back(value);
  arrow::ArrayVector columns = KeyColumns(rows);
  columns.insert(columns.begin() + 1, ColumnOf<arrow::Int64Array>(std::move(values)));
  return arrow::RecordBatch::Make(definition_.schema, std::ssize(rows), std::move(columns));
}

arrow::ArrayVector CommitWitness::AllKeys() const {
  Rows rows;
  for (int32_t key = 0; key < kSharedKeys + (std::ssize(writes_) * kMostOwnKeys); ++key) {
    rows.emplace_back(key, 0);
  }
  return KeyColumns(rows);
}

CommitWitness::Rows CommitWitness::RowsOf(const arrow::RecordBatch& batch) {
  const auto& keys = static_cast<const arrow::Int32Array&>(*batch.columns()[0]);
  const auto& values = static_cast<const arrow::Int64Array&>(*batch.columns()[1]);
  Rows rows;
  for (int64_t row = 0; row < batch.num_rows(); ++row) {
    rows.emplace_back(keys.Value(row), values.Value(row));
  }
  return rows;
}

Result<CommitWitness::Rows> CommitWitness::ReadRows(const Table& table, const std::string& at) {
  ARROW_ASSIGN_OR_RAISE(const auto reader, table.Scan({.columns = {"id", "value"}, .at = at}));
  ARROW_ASSIGN_OR_RAISE(const auto batches, reader->ToRecordBatches());
  Rows rows;
  for (const BatchPtr& batch : batches) std::ranges::copy(RowsOf(*batch), std::back_inserter(rows));
  std::ranges::sort(rows);
  return rows;
}

void CommitWitness::Apply(WriteId write) {
  std::map<int32_t, int64_t> state(states_.back().begin(), states_.back().end());
  for (const auto& [key, value] : writes_[write].rows) {
    const auto [row, added] = state.try_emplace(key, value);
    if (added || engine_ == Engine::kFirstRow) continue;
    row->second = value + (engine_ == Engine::kSum ? row->second : 0);
  }
  writes_[write].place = states_.size();
  states_.emplace_back(state.begin(), state.end());
}

bool CommitWitness::Record(const Snapshot& snapshot, WriteId write) {
  const bool adds_rows = snapshot.kind == CommitKind::kAppend && snapshot.delta_records != 0;
  if (snapshot.total_records - snapshot.delta_records != stored_rows_) {
    Report(Format("fork: snapshot {} was not built on the one before it", snapshot.id));
  }
  stored_rows_ = snapshot.total_records;
  if (adds_rows && write == kNoWrite) {
    Report(Format("invented write: snapshot {} adds rows that nobody wrote", snapshot.id));
  } else if (adds_rows && Holds(write)) {
    Report(Format("repeated write: snapshot {} holds write {} again", snapshot.id, write));
  } else if (adds_rows) {
    if (snapshot.delta_records != std::ssize(writes_[write].rows)) {
      Report(Format("torn commit: snapshot {} holds part of write {}", snapshot.id, write));
    }
    Apply(write);
  }
  shown_.push_back(hides_rows_ ? shown_.back() : states_.size() - 1);
  // Scans are most of a run's cost. A commit that only adds files is whole if its counts are right,
  // and the next scan reads those files.
  if (!adds_rows || scans_appends_) CheckShown(snapshot);
  return adds_rows;
}

void CommitWitness::CheckShown(const Snapshot& snapshot) {
  const Result<Rows> rows = ReadRows(*table_, std::to_string(snapshot.id));
  if (!rows.ok()) {
    Report(Format("unreadable snapshot: {}: {}", snapshot.id, rows.status().message()));
    return;
  }
  // Rows that were hidden appear in the order of their commits, and never hide again.
  for (size_t state = shown_.back(); state < states_.size(); ++state) {
    if (states_[state] != *rows) continue;
    shown_.back() = state;
    return;
  }
  const auto is_torn = [&](const Write& write) {
    const auto own = [](const auto& row) { return row.first >= kSharedKeys; };
    const auto shown = std::ranges::count_if(write.rows, [&](const auto& row) {
      return own(row) && std::ranges::binary_search(*rows, row);
    });
    return shown > 0 && shown < std::ranges::count_if(write.rows, own);
  };
  Report(Format("{}: snapshot {} shows {}, and all commits give {}",
                std::ranges::any_of(writes_, is_torn) ? "torn commit" : "wrong rows", snapshot.id,
                SpellRows(*rows), SpellRows(states_.back())));
}

bool CommitWitness::Shows(int64_t snapshot, WriteId write) const {
  return Holds(write) && snapshot <= newest() && shown_[snapshot] >= writes_[write].place;
}

void CommitWitness::ExpectRows(std::string_view reader, const Rows& rows, int64_t first,
                               int64_t last) {
  for (int64_t id = first; id <= std::min(last, newest()); ++id) {
    if (states_[shown_[id]] == rows) return;
  }
  Report(Format("misled reader: {} gave {}, which none of snapshots {} to {} shows", reader,
                SpellRows(rows), first, last));
}

void CommitWitness::Report(std::string fault) {
  if (fault_.empty()) fault_ = std::move(fault);
}

}  // namespace tarn

#include "support/table_model.h"

#include <arrow/array/array_base.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/type.h>

#include <algorithm>
#include <array>

#include "support/testing.h"

namespace tarn {
namespace {

std::string TextOrNull(const std::optional<int>& number) {
  return number ? std::to_string(*number) : "null";
}

}  // namespace

TableModel::TableModel(std::mt19937_64& random) : engine_(static_cast<Engine>(random() % 6)) {
  const auto pick = [&](std::initializer_list<const char*> choices) {
    return std::string(choices.begin()[random() % choices.size()]);
  };
  definition_.schema =
      arrow::schema({arrow::field("part", arrow::int32()), arrow::field("id", arrow::int32()),
                     arrow::field("a", arrow::int64()), arrow::field("b", arrow::utf8())});
  if (random() % 2 == 0) definition_.partition_by = {"part"};
  auto& options = definition_.options;
  options["file.format"] = pick({"parquet", "parquet", "parquet", "parquet", "orc"});
  options["write-only"] = pick({"false", "false", "true"});
  options["target-file-size"] = pick({"128 mb", "1 kb"});
  options["write-buffer-size"] = pick({"256 mb", "256 mb", "1 kb"});
  options["snapshot.num-retained.min"] = "1";
  options["snapshot.num-retained.max"] = pick({"1", "3", "100"});
  if (random() % 3 == 0) options["tarn.offload.path"] = pick({"/cold", "s3://cold/tables"});
  if (!keyed()) return;

  definition_.key = {"part", "id"};
  options["bucket"] = pick({"1", "3", "-1"});
  if (options["bucket"] == "-1") options["dynamic-bucket.target-row-num"] = "5";
  if (options["bucket"] == "3" && random() % 2 == 0) options["bucket-key"] = "id";
  options["num-sorted-run.compaction-trigger"] = pick({"2", "5"});
  if (random() % 8 == 0) options["full-compaction.delta-commits"] = "3";
  options["data-file.thin-mode"] = pick({"false", "false", "true"});
  options["changelog-producer"] = pick({"none", "none", "input", "lookup", "full-compaction"});
  if (engine_ == Engine::kFirstRow) {
    options["merge-engine"] = "first-row";
    options["ignore-delete"] = "true";
    options["changelog-producer"] = pick({"none", "lookup"});
  } else if (options["changelog-producer"] != "full-compaction" && random() % 3 == 0) {
    options["deletion-vectors.enabled"] = "true";
    options["deletion-vectors.bitmap64"] = pick({"false", "true"});
  }
  if (engine_ == Engine::kSequence) options["sequence.field"] = "a";
  takes_deletes_ = random() % 2 == 0;
  if (engine_ == Engine::kPartial) {
    options["merge-engine"] = "partial-update";
    if (takes_deletes_) options["partial-update.remove-record-on-delete"] = "true";
  }
  if (engine_ == Engine::kSum) {
    options["merge-engine"] = "aggregation";
    options["fields.a.aggregate-function"] = "sum";
    if (takes_deletes_) options["aggregation.remove-record-on-delete"] = "true";
    gathering_ = static_cast<Gathering>(random() % 6);
    AddColumnOfElements();
  }
}

void TableModel::AddColumnOfElements() {
  using enum Gathering;
  const auto number = arrow::int32();
  auto type = arrow::list(arrow::struct_({arrow::field("k", number), arrow::field("v", number)}));
  auto& options = definition_.options;
  std::string& function = options["fields.c.aggregate-function"] = "nested_update";
  if (gathering_ <= kMap) {
    function = gathering_ == kMap ? "merge_map" : "collect";
    type = gathering_ == kMap ? arrow::map(number, number) : arrow::list(number);
  }
  if (gathering_ == kDistinct) options["fields.c.distinct"] = "true";
  if (gathering_ == kNestedUpTo3) options["fields.c.count-limit"] = "3";
  if (gathering_ == kNestedByKey) {
    options["fields.c.nested-key"] = "k";
    options["fields.c.nested-sequence-field"] = "v";
  }
  definition_.schema = Must(definition_.schema->AddField(4, arrow::field("c", type)));
}

void TableModel::MergeElements(const Elements& more, Elements& all) const {
  using enum Gathering;
  const bool by_key = gathering_ == kDistinct || gathering_ == kMap || gathering_ == kNestedByKey;
  for (const auto& [key, value] : more) {
    const auto same = std::ranges::find(all, key, &Elements::value_type::first);
    if (by_key && same != all.end()) {
      same->second = gathering_ == kNestedByKey ? std::max(same->second, value) : value;
    } else if (gathering_ != kNestedUpTo3 || all.size() < 3) {
      all.emplace_back(key, value);
    }
  }
}

std::string TableModel::JsonOf(const std::optional<Elements>& elements) const {
  if (!elements) return "null";
  std::string json;
  for (const auto& [key, value] : *elements) {
    json += json.empty() ? "" : ",";
    json += gathering_ < Gathering::kMap ? std::to_string(key) : Format("[{},{}]", key, value);
  }
  return '[' + json + ']';
}

TableModel::Changes TableModel::RandomChanges(std::mt19937_64& random) {
  // Where columns merge, a commit that deletes a key and writes it again does not forget the old
  // row, as in Java. And under a sequence field a delete counts only until it is compacted away.
  const bool all_deletes = (engine_ == Engine::kPartial || engine_ == Engine::kSum) &&
                           takes_deletes_ && random() % 4 == 0;
  const bool some_deletes = engine_ == Engine::kDeduplicate || engine_ == Engine::kFirstRow;
  Changes changes(1 + (random() % (random() % 4 == 0 ? 40 : 4)));
  for (Change& change : changes) {
    change.key = {random() % kParts, keyed() ? random() % kIds : appended_++};
    if (all_deletes || (some_deletes && random() % 4 == 0)) {
      change.kind = RowKind::kDelete;
      continue;
    }
    if (random() % 4 != 0) change.a = random() % 20;
    if (random() % 4 != 0) change.b = std::string(random() % 30, 'a' + (random() % 26));
    if (engine_ != Engine::kSum || random() % 4 == 0) continue;
    // With distinct keys, since a key's only version is never folded.
    change.c.emplace(random() % 3);
    for (int key = static_cast<int>(random() % 4); auto& element : *change.c) {
      element = {key++, random() % 4};
    }
  }
  return changes;
}

BatchPtr TableModel::BatchFor(std::span<const Change> changes) const {
  std::string json;
  for (const Change& change : changes) {
    json +=
        Format("{}[{},{},{},{}{}]", json.empty() ? "" : ",", change.key.first, change.key.second,
               TextOrNull(change.a), change.b ? '"' + *change.b + '"' : "null",
               engine_ == Engine::kSum ? ',' + JsonOf(change.c) : "");
  }
  return BatchOf(definition_.schema, '[' + json + ']');
}

bool TableModel::Condition::Holds(const Change& row) const {
  const auto [row_part, id] = row.key;
  return (!part || row_part == part) && (!ids || (id >= ids->first && id <= ids->second)) &&
         row.a >= least_a && (!lacks_a || !row.a);
}

std::string TableModel::Condition::Text() const {
  std::string text = "TRUE";
  if (part) text += Format(" AND part = {}", *part);
  if (ids) text += Format(" AND id BETWEEN {} AND {}", ids->first, ids->second);
  if (least_a) text += Format(" AND a >= {}", *least_a);
  return lacks_a ? text + " AND a IS NULL" : text;
}

std::string TableModel::Operation::Text() const {
  constexpr std::array kNames = {"write",       "sync",   "overwrite", "patch",
                                 "delete keys", "delete", "update"};
  std::string text = kNames.at(kind);
  if (kind == kPatch || kind == kUpdate) text += of_a ? " a" : " b";
  if (kind == kSync || kind >= kDelete) text += " where " + condition.Text();
  return text;
}

TableModel::Condition TableModel::RandomCondition(std::mt19937_64& random) const {
  Condition condition;
  if (random() % 2 == 0) condition.part = random() % kParts;
  if (random() % 2 == 0) {
    const int ids = std::max(kIds, appended_);
    const int first = static_cast<int>(random() % ids);
    condition.ids.emplace(first, first + (random() % ids));
  }
  if (random() % 3 == 0) condition.least_a = random() % 20;
  return condition;
}

TableModel::Operation TableModel::RandomWrite(std::mt19937_64& random) {
  return {.changes = RandomChanges(random)};
}

TableModel::Operation TableModel::RandomEdit(std::mt19937_64& random) {
  using enum Operation::Kind;
  std::vector kinds = {kOverwrite, kDelete, kDelete, kUpdate};
  if (keyed()) kinds.push_back(kPatch);
  if (keyed() && engine_ != Engine::kSequence) kinds.push_back(kDeleteKeys);
  if (engine_ == Engine::kDeduplicate) kinds.insert(kinds.end(), 2, kSync);
  Operation edit{kinds[random() % kinds.size()], RandomChanges(random), RandomCondition(random),
                 random() % 2 == 0};
  if (edit.kind == kSync) {
    std::erase_if(edit.changes, [&](const Change& row) { return !edit.condition.Holds(row); });
    return edit;
  }
  for (Change& change : edit.changes) {
    change.kind = edit.kind == kDeleteKeys ? RowKind::kDelete : RowKind::kInsert;
  }
  // Such a delete has the lowest sequence field, so it holds back no later row.
  if (edit.kind == kDelete && engine_ == Engine::kSequence) edit.condition.lacks_a = true;
  return edit;
}

Result<CommitSummary> TableModel::Run(const Operation& operation, Table& table) const {
  using enum Operation::Kind;
  const auto& [kind, changes, condition, of_a] = operation;
  const int given = of_a ? 2 : 3;
  if (kind == kDelete) return table.DeleteWhere({.where = condition.Text()});
  if (kind == kUpdate) {
    const BatchPtr values = Must(BatchFor(std::span(changes).first(1))->SelectColumns({given}));
    return table.UpdateWhere(values, {.where = condition.Text()});
  }
  ARROW_ASSIGN_OR_RAISE(const auto writer,
                        table.NewWriter({.sync = kind == kSync,
                                         .where = kind == kSync ? condition.Text() : "",
                                         .overwrite = kind == kOverwrite,
                                         .patch = kind == kPatch,
                                         .delete_keys = kind == kDeleteKeys}));
  for (size_t i = 0; i < changes.size(); i += 7) {
    const auto some = std::span(changes).subspan(i, std::min<size_t>(7, changes.size() - i));
    BatchPtr rows = BatchFor(some);
    if (kind == kPatch) rows = Must(rows->SelectColumns({0, 1, given}));
    if (kind == kDeleteKeys) rows = Must(rows->SelectColumns({0, 1}));
    std::vector<RowKind> kinds;
    for (const Change& change : some) kinds.push_back(change.kind);
    ARROW_RETURN_NOT_OK(writer->Write(rows, kinds));
  }
  return writer->Commit();
}

void TableModel::Apply(const Operation& operation) {
  using enum Operation::Kind;
  const auto& [kind, changes, condition, of_a] = operation;
  if (kind == kUpdate) {
    for (auto& [key, row] : rows_) {
      if (!condition.Holds(row)) continue;
      if (of_a) row.a = changes.front().a;
      if (!of_a) row.b = changes.front().b;
    }
    return;
  }
  std::erase_if(rows_, [&](const auto& entry) {
    if (kind == kSync || kind == kDelete) return operation.condition.Holds(entry.second);
    return std::ranges::any_of(operation.changes, [&](const Change& change) {
      if (kind == kDeleteKeys) return change.key == entry.first;
      return kind == kOverwrite &&
             (definition_.partition_by.empty() || change.key.first == entry.first.first);
    });
  });
  if (kind == kDelete || kind == kDeleteKeys) return;
  for (Change change : changes) {
    if (kind == kPatch) {
      const Change stored = rows_.contains(change.key) ? rows_.at(change.key) : Change();
      change.c.reset();
      if (of_a) change.b = stored.b;
      if (!of_a) change.a = engine_ == Engine::kSum ? std::nullopt : stored.a;
    }
    Merge(change);
  }
}

void TableModel::Merge(const Change& change) {
  if (change.kind == RowKind::kDelete) {
    if (engine_ != Engine::kFirstRow) rows_.erase(change.key);
    return;
  }
  const auto [entry, added] = rows_.try_emplace(change.key, change);
  Change& row = entry->second;
  if (added || engine_ == Engine::kFirstRow) return;
  if (engine_ == Engine::kPartial || engine_ == Engine::kSum) {
    if (change.a) row.a = *change.a + (engine_ == Engine::kSum ? row.a.value_or(0) : 0);
    if (change.b) row.b = change.b;
    if (change.c) MergeElements(*change.c, row.c ? *row.c : row.c.emplace());
  } else if (engine_ != Engine::kSequence || change.a >= row.a) {
    row = change;
  }
}

std::vector<std::string> TableModel::Rows(std::optional<int> least_a) const {
  std::vector<std::string> lines;
  for (const auto& [key, row] : rows_) {
    if (row.a < least_a) continue;
    lines.push_back(
        Format("{}|{}|{}|{}", key.first, key.second, TextOrNull(row.a), row.b.value_or("null")));
    if (engine_ != Engine::kSum) continue;
    const ArrayPtr c = ArrayOf(definition_.schema->field(4)->type(), '[' + JsonOf(row.c) + ']');
    lines.back() += '|' + Must(c->GetScalar(0))->ToString();
  }
  std::ranges::sort(lines);
  return lines;
}

arrow::ArrayVector TableModel::AllKeys() {
  std::string parts;
  std::string ids;
  for (int i = 0; i < (kParts + 1) * (kIds + 1); ++i) {
    parts += Format("{}{}", i == 0 ? '[' : ',', i % (kParts + 1));
    ids += Format("{}{}", i == 0 ? '[' : ',', i / (kParts + 1));
  }
  return {ArrayOf(arrow::int32(), parts + ']'), ArrayOf(arrow::int32(), ids + ']')};
}

}  // namespace tarn

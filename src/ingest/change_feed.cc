#include "ingest/change_feed.h"

#include <absl/strings/strip.h>

#include <algorithm>

#include "ingest/feed_types.h"
#include "util/text.h"

namespace tarn::ingest {
namespace {

using Cells = std::vector<TextCell>;

bool IsOneOf(const TextCell& cell, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return cell.text() == word; });
}

// Whether any of these members is in the row's object.
bool HasAny(const Grid& grid, size_t row, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(names, [&](std::string_view name) {
    const size_t column = std::ranges::find(grid.names, name) - grid.names.begin();
    return column < grid.names.size() && grid.columns[column][row].kind != CellKind::kAbsent;
  });
}

// Such as "shop.public.orders", from those of its parts that the event has; empty without the last.
std::string FullName(std::initializer_list<TextCell> parts) {
  std::string name;
  for (const TextCell& part : parts) {
    if (!part.is_null()) name.append(name.empty() ? "" : ".").append(part.text());
  }
  return std::rbegin(parts)->is_null() ? "" : name;
}

bool IsCalled(std::string_view full_name, std::string_view name) {
  return absl::ConsumeSuffix(&full_name, name) && (full_name.empty() || full_name.ends_with('.'));
}

// Gathers the row images of a block's events.
class ChangeList {
 public:
  ChangeList(InputFormat feed, const Settings& settings, Arena& arena)
      : feed_(feed), settings_(settings), arena_(arena) {}

  // Says whether the event is to be taken. The other calls are about this event.
  Result<bool> Begin(int64_t line, const std::string& table, const TextCell& schema) {
    line_ = line;
    schema_ = schema;
    const std::string& wanted = settings_.options.source_table;
    if (wanted == "*" || table.empty()) return true;
    const bool merges = wanted.starts_with("*.");
    if (!wanted.empty() && !IsCalled(table, std::string_view(wanted).substr(merges ? 2 : 0))) {
      if (other_table_.empty()) other_table_ = table;
      return false;
    }
    if (!merges) ARROW_RETURN_NOT_OK(NoteSourceTable(table, table_));
    return true;
  }

  Status Add(RowKind kind, const TextCell& image, std::string_view member) {
    if (image.kind != CellKind::kObject) {
      return Invalid(
          "line {}: the event has no row in '{}'; have {} send whole rows, or remove the line",
          line_, member, NameOf(feed_));
    }
    images_.Add(image, line_);
    kinds_.push_back(kind);
    schemas_.push_back(schema_);
    return Status::OK();
  }

  // `before` need only have the columns that changed.
  Status AddUpdate(const TextCell& before, const TextCell& after, std::string_view member) {
    if (before.kind == CellKind::kObject) {
      ARROW_RETURN_NOT_OK(Add(RowKind::kUpdateBefore, before, member));
    }
    return Add(RowKind::kUpdateAfter, after, member);
  }

  Status Truncation() const {
    return Invalid(
        "line {}: the source table was truncated, which a feed cannot apply; drop the table and "
        "import the events after that line",
        line_);
  }

  Status Unknown(int64_t line, const TextCell& event) const {
    return Invalid("line {}: {} is not a {} event that Tarn knows; remove it, or pass --format",
                   line, Quote(event.text()), NameOf(feed_));
  }

  Result<Grid> Finish() {
    ARROW_ASSIGN_OR_RAISE(Grid grid, SplitObjects(images_.view(), arena_));
    grid.kinds = std::move(kinds_);
    grid.table = std::move(table_);
    grid.other_table = std::move(other_table_);
    ARROW_RETURN_NOT_OK(ApplySchemas(schemas_, feed_, grid, arena_));
    KeepKeyChanges(grid);
    return grid;
  }

 private:
  // Drops the old image of each update, unless its key differs: then it is a delete.
  void KeepKeyChanges(Grid& grid) const {
    std::vector<const Cells*> keys;
    for (size_t i = 0; i < grid.names.size(); ++i) {
      if (settings_.IsKey(grid.names[i])) keys.push_back(&grid.columns[i]);
    }
    size_t kept = 0;
    for (size_t row = 0; row < grid.kinds.size(); ++row) {
      const bool is_old = grid.kinds[row] == RowKind::kUpdateBefore;
      const auto differs = [&](const Cells* key) {
        return !(*key)[row].is_null() && (*key)[row].text() != (*key)[row + 1].text();
      };
      if (is_old && std::ranges::none_of(keys, differs)) continue;
      for (Cells& column : grid.columns) {
        column[kept] = column[is_old && column[row].kind == CellKind::kAbsent ? row + 1 : row];
      }
      grid.kinds[kept] = is_old ? RowKind::kDelete : grid.kinds[row];
      grid.lines[kept++] = grid.lines[row];
    }
    for (Cells& column : grid.columns) column.resize(kept);
    grid.kinds.resize(kept);
    grid.lines.resize(kept);
  }

  InputFormat feed_;
  const Settings& settings_;
  Arena& arena_;
  int64_t line_ = 0;
  TextCell schema_;
  CellList images_;
  std::vector<RowKind> kinds_;
  Cells schemas_;
  std::string table_;
  std::string other_table_;
};

// Debezium's events without the envelope that carries their schema, where they have one.
Cells Payloads(CellSpan records, const Grid& outer) {
  Cells payloads = Member(outer, "payload");
  for (size_t row = 0; row < payloads.size(); ++row) {
    if (payloads[row].kind == CellKind::kAbsent) payloads[row] = records.cells[row];
  }
  return payloads;
}

Status ReadDebezium(CellSpan records, Grid events, Arena& arena, ChangeList& changes) {
  const Cells schemas = Member(events, "schema");
  const Cells payloads = Payloads(records, events);
  if (std::ranges::count(events.names, "payload") > 0) {
    ARROW_ASSIGN_OR_RAISE(events, SplitObjects({payloads, records.lines}, arena));
  }
  const Cells ops = Member(events, "op");
  const Cells before = Member(events, "before");
  const Cells after = Member(events, "after");
  ARROW_ASSIGN_OR_RAISE(const Grid sources,
                        SplitObjects({Member(events, "source"), records.lines}, arena));
  const Cells databases = Member(sources, "db");
  const Cells namespaces = Member(sources, "schema");
  const Cells tables = Member(sources, "table");
  for (size_t row = 0; row < records.size(); ++row) {
    const TextCell& op = ops[row];
    if (payloads[row].is_null() || IsOneOf(op, {"m"})) continue;
    if (op.is_null() && !HasAny(events, row, {"before", "after"}) &&
        HasAny(events, row, {"ddl", "tableChanges", "event_count", "ts_ms"})) {
      continue;
    }
    ARROW_ASSIGN_OR_RAISE(
        const bool taken,
        changes.Begin(records.lines[row], FullName({databases[row], namespaces[row], tables[row]}),
                      schemas[row]));
    if (!taken) continue;
    if (IsOneOf(op, {"c", "r"})) {
      ARROW_RETURN_NOT_OK(changes.Add(RowKind::kInsert, after[row], "after"));
    } else if (IsOneOf(op, {"u"})) {
      ARROW_RETURN_NOT_OK(changes.AddUpdate(before[row], after[row], "after"));
    } else if (IsOneOf(op, {"d"})) {
      ARROW_RETURN_NOT_OK(changes.Add(RowKind::kDelete, before[row], "before"));
    } else {
      return IsOneOf(op, {"t"})
                 ? changes.Truncation()
                 : changes.Unknown(records.lines[row], op.is_null() ? payloads[row] : op);
    }
  }
  return Status::OK();
}

Status ReadCanal(CellSpan records, const Grid& events, Arena& arena, ChangeList& changes) {
  const Cells types = Member(events, "type");
  const Cells is_ddl = Member(events, "isDdl");
  const Cells databases = Member(events, "database");
  const Cells tables = Member(events, "table");
  const Cells schemas = Member(events, "mysqlType");
  ARROW_ASSIGN_OR_RAISE(const JsonItems data,
                        SplitArrays({Member(events, "data"), records.lines}, arena));
  ARROW_ASSIGN_OR_RAISE(const JsonItems old,
                        SplitArrays({Member(events, "old"), records.lines}, arena));
  for (size_t row = 0; row < records.size(); ++row) {
    const TextCell& type = types[row];
    const bool truncates = IsOneOf(type, {"TRUNCATE"});
    const bool has_no_rows = IsOneOf(is_ddl[row], {"true"}) || IsOneOf(type, {"QUERY"});
    if (records.cells[row].is_null() || (has_no_rows && !truncates)) continue;
    ARROW_ASSIGN_OR_RAISE(
        const bool taken,
        changes.Begin(records.lines[row], FullName({databases[row], tables[row]}), schemas[row]));
    if (!taken) continue;
    if (truncates) return changes.Truncation();
    if (!IsOneOf(type, {"INSERT", "INIT", "UPDATE", "DELETE"})) {
      return changes.Unknown(records.lines[row], type.is_null() ? records.cells[row] : type);
    }
    const RowKind kind = IsOneOf(type, {"DELETE"}) ? RowKind::kDelete : RowKind::kInsert;
    for (int32_t i = 0; data.offsets[row] + i < data.offsets[row + 1]; ++i) {
      const TextCell& image = data.values.cells[data.offsets[row] + i];
      const int32_t at = old.offsets[row] + i;
      const TextCell before = at < old.offsets[row + 1] ? old.values.cells[at] : TextCell();
      ARROW_RETURN_NOT_OK(IsOneOf(type, {"UPDATE"}) ? changes.AddUpdate(before, image, "data")
                                                    : changes.Add(kind, image, "data"));
    }
  }
  return Status::OK();
}

Status ReadMaxwell(CellSpan records, const Grid& events, ChangeList& changes) {
  const Cells types = Member(events, "type");
  const Cells databases = Member(events, "database");
  const Cells tables = Member(events, "table");
  const Cells data = Member(events, "data");
  const Cells old = Member(events, "old");
  for (size_t row = 0; row < records.size(); ++row) {
    const TextCell& type = types[row];
    if (records.cells[row].is_null() || type.text().starts_with("table-") ||
        type.text().starts_with("database-") ||
        IsOneOf(type, {"bootstrap-start", "bootstrap-complete", "heartbeat"})) {
      continue;
    }
    ARROW_ASSIGN_OR_RAISE(
        const bool taken,
        changes.Begin(records.lines[row], FullName({databases[row], tables[row]}), {}));
    if (!taken) continue;
    if (IsOneOf(type, {"insert", "bootstrap-insert"})) {
      ARROW_RETURN_NOT_OK(changes.Add(RowKind::kInsert, data[row], "data"));
    } else if (IsOneOf(type, {"update"})) {
      ARROW_RETURN_NOT_OK(changes.AddUpdate(old[row], data[row], "data"));
    } else if (IsOneOf(type, {"delete"})) {
      ARROW_RETURN_NOT_OK(changes.Add(RowKind::kDelete, data[row], "data"));
    } else {
      return changes.Unknown(records.lines[row], type.is_null() ? records.cells[row] : type);
    }
  }
  return Status::OK();
}

// What one record shows: a feed, kJson for a plain row, or kDetect if it might be in either.
Result<InputFormat> Recognize(CellSpan record, Arena& arena) {
  ARROW_ASSIGN_OR_RAISE(Grid event, SplitObjects(record, arena));
  const auto has = [&](std::string_view name) { return HasAny(event, 0, {name}); };
  const auto kind = [&](std::string_view name) { return Member(event, name)[0].kind; };
  if (has("isDdl") && has("type") && has("data")) return InputFormat::kCanal;
  if (has("database") && has("table") && has("type") &&
      (kind("data") == CellKind::kObject || (has("sql") && has("def")))) {
    return InputFormat::kMaxwell;
  }
  if (has("payload") && (event.names.size() == 1 || (has("schema") && event.names.size() == 2))) {
    ARROW_ASSIGN_OR_RAISE(event, SplitObjects({Member(event, "payload"), record.lines}, arena));
  }
  if (IsOneOf(Member(event, "op")[0], {"c", "r", "u", "d"}) &&
      (kind("before") == CellKind::kObject || kind("after") == CellKind::kObject)) {
    return InputFormat::kDebezium;
  }
  const bool aside = event.names.empty() || (has("ddl") && has("source")) || has("event_count") ||
                     (has("ts_ms") && event.names.size() == 1);
  return aside ? InputFormat::kDetect : InputFormat::kJson;
}

}  // namespace

InputFormat DetectChangeFeed(std::string_view sample, const JsonLayout& layout) {
  Arena arena;
  for (size_t at = 0; at < sample.size();) {
    const size_t end = std::min(JsonRecordEnd(sample, at, layout), sample.size());
    const std::string_view text = sample.substr(at, end - at);
    at = end;
    // A record that does not parse is reported when the file is read.
    const Result<CellList> record =
        SplitJsonRecords(arena.Adopt(std::string(text)), 1, false, layout);
    if (!record.ok() || record->cells.empty()) continue;
    const InputFormat found = Recognize(record->view(), arena).ValueOr(InputFormat::kDetect);
    if (found != InputFormat::kDetect) return found;
  }
  return InputFormat::kJson;
}

std::string_view NameOf(InputFormat feed) {
  if (feed == InputFormat::kDebezium) return "Debezium";
  return feed == InputFormat::kCanal ? "Canal" : "Maxwell";
}

Result<Grid> ParseChangeEvents(CellSpan events, InputFormat feed, const Settings& settings,
                               Arena& arena) {
  ARROW_ASSIGN_OR_RAISE(Grid members, SplitObjects(events, arena));
  ChangeList changes(feed, settings, arena);
  if (feed == InputFormat::kDebezium) {
    ARROW_RETURN_NOT_OK(ReadDebezium(events, std::move(members), arena, changes));
  } else if (feed == InputFormat::kCanal) {
    ARROW_RETURN_NOT_OK(ReadCanal(events, members, arena, changes));
  } else {
    ARROW_RETURN_NOT_OK(ReadMaxwell(events, members, changes));
  }
  return changes.Finish();
}

Status NoteSourceTable(std::string_view table, std::string& first) {
  if (first.empty()) first = table;
  if (table.empty() || table == first) return Status::OK();
  return Invalid(
      "the events come from two tables, {} and {}; choose one with --source-table, or pass "
      "--source-table '*' to merge them",
      Quote(first), Quote(table));
}

}  // namespace tarn::ingest

// Finds a CSV file's separator and header. Lines are passed over as a title only on evidence:
// taking a row for the header would lose data silently, while the opposite mistake is caught as
// soon as a row has another width.
#include <absl/container/flat_hash_set.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "ingest/csv.h"
#include "ingest/notation.h"
#include "util/text.h"

namespace tarn::ingest {
namespace {

constexpr size_t kSampleRecords = 200;
constexpr size_t kMostTitleRecords = 50;

struct Record {
  std::vector<TextCell> fields;
  size_t filled = 0;
  bool after_blank = false;
  int64_t line = 0;
  int64_t next_line = 0;
  size_t end = 0;
  Status status;
};

// The sample under one separator.
struct Reading {
  CsvDialect dialect;
  std::vector<Record> records;  // Those that are not blank.
  size_t header = 0;

  std::span<const Record> from_header() const { return std::span(records).subspan(header); }
};

bool IsFilled(const TextCell& cell) { return !TrimSpaces(cell.text()).empty(); }

bool IsNumber(const TextCell& cell) {
  const std::string_view text = TrimSpaces(cell.text());
  return IsLocalNumber(text, '.') || IsLocalNumber(text, ',');
}

bool IsValue(const TextCell& cell) {
  const std::optional<DateTimeText> date = ScanDateTime(TrimSpaces(cell.text()));
  return date ? !date->time.irregular : IsNumber(cell);
}

bool IsYear(const TextCell& cell) {
  const int64_t year = ParseInt(cell.text()).value_or(0);
  return year >= 1800 && year <= 2200;
}

bool IsComment(const Record& record) {
  return !record.fields.empty() && record.fields[0].text().starts_with('#');
}

std::vector<Record> SplitSample(std::string_view sample, bool whole, size_t from, int64_t line,
                                const CsvDialect& dialect, Arena& arena) {
  std::vector<Record> records;
  bool after_blank = false;
  while (from < sample.size() && records.size() < kSampleRecords) {
    size_t end = CsvRecordEnd(sample, from, dialect);
    if (end == std::string_view::npos && !whole) break;
    end = std::min(end, sample.size());
    const std::string_view text = sample.substr(from, end - from);
    Record record{.after_blank = after_blank, .line = line, .end = end};
    record.status = CsvScanner(text, line, dialect, arena).Next(record.fields);
    record.filled = std::ranges::count_if(record.fields, IsFilled);
    record.next_line = line += CountOf(dialect.line_end, text);
    after_blank = record.status.ok() && record.filled == 0;
    if (!after_blank) records.push_back(std::move(record));
    from = end;
  }
  return records;
}

size_t CountExpected(const Record& record, const Settings& settings) {
  return std::ranges::count_if(record.fields, [&](const TextCell& cell) {
    return FindName(settings.expected, cell.text()).has_value();
  });
}

// Whether some column has a word in the first record and only numbers or dates below it.
bool HeadsValues(std::span<const Record> records) {
  const std::vector<TextCell>& names = records[0].fields;
  for (size_t i = 0; i < names.size(); ++i) {
    if (!IsFilled(names[i]) || IsValue(names[i])) continue;
    size_t values = 0;
    size_t words = 0;
    for (const Record& record : records.subspan(1)) {
      if (i >= record.fields.size() || !IsFilled(record.fields[i])) continue;
      ++(IsValue(record.fields[i]) ? values : words);
    }
    if (values > words) return true;
  }
  return false;
}

bool HasValues(const Record& record) {
  return std::ranges::any_of(record.fields,
                             [](const TextCell& cell) { return IsValue(cell) && !IsYear(cell); });
}

// Whether the records above `candidate` are a title, and it the header.
bool StandsBelowTitle(std::span<const Record> records, size_t candidate, const Settings& settings) {
  const Record& header = records[candidate];
  const auto above = records.first(candidate);
  const size_t expected = CountExpected(header, settings);
  if (!header.status.ok() || IsComment(header)) return false;
  if (expected == 0 && (header.filled < 2 || HasValues(header))) return false;
  const bool above_is_title = std::ranges::all_of(above, [&](const Record& record) {
    if (IsComment(record)) return true;
    if (CountExpected(record, settings) >= std::max<size_t>(expected, 1)) return false;
    return record.filled * 2 <= header.filled || record.filled == 1 ||
           ((header.after_blank || expected > 0) && record.filled < header.filled);
  });
  if (!above_is_title) return false;
  if (expected > 0) return true;
  // A header with names missing, as pandas writes for an index, is no title.
  if (!IsFilled(above[0].fields.empty() ? TextCell() : above[0].fields[0]) && !header.after_blank) {
    return above[0].filled + 1 < header.filled && HeadsValues(records.subspan(candidate));
  }
  return header.after_blank || std::ranges::all_of(above, IsComment) ||
         HeadsValues(records.subspan(candidate));
}

// As in "#id,name": it names every field, and the lines down to the first plain one are as wide.
bool IsCommentedHeader(std::span<const Record> records, const Settings& settings) {
  if (!IsComment(records[0]) || records[0].filled < records[0].fields.size()) return false;
  for (const Record& record : records.subspan(1)) {
    if (record.fields.size() != records[0].fields.size()) return false;
    if (!IsComment(record)) return CountExpected(record, settings) == 0;
  }
  return true;
}

size_t FindHeader(std::span<const Record> records, const Settings& settings) {
  if (settings.options.skip_lines || !settings.options.header.empty()) return 0;
  size_t header = 0;
  for (size_t i = 1; i < std::min(records.size(), kMostTitleRecords); ++i) {
    // Only a record that is fuller than the best so far can displace it.
    const bool fuller = records[i].filled > records[header].filled || IsComment(records[header]) ||
                        CountExpected(records[i], settings) > 0;
    if (header + 1 == i && IsCommentedHeader(records.subspan(header), settings)) break;
    if (fuller && StandsBelowTitle(records, i, settings)) header = i;
    if (CountExpected(records[header], settings) > 0 && !IsComment(records[header])) break;
  }
  return header;
}

// Greater is likelier: the header splits, names what is expected, and the rows agree with it.
auto Score(const Reading& reading, const Settings& settings) {
  const auto records = reading.from_header();
  const Record& header = records[0];
  // A header that splits and then breaks is reported, rather than taken for one long name.
  const size_t width = header.fields.size() + (header.status.ok() ? 0 : 1);
  const size_t expected = CountExpected(header, settings);
  const size_t agreeing = std::ranges::count_if(records, [&](const Record& record) {
    return record.status.ok() && record.fields.size() == width;
  });
  // Rows trivially agree on a separator that never occurs, so that needs a known name to count.
  const bool splits = width > 1;
  return std::tuple(expected, splits, splits || expected > 0 ? agreeing * 10 / records.size() : 0,
                    width, splits && reading.dialect.separator == '\t');
}

Result<Reading> ChooseReading(std::vector<Reading> readings, const Settings& settings) {
  std::erase_if(readings, [](const Reading& reading) { return reading.records.empty(); });
  if (readings.empty()) {
    return Invalid(
        "there is no header line; if the rows have none, name the columns with --header");
  }
  std::ranges::stable_sort(readings, std::greater(),
                           [&](const Reading& reading) { return Score(reading, settings); });
  const Record& header = readings[0].from_header()[0];
  if (readings.size() > 1 && header.fields.size() > 1 && header.status.ok() &&
      Score(readings[0], settings) == Score(readings[1], settings)) {
    return Invalid("line {}: the separator could be '{}' or '{}'; say which with --separator",
                   header.line, readings[0].dialect.separator, readings[1].dialect.separator);
  }
  return std::move(readings[0]);
}

// Whether every field after a separator starts with a space. Quoted ones do not tell.
bool IsPadded(std::span<const Record> records) {
  bool seen = false;
  for (const Record& record : records) {
    for (size_t i = 1; i < record.fields.size(); ++i) {
      if (record.fields[i].kind != CellKind::kBare) continue;
      if (!record.fields[i].text().starts_with(' ')) return false;
      seen = true;
    }
  }
  return seen;
}

bool IsAllQuoted(std::span<const Record> records) {
  const auto quoted = [](const Record& record) {
    const auto bare = std::ranges::find_if(
        record.fields, [](const TextCell& cell) { return cell.kind != CellKind::kQuoted; });
    return bare == record.fields.end() || (bare + 1 == record.fields.end() && bare->is_null());
  };
  const auto has_number = [](const Record& record) {
    return std::ranges::any_of(record.fields, IsNumber);
  };
  const auto ends_alike = [&](const Record& record) {
    return record.fields.back().is_null() == records[0].fields.back().is_null();
  };
  const auto sound = [](const Record& record) { return record.status.ok(); };
  return std::ranges::all_of(records, sound) && std::ranges::all_of(records, quoted) &&
         std::ranges::all_of(records, ends_alike) &&
         std::ranges::any_of(records.subspan(1), has_number);
}

Result<std::vector<std::string>> ReadNames(std::span<const Record> records,
                                           const Settings& settings) {
  const Record& header = records[0];
  ARROW_RETURN_NOT_OK(header.status);
  if (HasValues(header) && !HeadsValues(records) && CountExpected(header, settings) == 0 &&
      !settings.options.skip_lines) {
    return Invalid(
        "line {} looks like a row, not a header: it has {}. Name the columns with --header, or "
        "pass --skip-lines {} if that is a column's name",
        header.line, Quote(std::ranges::find_if(header.fields, IsValue)->text()), header.line - 1);
  }
  std::vector<std::string> names;
  for (const TextCell& cell : header.fields) {
    if (cell.text().find('\0') != std::string_view::npos) {
      return Invalid("it is not text in a known encoding; pass --format or --encoding");
    }
    names.emplace_back(TrimSpaces(cell.text()));
  }
  return names;
}

// Sets aside the fields that trailing separators make, in the header, the rows or both.
void FindSpareFields(std::span<const Record> rows, const Settings& settings, CsvLayout& layout) {
  std::vector<std::string>& names = layout.names;
  size_t width = names.size();
  const auto unused = [&](size_t i) {
    return std::ranges::none_of(
        rows, [&](const Record& row) { return i < row.fields.size() && IsFilled(row.fields[i]); });
  };
  const auto one_more = [&](const Record& row) { return row.fields.size() == names.size() + 1; };
  if (!rows.empty() && std::ranges::all_of(rows, one_more) && unused(width)) {
    names.resize(++width);
  }
  if (settings.options.keep_empty_columns) return;
  while (names.size() > 1 && names.back().empty() && unused(names.size() - 1)) names.pop_back();
  layout.spare_fields = width - names.size();
}

Status CompleteNames(CsvLayout& layout) {
  if (layout.names.size() > kMaxColumns) {
    return Invalid("the header has more than the limit of {} columns", kMaxColumns);
  }
  absl::flat_hash_set<std::string_view> seen;
  for (size_t i = 0; i < layout.names.size(); ++i) {
    std::string& name = layout.names[i];
    if (name.empty()) name = Format("column{}", i + 1);
    if (seen.insert(name).second) continue;
    if (layout.header_line == 0) return Invalid("--header names {} twice", Quote(name));
    return Invalid(
        "line {}: two columns are named {}; rename one, or name them all with --header and "
        "--skip-lines {}",
        layout.header_line, Quote(name), layout.header_line);
  }
  return Status::OK();
}

}  // namespace

Result<CsvLayout> DetectCsvLayout(std::string_view sample, bool whole, char line_end,
                                  const Settings& settings) {
  const ReadOptions& options = settings.options;
  std::string separators = settings.separator != 0 ? std::string(1, settings.separator) : ",\t;|";
  int64_t skip = options.skip_lines.value_or(0);
  // Excel's own way to name the separator.
  if (const std::string_view first = sample.substr(0, sample.find_first_of("\r\n"));
      first.size() == 5 && absl::StartsWithIgnoreCase(first, "sep=")) {
    if (settings.separator == 0) separators = first.substr(4);
    skip = std::max<int64_t>(skip, 1);
  }
  CsvLayout layout;
  for (; layout.lines_before < skip && layout.bytes_before < sample.size(); ++layout.lines_before) {
    layout.bytes_before =
        std::min(sample.find(line_end, layout.bytes_before), sample.size() - 1) + 1;
  }
  if (!whole && layout.bytes_before == sample.size()) {
    return Invalid("--skip-lines can skip at most {} MiB; cut the lines off with tail -n +{}",
                   kMaxFieldBytes >> 20, static_cast<uint64_t>(skip) + 1);
  }

  Arena arena;
  std::vector<Reading> readings;
  for (const char separator : separators) {
    Reading& reading = readings.emplace_back(CsvDialect{separator, settings.quote, line_end});
    reading.records = SplitSample(sample, whole, layout.bytes_before, layout.lines_before + 1,
                                  reading.dialect, arena);
    reading.header = FindHeader(reading.records, settings);
  }
  layout.dialect = readings[0].dialect;
  layout.names = options.header;
  if (options.header.empty() || !readings[0].records.empty()) {
    ARROW_ASSIGN_OR_RAISE(const Reading reading, ChooseReading(std::move(readings), settings));
    std::span<const Record> records = reading.from_header();
    layout.dialect = reading.dialect;
    layout.dialect.padded = IsPadded(records);
    layout.all_quoted = options.nulls.empty() && IsAllQuoted(records);
    if (options.header.empty()) {
      ARROW_ASSIGN_OR_RAISE(layout.names, ReadNames(records, settings));
      layout.header_line = records[0].line;
      layout.text_quoted = std::ranges::none_of(
          records[0].fields, [](const TextCell& cell) { return cell.kind == CellKind::kBare; });
      layout.lines_before = records[0].next_line - 1;
      layout.bytes_before = records[0].end;
      records = records.subspan(1);
    }
    FindSpareFields(records, settings, layout);
  }
  // With one column and no key, an empty line is the only way to write a null.
  layout.keep_blank_rows =
      options.keep_blank_rows || (layout.names.size() == 1 && settings.key.empty());
  ARROW_RETURN_NOT_OK(CompleteNames(layout));
  return layout;
}

std::vector<std::string> Describe(const CsvLayout& layout) {
  static const std::map<char, std::string> names = {
      {';', "semicolons"}, {'\t', "tabs"}, {'|', "bars"}};
  std::vector<std::string> facts;
  if (const auto name = names.find(layout.dialect.separator);
      name != names.end() && layout.names.size() > 1) {
    facts.push_back("separated by " + name->second);
  }
  if (layout.dialect.padded) facts.emplace_back("a space after each separator");
  if (layout.header_line > 1) facts.push_back(Format("header on line {}", layout.header_line));
  if (layout.spare_fields > 0) facts.emplace_back("trailing separator");
  if (layout.all_quoted) facts.emplace_back("every field quoted (\"\" is null)");
  return facts;
}

}  // namespace tarn::ingest

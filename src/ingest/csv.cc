#include "ingest/csv.h"

#include <algorithm>
#include <cstring>

#include "util/text.h"

namespace tarn::ingest {
namespace {

constexpr size_t kNone = std::string_view::npos;

// A quote opens a field only at the field's start, or after spaces there.
bool OpensField(std::string_view text, size_t record, size_t quote, char separator) {
  while (quote > record && text[quote - 1] == ' ' && separator != ' ') --quote;
  return quote == record || text[quote - 1] == separator;
}

// The quote that closes a field whose content starts at `from`.
size_t ClosingQuote(std::string_view text, size_t from, char quote) {
  size_t at = text.find(quote, from);
  while (at != kNone && at + 1 < text.size() && text[at + 1] == quote) {
    at = text.find(quote, at + 2);
  }
  return at;
}

bool IsEmpty(const TextCell& cell) {
  return cell.size == 0 || (cell.kind == CellKind::kBare && TrimSpaces(cell.text()).empty());
}

Status WrongWidth(std::span<const TextCell> fields, int64_t line, const CsvLayout& layout) {
  const size_t width = layout.names.size();
  const std::string header = layout.header_line > 0
                                 ? Format("the header on line {}", layout.header_line)
                                 : std::string("--header");
  if (fields.size() < width) {
    return Invalid(
        "line {} has {} field{} but {} has {}; it starts with {} and lacks column {}. Correct or "
        "remove the line, or pass --separator or --skip-lines if the header was misread",
        line, fields.size(), fields.size() == 1 ? "" : "s", header, width, Quote(fields[0].text()),
        Quote(layout.names[fields.size()]));
  }
  const auto spare = fields.subspan(width);
  const auto value = std::ranges::find_if_not(spare, IsEmpty);
  if (spare.size() <= layout.spare_fields) {
    return Invalid(
        "line {} has {} in field {}, which {} does not name; correct the line, or pass "
        "--keep-empty-columns",
        line, Quote(value->text()), width + 1 + (value - spare.begin()), header);
  }
  return Invalid(
      "line {} has {} fields but {} has {}; the first extra one is {}. Quote values that hold the "
      "separator, or name every column with --header and --skip-lines",
      line, fields.size(), header, width, Quote(spare[0].text()));
}

bool HasWidth(std::span<const TextCell> fields, const CsvLayout& layout) {
  const size_t width = layout.names.size();
  return fields.size() >= width && fields.size() <= width + layout.spare_fields &&
         std::ranges::all_of(fields.subspan(width), IsEmpty);
}

Status CheckFieldSizes(std::span<const TextCell> fields, int64_t line, const CsvLayout& layout) {
  for (size_t i = 0; i < layout.names.size(); ++i) {
    if (fields[i].size <= kMaxFieldBytes) continue;
    return Invalid(
        "line {}, column {}: {} is longer than the limit of {} MiB for a field; shorten it, or "
        "look for a quote that is not closed",
        line, Quote(layout.names[i]), Quote(fields[i].text()), kMaxFieldBytes >> 20);
  }
  return Status::OK();
}

}  // namespace

size_t CsvRecordEnd(std::string_view text, size_t from, const CsvDialect& dialect) {
  size_t at = from;
  size_t end = text.find(dialect.line_end, at);
  while (end != kNone) {
    const size_t quote = dialect.quote ? text.substr(0, end).find(*dialect.quote, at) : kNone;
    if (quote == kNone) return end + 1;
    at = OpensField(text, from, quote, dialect.separator)
             ? ClosingQuote(text, quote + 1, *dialect.quote)
             : quote;
    if (at == kNone) break;
    if (++at > end) end = text.find(dialect.line_end, at);
  }
  return kNone;
}

Status CsvScanner::Next(std::vector<TextCell>& fields) {
  fields.clear();
  const char separator = dialect_.separator;
  const char line_end = dialect_.line_end;
  while (true) {
    const char* start = at_;
    const char* at = start;
    while (at != end_ && *at == ' ' && separator != ' ') ++at;
    if (at != end_ && *at == dialect_.quote) {
      ARROW_RETURN_NOT_OK(ReadQuoted(at, fields));
    } else {
      if (dialect_.padded && at != start && !fields.empty()) ++start;
      while (at != end_ && *at != separator && *at != line_end) ++at;
      at_ = at;
      if (at == end_ || *at == line_end) {
        while (at != start && at[-1] == '\r') --at;
      }
      const TextCell cell({start, at}, at == start ? CellKind::kNull : CellKind::kBare);
      fields.push_back(cell);  // Inlined, unlike emplace_back().
    }
    if (at_ == end_) return Status::OK();
    if (*at_++ == line_end) {
      ++line_;
      return Status::OK();
    }
    if (fields.size() > kMaxColumns) {
      return Invalid("line {} has more than the limit of {} columns; check --separator", line_,
                     kMaxColumns);
    }
  }
}

Status CsvScanner::ReadQuoted(const char* opening, std::vector<TextCell>& fields) {
  const char quote = *opening;
  const std::string_view rest(opening, end_);
  const size_t closing = ClosingQuote(rest, 1, quote);
  if (closing == kNone) {
    return Invalid(
        "line {}, field {}: the quote that opens {} is never closed; close it, or pass --quote "
        "none if quotes are ordinary characters",
        line_, fields.size() + 1, Quote(rest.substr(0, rest.find(dialect_.line_end))));
  }
  at_ = opening + closing + 1;
  const auto ends_field = [&] {
    return at_ == end_ || *at_ == dialect_.separator || *at_ == dialect_.line_end;
  };
  while (!ends_field() && (*at_ == ' ' || *at_ == '\r')) ++at_;
  if (!ends_field()) {
    return Invalid(
        "line {}, field {}: text follows the closing quote in {}; double each quote inside a "
        "quoted field, or pass --quote none if quotes are ordinary characters",
        line_, fields.size() + 1, Quote(rest.substr(0, rest.find(dialect_.line_end, closing))));
  }
  std::string_view text = rest.substr(1, closing - 1);
  line_ += CountOf(dialect_.line_end, text);
  if (text.find(quote) != kNone) {
    std::string plain;
    for (size_t i = 0; i < text.size(); i += text[i] == quote ? 2 : 1) plain += text[i];
    text = arena_.Copy(plain);
  }
  fields.emplace_back(text, CellKind::kQuoted);
  return Status::OK();
}

bool IsBlank(std::span<const TextCell> fields) {
  // A lone DOS end-of-file mark is as good as nothing.
  if (fields.size() == 1 && fields[0].text() == "\x1A") return true;
  return std::ranges::all_of(
      fields, [](const TextCell& cell) { return cell.kind != CellKind::kQuoted && IsEmpty(cell); });
}

Result<CsvRows> ParseCsv(std::string_view text, int64_t first_line, const CsvLayout& layout,
                         Arena& arena) {
  const size_t width = layout.names.size();
  const size_t most_rows =
      std::min<size_t>(CountOf(layout.dialect.line_end, text), text.size() / width) + 1;
  CsvRows rows{.grid = {.names = layout.names}};
  Grid& grid = rows.grid;
  grid.columns.resize(width);
  for (std::vector<TextCell>& column : grid.columns) column.reserve(most_rows);
  grid.lines.reserve(most_rows);

  std::vector<TextCell> fields;
  for (CsvScanner scanner(text, first_line, layout.dialect, arena); !scanner.done();) {
    const int64_t line = scanner.line();
    ARROW_RETURN_NOT_OK(scanner.Next(fields));
    if (layout.all_quoted) {
      for (TextCell& cell : fields) cell.kind = cell.size == 0 ? CellKind::kNull : CellKind::kBare;
    }
    if (IsBlank(fields)) {
      if (!layout.keep_blank_rows) {
        ++rows.blank_rows;
        continue;
      }
      fields.resize(width);
    }
    if (fields.size() != width && !HasWidth(fields, layout)) {
      return WrongWidth(fields, line, layout);
    }
    if (text.size() > kMaxFieldBytes) ARROW_RETURN_NOT_OK(CheckFieldSizes(fields, line, layout));
    for (size_t i = 0; i < width; ++i) grid.columns[i].push_back(fields[i]);
    grid.lines.push_back(line);
  }
  return rows;
}

}  // namespace tarn::ingest

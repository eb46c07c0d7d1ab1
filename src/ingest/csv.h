// CSV syntax. Tarn splits fields itself because Arrow's parser counts rows rather than lines, and
// passes over stray quotes, which would hide both the place of a fault and the fault.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ingest/cells.h"
#include "ingest/settings.h"

namespace tarn::ingest {

struct CsvDialect {
  char separator = ',';
  std::optional<char> quote = '"';
  char line_end = '\n';
  bool padded = false;  ///< A space follows each separator, and is not data.
};

/// Where the record that starts at `from` ends, after its line end; npos if the text ends first.
size_t CsvRecordEnd(std::string_view text, size_t from, const CsvDialect& dialect);

/// Splits a text into records and fields.
class CsvScanner {
 public:
  CsvScanner(std::string_view text, int64_t line, const CsvDialect& dialect, Arena& arena)
      : at_(text.data()), end_(at_ + text.size()), line_(line), dialect_(dialect), arena_(arena) {}

  bool done() const { return at_ == end_; }
  int64_t line() const { return line_; }
  const char* position() const { return at_; }

  /// Replaces `fields` with the next record's. An empty unquoted field is null.
  Status Next(std::vector<TextCell>& fields);

 private:
  Status ReadQuoted(const char* opening, std::vector<TextCell>& fields);

  const char* at_;
  const char* end_;
  int64_t line_;
  CsvDialect dialect_;
  Arena& arena_;
};

/// Whether a record has nothing but separators and spaces.
bool IsBlank(std::span<const TextCell> fields);

/// How one file is laid out.
struct CsvLayout {
  CsvDialect dialect;
  std::vector<std::string> names;
  /// Empty fields after the named ones, from trailing separators.
  size_t spare_fields = 0;
  /// Numbers are quoted too, so quotes say nothing and `""` is null.
  bool all_quoted = false;
  /// Even the names are quoted. Such a writer has no way to write null but `""`.
  bool text_quoted = false;
  bool keep_blank_rows = false;
  int64_t header_line = 0;   ///< 0 if the names were given.
  int64_t lines_before = 0;  ///< Above the first row.
  size_t bytes_before = 0;
};

/// Finds the separator and the header in `sample`, which is the start of a file, or the `whole`.
Result<CsvLayout> DetectCsvLayout(std::string_view sample, bool whole, char line_end,
                                  const Settings& settings);

/// What is worth saying of a layout, such as "semicolons".
std::vector<std::string> Describe(const CsvLayout& layout);

struct CsvRows {
  Grid grid;
  int64_t blank_rows = 0;
};

Result<CsvRows> ParseCsv(std::string_view text, int64_t first_line, const CsvLayout& layout,
                         Arena& arena);

}  // namespace tarn::ingest

// JSON syntax. A nested value stays text until someone splits it, one level at a time, so the
// records of a file, the envelopes of a feed and the values in a column share one parser.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ingest/cells.h"

namespace tarn::ingest {

enum class JsonFraming : uint8_t {
  kLines,   ///< One value on each line.
  kValues,  ///< One after another, each on any number of lines.
  kArray,   ///< The items of one array.
};

struct JsonLayout {
  JsonFraming framing = JsonFraming::kLines;
  char line_end = '\n';
  size_t bytes_before = 0;  ///< An array's opening bracket, and what precedes it.
};

JsonLayout DetectJsonLayout(std::string_view sample, char line_end);

/// Where the record at or after `from` ends; npos if the text ends first. An array's closing
/// bracket ends no record, so it is always in the last block.
size_t JsonRecordEnd(std::string_view text, size_t from, const JsonLayout& layout);

/// The records in `text`, which is the `last` block of its file or not. Each is an object or null.
Result<CellList> SplitJsonRecords(std::string_view text, int64_t first_line, bool last,
                                  const JsonLayout& layout);

// The cells given to the functions below lie in an Arena. Those of another kind count as empty.

/// The members of objects: a column for each name, and a row for each cell.
Result<Grid> SplitObjects(CellSpan objects, Arena& arena);

/// The same, or nothing if the objects have more than `most_names` different names.
Result<std::optional<Grid>> SplitFewObjects(CellSpan objects, size_t most_names, Arena& arena);

struct JsonItems {
  std::vector<int32_t> offsets;  ///< Cell i has the items from offsets[i] to offsets[i + 1].
  CellList names;                ///< From SplitEntries() only.
  CellList values;
};

/// The items of arrays.
Result<JsonItems> SplitArrays(CellSpan arrays, Arena& arena);

/// The entries of maps, each written as an object or as an array of pairs.
Result<JsonItems> SplitEntries(CellSpan maps, Arena& arena);

/// The column of that name, or absent cells.
std::vector<TextCell> Member(const Grid& grid, std::string_view name);

}  // namespace tarn::ingest

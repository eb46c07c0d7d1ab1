// Rows on standard output, in the format that the user asked for.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "util/batch_stream.h"

namespace tarn::cli {

inline constexpr std::array<Flag, 2> kOutputFlags = {{
    {"--output", "table|csv|jsonl|parquet|arrow",
     "How to print rows. The default is table on a terminal and csv in a pipe"},
    {"--escape-formulas", "",
     "Print CSV in which a spreadsheet will run nothing: text that starts like a formula gets an "
     "apostrophe before it"},
}};
inline constexpr FlagGroup kOutputGroup = {"Output", kOutputFlags};

/// For one thread. Memory is bounded: a slow reader makes Write() wait.
class RowPrinter {
 public:
  virtual ~RowPrinter() = default;

  virtual Status Write(const BatchPtr& rows) = 0;

  /// Hands every row so far to the operating system. Parquet is readable only after Finish().
  virtual Status Flush() = 0;

  virtual Status Finish() { return Flush(); }
};

enum class OutputFormat : uint8_t { kTable, kCsv, kSpreadsheetCsv, kJsonl, kParquet, kArrow };

/// From kOutputFlags. Call it before any work, so that a bad choice wastes none.
Result<OutputFormat> OutputFormatOf(const Invocation& call);

Result<std::unique_ptr<RowPrinter>> NewPrinter(OutputFormat format, const SchemaPtr& schema);

/// Prints the whole stream and gives its number of rows.
Result<int64_t> PrintRows(OutputFormat format, arrow::RecordBatchReader& rows);

/// A few rows about a table, such as its files, built one by one.
class Report {
 public:
  /// A value of any column's type; a time is its milliseconds.
  class Entry {
   public:
    // NOLINTBEGIN(google-explicit-constructor): rows are written as lists of plain values.
    template <typename T>
      requires std::is_arithmetic_v<T>
    Entry(T number) : json_(Format("{}", number)) {}
    template <typename T>
    Entry(const std::optional<T>& value) : json_(value ? Entry(*value).json_ : "null") {}
    template <typename T>
    Entry(const std::vector<T>& list) : json_(Join({list.begin(), list.end()})) {}
    Entry(std::string_view text);
    Entry(const std::string& text) : Entry(std::string_view(text)) {}
    Entry(const char* text) : Entry(std::string_view(text)) {}
    // NOLINTEND(google-explicit-constructor)

   private:
    friend class Report;
    static std::string Join(const std::vector<Entry>& entries);

    std::string json_;
  };

  /// `columns` is as in SQL: "name STRING, rows BIGINT, time TIMESTAMP_LTZ(3)".
  explicit Report(std::string_view columns) : columns_(columns) {}

  void Add(const std::vector<Entry>& row);

  Result<BatchPtr> ToBatch() const;
  Status Print(OutputFormat format) const;

 private:
  std::string columns_;
  std::string rows_;  // JSON arrays with commas between them.
};

}  // namespace tarn::cli

// CSV and JSON Lines. Pieces of rows are spelt on all cores and written in order.
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>

#include <algorithm>
#include <deque>

#include "cli/printers.h"
#include "cli/terminal.h"
#include "format/row_text.h"
#include "util/parallel.h"

namespace tarn::cli {
namespace {

// Any separator that import might detect, besides what CSV itself must quote.
constexpr auto kNeedsQuotes = [] {
  std::array<bool, 256> table{};
  for (const char letter : std::string_view(",\"\n\r;|\t")) table[letter] = true;
  return table;
}();

bool LooksLikeNull(std::string_view text) {
  static constexpr std::array<std::string_view, 8> kWords = {"na",   "n/a", "#n/a", "nan",
                                                             "null", "nil", "none", "\\n"};
  return text.size() <= 4 && std::ranges::any_of(kWords, [&](std::string_view word) {
           return word.size() == text.size() && absl::EqualsIgnoreCase(text, word);
         });
}

// Whether import would read something else from the bare text.
bool NeedsQuotes(std::string_view text) {
  if (text.empty() || text.front() == ' ' || text.back() == ' ') return true;
  bool special = false;
  for (const char letter : text) special |= kNeedsQuotes[static_cast<uint8_t>(letter)];
  return special || LooksLikeNull(text) || text.starts_with("\xEF\xBB\xBF");
}

bool LooksLikeFormula(std::string_view text) {
  if (text.starts_with('\t') || text.starts_with('\r') || text.starts_with('\n')) return true;
  text = absl::StripLeadingAsciiWhitespace(text);
  static constexpr std::array<std::string_view, 8> kStarts = {"=",  "+",  "-",  "@",
                                                              "＝", "＋", "－", "＠"};
  return std::ranges::any_of(kStarts,
                             [&](std::string_view start) { return text.starts_with(start); });
}

void AppendField(std::string_view text, bool escape_formulas, std::string& out) {
  const bool escape = escape_formulas && LooksLikeFormula(text);
  if (!escape && !NeedsQuotes(text)) {
    out += text;
    return;
  }
  out += escape ? "\"'" : "\"";
  for (const char letter : text) {
    if (letter == '"') out += '"';
    out += letter;
  }
  out += '"';
}

void AppendCsv(const arrow::RecordBatch& rows, bool escape_formulas, std::string& out) {
  struct Column {
    ColumnText values;
    bool plain;  // Numbers and times need no quotes.
  };
  std::vector<Column> columns;
  for (int i = 0; i < rows.num_columns(); ++i) {
    const arrow::Type::type type = rows.schema()->field(i)->type()->id();
    columns.push_back(
        {ColumnText(rows.column(i)), arrow::is_primitive(type) || arrow::is_decimal(type)});
  }
  std::string text;
  for (int64_t row = 0; row < rows.num_rows(); ++row) {
    for (const Column& column : columns) {
      if (&column != columns.data()) out += ',';
      if (column.values.IsNull(row)) continue;
      if (column.plain) {
        column.values.AppendText(row, out);
      } else if (column.values.is_text()) {
        AppendField(column.values.TextAt(row), escape_formulas, out);
      } else {
        text.clear();
        column.values.AppendText(row, text);
        AppendField(text, escape_formulas, out);
      }
    }
    out += '\n';
  }
}

void AppendJsonLines(const arrow::RecordBatch& rows, std::string& out) {
  const RowJson json(rows);
  for (int64_t row = 0; row < rows.num_rows(); ++row) {
    json.Append(row, out);
    out += '\n';
  }
}

class LinePrinter final : public RowPrinter {
 public:
  LinePrinter(OutputFormat format, const arrow::Schema& schema) : format_(format) {
    if (format == OutputFormat::kJsonl) return;
    std::string& header = pieces_.emplace_back().text;
    for (const auto& field : schema.fields()) {
      if (!header.empty()) header += ',';
      AppendField(field->name(), format == OutputFormat::kSpreadsheetCsv, header);
    }
    header += '\n';
  }

  Status Write(const BatchPtr& rows) override {
    constexpr int64_t kValuesPerPiece = 64 << 10;
    const int64_t step = 1 + (kValuesPerPiece / std::max(rows->num_columns(), 1));
    for (int64_t start = 0; start < rows->num_rows(); start += step) {
      ARROW_RETURN_NOT_OK(PrintAllBut(2 * static_cast<size_t>(executor_->threads())));
      Piece& piece = pieces_.emplace_back();
      piece.text = std::move(spare_);
      piece.text.clear();
      piece.task = Task(*executor_, [format = format_, &piece, slice = rows->Slice(start, step)] {
        if (format == OutputFormat::kJsonl) {
          AppendJsonLines(*slice, piece.text);
        } else {
          AppendCsv(*slice, format == OutputFormat::kSpreadsheetCsv, piece.text);
        }
        return Status::OK();
      });
    }
    return Status::OK();
  }

  Status Flush() override { return PrintAllBut(0); }

 private:
  struct Piece {
    std::string text;
    Task task;  // After the text that it writes, so that it ends first.
  };

  Status PrintAllBut(size_t kept) {
    for (; pieces_.size() > kept; pieces_.pop_front()) {
      Piece& piece = pieces_.front();
      ARROW_RETURN_NOT_OK(piece.task.Wait());
      if (IsTerminal(Stream::kOut)) piece.text = Printable(piece.text, "\n");
      ARROW_RETURN_NOT_OK(Print(piece.text));
      spare_ = std::move(piece.text);
    }
    return Status::OK();
  }

  const OutputFormat format_;
  const std::shared_ptr<Executor> executor_ = Executor::Default();
  std::deque<Piece> pieces_;  // A deque, since tasks point into it.
  std::string spare_;         // Memory that is already paged in.
};

}  // namespace

std::unique_ptr<RowPrinter> NewLinePrinter(OutputFormat format, const SchemaPtr& schema) {
  return std::make_unique<LinePrinter>(format, *schema);
}

}  // namespace tarn::cli

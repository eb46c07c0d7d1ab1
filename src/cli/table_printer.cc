// Rows for people: aligned columns, a page at a time, within the terminal's width.
//
// A table that is too wide first has its longest text cut, then loses columns from the middle, as
// keys come first and joined columns last. Numbers and times are never cut. A result of a few rows
// is shown whole instead, one column to a line.
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>

#include <algorithm>

#include "cli/printers.h"
#include "cli/progress.h"
#include "cli/terminal.h"
#include "text/batch_printer.h"
#include "util/text.h"

namespace tarn::cli {
namespace {

constexpr size_t kPageRows = 1000;
constexpr size_t kFewRows = 4;
constexpr size_t kNarrowestCut = 12;
constexpr std::string_view kGap = "  ";
constexpr std::string_view kNull = "NULL";

using ShownValue = std::optional<std::string>;  // Printable, or nothing for null.

struct Column {
  std::string name;
  bool is_number = false;
  bool can_cut = false;
  size_t needed = 0;  // By the widest cell so far.
};

// The width given to each column; 0 hides it.
using Layout = std::vector<size_t>;

size_t LineWidth(const Layout& layout) {
  size_t total = 0;
  for (const size_t width : layout) total += width > 0 ? width + kGap.size() : 0;
  const bool has_marker = std::ranges::count(layout, 0) > 0;
  return has_marker ? total + 1 : total - std::min(total, kGap.size());
}

Layout Fit(const std::vector<Column>& columns, std::optional<size_t> limit) {
  Layout layout;
  for (const Column& column : columns) layout.push_back(column.needed);
  if (!limit || LineWidth(layout) <= *limit) return layout;

  for (size_t i = 0; i < columns.size(); ++i) {
    if (columns[i].can_cut) layout[i] = std::min(layout[i], kNarrowestCut);
  }
  for (size_t left = (columns.size() + 1) / 2, right = left;
       LineWidth(layout) > *limit && right - left + 1 < columns.size();) {
    layout[left > columns.size() - right ? --left : right++] = 0;
  }
  // What room is left goes evenly to the columns that were cut.
  size_t room = *limit - std::min(*limit, LineWidth(layout));
  for (size_t before = 0; room != before;) {
    before = room;
    for (size_t i = 0; i < columns.size() && room > 0; ++i) {
      if (layout[i] == 0 || layout[i] == columns[i].needed) continue;
      ++layout[i];
      --room;
    }
  }
  return layout;
}

std::string Dim(std::string_view text) { return Styled(Stream::kOut, Style::kDim, text); }
std::string Bold(std::string_view text) { return Styled(Stream::kOut, Style::kBold, text); }

class TablePrinter final : public RowPrinter {
 public:
  explicit TablePrinter(const arrow::Schema& schema) {
    for (const auto& field : schema.fields()) {
      const arrow::Type::type type = field->type()->id();
      Column& column = columns_.emplace_back();
      column.name = Printable(field->name());
      column.is_number = arrow::is_numeric(type) || arrow::is_decimal(type);
      column.can_cut = !arrow::is_primitive(type) && !column.is_number;
      column.needed = std::max<size_t>(DisplayWidth(column.name), 1);
    }
  }

  Status Write(const BatchPtr& rows) override {
    BatchPrinter printer;
    printer.SetRows(*rows);
    const std::span<const ColumnPrinter> values = printer.columns();
    for (int64_t row = 0; row < rows->num_rows(); ++row) {
      std::vector<ShownValue>& cells = page_.emplace_back(columns_.size());
      for (size_t i = 0; i < columns_.size(); ++i) {
        if (!values[i].IsNull(row)) cells[i] = Printable(values[i].Text(row));
        const size_t width = cells[i] ? DisplayWidth(*cells[i]) : kNull.size();
        columns_[i].needed = std::max(columns_[i].needed, width);
      }
      if (page_.size() == kPageRows) ARROW_RETURN_NOT_OK(PrintPage());
    }
    return Status::OK();
  }

  Status Flush() override { return page_.empty() ? Status::OK() : PrintPage(); }

  Status Finish() override {
    const bool fits = Fit(columns_, TerminalWidth(Stream::kOut)) == Fit(columns_, std::nullopt);
    if (layout_.empty() && !fits && !page_.empty() && page_.size() <= kFewRows) {
      return PrintRecords();
    }
    return PrintPage();
  }

 private:
  // `show(i, width)` gives exactly `width` columns of text for column i.
  void AppendLine(const std::function<std::string(size_t, size_t)>& show, std::string& out) const {
    for (size_t i = 0; i < layout_.size(); ++i) {
      if (layout_[i] > 0) {
        out.append(show(i, layout_[i])).append(kGap);
      } else if (i == 0 || layout_[i - 1] > 0) {
        out.append(Dim("…")).append(kGap);
      }
    }
    while (out.ends_with(' ')) out.pop_back();
    out += '\n';
  }

  std::string Aligned(size_t column, std::string_view text, std::optional<Style> style) const {
    const std::string cut = CutToWidth(text, layout_[column]);
    const std::string padding(layout_[column] - DisplayWidth(cut), ' ');
    const std::string shown = style ? Styled(Stream::kOut, *style, cut) : cut;
    return columns_[column].is_number ? padding + shown : shown + padding;
  }

  void AppendHeader(std::string& out) const {
    AppendLine([&](size_t i, size_t) { return Aligned(i, columns_[i].name, Style::kBold); }, out);
    AppendLine(
        [](size_t, size_t width) {
          std::string rule;
          while (width-- > 0) rule += "─";
          return Dim(rule);
        },
        out);
  }

  void SayWhatIsHidden() const {
    if (const int64_t hidden = std::ranges::count(layout_, 0); hidden > 0) {
      Say(Format("{} of {} hidden for lack of room; --output csv shows all.", hidden,
                 Counted(std::ssize(columns_), "column")));
    }
  }

  Status PrintPage() {
    std::string out;
    if (Layout layout = Fit(columns_, TerminalWidth(Stream::kOut)); layout != layout_) {
      if (!layout_.empty()) out += '\n';
      layout_ = std::move(layout);
      SayWhatIsHidden();
      AppendHeader(out);
    }
    for (const std::vector<ShownValue>& cells : page_) {
      AppendLine(
          [&](size_t i, size_t) {
            return cells[i] ? Aligned(i, *cells[i], std::nullopt) : Aligned(i, kNull, Style::kDim);
          },
          out);
    }
    page_.clear();
    return Print(out);
  }

  Status PrintRecords() const {
    size_t widest = 0;
    for (const Column& column : columns_) widest = std::max(widest, DisplayWidth(column.name));
    std::string out;
    for (const std::vector<ShownValue>& cells : page_) {
      if (!out.empty()) out += '\n';
      for (size_t i = 0; i < columns_.size(); ++i) {
        const std::string padding(widest - DisplayWidth(columns_[i].name), ' ');
        out += Format("{}{}{}{}\n", Bold(columns_[i].name), padding, kGap,
                      cells[i].value_or(Dim(kNull)));
      }
    }
    return Print(out);
  }

  std::vector<Column> columns_;
  std::vector<std::vector<ShownValue>> page_;
  Layout layout_;  // Of the last page printed.
};

}  // namespace

std::unique_ptr<RowPrinter> NewTablePrinter(const SchemaPtr& schema) {
  return std::make_unique<TablePrinter>(*schema);
}

}  // namespace tarn::cli

// Small files written on the spot, and what Tarn makes of them.
#pragma once

#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "format/types.h"
#include "support/testing.h"
#include "tarn/import.h"
#include "tarn/table.h"
#include "text/batch_printer.h"

namespace tarn {

using Rows = std::vector<std::string>;
using ReaderPtr = std::shared_ptr<arrow::RecordBatchReader>;

/// Such as "id BIGINT, name STRING".
inline std::string Columns(const arrow::Schema& schema) {
  std::string text;
  for (const auto& field : schema.fields()) {
    Type type = Must(FromArrow(*field));
    type.nullable = true;
    text += (text.empty() ? "" : ", ") + field->name() + ' ' + ToString(type);
  }
  return text;
}

/// Each row's values as Tarn prints them, between bars; null is `~`.
inline Result<Rows> RowsOf(const ReaderPtr& reader) {
  Rows rows;
  while (true) {
    ARROW_ASSIGN_OR_RAISE(const BatchPtr batch, reader->Next());
    if (!batch) return rows;
    ARROW_RETURN_NOT_OK(batch->ValidateFull());
    const size_t first = rows.size();
    rows.resize(first + batch->num_rows());
    for (int i = 0; i < batch->num_columns(); ++i) {
      const ColumnPrinter column(*batch->column(i));
      for (int64_t row = 0; row < batch->num_rows(); ++row) {
        std::string& line = rows[first + row];
        if (i > 0) line += '|';
        line += column.IsNull(row) ? "~" : column.Text(row);
      }
    }
  }
}

class SampleTest : public testing::Test {
 protected:
  SampleTest() {
    options.read.on_notice = [this](std::string_view line) { notices.append(line) += '\n'; };
  }

  std::string Save(std::string_view bytes, std::string_view name = "sample") const {
    std::ofstream(folder / name, std::ios::binary) << bytes;
    return folder / name;
  }

  /// The columns, and then the rows, of a file with these bytes.
  Result<Rows> Read(std::string_view bytes, const std::vector<ProbeColumn>& probes = {}) {
    ARROW_ASSIGN_OR_RAISE(const ReaderPtr reader,
                          ReadFile(Save(bytes), probes, options.read, runtime));
    ARROW_ASSIGN_OR_RAISE(Rows rows, RowsOf(reader));
    rows.insert(rows.begin(), Columns(*reader->schema()));
    return rows;
  }

  Result<ImportSummary> ImportFiles(const std::vector<std::string>& files) {
    return Import(uri, files, options, runtime);
  }
  Result<ImportSummary> ImportText(std::string_view bytes) { return ImportFiles({Save(bytes)}); }

  std::shared_ptr<Table> table() const { return Must(Table::Open(uri, runtime)); }
  std::string TableColumns() const { return Columns(*Must(table()->Definition()).schema); }

  /// Sorted as text.
  Rows TableRows(const ScanOptions& scan = {}) const {
    Rows rows = Must(RowsOf(Must(table()->Scan(scan))));
    std::ranges::sort(rows);
    return rows;
  }

  TempDir folder;
  std::string uri = folder / "table";
  Runtime runtime{.cache_directory = folder / "cache"};
  ImportOptions options;
  std::string notices;
};

}  // namespace tarn

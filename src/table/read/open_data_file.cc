#include "table/read/open_data_file.h"

#include <utility>

#include "format/cast_text.h"
#include "table/read/stored_column.h"

namespace tarn {
namespace {

Result<ZonedTimestamps> ZonedTimestampsOf(const TableView& view, const DataFileMeta& file) {
  ARROW_ASSIGN_OR_RAISE(const LayoutPtr written_as, view.store->LayoutOf(file.schema_id));
  ZonedTimestamps zoned{.legacy = written_as->options.Flag("orc.timestamp-ltz.legacy.type"),
                        .zone = view.options().Text("tarn.orc.time-zone")};
  std::vector<ColumnStats> stats;
  for (const int column : written_as->all_columns) {
    const Field& field = written_as->schema.fields[column];
    if (!zoned.legacy || field.type.id != TypeId::kTimestampLtz) continue;
    if (stats.empty()) {
      ARROW_ASSIGN_OR_RAISE(stats, StatsOfFile({view.store, written_as}, file));
    }
    const auto* min = std::get_if<int64_t>(&stats[column].min);
    const auto* max = std::get_if<int64_t>(&stats[column].max);
    if (min == nullptr || max == nullptr) continue;
    const int64_t per_ms = 1'000'000 / NanosecondsPerUnit(field.type);
    zoned.bounds_ms[field.name] = {*min / per_ms, *max / per_ms};
  }
  return zoned;
}

}  // namespace

Result<std::shared_ptr<DataFileReader>> OpenDataFile(
    const TableView& view, const DataFileMeta& file, const std::string& path,
    std::shared_ptr<arrow::io::RandomAccessFile> handle) {
  ZonedTimestamps zoned;
  if (path.ends_with(".orc")) {
    ARROW_ASSIGN_OR_RAISE(zoned, ZonedTimestampsOf(view, file));
  }
  return DataFileReader::Open(std::move(handle), path, view.runtime().executor, std::move(zoned));
}

}  // namespace tarn

#include "catalog/partition_totals.h"

#include <algorithm>

#include "format/binary_row.h"
#include "format/partition_path.h"

namespace tarn {

void PartitionTotals::Add(std::span<const ManifestEntry> entries) {
  for (const ManifestEntry& entry : entries) {
    Totals& totals = partitions_[entry.bucket.partition];
    const int64_t sign = entry.kind == EntryKind::kAdd ? 1 : -1;
    totals.rows += sign * entry.file->rows;
    totals.bytes += sign * entry.file->size;
    totals.files += sign;
    totals.newest_ms = std::max(totals.newest_ms, entry.file->creation_time_ms.value_or(0));
    totals.buckets = entry.total_buckets;
  }
}

Result<std::map<std::string, Json>> PartitionTotals::ByName(const Layout& layout) const {
  const std::vector<Field> fields = layout.FieldsOf(layout.partition_key);
  const std::vector<Type> types = layout.TypesOf(layout.partition_key);
  const PartitionNaming naming{layout.options.Text("partition.default-name"),
                               layout.options.Flag("partition.legacy-name")};
  std::map<std::string, Json> named;
  for (const auto& [partition, totals] : partitions_) {
    ARROW_ASSIGN_OR_RAISE(const Row values, fields.empty() ? Row() : DecodeRow(types, partition));
    Json spec = Json::object();
    for (size_t i = 0; i < fields.size(); ++i) {
      ARROW_ASSIGN_OR_RAISE(spec[fields[i].name], PartitionText(types[i], values[i], naming));
    }
    ARROW_ASSIGN_OR_RAISE(const std::string name, layout.PartitionDirectory(partition));
    named[name] = {{"spec", spec},
                   {"recordCount", totals.rows},
                   {"fileSizeInBytes", totals.bytes},
                   {"fileCount", totals.files},
                   {"lastFileCreationTime", totals.newest_ms},
                   {"totalBuckets", totals.buckets}};
  }
  return named;
}

}  // namespace tarn

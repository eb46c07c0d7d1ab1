#include "table/schema/iceberg_rules.h"

#include "format/iceberg_schema.h"
#include "util/text.h"

namespace tarn {

Status CheckIcebergTable(const Layout& layout) {
  const Options& options = layout.options;
  const auto refuse = [](std::string_view what) {
    return Unsupported("tarn.iceberg cannot show a table with {}", what);
  };
  if (!IsUtf8(layout.root)) return refuse("a path that is not UTF-8");
  if (options.Has("tarn.logical.role")) return refuse("logical tables");
  if (layout.postpones_buckets()) return refuse("postponed buckets");
  if (!layout.branch.empty()) return refuse("the address of a branch");
  if (options.Text("file.format") != "parquet") {
    return refuse(Format("file.format={}; use parquet", options.Text("file.format")));
  }
  if (layout.producer == ChangelogProducer::kFullCompaction) {
    return refuse(
        "changelog-producer=full-compaction, which rules out deletion vectors; use lookup");
  }
  return iceberg::CheckColumns(layout.schema.fields);
}

void AddWhatIcebergNeeds(size_t first_new, TableSchema& schema) {
  const Result<Options> options = Options::FromStored(schema.options);
  if (!options.ok() || !options->Flag(kIcebergOption)) return;
  for (Field& field : std::span(schema.fields).subspan(first_new))
    iceberg::WidenTimestamps(field.type);
  // A table that keeps each key's first row skips level 0 as it is.
  if (first_new == 0 && !schema.primary_keys.empty() &&
      options->Text("merge-engine") != "first-row") {
    schema.options.try_emplace("deletion-vectors.enabled", "true");
  }
}

}  // namespace tarn

#include "table/schema/features.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <array>

#include "util/text.h"

namespace tarn {
namespace {

struct Feature {
  std::string_view option;
  std::string_view harmless;  // The value with which the feature is off.
  std::string_view name;
};

constexpr auto kUnreadable = std::to_array<Feature>({
    {"row-tracking.enabled", "false", "row tracking"},
    {"data-evolution.enabled", "false", "data evolution"},
    {"bucket-function.type", "default", "another bucket function"},
    {"primary-key.nullable", "false", "nullable keys"},
    {"pk-clustering-override", "false", "files that are not in key order"},
    {"chain-table.enabled", "false", "chain tables"},
    {"query-auth.enabled", "false", "query authorisation"},
    {"branch", "main", "a default branch"},
    {"scan.fallback-branch", "", "a fallback branch"},
    {"scan.primary-branch", "", "a primary branch"},
    {"scan.snapshot-id", "", "a fixed snapshot"},
    {"scan.tag-name", "", "a fixed snapshot"},
    {"scan.version", "", "a fixed snapshot"},
    {"incremental-between", "", "a fixed range of snapshots"},
});

constexpr auto kUnwritable = std::to_array<Feature>({
    {"write.sequence-number-init-mode", "scan", "table-wide sequence numbers"},
    {"metadata.iceberg.storage", "disabled", "Iceberg metadata"},
    {"changelog-producer.row-deduplicate-ignore-fields", "", "a changelog that ignores columns"},
    {"pk-vector.index.columns", "", "a vector index"},
    {"pk-btree.index.columns", "", "a B-tree index"},
    {"pk-bitmap.index.columns", "", "a bitmap index"},
    {"pk-full-text.index.columns", "", "a full-text index"},
});

Status CheckOff(const Options& options, std::span<const Feature> features, std::string_view verb) {
  for (const Feature& feature : features) {
    if (!options.Has(feature.option)) continue;
    const std::string& value = options.Text(feature.option);
    if (absl::EqualsIgnoreCase(value, feature.harmless)) continue;
    return Unsupported("Tarn cannot {} a table with {} ({}={})", verb, feature.name, feature.option,
                       Quote(value));
  }
  return Status::OK();
}

}  // namespace

Status CheckReadable(const Layout& layout) {
  const Options& options = layout.options;
  ARROW_RETURN_NOT_OK(CheckOff(options, kUnreadable, "read"));
  if (options.Has("type") && options.Text("type") != "table" &&
      options.Text("type") != "materialized-table") {
    return Unsupported("Tarn cannot read a table with type={}", Quote(options.Text("type")));
  }
  if (layout.buckets == -2) {
    return Unsupported("Tarn cannot read a table with postponed buckets (bucket=-2)");
  }
  for (const int column : layout.partition_key) {
    if (layout.keyed() && std::ranges::count(layout.primary_key, column) == 0) {
      return Unsupported(
          "the key lacks partition column {}, and Tarn does not support cross-partition upsert; "
          "add the column to the key",
          Quote(layout.schema.fields[column].name));
    }
  }
  for (const Field& field : layout.schema.fields) {
    if (options.ForField(field.name, "default-value")) {
      return Unsupported("Tarn cannot read a table with fields.{}.default-value", field.name);
    }
  }
  return Status::OK();
}

Status CheckWritable(const Layout& layout) {
  for (const Field& field : layout.schema.fields) {
    if (field.default_value) {
      return Unsupported("Tarn cannot write a table with column defaults (column {})",
                         Quote(field.name));
    }
  }
  return CheckOff(layout.options, kUnwritable, "write");
}

}  // namespace tarn

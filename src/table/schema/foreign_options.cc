// With options.cc, this has every one of Paimon's CoreOptions. A test holds that against the jar.
#include "table/schema/foreign_options.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>

#include "table/schema/layout.h"
#include "util/text.h"

namespace tarn {
namespace {

struct RefusedOption {
  std::string_view name;
  std::string_view off;  // The values with which it changes nothing.
  Operation operation;
  std::string_view feature;
};

struct HarmlessOptions {
  std::string_view reason;
  std::string_view names;
};

using enum Operation;

constexpr auto kRefusedOptions = std::to_array<RefusedOption>({
    {"data-evolution.enabled", "false", kOpen, "data evolution"},
    {"primary-key.nullable", "false", kOpen, "nullable keys"},
    {"pk-clustering-override", "false", kOpen, "files that are not in key order"},
    {"chain-table.enabled", "false", kOpen, "chain tables"},
    {"query-auth.enabled", "false", kOpen, "query authorisation"},
    {"type", "table,materialized-table", kOpen, "another type of table"},
    {"branch", "main", kOpen, "a default branch"},
    {"blob-field", "", kOpen, "blob columns"},
    {"blob-descriptor-field", "", kOpen, "blob columns"},
    {"blob-view-field", "", kOpen, "blob columns"},
    {"video-frame-field", "", kOpen, "blob columns"},
    {"vector-field", "", kOpen, "vector columns"},
    {"scan.fallback-branch", "", kReadLatest, "a fallback branch"},
    {"scan.primary-branch", "", kReadLatest, "a primary branch"},
    {"scan.snapshot-id", "", kReadLatest, "a fixed snapshot"},
    {"scan.tag-name", "", kReadLatest, "a fixed snapshot"},
    {"scan.version", "", kReadLatest, "a fixed snapshot"},
    {"scan.timestamp", "", kReadLatest, "a fixed snapshot"},
    {"scan.timestamp-millis", "", kReadLatest, "a fixed snapshot"},
    {"log.scan.timestamp-millis", "", kReadLatest, "a fixed snapshot"},
    {"scan.watermark", "", kReadLatest, "a fixed snapshot"},
    {"scan.creation-time-millis", "", kReadLatest, "a fixed snapshot"},
    {"incremental-between", "", kReadLatest, "a fixed range of snapshots"},
    {"incremental-between-timestamp", "", kReadLatest, "a fixed range of snapshots"},
    {"incremental-to-auto-tag", "", kReadLatest, "a fixed range of snapshots"},
    {"scan.file-creation-time-millis", "", kReadLatest, "a filter on files"},
    {"scan.bucket", "", kReadLatest, "a filter on files"},
    {"scan.mode", "default,latest-full,full,latest", kReadLatest, "another scan mode"},
    {"log.scan", "default,latest-full,full,latest", kReadLatest, "another scan mode"},
    {"batch-scan-mode", "none", kReadLatest, "another scan mode"},
    {"postpone.merge-on-read", "false", kOpen, "postponed rows that scans show"},
    {"scan.bounded.watermark", "", kFollow, "a stream that ends at a watermark"},
    {"stream-scan-mode", "none", kFollow, "another scan mode"},
    {"bucket-function.type", "default", kHashKeys, "another bucket function"},
    {"row-tracking.enabled", "false", kCommit, "row tracking"},
    {"write.sequence-number-init-mode", "scan", kCommit, "table-wide sequence numbers"},
    {"metadata.iceberg.storage", "disabled", kCommit, "Iceberg metadata"},
    {"commit.callbacks", "", kCommit, "Java code to call at each commit"},
    {"changelog-producer.row-deduplicate-ignore-fields", "", kCommit,
     "a changelog that ignores columns"},
    {"changelog-producer.ignore-delete", "false", kCommit, "a changelog that leaves out rows"},
    {"changelog-producer.ignore-update-before", "false", kCommit,
     "a changelog that leaves out rows"},
    {"pk-vector.index.columns", "", kCommit, "a vector index"},
    {"pk-btree.index.columns", "", kCommit, "a B-tree index"},
    {"pk-bitmap.index.columns", "", kCommit, "a bitmap index"},
    {"pk-full-text.index.columns", "", kCommit, "a full-text index"},
    {"pk-fm.index.columns", "", kCommit, "an FM index"},
    {"pk-multivalue.index.columns", "", kCommit, "an index of arrays"},
    {"metastore.partitioned-table", "false", kChangeRows, "partitions that a metastore lists"},
    {"metastore.tag-to-partition.preview", "none", kChangeRows,
     "partitions that a metastore lists"},
    {"partition.end-input-to-done", "false", kChangeRows, "partitions that are marked as done"},
    {"partition.timestamp-format.strict", "false", kChangeRows, "a check of partition values"},
    {"upsert-key", "", kChangeRows, "rows that replace others in an append table"},
    {"tag.automatic-creation", "none,process-time,watermark", kChangeRows,
     "a tag for each batch job"},
    {"add-column-before-partition", "false", kAddColumns, "partition columns that stay last"},
    {"tag.callbacks", "", kTag, "Java code to call for each tag"},
    {"tag.create-success-file", "false", kTag, "a marker file for each tag"},
    {"metastore.tag-to-partition", "", kTag, "tags that a metastore lists"},
    {"changelog.time-retained", "", kExpireSnapshots, "changelogs that outlive snapshots"},
    {"changelog.num-retained.min", "", kExpireSnapshots, "changelogs that outlive snapshots"},
    {"changelog.num-retained.max", "", kExpireSnapshots, "changelogs that outlive snapshots"},
    {"manifest.sidecar.enabled", "false", kRemoveOrphans, "files beside its manifests"},
    {"manifest-sort.enabled", "false", kRemoveOrphans, "files beside its manifests"},
});

constexpr auto kHarmlessOptions = std::to_array<HarmlessOptions>({
    {"it only tunes a feature that Tarn refuses",
     "blob-as-descriptor blob-compaction.enabled blob-descriptor.source-table "
     "blob-view.resolve.enabled blob-write-null-on-fetch-failure blob-write-null-on-missing-file "
     "blob.copy-buffer-size blob.split-by-file-size blob.target-file-size "
     "chain-table.chain-partition-keys chain-table.split.key-range-enabled "
     "chain-table.streaming.merge-snapshot commit.callback.#.param "
     "data-evolution.compaction.large-file-ratio data-evolution.compaction.rewrite-row-ids "
     "data-evolution.compaction.split-large-files data-evolution.merge-into.file-pruning "
     "data-evolution.merge-into.source-persist data-evolution.nested-field.enabled "
     "data-evolution.reassign.skip-contiguous-row-count "
     "data-evolution.row-id-conflict-rewrite.max-size data-evolution.row-sidecar.enabled "
     "data-evolution.row-sidecar.max-selected-rows "
     "data-evolution.row-sidecar.max-selection-ratio "
     "data-evolution.write-cols-optimization.enabled format-table.commit-hive-sync-url "
     "format-table.commit.cleanup-thread-num format-table.commit.publish-thread-num "
     "format-table.file.compression format-table.implementation "
     "format-table.partition-path-only-value format-table.scan.list-parallelism "
     "full-text-index.search-mode global-index.build.max-parallelism "
     "global-index.build.max-shard global-index.column-update-action global-index.enabled "
     "global-index.external-path global-index.filter.refine-from-data "
     "global-index.query-in-reader.enabled global-index.row-count-per-shard "
     "global-index.search-mode global-index.thread-num incremental-between-scan-mode "
     "incremental-between-tag-to-snapshot lookup.blob-as-descriptor "
     "manifest-sort.max-rewrite-size manifest-sort.partition-field partition.mark-done-action "
     "partition.mark-done-action.custom.class partition.mark-done-action.http.params "
     "partition.mark-done-action.http.url postpone.batch-write-fixed-bucket "
     "postpone.batch-write-fixed-bucket.max-parallelism "
     "postpone.batch-write-fixed-bucket.rescale-load-factor postpone.default-bucket-num "
     "postpone.target-row-num-per-bucket postpone.target-size-per-bucket "
     "row-tracking.partition-group-on-commit scalar-index.search-mode "
     "scan.fallback-branch.read-fail-fast scan.fallback-delta-branch "
     "scan.fallback-snapshot-branch tag.batch.customized-name tag.callback.#.param "
     "variant.inferShreddingSchema variant.shredding.adaptive.maxInferBufferRow "
     "variant.shredding.adaptive.retentionRatio variant.shredding.inferenceMode "
     "variant.shredding.maxInferBufferRow variant.shredding.maxSchemaDepth "
     "variant.shredding.maxSchemaWidth variant.shredding.minFieldCardinalityRatio "
     "variant.shreddingSchema vector-index.search-mode vector-search.distribute.enabled "
     "vector-search.lateral-join.batch-size vector.file.format vector.target-file-size"},
    {"it only says how Java encodes files, and readers take any encoding",
     "changelog-file.compression changelog-file.format changelog-file.prefix "
     "changelog-file.stats-mode data-file.prefix deletion-vector.index-file.target-size "
     "file-index.in-manifest-threshold file-index.read.enabled file.compression.per.level "
     "file.format.per.level file.suffix.include.compression lookup.remote-file.enabled "
     "lookup.remote-file.level-threshold manifest.compression manifest.delete-file-drop-stats "
     "metadata.stats-dense-store metadata.stats-keep-first-n-columns "
     "metadata.stats-mode.per.level parquet.enable.dictionary target-file-row-num"},
    {"it only says when and how Java compacts, clusters or cleans",
     "clustering.history-partition.idle-to-full-sort clustering.history-partition.limit "
     "clustering.incremental clustering.incremental.mode clustering.incremental.optimize-write "
     "commit.force-compact compaction.delete-ratio-threshold compaction.file-num-limit "
     "compaction.force-rewrite-all-files compaction.incremental-size-threshold "
     "compaction.offpeak-ratio compaction.offpeak.end.hour compaction.offpeak.start.hour "
     "compaction.skip-expired-partitions compaction.small-file-ratio consumer.changelog-only "
     "continuous-compaction.initial-scan-mode end-input.check-partition-expire lookup-compact "
     "lookup-compact.max-interval lookup-wait manifest.full-compaction-threshold-size "
     "manifest.merge-min-count manifest.merge-optimize.enabled manifest.merge.skip-on-write-only "
     "overwrite-upgrade partition.expiration-batch-size partition.expiration-check-interval "
     "partition.expiration-max-num  "
     "snapshot.expire.execution-mode sort-compaction.local-sample.magnification "
     "sort-compaction.range-strategy zorder.var-length-contribution"},
    {"it only sets up Java's readers, and Tarn's take arguments of their own",
     "bucket-append-ordered consumer-id consumer.ignore-progress consumer.mode "
     "continuous.discovery-interval key-value.sequence_number.enabled read.batch-size "
     "scan.ignore-corrupt-files scan.ignore-lost-files scan.manifest.parallelism "
     "scan.max-splits-per-task scan.plan-auto-tag-for-read.time-retained "
     "scan.plan-sort-partition source.split.open-file-cost streaming.read.snapshot.delay "
     "table-read.sequence-number.enabled"},
    {"it only governs Java's SQL statements and catalogs",
     "alter-column-null-to-not-null.disabled auto-create deletion-vectors.modifiable "
     "disable-explicit-type-casting dynamic-partition-overwrite "
     "materialized-table.definition-query materialized-table.interval-freshness "
     "materialized-table.interval-freshness.time-unit materialized-table.logical-refresh-mode "
     "materialized-table.refresh-handler-bytes materialized-table.refresh-handler-description "
     "materialized-table.refresh-mode materialized-table.refresh-status partition "
     "partition.idle-time-to-report-statistic path primary-key"},
    {"it only tunes Java's writers, caches and threads",
     "async-file-write cache-page-size commit.discard-duplicate-files "
     "commit.force-create-snapshot commit.last-safe-snapshot commit.max-retry-wait "
     "commit.min-retry-wait commit.strict-mode.enabled commit.strict-mode.last-safe-snapshot "
     "commit.timeout commit.user-prefix cross-partition-upsert.bootstrap-parallelism "
     "cross-partition-upsert.index-ttl dynamic-bucket.assigner-parallelism "
     "dynamic-bucket.initial-buckets file-operation.thread-num file-reader-async-threshold "
     "local-kv-db.block-size local-merge-buffer-size local-sort.max-num-file-handles "
     "lookup.cache-file-retention lookup.cache-rows lookup.cache-spill-compression "
     "lookup.cache.bloom.filter.enabled lookup.cache.bloom.filter.fpp "
     "lookup.cache.high-priority-pool-ratio lookup.hash-load-factor lookup.merge-buffer-size "
     "lookup.merge-records-threshold page-size partition.sink-strategy "
     "snapshot.ignore-empty-commit snapshot.watermark-idle-timeout sort-engine "
     "sort-spill-buffer-size sort-spill-threshold spill-compression spill-compression.zstd-level "
     "visibility-callback.check-interval visibility-callback.enabled visibility-callback.timeout "
     "write-buffer-for-append write-buffer-spill.max-disk-size write-buffer-spillable "
     "write-max-writers-to-spill write.batch-memory write.batch-size"},
});

std::string_view VerbOf(Operation operation) {
  constexpr auto kVerbs = std::to_array<std::string_view>(
      {"read", "read", "follow", "find the buckets of keys in", "write", "change the rows of",
       "add columns to", "tag", "expire snapshots of", "remove orphans from"});
  return kVerbs.at(static_cast<size_t>(operation));
}

}  // namespace

Status CheckOptionsAllow(const Layout& layout, Operation operation) {
  for (const RefusedOption& option : kRefusedOptions) {
    if (option.operation != operation || !layout.options.Has(option.name)) continue;
    const bool is_of_partitions =
        option.name.starts_with("partition.") || option.name == "metastore.partitioned-table";
    if (is_of_partitions && layout.partition_key.empty()) continue;
    const std::string& value = layout.options.Text(option.name);
    const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(value));
    if (lower.empty() || std::ranges::count(SplitList(option.off), lower) > 0) continue;
    return Unsupported("Tarn cannot {} a table with {} ({}={}){}", VerbOf(operation),
                       option.feature, option.name, Quote(value),
                       operation == kReadLatest ? "; name a snapshot, or reset the option" : "");
  }
  return Status::OK();
}

std::optional<std::string> VerdictOnForeignOption(std::string_view name) {
  const auto* refused = std::ranges::find(kRefusedOptions, name, &RefusedOption::name);
  if (refused != kRefusedOptions.end()) {
    return Format("it cannot {} a table with {}", VerbOf(refused->operation), refused->feature);
  }
  for (const auto& [reason, names] : kHarmlessOptions) {
    for (const std::string_view harmless : absl::StrSplit(names, ' ')) {
      if (harmless == name) return std::string(reason);
    }
  }
  return std::nullopt;
}

}  // namespace tarn

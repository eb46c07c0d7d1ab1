#include "table/schema/options.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <array>

#include "table/schema/foreign_options.h"
#include "util/text.h"

namespace tarn {
namespace {

enum class Kind : uint8_t { kText, kChoice, kFlag, kCount, kBytes, kDuration };
using enum Kind;

struct Spec {
  std::string_view name;
  Kind kind;
  const char* fallback = nullptr;  // Null if the option has no default, or one that depends.
  int64_t minimum = 0;
  std::string_view choices;
};

constexpr Spec Choice(std::string_view name, const char* fallback, std::string_view choices) {
  return {name, kChoice, fallback, 0, choices};
}

// Every option that Tarn honours. docs/options.md describes each, and a test keeps the two equal.
// foreign_options.cc has the rest of Paimon's.
constexpr auto kSpecs = std::to_array<Spec>({
    // Layout
    {"bucket", kCount, "-1", -2},
    {"bucket-key", kText, ""},
    {"dynamic-bucket.target-row-num", kCount, "2000000", 1},
    {"dynamic-bucket.max-buckets", kCount, "-1", -1},
    {"partition.default-name", kText, "__DEFAULT_PARTITION__"},
    {"partition.legacy-name", kFlag, "true"},
    {"data-file.path-directory", kText, ""},
    {"data-file.external-paths", kText, ""},
    Choice("data-file.external-paths.strategy", "none",
           "none,round-robin,weight-robin,specific-fs,entropy-inject"),
    {"data-file.external-paths.specific-fs", kText, ""},
    {"data-file.external-paths.weights", kText, ""},
    {"data-file.thin-mode", kFlag, "false"},
    {"index-file-in-data-file-dir", kFlag, "false"},
    // Files
    Choice("file.format", "parquet", "parquet,orc"),
    Choice("file.compression", "zstd", "zstd,snappy,lz4,gzip,zlib,none,uncompressed"),
    {"file.compression.zstd-level", kCount, "1", -7},
    {"file.block-size", kBytes, "32 mb", 1},
    {"parquet.page.size", kBytes, nullptr, 1},
    {"orc.timestamp-ltz.legacy.type", kFlag, "true"},
    {"tarn.orc.time-zone", kText, ""},
    {"target-file-size", kBytes, nullptr, 1},
    {"metadata.stats-mode", kText, "truncate(16)"},
    Choice("manifest.format", "avro", "avro,orc"),
    {"manifest.target-file-size", kBytes, "8 mb", 1},
    {"source.split.target-size", kBytes, "128 mb", 1},
    // Merging
    Choice("merge-engine", "deduplicate", "deduplicate,first-row,partial-update,aggregation"),
    {"sequence.field", kText, ""},
    Choice("sequence.field.sort-order", "ascending", "ascending,descending"),
    {"sequence.snapshot-ordering", kFlag, "false"},
    {"rowkind.field", kText, ""},
    {"ignore-delete", kFlag, "false"},
    {"ignore-update-before", kFlag, "false"},
    {"partial-update.remove-record-on-delete", kFlag, "false"},
    {"partial-update.remove-record-on-sequence-group", kText, ""},
    {"aggregation.remove-record-on-delete", kFlag, "false"},
    {"fields.default-aggregate-function", kText},
    {"deletion-vectors.enabled", kFlag, "false"},
    {"deletion-vectors.bitmap64", kFlag, "false"},
    {"deletion-vectors.merge-on-read", kFlag, "false"},
    {"force-lookup", kFlag, "false"},
    Choice("changelog-producer", "none", "none,input,lookup,full-compaction"),
    {"changelog-producer.row-deduplicate", kFlag, "false"},
    {"delete.force-produce-changelog", kFlag, "false"},
    {"streaming-read-overwrite", kFlag, "false"},
    {"streaming-read-append-overwrite", kFlag, "false"},
    // Writing
    {"write-buffer-size", kBytes, "256 mb", 1},
    {"write-only", kFlag, "false"},
    {"commit.max-retries", kCount, "100"},
    // Sharing
    {"tarn.other-job.timeout", kDuration, "1 h"},
    {"tarn.other-job.restore-time", kDuration, "3 d"},
    {"tarn.other-job.pause", kDuration},
    // Compaction
    {"num-sorted-run.compaction-trigger", kCount, "5", 1},
    {"num-sorted-run.stop-trigger", kCount, nullptr, 1},
    {"num-levels", kCount, nullptr, 2},
    {"compaction.max-size-amplification-percent", kCount, "200"},
    {"compaction.size-ratio", kCount, "1"},
    {"compaction.min.file-num", kCount, "5", 1},
    {"compaction.optimization-interval", kDuration},
    {"compaction.total-size-threshold", kBytes},
    {"compaction.force-up-level-0", kFlag, "false"},
    Choice("tarn.compaction.strategy", "sorted-runs", "sorted-runs,io-budget,newest-first"),
    {"tarn.maintenance.budget", kBytes, nullptr, 1},
    {"tarn.maintenance.lease", kDuration, "10 min", 1},
    {"full-compaction.delta-commits", kCount, nullptr, 1},
    {"clustering.columns", kText, ""},
    Choice("clustering.strategy", "auto", "auto,order,zorder"),
    // Cleaning
    {"snapshot.num-retained.min", kCount, "10", 1},
    {"snapshot.num-retained.max", kCount, "2147483647", 1},
    {"snapshot.time-retained", kDuration, "1 h"},
    {"snapshot.expire.limit", kCount, "50", 1},
    {"snapshot.clean-empty-directories", kFlag, "false"},
    {"consumer.expiration-time", kDuration},
    {"partition.expiration-time", kDuration},
    Choice("partition.expiration-strategy", "values-time", "values-time,update-time"),
    {"partition.timestamp-pattern", kText},
    {"partition.timestamp-formatter", kText},
    {"tarn.partition.time-zone", kText},
    {"record-level.expire-time", kDuration},
    {"record-level.time-field", kText},
    {"tarn.orphans.grace", kDuration, "1 d"},
    // Tags
    Choice("tag.automatic-creation", "none", "none,process-time,watermark,batch"),
    Choice("tag.creation-period", "daily", "daily,hourly,two-hours"),
    {"tag.creation-period-duration", kDuration, nullptr, 1},
    {"tag.creation-delay", kDuration, "0s"},
    Choice("tag.period-formatter", "with_dashes",
           "with_dashes,without_dashes,without_dashes_and_spaces"),
    {"tag.automatic-completion", kFlag, "false"},
    {"tag.num-retained-max", kCount, nullptr, 1},
    {"tag.default-time-retained", kDuration},
    {"tag.time-expire-enabled", kFlag, "true"},
    {"sink.process-time-zone", kText},
    {"sink.watermark-time-zone", kText, "UTC"},
    // Lookups
    {"lookup.cache-max-disk-size", kBytes, nullptr, 1},
    {"lookup.cache-max-memory-size", kBytes, nullptr, 1},
    {"lookup.continuous.discovery-interval", kDuration},
    // Tiering
    {"tarn.offload.path", kText},
    {"tarn.offload.after", kDuration, "0s"},
    // Mirrors
    {"tarn.mirror.source", kText},
    // Iceberg
    {"tarn.iceberg", kFlag, "false"},
    {"tarn.iceberg.snapshots", kCount, "100", 1},
    // Logical tables
    Choice("tarn.logical.role", nullptr, "physical,metadata"),
});

// Options of one column, as `fields.COLUMN.NAME`.
constexpr auto kFieldSpecs = std::to_array<Spec>({
    {"aggregate-function", kText},
    {"ignore-retract", kFlag},
    {"list-agg-delimiter", kText},
    {"distinct", kFlag},
    {"nested-key", kText},
    Choice("nested-key-null-strategy", nullptr, "merge,ignore,error"),
    {"nested-sequence-field", kText},
    {"count-limit", kCount},
    {"sequence-group", kText},
    {"stats-mode", kText},
});

// Names from earlier releases of Paimon, which Java still reads, and today's.
constexpr auto kOldNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"first-row.ignore-delete", "ignore-delete"},
    {"deduplicate.ignore-delete", "ignore-delete"},
    {"partial-update.ignore-delete", "ignore-delete"},
    {"sink.clustering.by-columns", "clustering.columns"},
    {"sink.clustering.strategy", "clustering.strategy"},
    {"snapshot.expire.clean-empty-directories", "snapshot.clean-empty-directories"},
    {"write.compaction-skip", "write-only"},
});

// What to tell a user who gives an option that is not listed.
std::string AdviceOn(const std::string& name) {
  for (const auto& [old_name, new_name] : kOldNames) {
    if (old_name == name) return Format("; it is now called {}", new_name);
  }
  if (const auto verdict = VerdictOnForeignOption(name)) return "; " + *verdict;
  const std::string hint = DidYouMean(name, KnownOptions());
  return hint.empty() ? "; docs/options.md lists those that it honours" : hint;
}

const Spec* FindSpec(std::string_view name) {
  const auto* spec = std::ranges::find(kSpecs, name, &Spec::name);
  if (spec != kSpecs.end()) return spec;
  if (!name.starts_with("fields.") || name.rfind('.') == name.find('.')) return nullptr;
  spec = std::ranges::find(kFieldSpecs, name.substr(name.rfind('.') + 1), &Spec::name);
  return spec != kFieldSpecs.end() ? spec : nullptr;
}

std::optional<int64_t> NumberIn(Kind kind, std::string_view text) {
  if (kind == kCount) return ParseInt(absl::StripAsciiWhitespace(text));
  if (kind == kBytes) return ParseBytes(text);
  const auto duration = ParseDuration(text);
  return duration ? std::optional<int64_t>(duration->count()) : std::nullopt;
}

// The value as the getters expect it.
Result<std::string> Normalize(const Spec& spec, std::string_view name, const std::string& value) {
  if (spec.kind == kText) return value;
  if (spec.kind == kChoice || spec.kind == kFlag) {
    const std::vector<std::string> choices =
        SplitList(spec.kind == kFlag ? "true,false" : spec.choices);
    std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(value));
    if (std::ranges::find(choices, lower) != choices.end()) return lower;
    return (spec.kind == kFlag ? Invalid : Unsupported)("option {} is {}, but Tarn takes only: {}",
                                                        name, Quote(value), JoinNames(choices));
  }
  const std::optional<int64_t> number = NumberIn(spec.kind, value);
  if (!number) {
    const char* example = spec.kind == kBytes ? "a size such as '128 mb'" : "a whole number";
    return Invalid("option {} is {}, but must be {}", name, Quote(value),
                   spec.kind == kDuration ? "a duration such as '10 min'" : example);
  }
  if (*number < spec.minimum) {
    return Invalid("option {} is {}, but must be at least {}", name, Quote(value), spec.minimum);
  }
  return value;
}

}  // namespace

Result<Options> Options::FromStored(const OptionMap& values) {
  OptionMap renamed = values;
  for (const auto& [old_name, new_name] : kOldNames) {
    const auto old = values.find(std::string(old_name));
    if (old != values.end()) renamed.try_emplace(std::string(new_name), old->second);
  }
  Options options;
  for (const auto& [name, value] : renamed) {
    const Spec* spec = FindSpec(name);
    if (spec == nullptr) {
      options.values_[name] = value;
      continue;
    }
    Result<std::string> normal = Normalize(*spec, name, value);
    // These matter only to work that Tarn may never do, which checks them itself.
    const bool tolerated = name == "file.compression" || name == "clustering.strategy" ||
                           name == "partition.expiration-strategy";
    if (!normal.ok() && !tolerated) return normal.status();
    options.values_[name] = std::move(normal).ValueOr(value);
  }
  return options;
}

Status Options::CheckGiven(const OptionMap& values) {
  for (const auto& [name, value] : values) {
    const Spec* spec = FindSpec(name);
    if (spec == nullptr)
      return Unsupported("Tarn has no table option {}{}", Quote(name), AdviceOn(name));
    ARROW_RETURN_NOT_OK(Normalize(*spec, name, value));
  }
  return Status::OK();
}

std::vector<std::string> KnownOptions() {
  std::vector<std::string> names;
  for (const Spec& spec : kSpecs) names.emplace_back(spec.name);
  for (const Spec& spec : kFieldSpecs) names.push_back(Format("fields.COLUMN.{}", spec.name));
  return names;
}

bool Options::Has(std::string_view name) const { return values_.contains(name); }

const std::string& Options::Text(std::string_view name) const {
  static const auto* const kDefaults = [] {
    auto* defaults = new std::map<std::string_view, std::string>;
    for (const Spec& spec : kSpecs) {
      if (spec.fallback != nullptr) defaults->emplace(spec.name, spec.fallback);
    }
    return defaults;
  }();
  if (const auto set = values_.find(name); set != values_.end()) return set->second;
  const auto fallback = kDefaults->find(name);
  TARN_CHECK(fallback != kDefaults->end());
  return fallback->second;
}

std::vector<std::string> Options::List(std::string_view name) const {
  return SplitList(Text(name));
}

bool Options::Flag(std::string_view name) const { return Text(name) == "true"; }

int64_t Options::Number(std::string_view name) const {
  const Spec* spec = FindSpec(name);
  TARN_CHECK(spec != nullptr);
  const std::optional<int64_t> number = NumberIn(spec->kind, Text(name));
  TARN_CHECK(number.has_value());
  return number.value_or(0);
}

std::chrono::milliseconds Options::Duration(std::string_view name) const {
  return std::chrono::milliseconds(Number(name));
}

std::optional<std::string> Options::ForField(std::string_view column, std::string_view name) const {
  const auto set = values_.find(Format("fields.{}.{}", column, name));
  if (set == values_.end()) return std::nullopt;
  return set->second;
}

}  // namespace tarn

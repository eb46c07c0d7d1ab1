// info.
#include <arrow/type.h>

#include <algorithm>

#include "cli/inputs.h"
#include "cli/output.h"
#include "cli/terminal.h"
#include "tarn/iceberg.h"
#include "tarn/logical.h"
#include "tarn/maintenance.h"
#include "tarn/stream.h"
#include "text/print.h"
#include "util/text.h"

namespace tarn::cli {
namespace {

struct Facts {
  std::string uri;
  TableDefinition definition;
  TableSummary summary;
  std::optional<IcebergStatus> iceberg;
  std::vector<std::string> tags;
  std::vector<ConsumerInfo> consumers;
  std::vector<PendingPlan> plans;
  std::vector<ServiceReport> owed;  // Only the services that have work, or cannot tell.
  bool stands_back = false;
};

Result<Facts> FactsOf(const Table& table) {
  Facts facts{.uri = table.uri()};
  ARROW_ASSIGN_OR_RAISE(facts.definition, table.Definition());
  ARROW_ASSIGN_OR_RAISE(facts.summary, table.Summarize());
  ARROW_ASSIGN_OR_RAISE(facts.iceberg, DescribeIceberg(table));
  ARROW_ASSIGN_OR_RAISE(const auto tags, table.Tags());
  for (const TagInfo& tag : tags) facts.tags.push_back(tag.name);
  ARROW_ASSIGN_OR_RAISE(facts.consumers, table.consumers()->List());
  ARROW_ASSIGN_OR_RAISE(facts.plans, table.maintenance()->PendingPlans());
  // A table that Tarn can read but not maintain still has the rest to show.
  const auto round = table.maintenance()->Run({.dry_run = true});
  facts.owed = round.ValueOr(std::vector{ServiceReport{.error = round.status()}});
  facts.stands_back = std::ranges::any_of(facts.owed, &ServiceReport::stands_back);
  std::erase_if(facts.owed, [](const ServiceReport& report) {
    return report.error.ok() && report.tasks == 0 && report.snapshots_expired == 0;
  });
  return facts;
}

// Labelled values, aligned, under headings.
class Page {
 public:
  void Add(std::string_view label, std::string_view value) {
    entries_.emplace_back(Printable(label), Printable(value));
  }

  // Prints the entries added since the last call, if there are any.
  void EndSection(std::string_view title) {
    if (entries_.empty()) return;
    if (!text_.empty()) text_ += '\n';
    text_ += Styled(Stream::kOut, Style::kBold, Printable(title)) + '\n';
    size_t widest = 0;
    for (const auto& [label, value] : entries_) widest = std::max(widest, DisplayWidth(label));
    for (const auto& [label, value] : entries_) {
      text_ += Format("  {}{}  {}\n", label, std::string(widest - DisplayWidth(label), ' '), value);
    }
    entries_.clear();
  }

  const std::string& text() const { return text_; }

 private:
  std::vector<std::pair<std::string, std::string>> entries_;
  std::string text_;
};

std::string LagInWords(int64_t snapshots, int64_t ms) {
  if (snapshots == 0) return "no lag";
  return Format("a lag of {} and {}", Counted(snapshots, "snapshot"),
                Duration(static_cast<double>(ms) / 1000));
}

std::string IcebergInWords(const IcebergStatus& status) {
  if (status.metadata_path.empty()) return "not published yet; run `tarn maintain`";
  return Format("{}, in {}", LagInWords(status.lag_snapshots, status.lag_ms), status.metadata_path);
}

void AddOverview(const Facts& facts, Page& page) {
  const TableDefinition& definition = facts.definition;
  const TableSummary& summary = facts.summary;
  const bool keyed = !definition.key.empty();
  page.Add("key", keyed ? JoinNames(definition.key) : "none (an append table)");
  if (!definition.partition_by.empty()) {
    page.Add("partitions",
             Format("{}, by {}", Grouped(summary.partitions), JoinNames(definition.partition_by)));
  }
  if (const auto address = ResolveAddress(facts.uri); address.ok() && address->logical) {
    page.Add("stored in", address->table + ", whose figures follow");
  }
  page.Add("snapshots",
           summary.latest_snapshot == 0
               ? "none"
               : Format("{} to {}, the last at {}", summary.earliest_snapshot,
                        summary.latest_snapshot, FormatTimeMs(summary.latest_time_ms)));
  page.Add("stored rows",
           Grouped(summary.stored_rows) +
               (summary.max_sorted_runs > 1 ? ", with old versions and deletes" : ""));
  if (keyed) {
    page.Add("buckets", Format("{}, of at most {}", Grouped(summary.buckets),
                               Counted(summary.max_sorted_runs, "sorted run")));
  }
  const int64_t total = std::max<int64_t>(summary.hot_bytes + summary.cold_bytes, 1);
  const auto tier = [&](int64_t files, int64_t bytes) {
    return Format("{}, {} ({:.0f} %)", Counted(files, "file"), ByteSize(bytes),
                  100.0 * static_cast<double>(bytes) / static_cast<double>(total));
  };
  page.Add("hot tier", tier(summary.hot_files, summary.hot_bytes));
  page.Add("cold tier", tier(summary.cold_files, summary.cold_bytes));
  if (facts.iceberg) page.Add("iceberg", IcebergInWords(*facts.iceberg));
  if (!facts.tags.empty()) page.Add("tags", JoinNames(facts.tags));
  if (facts.stands_back) {
    page.Add(
        "owed work",
        "Tarn is standing back; write-only=true and a restart of the job hand the work to Tarn");
  } else if (facts.owed.empty()) {
    page.Add("owed work", "none");
  }
  page.EndSection(facts.uri);
}

std::string LagOf(const ConsumerInfo& consumer) {
  if (consumer.expired) return "its position has expired; see `tarn consumer reset`";
  return LagInWords(consumer.lag_snapshots, consumer.lag_ms);
}

std::string DescribeJob(const JobInfo& job) {
  std::vector<std::string> parts = {job.at_work ? "at work" : "stopped or idle"};
  if (job.writes) parts.emplace_back("writes rows");
  if (job.maintains) parts.emplace_back("compacts and expires");
  parts.emplace_back(job.through_catalog ? "commits through Tarn's catalog"
                                         : "does not use Tarn's catalog");
  return Format("{}; its last commit, snapshot {} at {}, is kept until {}", JoinNames(parts),
                job.last_snapshot, FormatTimeMs(job.last_commit_ms),
                FormatTimeMs(job.restorable_until_ms));
}

std::string Describe(const Facts& facts) {
  Page page;
  AddOverview(facts, page);
  for (const auto& field : facts.definition.schema->fields()) {
    page.Add(field->name(), TypeName(*field) + (field->nullable() ? "" : " NOT NULL"));
  }
  page.EndSection("Columns");
  for (const auto& [key, value] : facts.definition.options) page.Add(key, value);
  page.EndSection("Options");
  for (const ConsumerInfo& consumer : facts.consumers) page.Add(consumer.name, LagOf(consumer));
  page.EndSection("Consumers");
  for (const SourceLag& source : facts.summary.sources) {
    page.Add(source.name, Format("at {}, a lag of {}", source.offset,
                                 Duration(static_cast<double>(source.lag_ms) / 1000)));
  }
  page.EndSection("Sources");
  for (const JobInfo& job : facts.summary.other_jobs) page.Add(job.user, DescribeJob(job));
  page.EndSection("Other engines' jobs");
  for (const PendingPlan& plan : facts.plans) {
    page.Add(plan.id, Format("{}: {} on {} ({}), leased until {}", NameOf(plan.service),
                             Counted(plan.tasks, "task"), Counted(plan.files, "file"),
                             ByteSize(plan.bytes), FormatTimeMs(plan.lease_ends_ms)));
  }
  page.EndSection("Pending plans");
  for (const ServiceReport& owed : facts.owed) {
    const std::string_view service = NameOf(owed.service);
    if (!owed.error.ok()) page.Add(service, "unknown: " + owed.error.message());
    if (owed.tasks > 0) {
      page.Add(service,
               Format("{} on {}", Counted(owed.tasks, "task"), ByteSize(owed.input_bytes)));
    }
    if (owed.snapshots_expired > 0) {
      page.Add(service, Counted(owed.snapshots_expired, "snapshot") + " to expire");
    }
  }
  page.EndSection("Owed work");
  return page.text();
}

Report AsRow(const Facts& facts) {
  using Rows = std::vector<std::vector<Report::Entry>>;
  Rows columns;
  for (const auto& field : facts.definition.schema->fields()) {
    columns.push_back({field->name(), TypeName(*field)});
  }
  Rows options;
  for (const auto& [key, value] : facts.definition.options) options.push_back({key, value});
  Rows consumers;
  for (const ConsumerInfo& one : facts.consumers) {
    consumers.push_back({one.name, one.next_snapshot, one.lag_snapshots, one.lag_ms, one.expired});
  }
  Rows plans;
  for (const PendingPlan& one : facts.plans) {
    plans.push_back({one.id, NameOf(one.service), one.tasks, one.bytes, one.lease_ends_ms});
  }
  Rows owed;
  for (const ServiceReport& one : facts.owed) {
    owed.push_back({NameOf(one.service), one.tasks, one.input_bytes, one.snapshots_expired,
                    one.error.ok() ? std::nullopt : std::optional(one.error.message())});
  }
  Rows jobs;
  for (const JobInfo& one : facts.summary.other_jobs) {
    jobs.push_back({one.user, one.last_snapshot, one.last_commit_ms, one.at_work, one.writes,
                    one.maintains, one.through_catalog, one.restorable_until_ms});
  }
  Rows sources;
  for (const SourceLag& one : facts.summary.sources) {
    sources.push_back({one.name, one.offset, one.lag_ms});
  }
  Report report(
      "table STRING, key ARRAY<STRING>, partition_by ARRAY<STRING>, columns MAP<STRING, STRING>, "
      "options MAP<STRING, STRING>, earliest_snapshot BIGINT, latest_snapshot BIGINT, "
      "partitions BIGINT, buckets BIGINT, max_sorted_runs BIGINT, stored_rows BIGINT, "
      "hot_files BIGINT, hot_bytes BIGINT, cold_files BIGINT, cold_bytes BIGINT, tags "
      "ARRAY<STRING>, "
      "consumers ARRAY<ROW<name STRING, next_snapshot BIGINT, lag_snapshots BIGINT, lag_ms BIGINT, "
      "expired BOOLEAN>>, pending_plans ARRAY<ROW<id STRING, service STRING, tasks BIGINT, "
      "bytes BIGINT, lease_ends TIMESTAMP_LTZ(3)>>, owed ARRAY<ROW<service STRING, tasks BIGINT, "
      "bytes BIGINT, snapshots BIGINT, error STRING>>, stands_back BOOLEAN, other_jobs "
      "ARRAY<ROW<user STRING, last_snapshot BIGINT, last_commit TIMESTAMP_LTZ(3), at_work BOOLEAN, "
      "writes BOOLEAN, maintains BOOLEAN, through_catalog BOOLEAN, restorable_until "
      "TIMESTAMP_LTZ(3)>>, sources ARRAY<ROW<name STRING, offset STRING, lag_ms BIGINT>>, "
      "iceberg_metadata STRING, iceberg_lag_snapshots BIGINT, iceberg_lag_ms BIGINT");
  const TableSummary& sum = facts.summary;
  const auto of_iceberg = [&]<typename T>(T IcebergStatus::* member) {
    return facts.iceberg ? std::optional<T>(*facts.iceberg.*member) : std::nullopt;
  };
  report.Add({facts.uri,
              facts.definition.key,
              facts.definition.partition_by,
              columns,
              options,
              sum.earliest_snapshot,
              sum.latest_snapshot,
              sum.partitions,
              sum.buckets,
              sum.max_sorted_runs,
              sum.stored_rows,
              sum.hot_files,
              sum.hot_bytes,
              sum.cold_files,
              sum.cold_bytes,
              facts.tags,
              consumers,
              plans,
              owed,
              facts.stands_back,
              jobs,
              sources,
              of_iceberg(&IcebergStatus::metadata_path),
              of_iceberg(&IcebergStatus::lag_snapshots),
              of_iceberg(&IcebergStatus::lag_ms)});
  return report;
}

Status RunInfo(Invocation& call) {
  ARROW_ASSIGN_OR_RAISE(const OutputFormat format, OutputFormatOf(call));
  const Progress progress("Reading manifests");
  ARROW_ASSIGN_OR_RAISE(const auto table, OpenTable(call));
  ARROW_ASSIGN_OR_RAISE(const Facts facts, FactsOf(*table));
  const bool as_page =
      format == OutputFormat::kTable || (format == OutputFormat::kCsv && !call.Has("--output"));
  return as_page ? Print(Describe(facts)) : AsRow(facts).Print(format);
}

const Registration kInfo({
    .name = "info",
    .section = Section::kInspect,
    .summary = "Describe a table: columns, size, tiers, consumers and owed work",
    .operands = "TABLE",
    .details = "Prints a page for people, in a pipe too. With --output it prints one row instead.",
    .groups = {kOutputGroup},
    .examples = {"tarn info lake/planes", "tarn info lake/planes --output jsonl | jq .columns"},
    .run = RunInfo,
});

}  // namespace
}  // namespace tarn::cli

// cache info, warm and clear.
#include "catalog/address.h"
#include "cli/inputs.h"
#include "cli/output.h"
#include "cli/terminal.h"
#include "tarn/cache.h"
#include "tarn/logical.h"
#include "tarn/lookup.h"
#include "util/text.h"

namespace tarn::cli {
namespace {

// A logical table's lookup files are its physical table's.
Result<std::string> OwnerOfFiles(const Table& table) {
  ARROW_ASSIGN_OR_RAISE(const TableAddress address, ResolveAddress(table.uri()));
  ARROW_ASSIGN_OR_RAISE(const TableLocation location, LocateTable(address.table));
  return location.history->table_root();
}

// The URI under which the cache knows the table given, or nothing for all tables.
Result<std::string> CachedTableOf(const Invocation& call) {
  if (call.operands_from(0).empty()) return "";
  const auto table = OpenTable(call);
  if (table.ok()) return OwnerOfFiles(**table);
  // A table that is gone may have left files, which `cache info` lists under its URI.
  ARROW_ASSIGN_OR_RAISE(const CacheInfo left, DescribeCache(call.operand(0)));
  if (left.tables.empty()) return table.status();
  return call.operand(0);
}

std::string Total(const CacheInfo& cache) {
  int64_t files = 0;
  int64_t bytes = 0;
  for (const CacheInfo::TableUse& table : cache.tables) {
    files += table.files;
    bytes += table.bytes;
  }
  return Format("{} ({})", Counted(files, "lookup file"), ByteSize(bytes));
}

Status RunCacheInfo(Invocation& call) {
  ARROW_ASSIGN_OR_RAISE(const OutputFormat format, OutputFormatOf(call));
  ARROW_ASSIGN_OR_RAISE(const std::string uri, CachedTableOf(call));
  ARROW_ASSIGN_OR_RAISE(const CacheInfo cache, DescribeCache(uri));
  Report report("table STRING, files BIGINT, bytes BIGINT, last_used TIMESTAMP_LTZ(3)");
  for (const CacheInfo::TableUse& table : cache.tables) {
    report.Add({table.uri, table.files, table.bytes, table.last_used_ms});
  }
  ARROW_RETURN_NOT_OK(report.Print(format));
  Say(Format("{} in {}; the default budget is {}.", Total(cache), cache.directory,
             ByteSize(cache.budget_bytes)));
  return Status::OK();
}

const Registration kCacheInfo({
    .name = "cache info",
    .section = Section::kUpkeep,
    .summary = "Show what the local lookup cache holds",
    .operands = "[TABLE]",
    .details = "The cache is in $TARN_CACHE_DIR, else $XDG_CACHE_HOME/tarn, else ~/.cache/tarn. "
               "Its budget is the table's lookup.cache-max-disk-size, else $TARN_CACHE_SIZE, else "
               "a tenth of the disk.",
    .groups = {kOutputGroup},
    .examples = {"tarn cache info"},
    .run = RunCacheInfo,
});

Status RunCacheWarm(Invocation& call) {
  const Progress progress("Building lookup files");
  ARROW_ASSIGN_OR_RAISE(const auto table, OpenTable(call));
  ARROW_ASSIGN_OR_RAISE(const auto lookup, table->NewLookup({}));
  ARROW_RETURN_NOT_OK(lookup->Warm());
  ARROW_ASSIGN_OR_RAISE(const std::string uri, OwnerOfFiles(*table));
  ARROW_ASSIGN_OR_RAISE(const CacheInfo cache, DescribeCache(uri));
  Say(Format("Built {} in {}; the cache has {} of this table.",
             Counted(lookup->stats().builds, "file"), Duration(progress.seconds()), Total(cache)));
  return Status::OK();
}

const Registration kCacheWarm({
    .name = "cache warm",
    .section = Section::kUpkeep,
    .summary = "Build a table's lookup files ahead of need",
    .operands = "TABLE",
    .details = "Builds as many as the cache's budget allows.",
    .examples = {"tarn cache warm lake/planes"},
    .run = RunCacheWarm,
});

Status RunCacheClear(Invocation& call) {
  ARROW_ASSIGN_OR_RAISE(const std::string uri, CachedTableOf(call));
  ARROW_ASSIGN_OR_RAISE(const CacheInfo removed, ClearCache(uri));
  Say(Format("Removed {}.", Total(removed)));
  return Status::OK();
}

const Registration kCacheClear({
    .name = "cache clear",
    .section = Section::kUpkeep,
    .summary = "Remove one table's lookup files, or all",
    .operands = "[TABLE]",
    .details = "This costs time only: the files are built again when they are needed, and running "
               "lookups are not disturbed.",
    .examples = {"tarn cache clear lake/planes"},
    .run = RunCacheClear,
});

}  // namespace
}  // namespace tarn::cli

#include "server/survey.h"

#include <arrow/type.h>

#include <algorithm>

#include "tarn/logical.h"

namespace tarn::server {
namespace {

Status SurveyTable(Warehouse& warehouse, const CacheInfo& cache, Survey::Entry& entry) {
  ARROW_ASSIGN_OR_RAISE(const ServedTablePtr served, warehouse.Open(entry.name));
  const std::shared_ptr<Table>& table = served->table();
  const auto cached = std::ranges::find(cache.tables, table->uri(), &CacheInfo::TableUse::uri);
  if (cached != cache.tables.end()) entry.cache_bytes = cached->bytes;
  ARROW_ASSIGN_OR_RAISE(const TableDefinition definition, table->Definition());
  entry.key = definition.key;
  entry.columns = definition.schema->num_fields();
  ARROW_ASSIGN_OR_RAISE(entry.summary, table->Summarize());
  ARROW_ASSIGN_OR_RAISE(entry.consumers, table->consumers()->List());
  if (const auto logical = LogicalTables::Of(table)) {
    ARROW_ASSIGN_OR_RAISE(const auto all, logical->List());
    entry.logical_tables = std::ssize(all);
  }
  return Status::OK();
}

Survey SurveyAll(Warehouse& warehouse) {
  Survey survey;
  std::vector<std::string> names;
  survey.error = warehouse.Discover().Value(&names) & DescribeCache("").Value(&survey.cache);
  for (std::string& name : names) {
    Survey::Entry& entry = survey.tables.emplace_back(Survey::Entry{.name = std::move(name)});
    entry.error = SurveyTable(warehouse, survey.cache, entry);
  }
  return survey;
}

}  // namespace

std::shared_ptr<const Survey> Surveyor::Latest() {
  const MutexLock lock(mutex_);
  if (const SteadyTime started = SteadyNow(); !latest_ || started >= stale_at_) {
    latest_ = std::make_shared<Survey>(SurveyAll(warehouse_));
    const SteadyTime ended = SteadyNow();
    stale_at_ =
        ended + std::min<SteadyTime::duration>(20 * (ended - started), std::chrono::minutes(5));
  }
  return latest_;
}

}  // namespace tarn::server

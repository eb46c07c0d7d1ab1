#include "server/warehouse_status.h"

#include <arrow/type.h>

#include <algorithm>

#include "tarn/logical.h"

namespace tarn::server {
namespace {

// So many tables on a disk are read afresh each time, and are worth waiting for.
constexpr size_t kFewLocalTables = 50;

Status ReadTableStatus(const Warehouse& warehouse, const CacheInfo& cache,
                       WarehouseStatus::Entry& entry) {
  ARROW_ASSIGN_OR_RAISE(const std::shared_ptr<Table> table, warehouse.OpenInPassing(entry.name));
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

bool MayChangeByItself(const WarehouseStatus::Entry& entry) {
  return Is(entry.error, ErrorKind::kIo) || !entry.summary.sources.empty() ||
         std::ranges::any_of(entry.summary.other_jobs, &JobInfo::at_work) ||
         std::ranges::any_of(entry.consumers, [](const auto& it) { return it.lag_snapshots > 0; });
}

}  // namespace

WarehouseStatusCache::WarehouseStatusCache(ServerState& state)
    : state_(state), reader_([this](const std::stop_token& stop) { ReadWhenAsked(stop); }) {}

WarehouseStatus WarehouseStatusCache::For(const Caller& caller) {
  caller.NeedsNoGrant();
  const bool sees_all = caller.MayAll(Right::kDescribe);
  const MutexLock lock(mutex_);
  const SteadyTime now = SteadyNow();
  if (!is_asked_ && now >= stale_at_) {
    is_asked_ = true;
    changed_.notify_all();
    const SteadyTime deadline = now + std::chrono::seconds(2);
    while (is_asked_ && state_.watch.is_local() && tables_.size() <= kFewLocalTables &&
           changed_.wait_until(mutex_, deadline) != std::cv_status::timeout) {
    }
  }
  WarehouseStatus status = totals_;
  if (!sees_all && !status.error.ok()) status.error = IoError("the warehouse cannot be listed");
  for (const auto& [name, known] : tables_) {
    if (!sees_all && !caller.May(Right::kDescribe, name)) continue;
    if (known.entry) {
      status.tables.push_back(known.entry);
    } else {
      ++status.unread_tables;
    }
  }
  return status;
}

void WarehouseStatusCache::ReadWhenAsked(const std::stop_token& stop) {
  using Duration = SteadyTime::duration;
  const Duration least_rest = std::chrono::seconds(state_.watch.is_local() ? 0 : 15);
  while (true) {
    {
      const MutexLock lock(mutex_);
      if (!changed_.wait(mutex_, stop, [this]() TARN_REQUIRES(mutex_) { return is_asked_; }))
        return;
    }
    const SteadyTime started = SteadyNow();
    Read(stop);
    const SteadyTime ended = SteadyNow();
    const MutexLock lock(mutex_);
    stale_at_ =
        ended + std::clamp<Duration>(20 * (ended - started), least_rest, std::chrono::minutes(1));
    is_asked_ = false;
    changed_.notify_all();
  }
}

void WarehouseStatusCache::Read(const std::stop_token& stop) {
  state_.watch.AwaitFirstWalk(stop);
  TableVersions versions = state_.watch.Versions();
  WarehouseStatus totals{.error = state_.watch.error()};
  if (state_.watch.is_local() && versions.size() <= kFewLocalTables) {
    std::vector<std::string> names;
    totals.error = state_.warehouse.List(Caller::Server()).Value(&names);
    versions.clear();
    for (const std::string& name : names) versions[name];
  }
  CacheInfo cache;
  totals.error &= DescribeCache("").Value(&cache);
  totals.cache_budget_bytes = cache.budget_bytes;
  for (const CacheInfo::TableUse& table : cache.tables) totals.cache_bytes += table.bytes;
  {
    const MutexLock lock(mutex_);
    totals_ = totals;
  }
  for (const std::string& name : ChooseTables(versions)) {
    if (stop.stop_requested()) return;
    WarehouseStatus::Entry entry{.name = name, .read_ms = Clock::System()->NowMs()};
    entry.error = CatchExceptions([&] { return ReadTableStatus(state_.warehouse, cache, entry); });
    const MutexLock lock(mutex_);
    tables_[name] = {std::make_shared<WarehouseStatus::Entry>(std::move(entry)), versions[name]};
  }
}

std::vector<std::string> WarehouseStatusCache::ChooseTables(const TableVersions& versions) {
  std::vector<std::string> chosen;
  std::vector<const WarehouseStatus::Entry*> quiet;
  const MutexLock lock(mutex_);
  std::erase_if(tables_, [&](const auto& entry) { return !versions.contains(entry.first); });
  for (const auto& [name, version] : versions) {
    const Known& known = tables_[name];
    if (!known.entry || known.version != version || MayChangeByItself(*known.entry)) {
      chosen.push_back(name);
    } else {
      quiet.push_back(known.entry.get());
    }
  }
  changed_.notify_all();  // Whoever waits may find that there are too many.
  std::ranges::sort(quiet, {}, &WarehouseStatus::Entry::read_ms);
  quiet.resize(std::min(quiet.size(), state_.watch.is_local() ? kFewLocalTables : 1));
  for (const WarehouseStatus::Entry* entry : quiet) chosen.push_back(entry->name);
  return chosen;
}

}  // namespace tarn::server

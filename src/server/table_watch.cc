#include "server/table_watch.h"

#include <algorithm>

#include "storage/path.h"
#include "table/metadata/table_folder.h"

namespace tarn::server {
namespace {

struct WalkPace {
  std::chrono::milliseconds pause;  // After so many folders,
  int64_t folders;
  std::chrono::milliseconds rest;  // and between walks.
};
constexpr WalkPace kLocalPace{std::chrono::milliseconds(500), 50, std::chrono::seconds(1)};
constexpr WalkPace kRemotePace{std::chrono::milliseconds(600), 1, std::chrono::seconds(10)};

double HasteOf(const Settings& settings) {
  const std::chrono::duration<double> usual = *Settings().maintenance_interval;
  return settings.maintenance_interval ? std::max(usual / *settings.maintenance_interval, 1.0) : 1;
}

SteadyTime::duration Hastened(std::chrono::milliseconds time, double haste) {
  return std::chrono::duration_cast<SteadyTime::duration>(time / haste);
}

}  // namespace

bool SleepUnlessStopped(SteadyTime::duration time, const std::stop_token& stop) {
  std::mutex mutex;
  Condition never;
  std::unique_lock lock(mutex);
  return !never.wait_for(lock, stop, time, [&] { return stop.stop_requested(); });
}

TableWatch::TableWatch(const Settings& settings, const Warehouse& warehouse)
    : catalog_(settings.warehouse),
      warehouse_(warehouse),
      is_local_(IsLocal(settings.warehouse)),
      haste_(HasteOf(settings)) {}

void TableWatch::Run(const std::stop_token& stop) {
  constexpr std::chrono::milliseconds kLeastRest(20);
  const SteadyTime::duration rest = std::max<SteadyTime::duration>(
      Hastened((is_local_ ? kLocalPace : kRemotePace).rest, haste_), kLeastRest);
  bool is_first = true;
  do {
    const Status walked = Walk(is_first, stop);
    is_first &= !walked.ok();
    const MutexLock lock(mutex_);
    if (!Is(walked, ErrorKind::kCancelled)) error_ = walked;
    has_walked_ = true;
    walked_.notify_all();
  } while (SleepUnlessStopped(rest, stop));
}

Status TableWatch::Walk(bool is_first, const std::stop_token& stop) {
  const WalkPace pace = is_local_ ? kLocalPace : kRemotePace;
  const std::shared_ptr<Storage> storage = Storage::Default();
  int64_t folders = 0;
  std::map<std::string, std::string> hints_of_new;
  const auto look = [&](const std::string& name) -> Result<bool> {
    if (!is_first && ++folders % pace.folders == 0) {
      SleepUnlessStopped(Hastened(pace.pause, haste_), stop);
    }
    if (stop.stop_requested()) return Cancelled("the server is stopping");
    const std::string hint =
        storage->Read(kSnapshotFiles.Directory(catalog_.uri() + '/' + name) + "/LATEST")
            .ValueOr("")
            .substr(0, 32);
    const MutexLock lock(mutex_);
    const auto known = tables_.find(name);
    if (known == tables_.end()) {
      hints_of_new[name] = hint;
      return false;
    }
    if (std::exchange(known->second.hint, hint) != hint) ++known->second.changes;
    return !hint.empty();
  };
  ARROW_ASSIGN_OR_RAISE(const std::vector<std::string> names, catalog_.List(look));
  const MutexLock lock(mutex_);
  std::erase_if(tables_,
                [&](const auto& it) { return !std::ranges::binary_search(names, it.first); });
  for (const std::string& name : names) {
    if (!tables_.contains(name)) tables_[name] = {hints_of_new[name], is_first ? 0U : 1U};
  }
  return Status::OK();
}

TableVersions TableWatch::Versions() const {
  TableVersions versions;
  {
    const MutexLock lock(mutex_);
    for (const auto& [name, table] : tables_) {
      versions.emplace_hint(versions.end(), name, table.changes << 32);
    }
  }
  for (const ServedTablePtr& table : warehouse_.OpenTables(Caller::Server())) {
    const uint64_t commits = table->store()->commit_signal().count();
    if (commits > 0 && !table->is_logical()) versions[table->name()] += commits;
  }
  return versions;
}

Status TableWatch::error() const {
  const MutexLock lock(mutex_);
  return error_;
}

void TableWatch::AwaitFirstWalk(const std::stop_token& stop) const {
  const MutexLock lock(mutex_);
  walked_.wait(mutex_, stop, [this]() TARN_REQUIRES(mutex_) { return has_walked_; });
}

}  // namespace tarn::server

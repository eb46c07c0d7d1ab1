#include "lookup/cached_file.h"

#include <absl/container/flat_hash_map.h>
#include <xxhash.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <vector>

#include "lookup/background.h"
#include "lookup/epoch.h"

namespace tarn {
namespace {

// Linux allows a process 65,530 mappings unless it is told otherwise.
constexpr int kMostMappings = 40'000;
std::atomic<int> mappings{0};

constexpr std::chrono::seconds kSweepInterval{2};
constexpr int kSweepsUntilIdle = 1800;

}  // namespace

class CachedFile::Registry {
 public:
  std::shared_ptr<CachedFile> Find(const std::shared_ptr<CacheDirectory>& directory,
                                   const std::string& path, uint64_t identity) {
    const MutexLock lock(mutex_);
    std::weak_ptr<CachedFile>& known = files_[path];
    std::shared_ptr<CachedFile> file = known.lock();
    // Not make_shared, whose reference count would share a cache line with what readers load.
    if (file == nullptr) known = file = std::make_unique<CachedFile>(directory, path, identity);
    return file;
  }

  static void SweepWhileAnyLives(const std::shared_ptr<Timer>& timer) {
    const auto files = PerProcess<Registry>().FilesOn(timer);
    for (const auto& file : files) file->Sweep();
    if (!files.empty()) ScheduleOnce(timer, kSweepInterval, SweepWhileAnyLives);
  }

 private:
  std::vector<std::shared_ptr<CachedFile>> FilesOn(const std::shared_ptr<Timer>& timer) {
    std::vector<std::shared_ptr<CachedFile>> living;
    std::vector<std::shared_ptr<CachedFile>> others;  // Released after the lock, as `living` are.
    const MutexLock lock(mutex_);
    absl::erase_if(files_, [&](const auto& entry) {
      std::shared_ptr<CachedFile> file = entry.second.lock();
      if (file == nullptr) return true;
      (file->directory_->runtime().timer == timer ? living : others).push_back(std::move(file));
      return false;
    });
    return living;
  }

  Mutex mutex_;
  absl::flat_hash_map<std::string, std::weak_ptr<CachedFile>> files_ TARN_GUARDED_BY(mutex_);
};

std::shared_ptr<CachedFile> CachedFile::Acquire(const std::shared_ptr<CacheDirectory>& directory,
                                                std::string_view description, bool resident) {
  const XXH128_hash_t hash =
      XXH3_128bits_withSeed(description.data(), description.size(), LookupFile::kVersion);
  const std::string path = directory->PathOf(Format("{:016x}{:016x}", hash.high64, hash.low64));
  std::shared_ptr<CachedFile> file = PerProcess<Registry>().Find(directory, path, hash.low64);
  ScheduleOnce(file->directory_->runtime().timer, kSweepInterval, Registry::SweepWhileAnyLives);
  if (!resident) return file;
  ++file->residents_;
  return {file.get(), [file](CachedFile*) { --file->residents_; }};
}

CachedFile::CachedFile(std::shared_ptr<CacheDirectory> directory, std::string path,
                       uint64_t identity)
    : directory_(std::move(directory)), path_(std::move(path)), identity_(identity) {}

CachedFile::~CachedFile() {
  if (owner_ != nullptr) --mappings;
  if (obsolete_) directory_->Remove(path_);
}

int64_t CachedFile::mapped_bytes() const {
  const MutexLock lock(mutex_);
  return owner_ == nullptr ? 0 : static_cast<int64_t>(owner_->bytes());
}

Status CachedFile::Map(const ScratchFile& file) {
  if (owner_ != nullptr) return Status::OK();
  ARROW_ASSIGN_OR_RAISE(owner_, LookupFile::Open(file, identity_));
  ++mappings;
  idle_sweeps_ = 0;
  mapped_.store(owner_.get());
  return Status::OK();
}

void CachedFile::Unmap() {
  mapped_.store(nullptr);
  Retire(std::exchange(owner_, nullptr), directory_->runtime());
  --mappings;
  cold_work_ = 0;
}

Result<bool> CachedFile::Open() {
  const MutexLock lock(mutex_);
  if (owner_ != nullptr) return true;
  if (mappings >= kMostMappings) return false;
  const auto file = ScratchFile::OpenToRead(path_);
  if (Is(file.status(), ErrorKind::kNotFound)) return false;
  ARROW_RETURN_NOT_OK(file);
  const Status status = Map(*file);
  if (Is(status, ErrorKind::kCorrupt)) directory_->Remove(path_);
  ARROW_RETURN_NOT_OK(status);
  directory_->Touch(path_);
  return true;
}

Result<int64_t> CachedFile::Build(const BuildPlan& plan,
                                  absl::FunctionRef<Result<BatchStream>()> versions) {
  // The other builder may be stopped in a debugger, so the wait for it has an end.
  constexpr std::chrono::milliseconds kPause{5};
  constexpr std::chrono::seconds kLongestWait{60};

  const MutexLock lock(build_mutex_);
  if (Open().ValueOr(false)) return 0;
  if (mappings >= kMostMappings) {
    if (residents_ == 0) return 0;
    return Unsupported("a full cache cannot hold more than {} files; compact or filter the table",
                       kMostMappings);
  }
  if (residents_ == 0) {
    const int64_t bytes = known_bytes_ > 0 ? known_bytes_ : plan.estimated_bytes;
    ARROW_ASSIGN_OR_RAISE(const bool room, plan.directory->MakeRoom(bytes, plan.idle_before_ms));
    if (!room) return 0;
  }
  for (auto waited = kPause; waited < kLongestWait && !*plan.cancelled; waited += kPause) {
    ARROW_ASSIGN_OR_RAISE(const auto build, plan.directory->TryStartBuild(path_));
    if (!build) {
      std::this_thread::sleep_for(kPause);
      continue;
    }
    const auto built = [&]() TARN_REQUIRES(build_mutex_) -> Result<int64_t> {
      if (Open().ValueOr(false)) return 0;
      ARROW_ASSIGN_OR_RAISE(BatchStream stream, versions());
      return BuildIn(*build, plan, std::move(stream));
    }();
    CacheDirectory::EndBuild(*build);
    return built;
  }
  if (*plan.cancelled) return Cancelled("the lookup is closed");
  return TimedOut("another process has been building {} for over a minute", path_);
}

Result<int64_t> CachedFile::BuildIn(const ScratchFile& build, const BuildPlan& plan,
                                    BatchStream versions) {
  const bool resident = residents_ > 0;
  LookupFile::Limits limits{.cancelled = plan.cancelled};
  if (!resident) limits.file_bytes = std::min(limits.file_bytes, plan.directory->budget_bytes());
  ARROW_ASSIGN_OR_RAISE(
      known_bytes_, LookupFile::Write(build, identity_, *plan.format, std::move(versions), limits));
  if (known_bytes_ > LookupFile::kLargestBytes) {
    return Unsupported("a data file's rows take more than 32 GB; lower target-file-size");
  }
  if (known_bytes_ > limits.file_bytes) return 0;
  ARROW_ASSIGN_OR_RAISE(const bool published,
                        plan.directory->Publish(build, path_, plan.idle_before_ms));
  if (!published && !resident) return 0;
  const MutexLock lock(mutex_);
  ARROW_RETURN_NOT_OK(Map(build));
  return known_bytes_;
}

bool CachedFile::Discard(const LookupFile* damaged) {
  const MutexLock lock(mutex_);
  if (owner_.get() != damaged) return false;
  Unmap();
  directory_->Remove(path_);
  return true;
}

void CachedFile::Sweep() {
  const MutexLock lock(mutex_);
  if (owner_ == nullptr) return;
  const bool used = used_.exchange(false, std::memory_order_relaxed) || residents_ > 0;
  idle_sweeps_ = used ? 0 : idle_sweeps_ + 1;
  const bool on_disk = used ? directory_->Touch(path_) : CacheDirectory::Exists(path_);
  // An obsolete file serves until its successor is built, though another process has moved on.
  if (residents_ > 0 || (obsolete_ && used)) return;
  const bool crowded = mappings > kMostMappings / 10 * 9;
  if (!on_disk || idle_sweeps_ > (crowded ? 1 : kSweepsUntilIdle)) Unmap();
}

}  // namespace tarn

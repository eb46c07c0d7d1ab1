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
std::atomic<uint64_t> next_serial{0};

constexpr std::chrono::milliseconds kSweepInterval{2000};
constexpr int kSweepsUntilIdle = 1800;
constexpr int kSweepsPerThorough = 8;

Status TooManyForFullCache() {
  return Unsupported("a full cache cannot map more than {} files; compact or filter the table",
                     kMostMappings);
}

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
    if (files.empty()) return;
    // Many files are swept less often, so that it stays a small share of a core.
    const std::chrono::milliseconds interval(std::min<size_t>(files.size() / 10, 10'000));
    ScheduleOnce(timer, std::max(interval, kSweepInterval), SweepWhileAnyLives);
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
    : serial_(next_serial++),
      directory_(std::move(directory)),
      path_(std::move(path)),
      identity_(identity) {}

CachedFile::~CachedFile() {
  if (owner_ != nullptr && owner_->mapping() != nullptr) --mappings;
  if (!obsolete_) return;
  directory_->Remove(path_);
  directory_->Remove(CacheDirectory::KeysPathOf(path_));
}

CachedFile& CachedFile::keys() {
  if (CachedFile* known = keys_if_known()) return *known;
  auto file =
      PerProcess<Registry>().Find(directory_, CacheDirectory::KeysPathOf(path_), ~identity_);
  const MutexLock lock(mutex_);
  keys_ = file.get();
  keys_owner_ = std::move(file);
  return *keys_owner_;
}

int64_t CachedFile::mapped_bytes() const {
  const MutexLock lock(mutex_);
  return owner_ == nullptr ? 0 : static_cast<int64_t>(owner_->bytes());
}

Status CachedFile::Map(const ScratchFile& file, const MemoryBudget& memory) {
  if (owner_ != nullptr) return Status::OK();
  const bool is_keys = CacheDirectory::KindOf(path_) == CachedKind::kKeys;
  ARROW_ASSIGN_OR_RAISE(auto content,
                        (is_keys ? KeyFile::Open : LookupFile::Open)(file, identity_, memory));
  if (content->mapping() != nullptr) {
    if (mappings >= kMostMappings) return residents_ == 0 ? Status::OK() : TooManyForFullCache();
    ++mappings;
  }
  owner_ = std::move(content);
  idle_sweeps_ = 0;
  mapped_.store(owner_.get());
  CheckPages();
  return Status::OK();
}

void CachedFile::CheckPages() {
  // Above this share, the faults cost less than asking for every key's pages would.
  constexpr double kNearlyAll = 0.98;
  const double share = owner_->mapping() == nullptr ? 1 : owner_->mapping()->ShareInMemory();
  in_memory_[0] = share >= 1 ? owner_.get() : nullptr;
  in_memory_[1] = share >= kNearlyAll ? owner_.get() : nullptr;
}

void CachedFile::ReadIn(const std::atomic<bool>& cancelled) {
  if (!could_be_read_in()) return;
  std::shared_ptr<const CacheContent> content;
  {
    const MutexLock lock(mutex_);
    content = owner_;
  }
  if (content != nullptr && content->mapping() != nullptr) content->mapping()->ReadIn(cancelled);
  const MutexLock lock(mutex_);
  if (owner_ != nullptr) CheckPages();
}

void CachedFile::Unmap() {
  mapped_ = in_memory_[0] = in_memory_[1] = nullptr;
  if (owner_->mapping() != nullptr) --mappings;
  Retire(std::exchange(owner_, nullptr), directory_->runtime());
  cold_work_ = 0;
}

Result<bool> CachedFile::Open(const MemoryBudget& memory) {
  const MutexLock lock(mutex_);
  if (owner_ != nullptr) return true;
  const auto file = ScratchFile::OpenToRead(path_);
  if (Is(file.status(), ErrorKind::kNotFound)) return false;
  ARROW_RETURN_NOT_OK(file);
  const Status status = Map(*file, memory);
  if (Is(status, ErrorKind::kCorrupt)) directory_->Remove(path_);
  ARROW_RETURN_NOT_OK(status);
  directory_->Touch(path_);
  return owner_ != nullptr;
}

Result<int64_t> CachedFile::Build(const BuildPlan& plan, Writer write) {
  // The other builder may be stopped in a debugger, so the wait for it has an end.
  constexpr std::chrono::milliseconds kPause{5};
  constexpr std::chrono::seconds kLongestWait{60};

  const MutexLock lock(build_mutex_);
  if (Open(*plan.memory).ValueOr(false)) return 0;
  const int64_t bytes = known_bytes_ > 0 ? known_bytes_ : plan.estimated_bytes;
  if (mappings >= kMostMappings &&
      (bytes > CacheContent::kLargestCopied || plan.memory->TryLease(bytes) == nullptr)) {
    if (residents_ > 0) return TooManyForFullCache();
    return 0;
  }
  if (residents_ == 0) {
    ARROW_ASSIGN_OR_RAISE(const bool room, plan.directory->MakeRoom(CacheDirectory::KindOf(path_),
                                                                    bytes, plan.idle_before_ms));
    if (!room) return 0;
  }
  for (auto waited = kPause; waited < kLongestWait && !*plan.cancelled; waited += kPause) {
    ARROW_ASSIGN_OR_RAISE(const auto build, plan.directory->TryStartBuild(path_));
    if (!build) {
      std::this_thread::sleep_for(kPause);
      continue;
    }
    const auto built = Open(*plan.memory).ValueOr(false) ? 0 : BuildIn(*build, plan, write);
    CacheDirectory::EndBuild(*build);
    return built;
  }
  if (*plan.cancelled) return Cancelled("the lookup is closed");
  return TimedOut("another process has been building {} for over a minute", path_);
}

Result<int64_t> CachedFile::BuildIn(const ScratchFile& build, const BuildPlan& plan, Writer write) {
  const bool resident = residents_ > 0;
  CacheContent::Limits limits{.file_bytes = LookupFile::kLargestBytes, .cancelled = plan.cancelled};
  if (!resident) limits.file_bytes = std::min(limits.file_bytes, plan.directory->budget_bytes());
  ARROW_ASSIGN_OR_RAISE(known_bytes_, write(build, identity_, limits));
  if (known_bytes_ > LookupFile::kLargestBytes) {
    return Unsupported("a data file's rows take more than 32 GB; lower target-file-size");
  }
  if (known_bytes_ > limits.file_bytes) return 0;
  ARROW_ASSIGN_OR_RAISE(const bool published,
                        plan.directory->Publish(build, path_, plan.idle_before_ms));
  if (!published && !resident) return 0;
  const MutexLock lock(mutex_);
  ARROW_RETURN_NOT_OK(Map(build, *plan.memory));
  return known_bytes_;
}

bool CachedFile::Discard(const CacheContent* damaged) {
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
  const bool thorough = ++sweeps_ % kSweepsPerThorough == 0;
  // A copy on the heap does not need its file, which is kept only for the next process.
  if (owner_->mapping() == nullptr) {
    if (idle_sweeps_ > kSweepsUntilIdle) Unmap();
    return;
  }
  if (used || thorough) CheckPages();
  const bool on_disk = used ? directory_->Touch(path_) : CacheDirectory::Exists(path_);
  // An obsolete file serves until its successor is built, though another process has moved on.
  if (residents_ > 0 || (obsolete_ && used)) return;
  const bool crowded = mappings > kMostMappings / 10 * 9;
  if (!on_disk || idle_sweeps_ > (crowded ? 1 : kSweepsUntilIdle)) Unmap();
}

}  // namespace tarn

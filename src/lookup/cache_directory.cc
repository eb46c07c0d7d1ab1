#include "lookup/cache_directory.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "table/metadata/store.h"
#include "tarn/cache.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr std::string_view kFinished = ".lookup";
constexpr std::string_view kFinishedKeys = ".keys.lookup";
constexpr std::string_view kBuilding = ".building";
constexpr int64_t kNanosPerMs = 1'000'000;

std::string RootOf(const Runtime& runtime) { return runtime.cache_directory + "/lookup"; }

std::string FolderOf(const std::string& root, std::string_view table) {
  return Format("{}/{:016x}", root, XXH3_64bits(table.data(), table.size()));
}

std::vector<std::string> PathsIn(const std::string& folder) {
  std::vector<std::string> paths;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (!entry.path().filename().native().starts_with('.')) paths.push_back(entry.path());
  }
  return paths;
}

std::string ReadSmall(const ScratchFile& file) {
  std::array<char, 8192> bytes;
  return {bytes.data(), file.ReadAt(0, bytes).ValueOr(0)};
}

struct ListedFile {
  std::string path;
  int64_t bytes;
  int64_t used_ms;
};

std::optional<ListedFile> Examine(const std::string& path) {
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) return std::nullopt;
  return ListedFile{path, CacheDirectory::OnDisk(info.st_size),
                    info.st_mtim.tv_sec * 1000 + info.st_mtim.tv_nsec / kNanosPerMs};
}

void RemoveIfAbandoned(const std::string& build_path) {
  auto build = ScratchFile::OpenToRead(build_path);
  if (build.ok() && build->TryLock().ValueOr(false)) CacheDirectory::EndBuild(*build);
}

// Also removes what killed builders left.
std::vector<ListedFile> ListFolder(const std::string& folder) {
  std::vector<ListedFile> files;
  for (const std::string& path : PathsIn(folder)) {
    if (path.ends_with(kBuilding)) RemoveIfAbandoned(path);
    if (!path.ends_with(kFinished)) continue;
    if (auto file = Examine(path)) files.push_back(*std::move(file));
  }
  return files;
}

void RemoveFolderIfUnused(const std::string& folder) {
  if (PathsIn(folder) != std::vector{folder + "/uri"}) return;
  unlink((folder + "/uri").c_str());
  rmdir(folder.c_str());
}

}  // namespace

class CacheDirectory::Usage {
 public:
  static Result<Usage> Lock(const std::string& root) {
    ARROW_ASSIGN_OR_RAISE(ScratchFile file, ScratchFile::OpenToWrite(root + "/usage"));
    ARROW_RETURN_NOT_OK(file.Lock());
    return Usage(std::move(file));
  }

  // Unknown if the file is new or damaged.
  std::optional<int64_t> bytes() const { return bytes_; }

  Status Set(int64_t bytes) {
    bytes_ = std::max<int64_t>(bytes, 0);
    return file_.WriteAt(0, Format("{}{:019}", kHeader, *bytes_));
  }

 private:
  static constexpr std::string_view kHeader = "tarn-cache-1 ";

  explicit Usage(ScratchFile file) : file_(std::move(file)) {
    const std::string text = ReadSmall(file_);
    if (text.starts_with(kHeader)) bytes_ = ParseInt(text.substr(kHeader.size(), 19));
  }

  ScratchFile file_;
  std::optional<int64_t> bytes_;
};

Result<int64_t> DefaultCacheBudget(const Runtime& runtime) {
  if (const char* setting = std::getenv("TARN_CACHE_SIZE"); setting != nullptr && *setting != 0) {
    if (const auto bytes = ParseBytes(setting)) return *bytes;
    return Invalid("TARN_CACHE_SIZE is {}, which is not a size such as 50gb", Quote(setting));
  }
  struct statvfs disk{};
  std::string path = runtime.cache_directory;  // It may not exist yet.
  while (statvfs(path.empty() ? "." : path.c_str(), &disk) != 0 && !path.empty()) {
    const size_t slash = path.rfind('/', path.size() - 2);
    path.resize(slash == std::string::npos || path.size() == 1 ? 0 : slash + 1);
  }
  return static_cast<int64_t>(disk.f_blocks * disk.f_frsize / 10);
}

CacheDirectory::CacheDirectory(const Runtime& runtime, std::string table, int64_t budget_bytes)
    : root_(RootOf(runtime)),
      table_(std::move(table)),
      folder_(FolderOf(root_, table_)),
      budget_bytes_(budget_bytes),
      runtime_(runtime) {}

std::string CacheDirectory::PathOf(std::string_view name) const {
  return Format("{}/{}{}", folder_, name, kFinished);
}

std::string CacheDirectory::KeysPathOf(std::string_view path) {
  return Format("{}{}", path.substr(0, path.size() - kFinished.size()), kFinishedKeys);
}

CachedKind CacheDirectory::KindOf(std::string_view path) {
  return path.ends_with(kFinishedKeys) ? CachedKind::kKeys : CachedKind::kRows;
}

int64_t CacheDirectory::OnDisk(int64_t bytes) {
  constexpr int64_t kBlock = 4096;
  return (bytes + kBlock - 1) / kBlock * kBlock;
}

Result<bool> CacheDirectory::MakeRoom(CachedKind kind, int64_t bytes, int64_t idle_before_ms) {
  ARROW_ASSIGN_OR_RAISE(Usage usage, Usage::Lock(root_));
  return MakeRoom(usage, kind, OnDisk(bytes), idle_before_ms);
}

Result<bool> CacheDirectory::MakeRoom(Usage& usage, CachedKind kind, int64_t bytes,
                                      int64_t idle_before_ms) {
  std::atomic<int64_t>& full_until_ms = full_until_ms_[static_cast<size_t>(kind)];
  if (counted_.exchange(true) && usage.bytes()) {
    if (bytes <= budget_bytes_ - *usage.bytes()) return true;
    const bool hopeless = bytes > budget_bytes_ || idle_before_ms <= full_until_ms;
    if (hopeless && *usage.bytes() <= budget_bytes_) return false;
  }
  std::vector<ListedFile> files;
  for (const std::string& folder : PathsIn(root_)) {
    const std::vector<ListedFile> listed = ListFolder(folder);
    if (listed.empty() && folder != folder_) RemoveFolderIfUnused(folder);
    files.insert(files.end(), listed.begin(), listed.end());
  }
  const auto keys_in_use = [&](const ListedFile& file) {
    return file.used_ms >= idle_before_ms && KindOf(file.path) == CachedKind::kKeys;
  };
  std::ranges::sort(files, {},
                    [&](auto& file) { return std::pair(keys_in_use(file), file.used_ms); });
  int64_t total = 0;
  int64_t busy = 0;
  int64_t busy_keys = 0;
  for (const ListedFile& file : files) {
    total += file.bytes;
    busy += file.used_ms >= idle_before_ms ? file.bytes : 0;
    busy_keys += keys_in_use(file) ? file.bytes : 0;
  }
  const bool pushes_out = kind == CachedKind::kKeys && bytes <= budget_bytes_ / 2 - busy_keys;
  const bool fits = pushes_out || bytes <= budget_bytes_ - busy;
  int64_t target = budget_bytes_;
  if (fits && total > budget_bytes_ - bytes) {
    // With some to spare, so that the next file needs no count.
    target = std::clamp(busy, budget_bytes_ - bytes - budget_bytes_ / 16, budget_bytes_ - bytes);
  }
  auto oldest = files.begin();
  for (; total > target && oldest != files.end(); ++oldest) {
    if (unlink(oldest->path.c_str()) != 0 && errno != ENOENT) {
      return CacheError("remove", oldest->path);
    }
    total -= oldest->bytes;
    ++evictions_;
  }

  constexpr int64_t kPauseMs = 1000;
  full_until_ms = fits ? 0 : idle_before_ms + kPauseMs;
  ARROW_RETURN_NOT_OK(usage.Set(total));
  return fits;
}

Result<std::optional<ScratchFile>> CacheDirectory::TryStartBuild(const std::string& path) const {
  std::string build_path = path.substr(0, path.size() - kFinished.size()).append(kBuilding);
  ARROW_ASSIGN_OR_RAISE(ScratchFile build, ScratchFile::OpenToWrite(std::move(build_path)));
  ARROW_ASSIGN_OR_RAISE(const bool locked, build.TryLock());
  if (!locked || !build.IsLinked()) return std::optional<ScratchFile>();
  ARROW_RETURN_NOT_OK(build.Truncate());
  return std::optional(std::move(build));
}

Result<bool> CacheDirectory::Publish(const ScratchFile& build, const std::string& path,
                                     int64_t idle_before_ms) {
  ARROW_ASSIGN_OR_RAISE(const size_t size, build.Size());
  const int64_t bytes = OnDisk(static_cast<int64_t>(size));
  ARROW_ASSIGN_OR_RAISE(Usage usage, Usage::Lock(root_));
  ARROW_ASSIGN_OR_RAISE(const bool fits, MakeRoom(usage, KindOf(path), bytes, idle_before_ms));
  if (!fits || !build.IsLinked()) return false;
  ARROW_ASSIGN_OR_RAISE(const ScratchFile label, ScratchFile::OpenToWrite(folder_ + "/uri"));
  if (ReadSmall(label) != table_) ARROW_RETURN_NOT_OK(label.WriteAt(0, table_));
  ARROW_RETURN_NOT_OK(usage.Set(usage.bytes().value_or(0) + bytes));
  Touch(build.path());
  if (std::rename(build.path().c_str(), path.c_str()) != 0) return CacheError("create", path);
  return true;
}

void CacheDirectory::EndBuild(const ScratchFile& build) {
  if (build.IsLinked()) unlink(build.path().c_str());
}

bool CacheDirectory::Touch(const std::string& path) const {
  const int64_t now_ms = NowMs();
  const timespec now{.tv_sec = now_ms / 1000, .tv_nsec = now_ms % 1000 * kNanosPerMs};
  const std::array times = {now, now};
  return utimensat(AT_FDCWD, path.c_str(), times.data(), 0) == 0 || errno != ENOENT;
}

bool CacheDirectory::Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

void CacheDirectory::Remove(const std::string& path) const {
  // Held open so that freeing its pages, which is slow, comes after the lock is released.
  const auto held = ScratchFile::OpenToRead(path);
  if (!held.ok()) return;
  auto usage = Usage::Lock(root_);
  const std::optional<ListedFile> file = Examine(path);
  if (!file || unlink(path.c_str()) != 0 || !usage.ok()) return;
  // If this fails, the count stays too high, which rule 1 allows.
  if (const auto before = usage->bytes()) std::ignore = usage->Set(*before - file->bytes);
}

namespace {

Result<CacheInfo> DescribeOrClear(std::string_view table, const Runtime& given, bool clear) {
  const Runtime runtime = WithDefaults(given);
  CacheInfo info{.directory = RootOf(runtime)};
  ARROW_ASSIGN_OR_RAISE(info.budget_bytes, DefaultCacheBudget(runtime));
  const CacheDirectory directory(runtime, "", info.budget_bytes);
  for (const std::string& folder : PathsIn(info.directory)) {
    const auto label = ScratchFile::OpenToRead(folder + "/uri");
    CacheInfo::TableUse use{.uri = label.ok() ? ReadSmall(*label) : std::string(table)};
    std::error_code ignored;  // A table that is reached through a link has a folder for each path.
    if (!table.empty() && folder != FolderOf(info.directory, table) &&
        !(label.ok() && std::filesystem::equivalent(use.uri, table, ignored))) {
      continue;
    }
    for (const ListedFile& file : ListFolder(folder)) {
      ++use.files;
      use.bytes += file.bytes;
      use.last_used_ms = std::max(use.last_used_ms, file.used_ms);
      if (!clear) continue;
      directory.Remove(file.path);
      if (CacheDirectory::Exists(file.path) && unlink(file.path.c_str()) != 0) {
        return CacheError("remove", file.path);
      }
    }
    if (clear) RemoveFolderIfUnused(folder);
    if (use.files > 0) info.tables.push_back(std::move(use));
  }
  std::ranges::sort(info.tables, {}, &CacheInfo::TableUse::uri);
  return info;
}

}  // namespace

Result<CacheInfo> DescribeCache(std::string_view table, const Runtime& runtime) {
  return DescribeOrClear(table, runtime, false);
}

Result<CacheInfo> ClearCache(std::string_view table, const Runtime& runtime) {
  return DescribeOrClear(table, runtime, true);
}

}  // namespace tarn

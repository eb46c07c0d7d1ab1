#include "storage/local_sync.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cerrno>
#include <set>
#include <string_view>
#include <vector>

#include "storage/path.h"
#include "storage/posix.h"

namespace tarn {
namespace {

// Past this, one flush of the file system beats one per file, though it writes others' data too.
constexpr size_t kMostSingleSyncs = 128;
constexpr size_t kMostAnchored = size_t{1} << 16;

Status SyncFileSystems(std::span<const std::string> paths) {
  std::set<dev_t> synced;
  for (const std::string& path : paths) {
    struct stat status{};
    if (stat(path.c_str(), &status) != 0) return posix::LastError("sync", path);
    if (!synced.insert(status.st_dev).second) continue;
    ARROW_ASSIGN_OR_RAISE(const posix::Descriptor file, posix::Open(path, O_RDONLY));
    if (syncfs(file.get()) != 0) return posix::LastError("sync the file system of", path);
  }
  return Status::OK();
}

Status SyncDirectory(const std::string& path) {
  const posix::Descriptor directory(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (directory.is_open() && fsync(directory.get()) == 0) return Status::OK();
  // Some file systems cannot sync a directory, and those far above a table may be closed to us.
  if (errno == EINVAL || errno == EROFS || errno == EACCES) return Status::OK();
  return posix::LastError("sync", path);
}

}  // namespace

Status LocalSyncer::SyncFiles(std::span<const std::string> paths) {
  if (paths.size() > kMostSingleSyncs) return SyncFileSystems(paths);
  // With all writes under way before the first wait, one journal commit serves every file.
  for (const std::string& path : paths) {
    ARROW_ASSIGN_OR_RAISE(const posix::Descriptor file, posix::Open(path, O_RDONLY));
    sync_file_range(file.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
  }
  for (const std::string& path : paths) {
    ARROW_ASSIGN_OR_RAISE(const posix::Descriptor file, posix::Open(path, O_RDONLY));
    if (fdatasync(file.get()) != 0) return posix::LastError("sync", path);
  }
  return SyncEntries(paths);
}

Status LocalSyncer::SyncEntries(std::span<const std::string> paths) {
  std::set<std::string_view> directories;
  std::vector<Identity> newly_anchored;
  for (const std::string& path : paths) {
    // Each directory climbs once, until it meets one that is anchored.
    for (std::string_view at = ParentOf(path); directories.insert(at).second; at = ParentOf(at)) {
      struct statx status{};
      if (statx(AT_FDCWD, std::string(at).c_str(), 0, STATX_INO | STATX_BTIME, &status) != 0 ||
          (status.stx_mask & STATX_BTIME) == 0) {
        continue;
      }
      const Identity identity(makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino,
                              status.stx_btime.tv_sec, status.stx_btime.tv_nsec);
      if (IsAnchored(identity)) break;
      newly_anchored.push_back(identity);
    }
  }
  for (const std::string_view directory : directories) {
    ARROW_RETURN_NOT_OK(SyncDirectory(std::string(directory)));
  }
  const MutexLock lock(mutex_);
  if (anchored_.size() > kMostAnchored) anchored_.clear();
  anchored_.insert(newly_anchored.begin(), newly_anchored.end());
  return Status::OK();
}

bool LocalSyncer::IsAnchored(const Identity& directory) {
  const MutexLock lock(mutex_);
  return anchored_.contains(directory);
}

}  // namespace tarn

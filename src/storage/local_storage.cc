#include "storage/local_storage.h"

#include <absl/functional/function_ref.h>
#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <utility>

#include "storage/local_file.h"
#include "storage/local_sync.h"
#include "storage/path.h"
#include "storage/posix.h"
#include "storage/watch.h"
#include "tarn/runtime.h"

namespace tarn {
namespace {

FileInfo InfoOf(std::string path, const struct stat& status) {
  const bool is_directory = S_ISDIR(status.st_mode);
  return {.path = std::move(path),
          .is_directory = is_directory,
          .size = is_directory ? 0 : status.st_size,
          .modified_ms = (status.st_mtim.tv_sec * 1000) + (status.st_mtim.tv_nsec / 1'000'000)};
}

enum class LinkedDirectories : uint8_t { kShow, kSkip };

Result<std::vector<FileInfo>> ReadDirectory(const std::string& path, LinkedDirectories linked) {
  std::vector<FileInfo> found;
  const std::unique_ptr<DIR, int (*)(DIR*)> directory(opendir(path.c_str()), closedir);
  if (!directory) {
    if (posix::LastErrorIsMissing()) return found;
    return posix::LastError("list", path);
  }
  const std::string prefix = path == "/" ? path : path + '/';
  while (true) {
    errno = 0;
    const dirent* const entry = readdir(directory.get());  // NOLINT(concurrency-mt-unsafe)
    if (entry == nullptr) break;
    const std::string name = static_cast<const char*>(entry->d_name);
    if (name == "." || name == "..") continue;
    struct stat status{};
    int failed = fstatat(dirfd(directory.get()), name.c_str(), &status, AT_SYMLINK_NOFOLLOW);
    if (failed == 0 && S_ISLNK(status.st_mode)) {
      failed = fstatat(dirfd(directory.get()), name.c_str(), &status, 0);
      if (S_ISDIR(status.st_mode) && linked == LinkedDirectories::kSkip) continue;
    }
    if (failed == 0) {
      found.push_back(InfoOf(prefix + name, status));
    } else if (!posix::LastErrorIsMissing()) {
      return posix::LastError("examine", prefix + name);
    }
  }
  if (errno != 0 && !posix::LastErrorIsMissing()) return posix::LastError("list", path);
  return found;
}

Status RenameIfAbsent(const std::string& from, const std::string& to) {
  if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) {
    return Status::OK();
  }
  // NFS and others lack the flag, but link() never replaces either.
  if ((errno == EINVAL || errno == ENOSYS) && link(from.c_str(), to.c_str()) == 0) {
    unlink(from.c_str());
    return Status::OK();
  }
  return posix::LastError("create", to);
}

Status Rename(const std::string& from, const std::string& to) {
  if (rename(from.c_str(), to.c_str()) == 0) return Status::OK();
  return posix::LastError("replace", to);
}

class LocalStorage final : public Storage {
 public:
  Result<std::shared_ptr<arrow::io::RandomAccessFile>> Open(const std::string& path,
                                                            int64_t /*size*/) override {
    return OpenLocalFile(path);
  }

  Result<std::string> Read(const std::string& path) override {
    ARROW_ASSIGN_OR_RAISE(const posix::Descriptor file, posix::Open(path, O_RDONLY | O_NONBLOCK));
    ARROW_ASSIGN_OR_RAISE(const int64_t size, posix::SizeOf(file, path));
    std::string bytes(size, '\0');
    ARROW_ASSIGN_OR_RAISE(const size_t count, posix::ReadAt(file, path, 0, bytes));
    bytes.resize(count);
    return bytes;
  }

  Result<std::shared_ptr<arrow::io::OutputStream>> Create(const std::string& path) override {
    return CreateLocalFile(path);
  }

  Status Sync(std::span<const std::string> paths) override { return syncer_.SyncFiles(paths); }

  Status PutIfAbsent(const std::string& path, std::string_view bytes) override {
    return Publish(path, bytes, Durability::kDurable, RenameIfAbsent);
  }

  Status Put(const std::string& path, std::string_view bytes, Durability durability) override {
    return Publish(path, bytes, durability, Rename);
  }

  // Replacers lock the file that they found. It does not wait for the lock, whose holder may have
  // been stopped.
  Status Replace(const std::string& path, std::string_view expected,
                 std::string_view bytes) override {
    ARROW_ASSIGN_OR_RAISE(const posix::Descriptor file, posix::Open(path, O_RDWR));
    if (flock(file.get(), LOCK_EX | LOCK_NB) != 0) {
      return errno == EWOULDBLOCK ? Conflict("{} is being replaced", path)
                                  : posix::LastError("lock", path);
    }
    struct stat locked{};
    struct stat named{};
    const bool is_current = fstat(file.get(), &locked) == 0 && stat(path.c_str(), &named) == 0 &&
                            locked.st_ino == named.st_ino;
    Status status =
        is_current ? Storage::Replace(path, expected, bytes) : Conflict("{} has changed", path);
    flock(file.get(), LOCK_UN);  // Closing would not do, if a forked child has the descriptor.
    return status;
  }

  Result<FileInfo> Stat(const std::string& path) override {
    struct stat status{};
    if (stat(path.c_str(), &status) != 0) return posix::LastError("examine", path);
    return InfoOf(path, status);
  }

  Result<std::vector<FileInfo>> List(const std::string& directory) override {
    return ReadDirectory(directory, LinkedDirectories::kShow);
  }

  Status Walk(const std::string& directory,
              const std::function<Status(const FileInfo&)>& visit) override {
    // Callers delete what they find, and a link may lead out of the table.
    ARROW_ASSIGN_OR_RAISE(const auto entries, ReadDirectory(directory, LinkedDirectories::kSkip));
    for (const FileInfo& entry : entries) {
      ARROW_RETURN_NOT_OK(entry.is_directory ? Walk(entry.path, visit) : visit(entry));
    }
    return Status::OK();
  }

  Status Delete(const std::string& path) override {
    if (unlink(path.c_str()) == 0 || posix::LastErrorIsMissing()) return Status::OK();
    return posix::LastError("delete", path);
  }

  Status DeleteEmptyDirectory(const std::string& directory) override {
    if (rmdir(directory.c_str()) == 0 || posix::LastErrorIsMissing() || errno == ENOTEMPTY ||
        errno == EEXIST || errno == EBUSY) {
      return Status::OK();
    }
    return posix::LastError("delete", directory);
  }

  std::unique_ptr<DirectoryWatch> Watch(const std::string& directory) override {
    return WatchLocalDirectory(directory);
  }

 private:
  using Move = absl::FunctionRef<Status(const std::string& from, const std::string& to)>;

  // The bytes are whole, and if need be on disk, before the name appears.
  Status Publish(const std::string& path, std::string_view bytes, Durability durability,
                 Move move) {
    const bool durable = durability == Durability::kDurable;
    const std::string temporary =
        Format("{}/.tmp-{}-{:016x}", ParentOf(path), getpid(), random_->Next());
    ARROW_ASSIGN_OR_RAISE(posix::Descriptor file, At(path, posix::CreateNew(temporary)));
    Status status = posix::WriteAll(file, path, bytes);
    if (status.ok() && durable && fdatasync(file.get()) != 0) {
      status = posix::LastError("sync", path);
    }
    if (status.ok()) status = file.Close(path);
    if (status.ok()) status = move(temporary, path);
    if (!status.ok()) {
      unlink(temporary.c_str());
      return status;
    }
    return durable ? syncer_.SyncEntries({&path, 1}) : Status::OK();
  }

  const std::shared_ptr<Random> random_ = Random::System();
  LocalSyncer syncer_;
};

}  // namespace

std::shared_ptr<Storage> MakeLocalStorage() { return std::make_shared<LocalStorage>(); }

}  // namespace tarn

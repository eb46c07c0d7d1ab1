#include "storage/posix.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "storage/path.h"

namespace tarn::posix {
namespace {

// Less the umask.
mode_t DirectoryMode(Readers readers) { return readers == Readers::kOwnerOnly ? 0700 : 0777; }

int OpenUninterrupted(const std::string& path, int flags, Readers readers = Readers::kByUmask) {
  const mode_t mode = DirectoryMode(readers) & 0666;
  return static_cast<int>(TEMP_FAILURE_RETRY(open(path.c_str(), flags | O_CLOEXEC, mode)));
}

// Leaves the reason in errno if it fails.
bool MakeDirectories(const std::string& directory, Readers readers) {
  const auto make = [&] {
    return mkdir(directory.c_str(), DirectoryMode(readers)) == 0 || errno == EEXIST;
  };
  if (make()) return true;
  const std::string parent(ParentOf(directory));
  return errno == ENOENT && parent != directory && MakeDirectories(parent, readers) && make();
}

Status IoErrorFromErrno(std::string_view action, std::string_view path) {
  return IoError("cannot {} {}: {}", action, path, std::generic_category().message(errno));
}

}  // namespace

Descriptor::~Descriptor() {
  if (is_open()) close(number_);
}

Status Descriptor::Close(const std::string& path) {
  if (!is_open() || close(std::exchange(number_, -1)) == 0 || errno == EINTR) return Status::OK();
  return LastError("write", path);
}

bool LastErrorIsMissing() { return errno == ENOENT || errno == ENOTDIR; }

Status LastError(std::string_view action, std::string_view path) {
  if (LastErrorIsMissing()) return NotFound("{} does not exist", path);
  if (errno == EEXIST) return AlreadyExists("{} already exists", path);
  return IoErrorFromErrno(action, path);
}

Result<Descriptor> Open(const std::string& path, int flags) {
  Descriptor file(OpenUninterrupted(path, flags));
  if (!file.is_open()) return LastError("open", path);
  return file;
}

Result<Descriptor> CreateNew(const std::string& path) { return Create(path, O_WRONLY | O_EXCL); }

Result<Descriptor> Create(const std::string& path, int flags, Readers readers) {
  // A cleaner may remove a directory while it is still empty, so making it once is not enough.
  constexpr int kMostAttempts = 64;
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    Descriptor file(OpenUninterrupted(path, flags | O_CREAT, readers));
    if (file.is_open()) return file;
    if (errno == EEXIST) return LastError("create", path);
    if (errno != ENOENT) break;
    if (!MakeDirectories(std::string(ParentOf(path)), readers) && errno != ENOENT) break;
  }
  return IoErrorFromErrno("create", path);
}

Result<int64_t> SizeOf(const Descriptor& file, const std::string& path) {
  struct stat status{};
  if (fstat(file.get(), &status) != 0) return LastError("examine", path);
  if (!S_ISREG(status.st_mode)) return IoError("cannot read {}: it is not a regular file", path);
  return status.st_size;
}

Result<size_t> ReadAt(const Descriptor& file, const std::string& path, int64_t offset,
                      std::span<char> out) {
  size_t done = 0;
  while (done < out.size()) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pread(file.get(), &out[done], out.size() - done, offset + static_cast<int64_t>(done)));
    if (count < 0) return LastError("read", path);
    if (count == 0) break;
    done += count;
  }
  return done;
}

Status WriteAll(const Descriptor& file, const std::string& path, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(file.get(), bytes.data(), bytes.size()));
    if (count < 0) return LastError("write", path);
    bytes.remove_prefix(count);
  }
  return Status::OK();
}

Status WriteAt(const Descriptor& file, const std::string& path, int64_t offset,
               std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(pwrite(file.get(), bytes.data(), bytes.size(), offset));
    if (count < 0) return LastError("write", path);
    offset += count;
    bytes.remove_prefix(count);
  }
  return Status::OK();
}

}  // namespace tarn::posix

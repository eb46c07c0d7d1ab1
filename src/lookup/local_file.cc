#include "lookup/local_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace tarn {
namespace {

// The cache holds tables' rows, so it is as private as the most private of them.
constexpr mode_t kFileMode = 0600;
constexpr mode_t kFolderMode = 0700;

// A failure shows when a file is made there.
void MakeFoldersOf(const std::string& path) {
  for (size_t end = path.find('/', 1); end != std::string::npos; end = path.find('/', end + 1)) {
    mkdir(path.substr(0, end).c_str(), kFolderMode);
  }
}

std::atomic<size_t> mapped_bytes{0};

}  // namespace

Status CacheError(std::string_view action, std::string_view path) {
  const int code = errno;
  const ErrorMaker& maker = code == ENOENT ? NotFound : IoError;
  return maker("cannot {} {}: {}; TARN_CACHE_DIR can name another folder for the cache", action,
               path, std::generic_category().message(code));
}

Mapping::~Mapping() {
  if (data_ == nullptr) return;
  munmap(data_, size_);
  mapped_bytes -= size_;
}

// While the files fit in memory, reading them back in huge pages soon ends the page faults. Once
// they do not, each fault should read no more than it needs.
void Mapping::AdviseRandomReads() const {
  static const auto kMemoryBytes = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * getpagesize());
  if (mapped_bytes > kMemoryBytes / 2) {
    madvise(data_, size_, MADV_RANDOM);
    return;
  }
#ifdef MADV_HUGEPAGE
  madvise(data_, size_, MADV_HUGEPAGE);
#endif
}

Result<LocalFile> LocalFile::OpenToRead(std::string path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return CacheError("open", path);
  return LocalFile(descriptor, std::move(path));
}

Result<LocalFile> LocalFile::OpenToWrite(std::string path) {
  constexpr int kFlags = O_RDWR | O_CREAT | O_CLOEXEC;
  int descriptor = open(path.c_str(), kFlags, kFileMode);
  if (descriptor < 0 && errno == ENOENT) {
    MakeFoldersOf(path);
    descriptor = open(path.c_str(), kFlags, kFileMode);
  }
  if (descriptor < 0) return CacheError("create", path);
  return LocalFile(descriptor, std::move(path));
}

Result<LocalFile> LocalFile::Temporary(const std::string& directory) {
  std::string path = directory + "/scratch-XXXXXX";
  MakeFoldersOf(path);
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) return CacheError("create", path);
  unlink(path.c_str());
  return LocalFile(descriptor, std::move(path));
}

LocalFile::~LocalFile() {
  if (descriptor_ < 0) return;
  // Closing is not enough: a mapping or a forked child would keep the lock.
  if (locked_) flock(descriptor_, LOCK_UN);
  close(descriptor_);
}

Status LocalFile::Lock() {
  while (flock(descriptor_, LOCK_EX) != 0) {
    if (errno != EINTR) return CacheError("lock", path_);
  }
  locked_ = true;
  return Status::OK();
}

Result<bool> LocalFile::TryLock() {
  locked_ = flock(descriptor_, LOCK_EX | LOCK_NB) == 0;
  if (!locked_ && errno != EWOULDBLOCK) return CacheError("lock", path_);
  return locked_;
}

bool LocalFile::IsLinked() const {
  struct stat opened{};
  struct stat named{};
  return fstat(descriptor_, &opened) == 0 && stat(path_.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

Result<size_t> LocalFile::Size() const {
  struct stat info{};
  if (fstat(descriptor_, &info) != 0) return CacheError("examine", path_);
  return static_cast<size_t>(info.st_size);
}

Status LocalFile::Truncate() const {
  ARROW_ASSIGN_OR_RAISE(const size_t size, Size());
  // Not when it is empty: ext4 would take that as a cue to flush the file when it is closed.
  if (size > 0 && ftruncate(descriptor_, 0) != 0) return CacheError("truncate", path_);
  return Status::OK();
}

Status LocalFile::WriteAt(size_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return CacheError("write", path_);
    offset += count;
    bytes.remove_prefix(count);
  }
  return Status::OK();
}

Result<Mapping> LocalFile::Map(size_t size) const {
  if (size == 0) return Mapping();
  void* data = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor_, 0);
  if (data == MAP_FAILED) return CacheError("map", path_);
  mapped_bytes += size;
  return Mapping(static_cast<char*>(data), size);
}

}  // namespace tarn

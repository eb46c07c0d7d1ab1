#include "storage/scratch_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>

#include "util/machine.h"
#include "util/random.h"

namespace tarn {
namespace {

std::atomic<size_t> mapped_bytes{0};

template <typename Outcome>
Outcome WithAdvice(Outcome outcome) {
  const Status& status = arrow::ToStatus(outcome);
  if (status.ok()) return outcome;
  return status.WithMessage(status.message(),
                            "; TARN_CACHE_DIR can name another folder for the cache");
}

}  // namespace

Status CacheError(std::string_view action, std::string_view path) {
  return WithAdvice(posix::LastError(action, path));
}

Mapping::~Mapping() {
  if (data_ == nullptr) return;
  munmap(data_, size_);
  mapped_bytes -= size_;
}

bool Mapping::AllFitInMemory() {
  return std::cmp_less_equal(mapped_bytes.load(), Machine().memory_bytes / 2);
}

// While the files fit in memory, reading them back in huge pages soon ends the page faults. Once
// they do not, each fault should read no more than it needs.
void Mapping::AdviseRandomReads() const {
  madvise(data_, size_, AllFitInMemory() ? MADV_HUGEPAGE : MADV_RANDOM);
}

double Mapping::ShareInMemory() const {
  constexpr size_t kWindows = 64;
  std::array<unsigned char, 256> flags{};
  const size_t page = getpagesize();
  const size_t pages = (size_ + page - 1) / page;
  size_t seen = 0;
  size_t present = 0;
  for (size_t first = 0; first < pages; first += std::max(flags.size(), pages / kWindows)) {
    const size_t count = std::min(flags.size(), pages - first);
    if (mincore(data_ + first * page, count * page, flags.data()) != 0) return 1;
    seen += count;
    for (const unsigned char flag : std::span(flags).first(count)) present += flag & 1;
  }
  return seen == 0 ? 1 : static_cast<double>(present) / static_cast<double>(seen);
}

void Mapping::AskFor(std::string_view part) const {
  const size_t offset = part.data() - data_;
  const size_t start = offset - offset % getpagesize();
  madvise(data_ + start, std::min(offset + part.size(), size_) - start, MADV_WILLNEED);
}

void Mapping::ReadIn(const std::atomic<bool>& cancelled) const {
  madvise(data_, size_, MADV_HUGEPAGE);
  for (size_t at = 0; at < size_ && !cancelled; at += getpagesize()) {
    std::ignore = char{static_cast<const volatile char*>(data_)[at]};
  }
}

Result<ScratchFile> ScratchFile::OpenToRead(std::string path) {
  ARROW_ASSIGN_OR_RAISE(posix::Descriptor file, WithAdvice(posix::Open(path, O_RDONLY)));
  return ScratchFile(std::move(file), std::move(path));
}

Result<ScratchFile> ScratchFile::OpenToWrite(std::string path) {
  ARROW_ASSIGN_OR_RAISE(posix::Descriptor file,
                        WithAdvice(posix::Create(path, O_RDWR, posix::Readers::kOwnerOnly)));
  return ScratchFile(std::move(file), std::move(path));
}

Result<ScratchFile> ScratchFile::Temporary(const std::string& directory) {
  ARROW_ASSIGN_OR_RAISE(ScratchFile file,
                        OpenToWrite(directory + "/.scratch-" + NewUuid(*Random::System())));
  unlink(file.path().c_str());
  return file;
}

ScratchFile::~ScratchFile() {
  // Closing is not enough: a mapping or a forked child would keep the lock.
  if (locked_ && file_.is_open()) flock(file_.get(), LOCK_UN);
}

Status ScratchFile::Lock() {
  while (flock(file_.get(), LOCK_EX) != 0) {
    if (errno != EINTR) return CacheError("lock", path_);
  }
  locked_ = true;
  return Status::OK();
}

Result<bool> ScratchFile::TryLock() {
  locked_ = flock(file_.get(), LOCK_EX | LOCK_NB) == 0;
  if (!locked_ && errno != EWOULDBLOCK) return CacheError("lock", path_);
  return locked_;
}

bool ScratchFile::IsLinked() const {
  struct stat opened{};
  struct stat named{};
  return fstat(file_.get(), &opened) == 0 && stat(path_.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

Result<size_t> ScratchFile::Size() const { return WithAdvice(posix::SizeOf(file_, path_)); }

Status ScratchFile::Truncate() const {
  ARROW_ASSIGN_OR_RAISE(const size_t size, Size());
  // Not when it is empty: ext4 would take that as a cue to flush the file when it is closed.
  if (size > 0 && ftruncate(file_.get(), 0) != 0) return CacheError("truncate", path_);
  return Status::OK();
}

Status ScratchFile::WriteAt(size_t offset, std::string_view bytes) const {
  return WithAdvice(posix::WriteAt(file_, path_, static_cast<int64_t>(offset), bytes));
}

Result<size_t> ScratchFile::ReadAt(size_t offset, std::span<char> out) const {
  return WithAdvice(posix::ReadAt(file_, path_, static_cast<int64_t>(offset), out));
}

Result<Mapping> ScratchFile::Map(size_t size) const {
  if (size == 0) return Mapping();
  void* data = mmap(nullptr, size, PROT_READ, MAP_SHARED, file_.get(), 0);
  if (data == MAP_FAILED) return CacheError("map", path_);
  mapped_bytes += size;
  return Mapping(static_cast<char*>(data), size);
}

}  // namespace tarn

#include "storage/local_file.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <atomic>
#include <utility>

#include "storage/posix.h"
#include "storage/read_handle.h"

namespace tarn {
namespace {

using posix::Descriptor;

// A file's descriptor, kept if the budget allows. Use() is thread-safe.
class BudgetedFile {
 public:
  BudgetedFile(Descriptor file, int reopen_flags) : reopen_flags_(reopen_flags) {
    if (Kept().fetch_add(1) < Budget()) {
      file_ = std::move(file);
    } else {
      --Kept();
    }
  }
  ~BudgetedFile() {
    if (file_.is_open()) --Kept();
  }
  BudgetedFile(const BudgetedFile&) = delete;
  BudgetedFile& operator=(const BudgetedFile&) = delete;

  template <typename Work>
  Status Use(const std::string& path, const Work& work) const {
    if (file_.is_open()) return work(file_);
    ARROW_ASSIGN_OR_RAISE(Descriptor file, posix::Open(path, reopen_flags_));
    ARROW_RETURN_NOT_OK(work(file));
    return file.Close(path);
  }

  Status Close(const std::string& path) {
    if (file_.is_open()) --Kept();
    return file_.Close(path);
  }

 private:
  static std::atomic<rlim_t>& Kept() {
    static std::atomic<rlim_t> kept = 0;
    return kept;
  }

  static rlim_t Budget() {
    rlimit limit{};
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur / 4 : 0;
  }

  const int reopen_flags_;
  Descriptor file_;
};

class LocalReader final : public ReadHandle {
 public:
  LocalReader(std::string path, int64_t size, Descriptor file)
      : ReadHandle(std::move(path), size), file_(std::move(file), O_RDONLY) {}

  // So that the disk works on all of them at once.
  Status WillNeed(const std::vector<arrow::io::ReadRange>& ranges) override {
    return file_.Use(path(), [&](const Descriptor& file) {
      for (const auto& [offset, length] : ranges) {
        posix_fadvise(file.get(), offset, length, POSIX_FADV_WILLNEED);
      }
      return Status::OK();
    });
  }

 private:
  Status Fill(int64_t offset, std::span<char> out) override {
    return file_.Use(path(), [&](const Descriptor& file) -> Status {
      ARROW_ASSIGN_OR_RAISE(const size_t count, posix::ReadAt(file, path(), offset, out));
      if (count < out.size()) return Corrupt("{} was cut short while it was being read", path());
      return Status::OK();
    });
  }

  BudgetedFile file_;
};

class LocalWriter final : public arrow::io::OutputStream {
 public:
  LocalWriter(std::string path, Descriptor file)
      : path_(std::move(path)), file_(std::move(file), O_WRONLY | O_APPEND) {}

  using arrow::io::OutputStream::Write;

  Status Write(const void* data, int64_t length) override {
    if (closed_) return Invalid("cannot write {}: it is closed", path_);
    const std::string_view bytes(static_cast<const char*>(data), length);
    position_ += length;
    if (buffer_.size() + bytes.size() > kBufferBytes) ARROW_RETURN_NOT_OK(Flush());
    if (bytes.size() > kBufferBytes) return WriteThrough(bytes);
    buffer_.append(bytes);
    return failure_;
  }

  Status Flush() override {
    const Status status = WriteThrough(buffer_);
    buffer_.clear();
    return status;
  }

  Status Close() override {
    if (std::exchange(closed_, true)) return failure_;
    failure_ = Flush();
    failure_ &= file_.Close(path_);
    buffer_.shrink_to_fit();
    return failure_;
  }

  Status Abort() override {
    buffer_.clear();
    return Close();
  }

  bool closed() const override { return closed_; }
  Result<int64_t> Tell() const override { return position_; }

 private:
  static constexpr size_t kBufferBytes = size_t{64} << 10;
  static constexpr size_t kWritebackBytes = size_t{16} << 20;

  Status WriteThrough(std::string_view bytes) {
    if (!failure_.ok() || bytes.empty()) return failure_;
    failure_ = file_.Use(path_, [&](const Descriptor& file) {
      ARROW_RETURN_NOT_OK(posix::WriteAll(file, path_, bytes));
      // The disk works while the rest is made, so the commit's sync has little left to wait for.
      unstarted_bytes_ += bytes.size();
      if (unstarted_bytes_ >= kWritebackBytes) {
        sync_file_range(file.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
        unstarted_bytes_ = 0;
      }
      return Status::OK();
    });
    return failure_;
  }

  const std::string path_;
  BudgetedFile file_;
  std::string buffer_;
  int64_t position_ = 0;
  size_t unstarted_bytes_ = 0;
  bool closed_ = false;
  Status failure_;  // Lasting, so that a file with a hole in it never closes well.
};

}  // namespace

Result<std::shared_ptr<arrow::io::RandomAccessFile>> OpenLocalFile(const std::string& path) {
  // Without O_NONBLOCK, a pipe in a file's place would hang the caller.
  ARROW_ASSIGN_OR_RAISE(Descriptor file, posix::Open(path, O_RDONLY | O_NONBLOCK));
  ARROW_ASSIGN_OR_RAISE(const int64_t size, posix::SizeOf(file, path));
  return std::make_shared<LocalReader>(path, size, std::move(file));
}

Result<std::shared_ptr<arrow::io::OutputStream>> CreateLocalFile(const std::string& path) {
  ARROW_ASSIGN_OR_RAISE(Descriptor file, posix::CreateNew(path));
  return std::make_shared<LocalWriter>(path, std::move(file));
}

}  // namespace tarn

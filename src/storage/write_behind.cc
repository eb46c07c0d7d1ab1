#include "storage/write_behind.h"

#include <absl/container/flat_hash_map.h>
#include <arrow/io/interfaces.h>

#include <atomic>
#include <utility>

#include "storage/path.h"
#include "util/mutex.h"
#include "util/parallel.h"
#include "util/process_local.h"

namespace tarn {
namespace {

using OutputPtr = std::shared_ptr<arrow::io::OutputStream>;

// The uploads that were started and have not been seen to succeed. Thread-safe.
class Uploads {
 public:
  // Closes the stream: later if it can, and at once if too much is waiting already.
  Status Start(Executor& executor, const std::string& path, OutputPtr stream) {
    constexpr int64_t kLargestBytes = 1 << 20;
    ARROW_ASSIGN_OR_RAISE(const int64_t bytes, stream->Tell());
    if (bytes > kLargestBytes || unfinished_ >= 2 * kConcurrentRequests) return stream->Close();
    ++unfinished_;
    auto task = std::make_shared<Task>(executor, [this, stream = std::move(stream)] {
      Status closed = stream->Close();
      --unfinished_;
      return closed;
    });
    const MutexLock lock(mutex_);
    tasks_[path] = std::move(task);
    return Status::OK();
  }

  Status Await(const std::string& path) TARN_EXCLUDES(mutex_) {
    std::shared_ptr<Task> task;
    {
      const MutexLock lock(mutex_);
      const auto found = tasks_.find(path);
      if (found == tasks_.end()) return Status::OK();
      task = found->second;
    }
    ARROW_RETURN_NOT_OK(task->Wait());
    Erase(path);
    return Status::OK();
  }

  void Forget(const std::string& path) TARN_EXCLUDES(mutex_) {
    if (!Await(path).ok()) Erase(path);
  }

 private:
  void Erase(const std::string& path) TARN_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    tasks_.erase(path);
  }

  std::atomic<int> unfinished_ = 0;
  Mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<Task>> tasks_ TARN_GUARDED_BY(mutex_);
};

// Hands the stream to `close` in place of closing it.
class HandedOverStream final : public arrow::io::OutputStream {
 public:
  HandedOverStream(OutputPtr stream, std::function<Status(OutputPtr)> close)
      : stream_(std::move(stream)), close_(std::move(close)) {}

  using arrow::io::OutputStream::Write;
  Status Write(const void* data, int64_t length) override {
    if (!stream_) return Invalid("cannot write to a closed stream");
    position_ += length;
    return stream_->Write(data, length);
  }
  Status Close() override {
    if (stream_) closed_ = close_(std::exchange(stream_, nullptr));
    return closed_;
  }
  Status Abort() override { return stream_ ? std::exchange(stream_, nullptr)->Abort() : closed_; }
  bool closed() const override { return !stream_; }
  Result<int64_t> Tell() const override { return position_; }

 private:
  OutputPtr stream_;
  const std::function<Status(OutputPtr)> close_;
  int64_t position_ = 0;
  Status closed_;
};

class WriteBehindStorage final : public Storage,
                                 public std::enable_shared_from_this<WriteBehindStorage> {
 public:
  WriteBehindStorage(std::shared_ptr<Storage> inner, std::shared_ptr<Executor> executor,
                     std::string directory)
      : inner_(std::move(inner)),
        executor_(std::move(executor)),
        directory_(std::move(directory)) {}

  Result<OutputPtr> Create(const std::string& path) override {
    ARROW_ASSIGN_OR_RAISE(OutputPtr stream, inner_->Create(path));
    if (!IsWithin(path, directory_)) return stream;
    return std::make_shared<HandedOverStream>(
        std::move(stream), [self = shared_from_this(), path](OutputPtr whole) {
          return self->uploads_->Start(*self->executor_, path, std::move(whole));
        });
  }

  Status Sync(std::span<const std::string> paths) override {
    for (const std::string& path : paths) ARROW_RETURN_NOT_OK(uploads_->Await(path));
    return inner_->Sync(paths);
  }
  Result<std::shared_ptr<arrow::io::RandomAccessFile>> Open(const std::string& path,
                                                            int64_t size) override {
    ARROW_RETURN_NOT_OK(uploads_->Await(path));
    return inner_->Open(path, size);
  }
  Result<std::string> Read(const std::string& path) override {
    ARROW_RETURN_NOT_OK(uploads_->Await(path));
    return inner_->Read(path);
  }
  Result<FileInfo> Stat(const std::string& path) override {
    ARROW_RETURN_NOT_OK(uploads_->Await(path));
    return inner_->Stat(path);
  }
  Status Delete(const std::string& path) override {
    uploads_->Forget(path);
    return inner_->Delete(path);
  }
  Status DeleteMany(std::span<const std::string> paths) override {
    for (const std::string& path : paths) uploads_->Forget(path);
    return inner_->DeleteMany(paths);
  }
  Status DeleteUnfinished(const std::string& path) override {
    uploads_->Forget(path);
    return inner_->DeleteUnfinished(path);
  }

  // These concern no file that Create() makes.
  Status PutIfAbsent(const std::string& path, std::string_view bytes) override {
    return inner_->PutIfAbsent(path, bytes);
  }
  Status Put(const std::string& path, std::string_view bytes, Durability durability) override {
    return inner_->Put(path, bytes, durability);
  }
  Status Replace(const std::string& path, std::string_view expected,
                 std::string_view bytes) override {
    return inner_->Replace(path, expected, bytes);
  }
  Result<std::vector<FileInfo>> List(const std::string& directory) override {
    return inner_->List(directory);
  }
  Status Walk(const std::string& directory,
              const std::function<Status(const FileInfo&)>& visit) override {
    return inner_->Walk(directory, visit);
  }
  Status DeleteEmptyDirectory(const std::string& directory) override {
    return inner_->DeleteEmptyDirectory(directory);
  }
  std::unique_ptr<DirectoryWatch> Watch(const std::string& directory) override {
    return inner_->Watch(directory);
  }

 private:
  const std::shared_ptr<Storage> inner_;
  const std::shared_ptr<Executor> executor_;
  const std::string directory_;
  ProcessLocal<Uploads> uploads_;
};

}  // namespace

std::shared_ptr<Storage> WriteBehind(std::shared_ptr<Storage> storage,
                                     std::shared_ptr<Executor> executor, std::string directory) {
  return std::make_shared<WriteBehindStorage>(std::move(storage), std::move(executor),
                                              std::move(directory));
}

}  // namespace tarn

#include "support/memory_storage.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "storage/path.h"
#include "storage/read_handle.h"
#include "storage/watch.h"
#include "util/mutex.h"

namespace tarn {
namespace {

using Bytes = std::shared_ptr<const std::string>;

class MemoryReader final : public ReadHandle {
 public:
  MemoryReader(std::string path, Bytes bytes)
      : ReadHandle(std::move(path), std::ssize(*bytes)), bytes_(std::move(bytes)) {}

 private:
  Status Fill(int64_t offset, std::span<char> out) override {
    bytes_->copy(out.data(), out.size(), offset);
    return Status::OK();
  }

  const Bytes bytes_;
};

class MemoryWriter final : public arrow::io::OutputStream {
 public:
  explicit MemoryWriter(std::function<Status(std::string_view)> store) : store_(std::move(store)) {}

  using arrow::io::OutputStream::Write;
  Status Write(const void* data, int64_t length) override {
    if (closed_) return Invalid("cannot write to a closed stream");
    bytes_.append(static_cast<const char*>(data), length);
    return Status::OK();
  }
  Status Close() override { return std::exchange(closed_, true) ? Status::OK() : store_(bytes_); }
  Status Abort() override {
    closed_ = true;
    return Status::OK();
  }
  bool closed() const override { return closed_; }
  Result<int64_t> Tell() const override { return std::ssize(bytes_); }

 private:
  const std::function<Status(std::string_view)> store_;
  std::string bytes_;
  bool closed_ = false;
};

class SharedWatch final : public DirectoryWatch {
 public:
  explicit SharedWatch(std::shared_ptr<DirectoryWatch> watch) : watch_(std::move(watch)) {}
  void Wait(std::chrono::milliseconds timeout) override { watch_->Wait(timeout); }
  void Wake() override { watch_->Wake(); }

 private:
  const std::shared_ptr<DirectoryWatch> watch_;
};

class Memory final : public MemoryStorage, public std::enable_shared_from_this<Memory> {
 public:
  explicit Memory(std::shared_ptr<Clock> clock) : clock_(std::move(clock)) {}

  Result<std::shared_ptr<arrow::io::RandomAccessFile>> Open(const std::string& uri,
                                                            int64_t /*size*/) override {
    ARROW_ASSIGN_OR_RAISE(Bytes bytes, BytesOf(uri));
    return std::make_shared<MemoryReader>(uri, std::move(bytes));
  }

  Result<std::string> Read(const std::string& uri) override {
    ARROW_ASSIGN_OR_RAISE(const Bytes bytes, BytesOf(uri));
    return *bytes;
  }

  Result<std::shared_ptr<arrow::io::OutputStream>> Create(const std::string& uri) override {
    ARROW_ASSIGN_OR_RAISE(const std::string path, NormalizeLocation(uri));
    const MutexLock lock(mutex_);
    if (files_.contains(path)) return AlreadyExists("{} already exists", path);
    if (IsLocal(path)) Store(path, "", Durability::kHint);
    return std::make_shared<MemoryWriter>(
        [self = shared_from_this(), path, boot = boot_](std::string_view bytes) {
          return self->Finish(path, bytes, boot);
        });
  }

  Status Sync(std::span<const std::string> uris) override {
    for (const std::string& uri : uris) {
      ARROW_ASSIGN_OR_RAISE(const std::string path, NormalizeLocation(uri));
      const MutexLock lock(mutex_);
      const auto file = files_.find(path);
      if (file == files_.end() && folders_.contains(path)) continue;
      if (file == files_.end()) return NotFound("{} does not exist", path);
      file->second.durable = file->second.bytes;
    }
    return Status::OK();
  }

  Status PutIfAbsent(const std::string& uri, std::string_view bytes) override {
    ARROW_ASSIGN_OR_RAISE(const std::string path, NormalizeLocation(uri));
    const MutexLock lock(mutex_);
    if (files_.contains(path)) return AlreadyExists("{} already exists", path);
    Store(path, bytes, Durability::kDurable);
    return Status::OK();
  }

  Status Put(const std::string& uri, std::string_view bytes, Durability durability) override {
    ARROW_ASSIGN_OR_RAISE(const std::string path, NormalizeLocation(uri));
    const MutexLock lock(mutex_);
    Store(path, bytes, durability);
    return Status::OK();
  }

  Status Replace(const std::string& uri, std::string_view expected,
                 std::string_view bytes) override {
    ARROW_ASSIGN_OR_RAISE(const std::string path, NormalizeLocation(uri));
    const MutexLock lock(mutex_);
    const auto file = files_.find(path);
    if (file == files_.end()) return NotFound("{} does not exist", path);
    if (*file->second.bytes != expected) return Conflict("{} has changed", path);
    Store(path, bytes, Durability::kDurable);
    return Status::OK();
  }

  Result<FileInfo> Stat(const std::string& uri) override {
    ARROW_ASSIGN_OR_RAISE(const std::string path, NormalizeLocation(uri));
    const MutexLock lock(mutex_);
    if (const auto file = files_.find(path); file != files_.end()) return InfoOf(*file);
    const auto below = files_.lower_bound(path + '/');
    if (IsLocal(path) && below != files_.end() && IsWithin(below->first, path)) {
      return FileInfo{.path = path, .is_directory = true};
    }
    return NotFound("{} does not exist", path);
  }

  Result<std::vector<FileInfo>> List(const std::string& uri) override {
    ARROW_ASSIGN_OR_RAISE(const std::string directory, NormalizeLocation(uri));
    std::vector<FileInfo> found;
    for (FileInfo& file : Below(directory)) {
      const size_t slash = file.path.find('/', directory.size() + 1);
      if (slash != std::string::npos) {
        file = FileInfo{.path = file.path.substr(0, slash), .is_directory = true};
      }
      if (found.empty() || found.back().path != file.path) found.push_back(std::move(file));
    }
    return found;
  }

  Status Walk(const std::string& uri,
              const std::function<Status(const FileInfo&)>& visit) override {
    ARROW_ASSIGN_OR_RAISE(const std::string directory, NormalizeLocation(uri));
    for (const FileInfo& file : Below(directory)) ARROW_RETURN_NOT_OK(visit(file));
    return Status::OK();
  }

  Status Delete(const std::string& uri) override {
    ARROW_ASSIGN_OR_RAISE(const std::string path, NormalizeLocation(uri));
    const MutexLock lock(mutex_);
    if (files_.erase(path) > 0) folders_.emplace(ParentOf(path));
    return Status::OK();
  }

  Status DeleteEmptyDirectory(const std::string& uri) override {
    return NormalizeLocation(uri).status();
  }

  std::unique_ptr<DirectoryWatch> Watch(const std::string& uri) override {
    std::shared_ptr<DirectoryWatch> watch = WatchByWaiting();
    const MutexLock lock(mutex_);
    std::erase_if(watches_, [](const auto& entry) { return entry.second.expired(); });
    watches_.emplace_back(NormalizeLocation(uri).ValueOr(""), watch);
    return std::make_unique<SharedWatch>(std::move(watch));
  }

  void LosePower(Random* random) override {
    const MutexLock lock(mutex_);
    ++boot_;
    for (auto& [path, file] : files_) {
      if (file.bytes == file.durable) continue;
      const uint64_t fate = random == nullptr ? 0 : random->Next() % 3;
      if (fate == 1) {
        // A replaced file is whole or empty; a new one may end anywhere.
        const size_t kept = file.durable ? 0 : random->Next() % (file.bytes->size() + 1);
        file.bytes = std::make_shared<std::string>(file.bytes->substr(0, kept));
      }
      if (fate == 0) file.bytes = file.durable;
      file.durable = file.bytes;
    }
    std::erase_if(files_, [](const auto& entry) { return !entry.second.bytes; });
  }

  std::map<std::string, std::string> Files() const override {
    const MutexLock lock(mutex_);
    std::map<std::string, std::string> files;
    for (const auto& [path, file] : files_) files.emplace(path, *file.bytes);
    return files;
  }

  std::shared_ptr<MemoryStorage> Clone() const override {
    auto clone = std::make_shared<Memory>(clock_);
    const MutexLock lock(mutex_);
    const MutexLock clone_lock(clone->mutex_);
    clone->files_ = files_;
    return clone;
  }

 private:
  std::set<std::string> folders_ TARN_GUARDED_BY(mutex_);  // In which something was deleted.

  struct File {
    Bytes bytes;
    Bytes durable;  // Null if a power loss would remove the file.
    int64_t modified_ms = 0;
  };

  static FileInfo InfoOf(const std::pair<const std::string, File>& entry) {
    return {.path = entry.first,
            .size = std::ssize(*entry.second.bytes),
            .modified_ms = entry.second.modified_ms};
  }

  Result<Bytes> BytesOf(const std::string& uri) TARN_EXCLUDES(mutex_) {
    ARROW_ASSIGN_OR_RAISE(const std::string path, NormalizeLocation(uri));
    const MutexLock lock(mutex_);
    const auto file = files_.find(path);
    if (file == files_.end()) return NotFound("{} does not exist", path);
    return file->second.bytes;
  }

  std::vector<FileInfo> Below(const std::string& directory) TARN_EXCLUDES(mutex_) {
    const std::string prefix = directory == "/" ? directory : directory + '/';
    const MutexLock lock(mutex_);
    std::vector<FileInfo> found;
    for (auto file = files_.lower_bound(prefix);
         file != files_.end() && file->first.starts_with(prefix); ++file) {
      found.push_back(InfoOf(*file));
    }
    return found;
  }

  Status Finish(const std::string& path, std::string_view bytes, int64_t boot)
      TARN_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    if (boot != boot_) return IoError("cannot write {}: the power was lost", path);
    // As on a disk, a file that was deleted while open stays deleted.
    if (!IsLocal(path) || files_.contains(path)) Store(path, bytes, Durability::kHint);
    return Status::OK();
  }

  void Store(const std::string& path, std::string_view bytes, Durability durability)
      TARN_REQUIRES(mutex_) {
    File& file = files_[path];
    file.bytes = std::make_shared<std::string>(bytes);
    file.modified_ms = clock_->NowMs();
    if (durability == Durability::kDurable || !IsLocal(path)) file.durable = file.bytes;
    for (const auto& [directory, weak] : watches_) {
      if (const auto watch = weak.lock(); watch && directory == ParentOf(path)) watch->Wake();
    }
  }

  const std::shared_ptr<Clock> clock_;
  mutable Mutex mutex_;
  std::map<std::string, File> files_ TARN_GUARDED_BY(mutex_);
  std::vector<std::pair<std::string, std::weak_ptr<DirectoryWatch>>> watches_
      TARN_GUARDED_BY(mutex_);
  int64_t boot_ TARN_GUARDED_BY(mutex_) = 0;
};

class Spy final : public SpyStorage, public std::enable_shared_from_this<Spy> {
 public:
  explicit Spy(std::shared_ptr<Storage> inner) : inner_(std::move(inner)) {}

  template <typename Work>
  std::invoke_result_t<Work> Run(StorageOp op, const std::string& path, const Work& work) {
    const Step step = Begin(op, path);
    if (step.fails_before) return Failure(step.call);
    if (step.before) ARROW_RETURN_NOT_OK(step.before(step.call));
    auto result = work();
    if (step.after) ARROW_RETURN_NOT_OK(step.after(step.call));
    if (step.fails_after) return Failure(step.call);
    return result;
  }

  void AddBytes(const std::string& path, int64_t read, int64_t written) TARN_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    state_.counts[path].bytes_read += read;
    state_.counts[path].bytes_written += written;
  }

  Result<std::shared_ptr<arrow::io::RandomAccessFile>> Open(const std::string& path,
                                                            int64_t size) override;
  Result<std::shared_ptr<arrow::io::OutputStream>> Create(const std::string& path) override;

  Result<std::string> Read(const std::string& path) override {
    auto bytes = Run(StorageOp::kRead, path, [&] { return inner_->Read(path); });
    if (bytes.ok()) AddBytes(path, std::ssize(*bytes), 0);
    return bytes;
  }
  Status Sync(std::span<const std::string> paths) override {
    return Run(StorageOp::kSync, paths.empty() ? "" : paths[0],
               [&] { return inner_->Sync(paths); });
  }
  Status PutIfAbsent(const std::string& path, std::string_view bytes) override {
    AddBytes(path, 0, std::ssize(bytes));
    return Run(StorageOp::kPutIfAbsent, path, [&] { return inner_->PutIfAbsent(path, bytes); });
  }
  Status Put(const std::string& path, std::string_view bytes, Durability durability) override {
    AddBytes(path, 0, std::ssize(bytes));
    return Run(StorageOp::kPut, path, [&] { return inner_->Put(path, bytes, durability); });
  }
  Status Replace(const std::string& path, std::string_view expected,
                 std::string_view bytes) override {
    AddBytes(path, 0, std::ssize(bytes));
    return Run(StorageOp::kReplace, path, [&] { return inner_->Replace(path, expected, bytes); });
  }
  Result<FileInfo> Stat(const std::string& path) override {
    return Run(StorageOp::kStat, path, [&] { return inner_->Stat(path); });
  }
  Result<std::vector<FileInfo>> List(const std::string& directory) override {
    return Run(StorageOp::kList, directory, [&] { return inner_->List(directory); });
  }
  Status Walk(const std::string& directory,
              const std::function<Status(const FileInfo&)>& visit) override {
    return Run(StorageOp::kWalk, directory, [&] { return inner_->Walk(directory, visit); });
  }
  Status Delete(const std::string& path) override {
    return Run(StorageOp::kDelete, path, [&] { return inner_->Delete(path); });
  }
  Status DeleteUnfinished(const std::string& path) override {
    return Run(StorageOp::kDelete, path, [&] { return inner_->DeleteUnfinished(path); });
  }
  Status DeleteEmptyDirectory(const std::string& directory) override {
    return Run(StorageOp::kDeleteEmptyDirectory, directory,
               [&] { return inner_->DeleteEmptyDirectory(directory); });
  }
  std::unique_ptr<DirectoryWatch> Watch(const std::string& directory) override {
    return inner_->Watch(directory);
  }

  void Before(Hook hook) override {
    const MutexLock lock(mutex_);
    state_.before = std::move(hook);
  }
  void After(Hook hook) override {
    const MutexLock lock(mutex_);
    state_.after = std::move(hook);
  }
  void FailCall(int64_t nth, Fault fault) override {
    const MutexLock lock(mutex_);
    state_.failing_call = std::ssize(state_.calls) + nth;
    state_.fault = fault;
  }
  bool fault_fired() const override {
    const MutexLock lock(mutex_);
    return state_.failing_call && std::ssize(state_.calls) >= *state_.failing_call;
  }
  void Reset() override {
    const MutexLock lock(mutex_);
    state_ = {};
  }

  StorageCounts Counts(std::string_view path_part) const override {
    const MutexLock lock(mutex_);
    StorageCounts total;
    for (const auto& [path, counts] : state_.counts) {
      if (path.find(path_part) == std::string::npos) continue;
      total.calls += counts.calls;
      total.bytes_read += counts.bytes_read;
      total.bytes_written += counts.bytes_written;
    }
    return total;
  }
  int64_t Count(StorageOp op, std::string_view path_part) const override {
    return std::ranges::count_if(Calls(), [&](const StorageCall& call) {
      return call.op == op && call.path.find(path_part) != std::string::npos;
    });
  }
  std::vector<StorageCall> Calls() const override {
    const MutexLock lock(mutex_);
    return state_.calls;
  }

 private:
  struct State {
    Hook before;
    Hook after;
    std::optional<int64_t> failing_call;
    Fault fault = Fault::kOnce;
    std::vector<StorageCall> calls;
    std::map<std::string, StorageCounts> counts;
  };

  struct Step {
    StorageCall call;
    Hook before;
    Hook after;
    bool fails_before = false;
    bool fails_after = false;
  };

  static Status Failure(const StorageCall& call) {
    return IoError("cannot reach {}: injected failure of call {}", call.path, call.number);
  }

  Step Begin(StorageOp op, const std::string& path) TARN_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    const int64_t number = std::ssize(state_.calls) + 1;
    state_.calls.push_back({.op = op, .path = path, .number = number});
    ++state_.counts[path].calls;
    const Fault fault = state_.fault;
    const bool lost = fault == Fault::kLostReply || fault == Fault::kLostReplyThenLasting;
    const bool lasting = fault == Fault::kLasting || fault == Fault::kLostReplyThenLasting;
    const bool now = state_.failing_call == number;
    const bool past = state_.failing_call && number > *state_.failing_call;
    return {.call = state_.calls.back(),
            .before = state_.before,
            .after = state_.after,
            .fails_before = (now && !lost) || (past && lasting),
            .fails_after = now && lost};
  }

  const std::shared_ptr<Storage> inner_;
  mutable Mutex mutex_;
  State state_ TARN_GUARDED_BY(mutex_);
};

class SpyReader final : public ReadHandle {
 public:
  SpyReader(std::shared_ptr<Spy> spy, std::string path, int64_t size,
            std::shared_ptr<arrow::io::RandomAccessFile> inner)
      : ReadHandle(std::move(path), size), spy_(std::move(spy)), inner_(std::move(inner)) {}

  Status WillNeed(const std::vector<arrow::io::ReadRange>& ranges) override {
    return inner_->WillNeed(ranges);
  }

 private:
  Status Fill(int64_t offset, std::span<char> out) override {
    return spy_->Run(StorageOp::kReadAt, path(), [&] {
      spy_->AddBytes(path(), std::ssize(out), 0);
      return inner_->ReadAt(offset, std::ssize(out), out.data()).status();
    });
  }

  const std::shared_ptr<Spy> spy_;
  const std::shared_ptr<arrow::io::RandomAccessFile> inner_;
};

class SpyWriter final : public arrow::io::OutputStream {
 public:
  SpyWriter(std::shared_ptr<Spy> spy, std::string path,
            std::shared_ptr<arrow::io::OutputStream> inner)
      : spy_(std::move(spy)), path_(std::move(path)), inner_(std::move(inner)) {}

  using arrow::io::OutputStream::Write;
  Status Write(const void* data, int64_t length) override {
    ARROW_RETURN_NOT_OK(failure_);
    spy_->AddBytes(path_, 0, length);
    const auto write = [&] { return inner_->Write(data, length); };
    failure_ = std::exchange(written_, true) ? write() : spy_->Run(StorageOp::kWrite, path_, write);
    return failure_;
  }
  Status Close() override {
    if (std::exchange(closed_, true) || !failure_.ok()) return failure_;
    failure_ = spy_->Run(StorageOp::kClose, path_, [&] { return inner_->Close(); });
    return failure_;
  }
  Status Abort() override {
    closed_ = true;
    return inner_->Abort();
  }
  bool closed() const override { return closed_; }
  Result<int64_t> Tell() const override { return inner_->Tell(); }

 private:
  const std::shared_ptr<Spy> spy_;
  const std::string path_;
  const std::shared_ptr<arrow::io::OutputStream> inner_;
  bool written_ = false;
  bool closed_ = false;
  Status failure_;
};

Result<std::shared_ptr<arrow::io::RandomAccessFile>> Spy::Open(const std::string& path,
                                                               int64_t size) {
  ARROW_ASSIGN_OR_RAISE(auto file,
                        Run(StorageOp::kOpen, path, [&] { return inner_->Open(path, size); }));
  ARROW_ASSIGN_OR_RAISE(size, file->GetSize());
  return std::make_shared<SpyReader>(shared_from_this(), path, size, std::move(file));
}

Result<std::shared_ptr<arrow::io::OutputStream>> Spy::Create(const std::string& path) {
  ARROW_ASSIGN_OR_RAISE(auto stream,
                        Run(StorageOp::kCreate, path, [&] { return inner_->Create(path); }));
  return std::make_shared<SpyWriter>(shared_from_this(), path, std::move(stream));
}

}  // namespace

std::shared_ptr<MemoryStorage> MemoryStorage::Make(std::shared_ptr<Clock> clock) {
  return std::make_shared<Memory>(std::move(clock));
}

std::shared_ptr<SpyStorage> SpyStorage::Make(std::shared_ptr<Storage> inner) {
  return std::make_shared<Spy>(std::move(inner));
}

}  // namespace tarn

#include "storage/s3_storage.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <set>
#include <utility>

#include "storage/path.h"
#include "storage/range_cache.h"
#include "storage/request_pool.h"
#include "storage/s3_client.h"
#include "storage/s3_upload.h"
#include "storage/watch.h"
#include "util/log.h"
#include "util/mutex.h"
#include "util/random.h"
#include "util/text.h"

namespace tarn {
namespace {

// What cannot be shared with a forked child: connections, threads and locks.
struct Session {
  explicit Session(const S3Options& options)
      : client(S3Client::Make(options)),
        cache(std::make_shared<RangeCache>(options.cache_bytes, transfers)) {}

  const pid_t process = getpid();
  const std::shared_ptr<S3Client> client;
  const std::shared_ptr<Executor> transfers = Executor::DefaultIo();
  const std::shared_ptr<RangeCache> cache;
  Mutex mutex;
  std::set<std::pair<std::string, std::string_view>> honoured_conditions TARN_GUARDED_BY(mutex);
};

constexpr std::string_view kIfNoneMatch = "If-None-Match";
constexpr std::string_view kIfMatch = "If-Match";

Status RequireKey(const std::string& path) {
  return ParentOf(path) == path ? NotFound("{} is a bucket, not a file", path) : Status::OK();
}

class S3Storage final : public Storage {
 public:
  explicit S3Storage(S3Options options) : options_(std::move(options)) {}

  ~S3Storage() override {
    if (const Session* last = session_; last != nullptr && last->process == getpid()) delete last;
  }
  S3Storage(const S3Storage&) = delete;
  S3Storage& operator=(const S3Storage&) = delete;

  Result<std::shared_ptr<arrow::io::RandomAccessFile>> Open(const std::string& path,
                                                            int64_t size) override {
    ARROW_RETURN_NOT_OK(RequireKey(path));
    RemoteFile file{.path = path, .size = size};
    if (size < 0) {
      ARROW_ASSIGN_OR_RAISE(S3Client::Object object, client().Head(path));
      file.size = object.info.size;
      file.version = std::move(object.etag);
    }
    file.download = [client = session().client, path, size = file.size](int64_t offset,
                                                                        int64_t length) {
      return client->GetRange(path, size, offset, length);
    };
    return session().cache->Open(std::move(file));
  }

  Result<std::string> Read(const std::string& path) override {
    ARROW_RETURN_NOT_OK(RequireKey(path));
    return client().Get(path);
  }

  Result<std::shared_ptr<arrow::io::OutputStream>> Create(const std::string& path) override {
    ARROW_RETURN_NOT_OK(RequireKey(path));
    return StartS3Upload(session().client, session().transfers, path, options_.part_bytes);
  }

  Status Sync(std::span<const std::string> /*paths*/) override { return Status::OK(); }

  Status PutIfAbsent(const std::string& path, std::string_view bytes) override {
    ARROW_RETURN_NOT_OK(RequireKey(path));
    ARROW_RETURN_NOT_OK(RequireCondition(path, kIfNoneMatch));
    return client().PutIfNoneMatch(path, bytes);
  }

  Status Put(const std::string& path, std::string_view bytes, Durability /*durability*/) override {
    ARROW_RETURN_NOT_OK(RequireKey(path));
    return client().Put(path, bytes);
  }

  Status Replace(const std::string& path, std::string_view expected,
                 std::string_view bytes) override {
    ARROW_RETURN_NOT_OK(RequireKey(path));
    ARROW_RETURN_NOT_OK(RequireCondition(path, kIfMatch));
    return client().PutIfHolds(path, expected, bytes);
  }

  Result<FileInfo> Stat(const std::string& path) override {
    ARROW_RETURN_NOT_OK(RequireKey(path));
    ARROW_ASSIGN_OR_RAISE(S3Client::Object object, client().Head(path));
    return std::move(object.info);
  }

  Result<std::vector<FileInfo>> List(const std::string& directory) override {
    std::vector<FileInfo> found;
    ARROW_RETURN_NOT_OK(Visit(directory, S3Client::Depth::kChildren, [&](const FileInfo& entry) {
      found.push_back(entry);
      return Status::OK();
    }));
    return found;
  }

  Status Walk(const std::string& directory,
              const std::function<Status(const FileInfo&)>& visit) override {
    return Visit(directory, S3Client::Depth::kAll, visit);
  }

  Status Delete(const std::string& path) override {
    ARROW_RETURN_NOT_OK(RequireKey(path));
    return client().Delete(path);
  }

  Status DeleteMany(std::span<const std::string> paths) override {
    constexpr size_t kMostInARequest = 1000;
    std::vector<std::vector<std::string>> requests;
    for (const std::string& path : paths) {
      ARROW_RETURN_NOT_OK(RequireKey(path));
      if (requests.empty() || requests.back().size() == kMostInARequest ||
          BucketUriOf(requests.back().front()) != BucketUriOf(path)) {
        requests.emplace_back();
      }
      requests.back().push_back(path);
    }
    for (const auto& some : requests) {
      // Some stores lack the request, or reject its checksum; so may a key that XML cannot carry.
      if (some.size() > 1 && client().DeleteMany(some).ok()) continue;
      ARROW_RETURN_NOT_OK(Storage::DeleteMany(some));
    }
    return Status::OK();
  }

  Status DeleteUnfinished(const std::string& path) override {
    ARROW_RETURN_NOT_OK(RequireKey(path));
    ARROW_ASSIGN_OR_RAISE(const auto uploads, client().ListUploads(path));
    for (const std::string& upload : uploads)
      ARROW_RETURN_NOT_OK(client().AbortUpload(path, upload));
    return client().Delete(path);
  }

  Status DeleteEmptyDirectory(const std::string& directory) override {
    ARROW_ASSIGN_OR_RAISE(const auto page,
                          client().List(directory, S3Client::Depth::kChildren, ""));
    return page.has_marker && page.entries.empty() ? client().Delete(directory + '/')
                                                   : Status::OK();
  }

  std::unique_ptr<DirectoryWatch> Watch(const std::string& /*directory*/) override {
    return WatchByWaiting();
  }

 private:
  // Takes no lock, which a fork could leave held. A parent's session is abandoned, not destroyed.
  Session& session() {
    Session* current = session_;
    if (current != nullptr && current->process == getpid()) return *current;
    auto fresh = std::make_unique<Session>(options_);
    return session_.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
  }

  S3Client& client() { return *session().client; }

  Status Visit(const std::string& directory, S3Client::Depth depth,
               const std::function<Status(const FileInfo&)>& visit) {
    S3Client::Page page;
    do {  // NOLINT(*-avoid-do-while): a page may be empty and yet not be the last.
      ARROW_ASSIGN_OR_RAISE(page, client().List(directory, depth, page.next));
      for (const FileInfo& entry : page.entries) ARROW_RETURN_NOT_OK(visit(entry));
    } while (!page.next.empty());
    return Status::OK();
  }

  // A store that ignores a condition would let one commit overwrite another, and say nothing. So
  // before a process first relies on one in a bucket, it tries to overwrite an object of its own.
  // It reads that back too, since a store may answer rightly and yet keep other bytes.
  Status RequireCondition(const std::string& path, std::string_view condition) {
    Session& current = session();
    const std::pair needed(BucketUriOf(path), condition);
    {
      const MutexLock lock(current.mutex);
      if (current.honoured_conditions.contains(needed)) return Status::OK();
    }
    const std::string probe = Format("{}/.tmp-{}", ParentOf(path), NewUuid(*Random::System()));
    ARROW_RETURN_NOT_OK(client().Put(probe, "1"));
    Status overwrite = condition == kIfMatch
                           ? client().PutIfMatch(probe, Format("\"{:032}\"", 0), "2")
                           : client().PutIfNoneMatch(probe, "2");
    const Result<std::string> kept =
        Is(overwrite, ErrorKind::kAlreadyExists) ? client().Get(probe) : "2";
    if (const Status removed = client().Delete(probe); !removed.ok()) LogInfo(removed.message());
    if (!overwrite.ok() && !Is(overwrite, ErrorKind::kUnsupported) &&
        !Is(overwrite, ErrorKind::kAlreadyExists)) {
      return overwrite;
    }
    if (!kept.ok()) return IoError("will not write {}: {}", path, kept.status().message());
    if (*kept == "2") {
      return Unsupported(
          "will not write {}: {} does not honour conditional writes ({}), so commits could "
          "overwrite each other; keep the table elsewhere, and use this store as its "
          "tarn.offload.path",
          path, client().endpoint(), condition);
    }
    if (*kept != "1") {
      return Unsupported(
          "will not write {}: {} gave back other bytes than it was sent; "
          "AWS_REQUEST_CHECKSUM_CALCULATION=when_required may help",
          path, client().endpoint());
    }
    const MutexLock lock(current.mutex);
    current.honoured_conditions.insert(needed);
    return Status::OK();
  }

  const S3Options options_;
  std::atomic<Session*> session_ = nullptr;  // Owning.
};

template <typename Parse>
std::optional<int64_t> Setting(const char* variable, const Parse& parse) {
  const char* const text = std::getenv(variable);
  if (text == nullptr || *text == '\0') return std::nullopt;
  const std::optional<int64_t> value = parse(text);
  if (!value) LogWarning(Format("ignoring {}: {} is not a valid value", variable, Quote(text)));
  return value;
}

}  // namespace

S3Options S3Options::FromEnvironment() {
  S3Options options;
  if (const auto attempts = Setting("AWS_MAX_ATTEMPTS", ParseInt)) {
    options.attempts = static_cast<int>(std::clamp<int64_t>(*attempts, 1, 100));
  }
  if (const char* style = std::getenv("TARN_S3_ADDRESSING_STYLE")) options.addressing_style = style;
  options.cache_bytes = Setting("TARN_S3_CACHE_SIZE", ParseBytes).value_or(options.cache_bytes);
  return options;
}

std::shared_ptr<Storage> MakeS3Storage(S3Options options) {
  return std::make_shared<S3Storage>(std::move(options));
}

}  // namespace tarn

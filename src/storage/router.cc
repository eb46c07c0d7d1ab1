#include "storage/router.h"

#include <utility>

#include "storage/local_storage.h"
#include "storage/path.h"
#include "storage/s3_storage.h"
#include "storage/watch.h"

namespace tarn {
namespace {

class Router final : public Storage {
  template <typename Call, typename... Args>
  auto Forward(Call call, const std::string& uri, const Args&... args)
      -> std::invoke_result_t<Call, Storage&, std::string, Args...> {
    ARROW_ASSIGN_OR_RAISE(const std::string path, NormalizeLocation(uri));
    return std::invoke(call, IsLocal(path) ? *local_ : *remote_, path, args...);
  }

  Status ForwardMany(Status (Storage::*call)(std::span<const std::string>),
                     std::span<const std::string> uris) {
    std::vector<std::string> local;
    std::vector<std::string> remote;
    for (const std::string& uri : uris) {
      ARROW_ASSIGN_OR_RAISE(std::string path, NormalizeLocation(uri));
      (IsLocal(path) ? local : remote).push_back(std::move(path));
    }
    ARROW_RETURN_NOT_OK(std::invoke(call, *local_, local));
    return remote.empty() ? Status::OK() : std::invoke(call, *remote_, remote);
  }

 public:
  Router(std::shared_ptr<Storage> local, std::shared_ptr<Storage> remote)
      : local_(std::move(local)), remote_(std::move(remote)) {}

  Result<std::shared_ptr<arrow::io::RandomAccessFile>> Open(const std::string& path,
                                                            int64_t size) override {
    return Forward(&Storage::Open, path, size);
  }

  Result<std::string> Read(const std::string& path) override {
    return Forward(&Storage::Read, path);
  }

  Result<std::shared_ptr<arrow::io::OutputStream>> Create(const std::string& path) override {
    return Forward(&Storage::Create, path);
  }

  Status Sync(std::span<const std::string> paths) override {
    return ForwardMany(&Storage::Sync, paths);
  }

  Status PutIfAbsent(const std::string& path, std::string_view bytes) override {
    return Forward(&Storage::PutIfAbsent, path, bytes);
  }

  Status Put(const std::string& path, std::string_view bytes, Durability durability) override {
    return Forward(&Storage::Put, path, bytes, durability);
  }

  Status Replace(const std::string& path, std::string_view expected,
                 std::string_view bytes) override {
    return Forward(&Storage::Replace, path, expected, bytes);
  }

  Result<FileInfo> Stat(const std::string& path) override { return Forward(&Storage::Stat, path); }

  Result<std::vector<FileInfo>> List(const std::string& directory) override {
    return Forward(&Storage::List, directory);
  }

  Status Walk(const std::string& directory,
              const std::function<Status(const FileInfo&)>& visit) override {
    return Forward(&Storage::Walk, directory, visit);
  }

  Status Delete(const std::string& path) override { return Forward(&Storage::Delete, path); }

  Status DeleteMany(std::span<const std::string> paths) override {
    return ForwardMany(&Storage::DeleteMany, paths);
  }

  Status DeleteUnfinished(const std::string& path) override {
    return Forward(&Storage::DeleteUnfinished, path);
  }

  Status DeleteEmptyDirectory(const std::string& directory) override {
    return Forward(&Storage::DeleteEmptyDirectory, directory);
  }

  std::unique_ptr<DirectoryWatch> Watch(const std::string& directory) override {
    const Result<std::string> path = NormalizeLocation(directory);
    if (!path.ok()) return WatchByWaiting();  // The caller's next read reports why.
    return (IsLocal(*path) ? local_ : remote_)->Watch(*path);
  }

 private:
  const std::shared_ptr<Storage> local_;
  const std::shared_ptr<Storage> remote_;
};

}  // namespace

std::shared_ptr<Storage> RouteByScheme(std::shared_ptr<Storage> local,
                                       std::shared_ptr<Storage> remote) {
  return std::make_shared<Router>(std::move(local), std::move(remote));
}

std::shared_ptr<Storage> Storage::Default() {
  // Never destroyed: other threads may still be using it when the process exits.
  static const auto* const kStorage = new std::shared_ptr(
      RouteByScheme(MakeLocalStorage(), MakeS3Storage(S3Options::FromEnvironment())));
  return *kStorage;
}

}  // namespace tarn

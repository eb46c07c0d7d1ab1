#include "routed_storage.h"

#include <utility>

namespace tarn {
namespace {

class RoutedStorage final : public Storage {
 public:
  RoutedStorage(std::shared_ptr<Storage> inner, StorageRoute& route)
      : inner_(std::move(inner)), route_(route) {}

  Status PutIfAbsent(const std::string& path, std::string_view bytes) override {
    return route_.Send({StorageOp::kPutIfAbsent, path, std::string(bytes),
                        [inner = inner_, path, owned = std::string(bytes)] {
                          return inner->PutIfAbsent(path, owned);
                        }});
  }
  Status Put(const std::string& path, std::string_view bytes, Durability durability) override {
    return route_.Send({StorageOp::kPut, path, std::string(bytes),
                        [inner = inner_, path, owned = std::string(bytes), durability] {
                          return inner->Put(path, owned, durability);
                        }});
  }
  Status Replace(const std::string& path, std::string_view expected,
                 std::string_view bytes) override {
    return route_.Send({StorageOp::kReplace, path, std::string(bytes),
                        [inner = inner_, path, old = std::string(expected),
                         owned = std::string(bytes)] { return inner->Replace(path, old, owned); }});
  }
  // A store keeps no order among them, and goes on after one has failed.
  Status DeleteMany(std::span<const std::string> paths) override {
    Status status;
    for (size_t i = 1; i < paths.size(); i += 2) status &= Delete(paths[i]);
    for (size_t i = 0; i < paths.size(); i += 2) status &= Delete(paths[i]);
    return status;
  }
  Status Delete(const std::string& path) override {
    return route_.Send(
        {StorageOp::kDelete, path, "", [inner = inner_, path] { return inner->Delete(path); }});
  }

  Result<std::shared_ptr<arrow::io::RandomAccessFile>> Open(const std::string& path,
                                                            int64_t size) override {
    ARROW_RETURN_NOT_OK(route_.Admit(path));
    return inner_->Open(path, size);
  }
  Result<std::string> Read(const std::string& path) override {
    ARROW_RETURN_NOT_OK(route_.Admit(path));
    return inner_->Read(path);
  }
  Result<std::shared_ptr<arrow::io::OutputStream>> Create(const std::string& path) override {
    ARROW_RETURN_NOT_OK(route_.Admit(path));
    return inner_->Create(path);
  }
  Status Sync(std::span<const std::string> paths) override {
    if (!paths.empty()) ARROW_RETURN_NOT_OK(route_.Admit(paths[0]));
    return inner_->Sync(paths);
  }
  Result<FileInfo> Stat(const std::string& path) override {
    ARROW_RETURN_NOT_OK(route_.Admit(path));
    return inner_->Stat(path);
  }
  Result<std::vector<FileInfo>> List(const std::string& directory) override {
    ARROW_RETURN_NOT_OK(route_.Admit(directory));
    return inner_->List(directory);
  }
  Status Walk(const std::string& directory,
              const std::function<Status(const FileInfo&)>& visit) override {
    ARROW_RETURN_NOT_OK(route_.Admit(directory));
    return inner_->Walk(directory, visit);
  }
  Status DeleteEmptyDirectory(const std::string& directory) override {
    ARROW_RETURN_NOT_OK(route_.Admit(directory));
    return inner_->DeleteEmptyDirectory(directory);
  }
  std::unique_ptr<DirectoryWatch> Watch(const std::string& directory) override {
    return inner_->Watch(directory);
  }

 private:
  const std::shared_ptr<Storage> inner_;
  StorageRoute& route_;
};

}  // namespace

std::shared_ptr<Storage> MakeRoutedStorage(std::shared_ptr<Storage> inner, StorageRoute& route) {
  return std::make_shared<RoutedStorage>(std::move(inner), route);
}

}  // namespace tarn

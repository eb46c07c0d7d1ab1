// Storage whose requests a test can hold back, drop and repeat.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "support/memory_storage.h"

namespace tarn {

/// A request that changes a whole file. It owns its arguments, so it may land at any later time
/// and any number of times.
struct StorageRequest {
  StorageOp op;
  std::string path;
  std::string bytes;
  std::function<Status()> land;
};

/// The way from one process to its storage.
class StorageRoute {
 public:
  virtual ~StorageRoute() = default;

  /// Called in place of PutIfAbsent(), Put(), Replace() and Delete(). Gives the reply.
  virtual Status Send(StorageRequest request) = 0;

  /// Called before each other call, which an error replaces. Open files do not come this way.
  virtual Status Admit(const std::string& path) = 0;
};

/// `route` must outlive every call.
std::shared_ptr<Storage> MakeRoutedStorage(std::shared_ptr<Storage> inner, StorageRoute& route);

}  // namespace tarn

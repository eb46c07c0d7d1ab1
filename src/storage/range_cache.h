// Reading files that are far away: in few requests, several at once, and not twice.
#pragma once

#include <arrow/io/type_fwd.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tarn/runtime.h"
#include "util/lru.h"
#include "util/mutex.h"
#include "util/status.h"

namespace tarn {

struct RemoteFile {
  std::string path;
  int64_t size = 0;
  std::string version;  ///< With the path and the size, it stands for the file's bytes.
  /// Gives exactly the bytes asked for. Called from several threads at once.
  std::function<Result<std::string>(int64_t offset, int64_t length)> download;
};

/// The ranges of remote files that were read lately. Thread-safe.
///
///  1. The pieces of a file are disjoint, and each is downloaded once, however many want it.
///  2. A piece that failed is forgotten, so the next read tries again.
///  3. Past the capacity, only pieces that a handle is about to read are kept.
class RangeCache : public std::enable_shared_from_this<RangeCache> {
 public:
  /// `downloads` runs the requests that nobody waits for yet.
  RangeCache(int64_t capacity_bytes, std::shared_ptr<Executor> downloads);

  /// The handle splits large reads into concurrent requests, starts on WillNeed() ranges at once,
  /// and reads ahead of a caller that goes through the file in order.
  std::shared_ptr<arrow::io::RandomAccessFile> Open(RemoteFile file);

  int64_t bytes() const TARN_EXCLUDES(mutex_);

 private:
  class Handle;
  struct Piece;
  using PiecePtr = std::shared_ptr<Piece>;
  using FilePtr = std::shared_ptr<const RemoteFile>;
  using Key = std::pair<std::string, int64_t>;  // The file's identity, and where the piece ends.

  std::vector<PiecePtr> Cover(const FilePtr& file, int64_t begin, int64_t end)
      TARN_EXCLUDES(mutex_);
  void StartLoading(const PiecePtr& piece);
  Status Load(Piece& piece) TARN_EXCLUDES(mutex_);
  void Trim() TARN_EXCLUDES(mutex_);

  const int64_t capacity_bytes_;
  const std::shared_ptr<Executor> downloads_;
  mutable Mutex mutex_;
  Lru<Key, PiecePtr, std::map> pieces_ TARN_GUARDED_BY(mutex_);
};

}  // namespace tarn

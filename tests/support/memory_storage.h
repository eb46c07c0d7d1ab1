// Storage for tests: one that lives in memory and can lose power, and a wrapper over any storage
// that counts calls and makes them fail.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tarn/runtime.h"
#include "tarn/storage.h"
#include "util/status.h"

namespace tarn {

/// Takes local and `s3://` paths alike. An `s3://` file appears at Close() and is durable at
/// once; a local one is empty until then. Directories exist only while they hold files.
class MemoryStorage : public Storage {
 public:
  /// `clock` gives the modification times.
  static std::shared_ptr<MemoryStorage> Make(std::shared_ptr<Clock> clock = Clock::System());

  /// Undoes every write that was not durable, and breaks open streams. With `random`, each such
  /// write is instead undone, cut short or kept, by chance.
  virtual void LosePower(Random* random = nullptr) = 0;

  /// Every file's bytes by its normal path.
  virtual std::map<std::string, std::string> Files() const = 0;

  /// An independent copy, so that a fault sweep builds its table once.
  virtual std::shared_ptr<MemoryStorage> Clone() const = 0;
};

enum class StorageOp : uint8_t {
  kOpen,
  kReadAt,  ///< On a handle.
  kRead,
  kCreate,
  kWrite,  ///< The first on each stream. Later ones add bytes, but are not calls.
  kClose,  ///< Of a stream.
  kSync,   ///< Its path is the first of its paths.
  kPutIfAbsent,
  kPut,
  kReplace,
  kStat,
  kList,
  kWalk,
  kDelete,
  kDeleteEmptyDirectory,
};

struct StorageCall {
  StorageOp op;
  std::string path;
  int64_t number = 0;  ///< From 1, since the last Reset().
};

struct StorageCounts {
  int64_t calls = 0;
  int64_t bytes_read = 0;
  int64_t bytes_written = 0;
};

enum class Fault : uint8_t {
  kOnce,       ///< The call fails and has no effect.
  kLasting,    ///< So does every later call, as if the process had died.
  kLostReply,  ///< The call takes effect, then reports failure.
  kLostReplyThenLasting,
};

/// Forwards to another storage. Thread-safe; its handles and streams may outlive it.
class SpyStorage : public Storage {
 public:
  /// Runs on the calling thread with no lock held, so it may block or use the inner storage.
  using Hook = std::function<Status(const StorageCall&)>;

  static std::shared_ptr<SpyStorage> Make(std::shared_ptr<Storage> inner);

  /// An error from the hook takes the call's place. An empty hook removes it.
  virtual void Before(Hook hook) = 0;
  /// An error from the hook takes the place of the call's result.
  virtual void After(Hook hook) = 0;

  /// Makes the `nth` call from now (1 is the next) fail with kIo.
  virtual void FailCall(int64_t nth, Fault fault) = 0;
  virtual bool fault_fired() const = 0;

  /// Forgets the counts, the hooks and the fault.
  virtual void Reset() = 0;

  /// Over the paths that contain `path_part`.
  virtual StorageCounts Counts(std::string_view path_part = "") const = 0;
  virtual int64_t Count(StorageOp op, std::string_view path_part = "") const = 0;
  virtual std::vector<StorageCall> Calls() const = 0;
};

}  // namespace tarn

// What Tarn takes from the world around it. The defaults suit every program; tests replace them.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace tarn {

class Storage;

/// Wall-clock time. Thread-safe.
class Clock {
 public:
  static std::shared_ptr<Clock> System();

  virtual ~Clock() = default;
  virtual int64_t NowMs() = 0;  ///< Since 1970, UTC.
  virtual void Sleep(std::chrono::milliseconds duration) = 0;
};

/// Random bits for file names and back-off. Thread-safe.
class Random {
 public:
  static std::shared_ptr<Random> System();
  static std::shared_ptr<Random> Seeded(uint64_t seed);

  virtual ~Random() = default;
  virtual uint64_t Next() = 0;
};

/// Runs tasks. Thread-safe. Tarn never waits for a task that has not started (the waiter runs it
/// instead), so any number of threads will do.
class Executor {
 public:
  /// The process's shared pool: one thread per usable core, or `$TARN_THREADS`.
  static std::shared_ptr<Executor> Default();
  /// The process's shared pool for work that mostly waits on storage.
  static std::shared_ptr<Executor> DefaultIo();
  /// A pool of its own. Its threads start on demand and end with it.
  static std::shared_ptr<Executor> Pool(int threads);
  /// Runs each task inside Submit().
  static std::shared_ptr<Executor> Inline();

  virtual ~Executor() = default;
  virtual void Submit(std::function<void()> task) = 0;
  /// How many tasks are worth running at once.
  virtual int threads() const = 0;
};

/// Members left empty take their defaults.
struct Runtime {
  std::shared_ptr<Storage> storage;
  std::shared_ptr<Clock> clock;
  std::shared_ptr<Random> random;
  std::shared_ptr<Executor> executor;  ///< For work that keeps a core busy.
  /// A local folder for lookup files and spills, shared by all tables and processes. By default
  /// `$TARN_CACHE_DIR`, else `$XDG_CACHE_HOME/tarn`, else `~/.cache/tarn`.
  std::string cache_directory;
  /// For requests that go side by side, and for the upkeep that follows a write. If `executor` is
  /// given and has one thread, it is also the default here, so that one thing happens at a time.
  std::shared_ptr<Executor> io_executor;
};

}  // namespace tarn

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

/// Steady time, and tasks that start later. Thread-safe.
class Timer {
 public:
  /// The process's own. It has one thread, which starts on demand and sleeps while nothing is due.
  static std::shared_ptr<Timer> System();

  virtual ~Timer() = default;
  /// Since some fixed moment. It never goes back, and may be a few milliseconds coarse.
  virtual int64_t NowNs() = 0;
  /// Runs `task` once the delay is over, and never inside this call. The task must not wait.
  virtual void After(std::chrono::milliseconds delay, std::function<void()> task) = 0;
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
  /// For work that waits on storage: requests that go side by side, cold lookups, refreshes, and
  /// the upkeep that follows a write.
  std::shared_ptr<Executor> io_executor;
  std::shared_ptr<Timer> timer;  ///< Says when lookups refresh, and when their cache is swept.
  /// The bearer token for tables in a REST catalog. By default `$TARN_CATALOG_TOKEN`.
  std::string catalog_token;
};

}  // namespace tarn

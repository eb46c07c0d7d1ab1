// The library's objects as Python owns them, across forks and at exit.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <stdexcept>
#include <utility>

#include "shutdown.h"
#include "util/fork.h"
#include "util/per_process.h"
#include "util/status.h"

namespace tarn::python {

/// Reaches Python as the exception of tarn.errors for the status's kind.
struct Failure : std::runtime_error {
  explicit Failure(const Status& status) : std::runtime_error(status.ToString()), status(status) {}
  Status status;
};

inline void Checked(const Status& status) {
  if (!status.ok()) throw Failure(status);
}

template <typename T>
T Checked(Result<T> result) {
  Checked(result.status());
  return std::move(result).ValueUnsafe();
}

/// An object that only the process which opened it may use. In a forked child its locks may be
/// held, and its work half done, by threads that are gone. So the child neither uses nor destroys
/// it, and opens its own on first need. Thread-safe, and needs no GIL.
template <typename T>
class Reopenable {
 public:
  using Reopen = std::function<Result<std::shared_ptr<T>>()>;

  Reopenable(std::shared_ptr<T> object, Reopen reopen)
      : opened_(new Opened{std::move(object)}), reopen_(std::move(reopen)) {}
  ~Reopenable() {
    if (!IsInherited() && !ShutdownCaughtThreads()) delete opened_.load();
  }
  Reopenable(const Reopenable&) = delete;
  Reopenable& operator=(const Reopenable&) = delete;

  /// Whether Get() would have to open the object again.
  bool IsInherited() const { return opened_.load()->forks != fork_count; }

  /// Valid as long as this is.
  Result<const std::shared_ptr<T>*> Get() {
    Opened* current = opened_.load();
    if (current->forks != fork_count) [[unlikely]] {
      auto fresh = std::make_unique<Opened>();
      ARROW_ASSIGN_OR_RAISE(fresh->object, reopen_());
      if (opened_.compare_exchange_strong(current, fresh.get())) current = fresh.release();
    }
    return &current->object;
  }

 private:
  struct Opened {
    std::shared_ptr<T> object;
    uint32_t forks = fork_count;
  };

  std::atomic<Opened*> opened_;  // Owning, never null.
  const Reopen reopen_;
};

/// What a Python object holds. The library's object is destroyed without the GIL, since that may
/// wait for upkeep, or for threads that need the GIL to free a NumPy buffer.
template <typename T>
class Handle {
 public:
  /// For what a forked child cannot carry on with, such as a stream.
  Handle(std::shared_ptr<T> object, const char* noun)
      : Handle(std::move(object), [noun]() -> Result<std::shared_ptr<T>> {
          return Invalid(
              "this {} belongs to the process that this one was forked from; "
              "make a new one here",
              noun);
        }) {}
  Handle(std::shared_ptr<T> object, Reopenable<T>::Reopen reopen)
      : object_(std::make_shared<Reopenable<T>>(std::move(object), std::move(reopen))) {}
  Handle(Handle&&) noexcept = default;
  ~Handle() {
    if (!object_) return;
    const WithoutGil released;
    const DelayFork working(DelayFork::Work::kCall);
    object_.reset();
  }

  /// Both throw a Failure if a forked child cannot have the object.
  T* operator->() const { return shared().get(); }
  const std::shared_ptr<T>& shared() const { return *Checked(object_->Get()); }

  bool IsInherited() const { return object_->IsInherited(); }

  /// For an owner that is not a Python object.
  const std::shared_ptr<Reopenable<T>>& reopenable() const { return object_; }

 private:
  std::shared_ptr<Reopenable<T>> object_;
};

}  // namespace tarn::python

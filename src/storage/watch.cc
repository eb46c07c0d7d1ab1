#include "storage/watch.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "storage/posix.h"
#include "util/mutex.h"

namespace tarn {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;

// Keeps "for ever" from overflowing a time point. Waking early is allowed.
constexpr milliseconds kLongestWait = std::chrono::hours(24);

class WaitingWatch final : public DirectoryWatch {
 public:
  void Wait(milliseconds timeout) override {
    const auto deadline = steady_clock::now() + std::min(timeout, kLongestWait);
    const MutexLock lock(mutex_);
    while (!woken_ && changed_.wait_until(mutex_, deadline) == std::cv_status::no_timeout) {
    }
    woken_ = false;
  }

  void Wake() override {
    const MutexLock lock(mutex_);
    woken_ = true;
    changed_.notify_all();
  }

 private:
  Mutex mutex_;
  Condition changed_;
  bool woken_ TARN_GUARDED_BY(mutex_) = false;
};

class LocalWatch final : public DirectoryWatch {
 public:
  LocalWatch(std::string directory, posix::Descriptor wake)
      : directory_(std::move(directory)),
        wake_(std::move(wake)),
        events_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {
    Subscribe();
  }

  void Wait(milliseconds timeout) override {
    const auto deadline = steady_clock::now() + std::min(timeout, kLongestWait);
    while (subscribed_ || !Subscribe()) {
      const auto left = std::chrono::ceil<milliseconds>(deadline - steady_clock::now());
      const auto nap = std::clamp(left, milliseconds(0), subscribed_ ? kLongestWait : kPollEvery);
      std::array<pollfd, 2> sources{
          {{.fd = wake_.get(), .events = POLLIN}, {.fd = events_.get(), .events = POLLIN}}};
      poll(sources.data(), sources.size(), static_cast<int>(nap.count()));
      eventfd_t wakes = 0;
      const bool woken = eventfd_read(wake_.get(), &wakes) == 0;
      if (DrainEvents() || woken || steady_clock::now() >= deadline) return;
    }
  }

  void Wake() override { eventfd_write(wake_.get(), 1); }

 private:
  static constexpr milliseconds kPollEvery{20};

  // Tries to get events from now on. Returns whether the directory may have changed unseen.
  bool Subscribe() {
    constexpr uint32_t kEvents =
        IN_CREATE | IN_MOVED_TO | IN_CLOSE_WRITE | IN_MOVE_SELF | IN_ONLYDIR;
    subscribed_ = inotify_add_watch(events_.get(), directory_.c_str(), kEvents) >= 0;
    struct stat status{};
    stat(directory_.c_str(), &status);
    const std::pair modified(status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    return std::exchange(modified_, modified) != modified || subscribed_;
  }

  // Whether anything happened other than to temporary files.
  bool DrainEvents() {
    bool changed = false;
    std::array<char, 4096> bytes{};
    for (ssize_t size = 0; (size = read(events_.get(), bytes.data(), bytes.size())) > 0;) {
      for (size_t at = 0; std::cmp_less(at, size);) {
        inotify_event event{};
        std::memcpy(&event, &bytes[at], sizeof(event));
        at += sizeof(event);
        if ((event.mask & (IN_IGNORED | IN_MOVE_SELF)) != 0) subscribed_ = false;
        changed |= event.len == 0 || bytes[at] != '.';
        at += event.len;
      }
    }
    return changed;
  }

  const std::string directory_;
  const posix::Descriptor wake_;
  const posix::Descriptor events_;  // None if inotify is used up; calls on it then just fail.
  bool subscribed_ = false;
  std::pair<time_t, int64_t> modified_;
};

}  // namespace

std::unique_ptr<DirectoryWatch> WatchLocalDirectory(std::string directory) {
  posix::Descriptor wake(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
  if (!wake.is_open()) return WatchByWaiting();
  return std::make_unique<LocalWatch>(std::move(directory), std::move(wake));
}

std::unique_ptr<DirectoryWatch> WatchByWaiting() { return std::make_unique<WaitingWatch>(); }

}  // namespace tarn

// Patches and deletes of single rows, as text, from many clients into shared commits.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <span>
#include <string_view>

#include "util/mutex.h"
#include "util/status.h"

namespace tarn::server {

class ServedTable;

struct TextEdit {
  std::string_view key;  ///< As KeyParser takes it.
  /// Each column's name and then its value. With none, the row is deleted.
  std::span<const std::string_view> fields;
  bool joins_previous = false;  ///< The two land together or not at all.

  Status outcome;
  /// The columns that gained a value; for a delete, whether there was a row. It does not allow for
  /// other writers that race with it.
  int64_t count = 0;

  bool deletes() const { return fields.empty(); }
};

/// One table's queue. While one caller commits others wait, and one of them then commits for all.
/// Thread-safe.
class SharedEdits {
 public:
  /// Returns once each edit is durable or has failed. They take effect in order, and one that is
  /// invalid fails only itself and those that it is joined to.
  void Apply(ServedTable& table, std::span<TextEdit> edits) TARN_EXCLUDES(mutex_);

 private:
  struct Request;

  void AwaitReturningClients() TARN_REQUIRES(mutex_);

  Mutex mutex_;
  Condition changed_;
  Condition gathered_;
  std::deque<Request*> waiting_ TARN_GUARDED_BY(mutex_);  // Each lives on its caller's stack.
  bool committing_ TARN_GUARDED_BY(mutex_) = false;
  // As the last commit ended: its requests and those that were waiting, and how long to expect
  // them.
  size_t expected_ TARN_GUARDED_BY(mutex_) = 0;
  std::chrono::steady_clock::time_point expected_until_ TARN_GUARDED_BY(mutex_);
};

}  // namespace tarn::server

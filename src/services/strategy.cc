#include "services/strategy.h"

namespace tarn {

Status Strategy::Commit(const Attempt& attempt, const Changes& changes) const {
  return tarn::Commit(view_, changes, {.kind = CommitKind::kCompact, .began_at = attempt.snapshot})
      .status();
}

std::string FingerprintOf(const Options& options, std::initializer_list<std::string_view> names) {
  std::string fingerprint;
  for (const std::string_view name : names) {
    const auto value = options.values().find(name);
    if (value != options.values().end()) fingerprint += Format("{}={}\n", name, value->second);
  }
  return fingerprint;
}

int64_t TotalBytes(std::span<const FilePtr> files) {
  int64_t bytes = 0;
  for (const FilePtr& file : files) bytes += file->size;
  return bytes;
}

int64_t NewestCreationMs(std::span<const FilePtr> files) {
  int64_t newest = 0;
  for (const FilePtr& file : files) newest = std::max(newest, file->creation_time_ms.value_or(0));
  return newest;
}

Result<int64_t> DueAfterWrite(const TableView& view, const BucketId& bucket,
                              std::span<const FilePtr> files, std::chrono::milliseconds wait,
                              int64_t now_ms) {
  constexpr std::chrono::hours kFarthestWest(12);
  int64_t due_ms = TimeAfter(NewestCreationMs(files), wait);
  for (const FilePtr& file : files) {
    if (due_ms > now_ms) break;
    const int64_t latest_ms =
        TimeAfter(TimeAfter(file->creation_time_ms.value_or(0), wait), kFarthestWest);
    if (latest_ms <= now_ms) continue;
    ARROW_ASSIGN_OR_RAISE(const std::string path, view.layout->PathOf(bucket, *file));
    const Result<FileInfo> stored = view.store->storage().Stat(path);
    if (!Is(stored.status(), ErrorKind::kNotFound)) ARROW_RETURN_NOT_OK(stored);
    due_ms =
        std::max(due_ms, stored.ok() ? std::min(latest_ms, TimeAfter(stored->modified_ms, wait))
                                     : latest_ms);
  }
  return due_ms;
}

int64_t TimeAfter(int64_t time_ms, std::chrono::milliseconds wait) {
  int64_t sum = 0;
  return __builtin_add_overflow(time_ms, wait.count(), &sum) ? INT64_MAX : sum;
}

}  // namespace tarn

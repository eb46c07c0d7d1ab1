#include "lookup/file_loader.h"

#include <arrow/record_batch.h>

#include <algorithm>

#include "table/read/bucket_reader.h"
#include "table/read/file_reader.h"
#include "util/log.h"
#include "util/parallel.h"

namespace tarn {
namespace {

// Reading one key from a data file takes about as long as building this many rows.
constexpr int64_t kRowsPerColdKey = 8192;
// A file this small is built sooner than a background thread would get to it.
constexpr int64_t kSmallFileBytes = 1 << 20;
// How long a file must go unused before it gives way to another.
constexpr int64_t kIdleMs = 30'000;
constexpr int64_t kPauseAfterFailureMs = 10'000;

// On the low side: a build that turns out too large is dropped, and its size remembered.
int64_t EstimateBytes(const RowFormat& format, const DataFileMeta& file) {
  constexpr int64_t kIndexBytesPerRow = 9;
  return std::max(file.rows * (format.fixed_bytes() + kIndexBytesPerRow), file.size / 2);
}

}  // namespace

bool FileLoader::Open(CachedFile& file) {
  const Result<bool> mapped = file.Open();
  if (Is(mapped.status(), ErrorKind::kCorrupt)) {
    ++damaged_files_;
    LogInfo(mapped.status().message());
  }
  return mapped.ValueOr(false);
}

bool FileLoader::TryMap(const PlanPtr& plan, const ServedFile& file, size_t keys) {
  CachedFile& cached = *file.cached;
  if (!plan->Keeps(*file.bucket)) return cached.is_mapped();
  if (Open(cached)) return true;
  const int64_t work = static_cast<int64_t>(keys) * kRowsPerColdKey;
  const int64_t earlier_work = cached.AddColdWork(work);
  const bool one_off = keys == 1 && earlier_work == 0;
  const bool small = file.meta->size <= kSmallFileBytes;
  const bool needed = 2 * (earlier_work + work) >= file.meta->rows;
  if (!plan->full_cache && (one_off || !needed)) return false;
  if (cached.obsolete() && plan->follows && !small) return false;
  if (small || 2 * work >= file.meta->rows) {
    BuildOrLog(*plan, file);
  } else {
    BuildLater(plan, file, Urgency::kKeysAreCold);
  }
  return cached.is_mapped();
}

Status FileLoader::Build(const LookupPlan& plan, const ServedFile& file, int64_t idle_before_ms) {
  if (!plan.Keeps(*file.bucket) || Open(*file.cached)) return Status::OK();
  const CachedFile::BuildPlan build{.directory = plan.directory.get(),
                                    .idle_before_ms = idle_before_ms,
                                    .estimated_bytes = EstimateBytes(plan.format, *file.meta),
                                    .format = &plan.format,
                                    .cancelled = &tasks_.closing()};
  const auto read = [&]() -> Result<BatchStream> {
    ARROW_ASSIGN_OR_RAISE(const auto reader, FileReader::Open(plan.view, *file.bucket, file.meta));
    return reader.Read(plan.merger->columns(), reader.LiveRows(nullptr));
  };
  ARROW_ASSIGN_OR_RAISE(const int64_t bytes, file.cached->Build(build, read));
  builds_ += bytes > 0 ? 1 : 0;
  built_bytes_ += bytes;
  return Status::OK();
}

void FileLoader::BuildOrLog(const LookupPlan& plan, const ServedFile& file) {
  const int64_t now_ms = plan.directory->NowMs();
  if (now_ms < file.cached->next_build_ms()) return;
  const Status status = Build(plan, file, now_ms - kIdleMs);
  // A data file that is gone has been compacted and expired, which its readers will find out.
  if (status.ok() || Is(status, ErrorKind::kCancelled) || Is(status, ErrorKind::kNotFound)) return;
  file.cached->next_build_ms() = plan.directory->NowMs() + kPauseAfterFailureMs;
  if (!warned_.exchange(true)) {
    LogWarning(Format("lookups in {} will be slow: {}", plan.layout().root, status.message()));
  }
}

Status FileLoader::BuildAll(const LookupPlan& plan, std::span<const ServedFile> files,
                            int64_t since_ms) {
  // First, so that what is on disk counts as used and is not evicted for the rest.
  for (const ServedFile& file : files) {
    if (plan.Keeps(*file.bucket) && Open(*file.cached)) file.cached->RecordUse();
  }
  constexpr size_t kMostAtOnce = 4;  // Each holds a reader's buffers.
  std::atomic<size_t> next{0};
  return ParallelFor(*plan.view.runtime().executor, kMostAtOnce, [&](size_t) {
    for (size_t index = next++; index < files.size(); index = next++) {
      ARROW_RETURN_NOT_OK(Build(plan, files[index], since_ms));
    }
    return Status::OK();
  });
}

void FileLoader::BuildLater(const PlanPtr& plan, const ServedFile& file, Urgency urgency) {
  if (file.cached->is_mapped() || !plan->Keeps(*file.bucket)) return;
  {
    const MutexLock lock(mutex_);
    if (!queued_.insert(file.cached.get()).second) return;
  }
  const auto build = [this, plan, file] {
    if (!plan->follows || !file.cached->obsolete()) BuildOrLog(*plan, file);
    {
      const MutexLock lock(mutex_);
      queued_.erase(file.cached.get());
    }
    // Through the timer, since an executor may run this inside the refresh that asked for it.
    const Runtime& runtime = plan->view.runtime();
    runtime.timer->After(
        {}, [io = runtime.io_executor, task = tasks_.Add(after_build_)] { io->Submit(task); });
  };
  BuildLimit(urgency).Submit(plan->view.runtime().io_executor, tasks_.Add(build));
}

bool FileLoader::IsQueued(const CachedFile* file) const {
  const MutexLock lock(mutex_);
  return queued_.contains(file);
}

Result<std::vector<const char*>> FileLoader::ReadCold(const LookupPlan& plan,
                                                      const ServedFile& file,
                                                      const arrow::RecordBatch& keys,
                                                      RowBuffer& packed) {
  ++cold_reads_;
  Bucket bucket{.id = *file.bucket, .files = {file.meta}};
  ARROW_ASSIGN_OR_RAISE(auto reader, KeyReader::Make(plan.view, std::move(bucket), *plan.merger));
  ARROW_ASSIGN_OR_RAISE(const KeyReader::Found found, reader.FindVersions(keys));
  std::vector<const char*> rows(keys.num_rows());
  if (found.groups.sources.empty()) return rows;

  ARROW_RETURN_NOT_OK(plan.format.Pack(*found.groups.sources[0], found.positions[0], packed));
  const std::vector<const char*> starts = RowsIn(packed);
  for (uint32_t key = 0, first = 0; key < rows.size(); first = found.groups.ends[key++]) {
    if (first < found.groups.ends[key]) rows[key] = starts[found.groups.versions[first].row];
  }
  return rows;
}

void FileLoader::Discard(const ServedFile& file, const LookupFile* damaged) {
  if (!file.cached->Discard(damaged)) return;
  ++damaged_files_;
  file.cached->AddColdWork(file.meta->rows);  // It was worth building before.
  LogInfo(Format("the lookup file for {} is damaged and will be built again", file.meta->name));
}

void FileLoader::AddTo(LookupStats& stats) const {
  stats.cold_reads += cold_reads_;
  stats.builds += builds_;
  stats.built_bytes += built_bytes_;
  stats.damaged_files += damaged_files_;
}

}  // namespace tarn

#include "lookup/file_loader.h"

#include <algorithm>

#include "table/read/file_reader.h"
#include "util/log.h"
#include "util/parallel.h"

namespace tarn {
namespace {

// Reading one key from a data file takes about as long as building this many rows.
constexpr int64_t kRowsPerColdKey = 8192;
// How long a file must go unused before it gives way to another.
constexpr int64_t kIdleMs = 30'000;
constexpr int64_t kPauseAfterFailureMs = 10'000;
constexpr int64_t kPauseWithoutRoomMs = 1000;

// On the low side: a build that turns out too large is dropped, and its size remembered.
int64_t EstimateBytes(const RowFormat& format, const DataFileMeta& file) {
  constexpr int64_t kIndexBytesPerRow = 9;
  return std::max(file.rows * (format.fixed_bytes() + kIndexBytesPerRow), file.size / 2);
}

// Not where it would be nearly as large as the lookup file.
bool WantsKeyFile(const LookupPlan& plan, const ServedFile& file) {
  return !plan.full_cache && 2 * CacheDirectory::OnDisk(file.meta->rows * KeyFile::kBytesPerKey) <=
                                 CacheDirectory::OnDisk(EstimateBytes(plan.format, *file.meta));
}

Result<BatchStream> AllVersions(const LookupPlan& plan, const ServedFile& file,
                                const Columns& columns) {
  ARROW_ASSIGN_OR_RAISE(const auto reader, FileReader::Open(plan.view, *file.bucket, file.meta));
  return reader.Read(columns, reader.LiveRows(nullptr));
}

}  // namespace

bool FileLoader::Open(const LookupPlan& plan, CachedFile& file) {
  const Result<bool> mapped = file.Open(plan.memory);
  if (Is(mapped.status(), ErrorKind::kCorrupt)) {
    ++damaged_files_;
    LogInfo(mapped.status().message());
  }
  return mapped.ValueOr(false);
}

bool FileLoader::TryMap(const PlanPtr& plan, const ServedFile& file, size_t keys) {
  CachedFile& cached = *file.cached;
  if (!plan->Keeps(*file.bucket)) return cached.is_mapped();
  if (Open(*plan, cached)) {
    if (cached.could_be_read_in()) BuildLater(plan, file, Urgency::kKeysAreCold);
    return true;
  }
  if (WantsKeyFile(*plan, file) && Open(*plan, cached.keys()) && cached.keys().could_be_read_in()) {
    BuildLater(plan, file, Urgency::kKeysAreCold);
  }
  if (plan->directory->NowMs() < cached.next_build_ms()) return false;
  const int64_t work = static_cast<int64_t>(keys) * kRowsPerColdKey;
  const int64_t earlier_work = cached.AddColdWork(work);
  const bool one_off = keys == 1 && earlier_work == 0;
  const bool small = file.meta->size <= kSmallDataFileBytes;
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

Status FileLoader::Build(const LookupPlan& plan, CachedFile& file, int64_t estimated_bytes,
                         int64_t idle_before_ms, CachedFile::Writer write) {
  if (Open(plan, file)) {
    file.ReadIn(tasks_.closing());
    return Status::OK();
  }
  ARROW_ASSIGN_OR_RAISE(const int64_t bytes, file.Build({.directory = plan.directory.get(),
                                                         .idle_before_ms = idle_before_ms,
                                                         .estimated_bytes = estimated_bytes,
                                                         .memory = &plan.memory,
                                                         .cancelled = &tasks_.closing()},
                                                        write));
  builds_ += bytes > 0 ? 1 : 0;
  built_bytes_ += bytes;
  return Status::OK();
}

Status FileLoader::BuildRows(const LookupPlan& plan, const ServedFile& file,
                             int64_t idle_before_ms) {
  if (!plan.Keeps(*file.bucket)) return Status::OK();
  const auto write = [&](const ScratchFile& out, uint64_t identity,
                         const CacheContent::Limits& limits) -> Result<int64_t> {
    ARROW_ASSIGN_OR_RAISE(BatchStream versions, AllVersions(plan, file, plan.merger->columns()));
    return LookupFile::Write(out, identity, plan.format, std::move(versions), limits);
  };
  return Build(plan, *file.cached, EstimateBytes(plan.format, *file.meta), idle_before_ms, write);
}

Status FileLoader::BuildKeys(const LookupPlan& plan, const ServedFile& file,
                             int64_t idle_before_ms) {
  if (!plan.Keeps(*file.bucket) || file.cached->is_mapped() || !WantsKeyFile(plan, file)) {
    return Status::OK();
  }
  const int64_t rows = file.meta->rows;
  const auto write = [&](const ScratchFile& out, uint64_t identity,
                         const CacheContent::Limits& limits) -> Result<int64_t> {
    ARROW_ASSIGN_OR_RAISE(BatchStream versions, AllVersions(plan, file, plan.layout().sort_key));
    return KeyFile::Write(out, identity, rows, std::move(versions), limits);
  };
  return Build(plan, file.cached->keys(), rows * KeyFile::kBytesPerKey, idle_before_ms, write);
}

void FileLoader::BuildOrLog(const LookupPlan& plan, const ServedFile& file) {
  const int64_t now_ms = plan.directory->NowMs();
  if (now_ms < file.cached->next_build_ms()) return;
  Status status = BuildRows(plan, file, now_ms - kIdleMs);
  if (status.ok()) status = BuildKeys(plan, file, now_ms - kIdleMs);
  if (status.ok() && !file.cached->is_mapped() && plan.Keeps(*file.bucket)) {
    file.cached->next_build_ms() = plan.directory->NowMs() + kPauseWithoutRoomMs;
  }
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
    if (!plan.Keeps(*file.bucket)) continue;
    if (Open(plan, *file.cached)) {
      file.cached->RecordUse();
    } else if (WantsKeyFile(plan, file) && Open(plan, file.cached->keys())) {
      file.cached->keys().RecordUse();
    }
  }
  constexpr size_t kMostAtOnce = 4;  // Each holds a reader's buffers.
  for (const auto build : {&FileLoader::BuildRows, &FileLoader::BuildKeys}) {
    std::atomic<size_t> next{0};
    ARROW_RETURN_NOT_OK(ParallelFor(*plan.view.runtime().executor, kMostAtOnce, [&](size_t) {
      for (size_t index = next++; index < files.size(); index = next++) {
        ARROW_RETURN_NOT_OK((this->*build)(plan, files[index], since_ms));
      }
      return Status::OK();
    }));
  }
  return Status::OK();
}

void FileLoader::BuildLater(const PlanPtr& plan, const ServedFile& file, Urgency urgency) {
  const CachedFile& cached = *file.cached;
  if ((cached.is_mapped() && !cached.could_be_read_in()) || !plan->Keeps(*file.bucket)) return;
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

void FileLoader::Discard(const ServedFile& file, CachedFile& cached, const CacheContent* damaged) {
  if (!cached.Discard(damaged)) return;
  ++damaged_files_;
  file.cached->AddColdWork(file.meta->rows);  // It was worth building before.
  LogInfo(Format("the cached file for {} is damaged and will be built again", file.meta->name));
}

void FileLoader::AddTo(LookupStats& stats) const {
  stats.cold_reads += cold_reads_;
  stats.cold_keys += cold_keys_;
  stats.builds += builds_;
  stats.built_bytes += built_bytes_;
  stats.damaged_files += damaged_files_;
}

}  // namespace tarn

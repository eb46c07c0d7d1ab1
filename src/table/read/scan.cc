#include "table/read/scan.h"

#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <atomic>

#include "format/binary_row.h"
#include "storage/path.h"
#include "storage/request_pool.h"
#include "table/read/bucket_reader.h"
#include "table/read/sections.h"
#include "table/read/stored_column.h"
#include "table/schema/foreign_options.h"

namespace tarn {
namespace {

// Every combination of values that the filter allows in `columns`, if it lists few enough.
std::optional<std::vector<Row>> Combinations(const Filter& filter, std::span<const int> columns) {
  constexpr size_t kMostCombinations = 10'000;
  std::vector<Row> rows(1);
  for (const int column : columns) {
    const std::optional<std::vector<Value>> values = filter.ValuesOf(column);
    if (!values || rows.size() * values->size() > kMostCombinations) return std::nullopt;
    std::vector<Row> longer;
    for (const Row& row : rows) {
      for (const Value& value : *values) longer.emplace_back(row).push_back(value);
    }
    rows = std::move(longer);
  }
  return rows;
}

// What opening a file on an object store is worth in bytes. It bounds the files in a piece.
constexpr int64_t kRemoteFileCost = int64_t{4} << 20;

bool IsRemote(const Layout& layout, const DataFileMeta& file) {
  return !IsLocal(file.external_path ? *file.external_path : layout.root);
}

// Starts downloading the ends of the remote files that a scan will soon open, which for a small
// file is all of it. Otherwise each would cost round trips in turn. Thread-safe.
class TailPrefetcher {
 public:
  TailPrefetcher(TableView view, std::span<const Bucket> pieces, int64_t tail_bytes)
      : view_(std::move(view)), tail_bytes_(tail_bytes) {
    for (const Bucket& piece : pieces) {
      for (const FilePtr& file : piece.files) {
        if (IsRemote(*view_.layout, *file)) files_.emplace_back(piece.id, file);
      }
      piece_ends_.push_back(files_.size());
    }
  }

  // Starts on the files of `piece` and of those before it, and on a few that follow.
  void PrefetchFor(size_t piece) {
    const size_t end = std::min(files_.size(), piece_ends_[piece] + kConcurrentRequests);
    for (size_t next = started_; next < end;) {
      // Whoever reads the file gets any error.
      if (started_.compare_exchange_weak(next, next + 1)) std::ignore = PrefetchFile(next++);
    }
  }

 private:
  Status PrefetchFile(size_t i) const {
    const auto& [bucket, file] = files_[i];
    ARROW_ASSIGN_OR_RAISE(const std::string path, view_.layout->PathOf(bucket, *file));
    ARROW_ASSIGN_OR_RAISE(const auto handle, view_.store->storage().Open(path, file->size));
    const int64_t bytes = std::min(file->size, tail_bytes_);
    return handle->WillNeed({{file->size - bytes, bytes}});
  }

  const TableView view_;
  const int64_t tail_bytes_;
  std::vector<std::pair<BucketId, FilePtr>> files_;
  std::vector<size_t> piece_ends_;
  std::atomic<size_t> started_ = 0;
};

PartitionTest WantedPartitions(const Layout& layout, const Filter& whole) {
  const Filter filter = whole.Restrict(layout.partition_key);
  if (filter.keeps_all()) return {};
  return [filter, columns = layout.partition_key](std::span<const ColumnStats> stats) {
    // How many partitions these cover is not known, only that bounds mean some are not null.
    return filter.MayMatch(std::numeric_limits<int64_t>::max(), [&](int column) {
      return stats[std::ranges::find(columns, column) - columns.begin()];
    });
  };
}

// The hashes of the only bucket keys that the filter allows, if it lists them.
std::optional<std::vector<int32_t>> WantedHashes(const Layout& layout, const Filter& filter) {
  if (layout.buckets < 0 || layout.bucket_key.empty()) return std::nullopt;
  if (!CheckOptionsAllow(layout, Operation::kHashKeys).ok()) return std::nullopt;
  const auto keys = Combinations(filter, layout.bucket_key);
  if (!keys) return std::nullopt;
  const std::vector<Type> types = layout.TypesOf(layout.bucket_key);
  std::vector<int32_t> hashes;
  for (const Row& key : *keys) hashes.push_back(HashRow(types, key));
  return hashes;
}

class ScanPlanner {
 public:
  ScanPlanner(const TableView& view, const Filter& filter, int64_t piece_bytes)
      : view_(view), layout_(*view.layout), filter_(filter), piece_bytes_(piece_bytes) {}

  Result<std::vector<Bucket>> Plan(const SnapshotPtr& snapshot) {
    ARROW_RETURN_NOT_OK(VisitMatchingBuckets(view_, snapshot, filter_, [&](Bucket bucket) {
      return AddBucket(VisiblePart(layout_, std::move(bucket)));
    }));
    for (Bucket& piece : pieces_) piece = PartOf(piece, std::exchange(piece.files, {}));
    return std::move(pieces_);
  }

 private:
  Status AddBucket(const Bucket& bucket) {
    last_piece_bytes_ = piece_bytes_;
    if (!layout_.keyed() || bucket.files.size() == 1) {
      for (const FilePtr& file : bucket.files) ARROW_RETURN_NOT_OK(AddFiles(bucket, {file}));
      return Status::OK();
    }
    ARROW_ASSIGN_OR_RAISE(const auto sections, SectionsOf(layout_, bucket.files));
    for (const Section& section : sections) ARROW_RETURN_NOT_OK(AddFiles(bucket, section.files()));
    return Status::OK();
  }

  // Files that must be read together. Where they overlap, only keys can rule one out.
  Status AddFiles(const Bucket& bucket, const std::vector<FilePtr>& files) {
    const Filter filter = files.size() > 1 ? filter_.Restrict(layout_.sort_key) : filter_;
    bool wanted = false;
    for (size_t i = 0; i < files.size() && !wanted; ++i) {
      ARROW_ASSIGN_OR_RAISE(wanted, FileMayMatch(view_, *files[i], filter));
    }
    if (!wanted) return Status::OK();
    if (last_piece_bytes_ >= piece_bytes_) {
      pieces_.push_back({bucket.id, bucket.total_buckets, {}, bucket.deletion_indexes});
      last_piece_bytes_ = 0;
    }
    for (const FilePtr& file : files) {
      pieces_.back().files.push_back(file);
      last_piece_bytes_ += std::max(file->size, IsRemote(layout_, *file) ? kRemoteFileCost : 0);
    }
    return Status::OK();
  }

  const TableView& view_;
  const Layout& layout_;
  const Filter& filter_;
  const int64_t piece_bytes_;
  std::vector<Bucket> pieces_;
  int64_t last_piece_bytes_ = 0;  // Once it reaches piece_bytes_, the next files start a new piece.
};

}  // namespace

Status VisitMatchingBuckets(const TableView& view, const SnapshotPtr& snapshot,
                            const Filter& filter, const std::function<Status(Bucket)>& visit) {
  const Layout& layout = *view.layout;
  const auto hashes = WantedHashes(layout, filter);
  const auto visit_wanted = [&](std::vector<Bucket> buckets) {
    for (Bucket& bucket : buckets) {
      const auto leads_here = [&](int32_t hash) {
        return BucketOfHash(hash, bucket.total_buckets) == bucket.id.bucket;
      };
      if (hashes && bucket.total_buckets > 0 && std::ranges::none_of(*hashes, leads_here)) continue;
      ARROW_RETURN_NOT_OK(visit(std::move(bucket)));
    }
    return Status::OK();
  };
  const auto listed = Combinations(filter, layout.partition_key);
  if (!listed) return VisitBuckets(view, snapshot, WantedPartitions(layout, filter), visit_wanted);
  const std::vector<Type> types = layout.TypesOf(layout.partition_key);
  std::vector<std::string> partitions;
  for (const Row& values : *listed) partitions.push_back(EncodeRow(types, values));
  std::ranges::sort(partitions);
  partitions.erase(std::ranges::unique(partitions).begin(), partitions.end());
  ARROW_ASSIGN_OR_RAISE(auto buckets, LoadBuckets(view, snapshot, partitions));
  return visit_wanted(std::move(buckets));
}

Result<std::vector<Bucket>> PlanScan(const TableView& view, const SnapshotPtr& snapshot,
                                     const Filter& filter, int64_t piece_bytes) {
  return ScanPlanner(view, filter, piece_bytes).Plan(snapshot);
}

BatchStream ReadPieces(const TableView& view, std::vector<Bucket> pieces, const Columns& columns,
                       const Filter& filter, std::optional<int64_t> limit,
                       const BatchConverter& convert) {
  const size_t count = pieces.size();
  const bool reads_all = filter.keeps_all() && columns.size() == view.layout->all_columns.size();
  const auto prefetcher =
      limit ? nullptr
            : std::make_shared<TailPrefetcher>(view, pieces, reads_all ? 1 << 20 : 256 << 10);
  const Pace pace = limit ? Pace::kFrugal : Pace::kEager;
  BatchStream rows = ConcatStreamsInParallel(
      count,
      [view, pieces = std::move(pieces), columns, filter, convert, prefetcher,
       pace](size_t i) -> Result<BatchStream> {
        if (prefetcher) prefetcher->PrefetchFor(i);
        ARROW_ASSIGN_OR_RAISE(BatchStream stored,
                              ReadBucket(view, pieces[i], columns, filter, pace));
        return convert ? MapStream(std::move(stored), convert) : std::move(stored);
      },
      view.runtime().executor);
  if (!limit) return rows;
  return [rows = std::move(rows), left = *limit]() mutable -> Result<BatchPtr> {
    if (left == 0) return nullptr;
    ARROW_ASSIGN_OR_RAISE(BatchPtr batch, rows());
    if (!batch) return batch;
    batch = batch->Slice(0, left);
    left -= batch->num_rows();
    return batch;
  };
}

int64_t TakeCountedPieces(const Layout& layout, std::vector<Bucket>& pieces) {
  int64_t rows = 0;
  std::erase_if(pieces, [&](const Bucket& piece) {
    const bool exact = piece.files.size() == 1 && piece.deletion_indexes.empty() &&
                       (!layout.keyed() || piece.files[0]->delete_rows == 0);
    if (exact) rows += piece.files[0]->rows;
    return exact;
  });
  return rows;
}

Status BlameExpiry(const TableView& view, const SnapshotPtr& read, Status status) {
  if (!read || !Is(status, ErrorKind::kNotFound)) return status;
  const Status retained = view.store->history().Get(read->id).status();
  return Is(retained, ErrorKind::kExpired) ? retained : status;
}

}  // namespace tarn

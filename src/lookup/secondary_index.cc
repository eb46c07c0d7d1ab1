#include "lookup/secondary_index.h"

#include <arrow/array/array_primitive.h>
#include <arrow/io/file.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>
#include <arrow/record_batch.h>
#include <arrow/util/byte_size.h>
#include <fcntl.h>

#include <algorithm>
#include <numeric>

#include "lookup/found_rows.h"
#include "table/read/bucket_reader.h"
#include "table/read/file_reader.h"

namespace tarn {
namespace {

constexpr int64_t kSegmentBytes = 24 << 20;
constexpr int64_t kLargestInHeap = 1 << 20;
constexpr size_t kMostCandidates = size_t{1} << 27;

// What entries are made from. It starts with what a candidate consists of.
const LookupPlan::Projection& InputOf(const LookupPlan& plan) {
  return plan.layout().keyed() ? plan.both_keys : plan.output_and_key;
}

size_t CandidateColumns(const LookupPlan& plan) {
  return plan.layout().keyed() ? plan.primary_key.size() : plan.output_and_key.columns.size();
}

arrow::ArrayVector FirstColumns(const arrow::RecordBatch& batch, size_t count) {
  return {batch.columns().begin(), batch.columns().begin() + static_cast<ptrdiff_t>(count)};
}

arrow::ArrayVector KeyColumns(const LookupPlan& plan, const arrow::RecordBatch& batch,
                              const LookupPlan::Projection& projection) {
  return LookupPlan::KeyParts{PositionsIn(projection.columns, plan.key)}.Of(batch.columns());
}

// As in a condition, -0.0 equals 0.0.
EncodedKeys EncodeValues(arrow::ArrayVector columns) {
  for (ArrayPtr& column : columns) column = WithCanonicalFloats(column, /*merge_zeros=*/true);
  return EncodedKeys::Of(columns);
}

bool HasNull(const arrow::ArrayVector& columns, int64_t row) {
  return std::ranges::any_of(columns, [row](const ArrayPtr& one) { return one->IsNull(row); });
}

class MappedBuffer : public arrow::Buffer {
 public:
  explicit MappedBuffer(Mapping mapping)
      : Buffer(std::string_view(mapping.data(), mapping.size())), mapping_(std::move(mapping)) {}

 private:
  Mapping mapping_;
};

Result<BatchPtr> MoveToDisk(const arrow::RecordBatch& batch, const std::string& directory) {
  ARROW_ASSIGN_OR_RAISE(const ScratchFile file, ScratchFile::Temporary(directory));
  const int descriptor = fcntl(file.descriptor(), F_DUPFD_CLOEXEC, 0);
  if (descriptor < 0) return CacheError("open", file.path());
  ARROW_ASSIGN_OR_RAISE(const auto sink, arrow::io::FileOutputStream::Open(descriptor));
  const auto options = arrow::ipc::IpcWriteOptions::Defaults();
  ARROW_RETURN_NOT_OK(At(directory, arrow::ipc::SerializeRecordBatch(batch, options, sink.get())));
  ARROW_ASSIGN_OR_RAISE(const size_t size, file.Size());
  ARROW_ASSIGN_OR_RAISE(Mapping mapping, file.Map(size));
  arrow::io::BufferReader source(std::make_shared<MappedBuffer>(std::move(mapping)));
  return arrow::ipc::ReadRecordBatch(batch.schema(), nullptr,
                                     arrow::ipc::IpcReadOptions::Defaults(), &source);
}

std::span<const uint64_t> HashesOf(const arrow::RecordBatch& entries) {
  return {entries.column_data().back()->GetValues<uint64_t>(1),
          static_cast<size_t>(entries.num_rows())};
}

// The candidates for a batch of keys, key by key.
struct Candidates {
  std::vector<uint32_t> keys;
  BatchPtr rows;                ///< Of the plan's `output_and_key`; null if there are none.
  std::vector<uint32_t> order;  ///< Of `rows`, without repeats.
  std::vector<uint32_t> pending;
};

// From primary keys to their rows.
Status Fetch(const ProbeContext& context, Candidates& candidates) {
  const LookupPlan& plan = context.version.plan();
  const arrow::ArrayVector primary = FirstColumns(*candidates.rows, plan.primary_key.size());
  const EncodedKeys encoded = EncodedKeys::Of(primary);
  const auto before = [&](uint32_t left, uint32_t right) {
    const std::vector<uint32_t>& keys = candidates.keys;
    if (keys[left] != keys[right]) return keys[left] < keys[right];
    return encoded.Compare(left, encoded, right) < 0;
  };
  std::vector<uint32_t>& order = candidates.order;
  if (!std::ranges::is_sorted(order, before)) std::ranges::sort(order, before);
  order.erase(std::ranges::unique(order, std::not_fn(before)).begin(), order.end());

  ARROW_ASSIGN_OR_RAISE(LookupResult found, ProbeBatch(context, primary, plan.output_and_key));
  candidates.rows = std::move(found.rows);
  for (const uint32_t row : found.pending) candidates.pending.push_back(candidates.keys[row]);
  candidates.pending.erase(std::ranges::unique(candidates.pending).begin(),
                           candidates.pending.end());
  return Status::OK();
}

// Keeps the candidates that have their key.
Result<LookupResult> Verify(const LookupPlan& plan, const EncodedKeys& keys,
                            Candidates candidates) {
  const arrow::ArrayVector stored = KeyColumns(plan, *candidates.rows, plan.output_and_key);
  const EncodedKeys stored_keys = EncodeValues(stored);
  LookupResult result{.pending = std::move(candidates.pending)};
  std::vector<RowRef> rows;
  auto next = candidates.order.begin();
  for (uint32_t key = 0; key < keys.size(); ++key) {
    const bool pending = std::ranges::binary_search(result.pending, key);
    const size_t first = rows.size();
    for (; next != candidates.order.end() && candidates.keys[*next] == key; ++next) {
      if (pending || HasNull(stored, *next) || keys.Compare(key, stored_keys, *next) != 0) continue;
      rows.push_back({0, *next});
    }
    if (rows.size() == first) rows.emplace_back();
    result.key_of_row.resize(rows.size(), key);
  }
  ARROW_RETURN_NOT_OK(TakeMatches({&candidates.rows, 1}, rows, plan.output.schema, result));
  return result;
}

}  // namespace

// Entries (a candidate's columns, then the hash) in the order of their hashes.
struct SecondaryIndex::Segment {
  explicit Segment(BatchPtr sorted)
      : entries(std::move(sorted)),
        hashes(HashesOf(*entries)),
        starts(hashes.size() / kEntriesPerStart + 2) {
    for (const uint64_t hash : hashes) ++starts[SliceOf(hash) + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
  }

  size_t SliceOf(uint64_t hash) const { return LookupFile::HomeOf(hash, starts.size() - 1); }

  Status Find(uint64_t hash, uint32_t source, std::vector<RowRef>& found,
              ProbeMemory& memory) const {
    const size_t slice = SliceOf(hash);
    const auto near = hashes.subspan(starts[slice], starts[slice + 1] - starts[slice]);
    const auto matches = std::ranges::equal_range(near, hash);
    const auto row_of = [&](const uint64_t& it) {
      return static_cast<uint32_t>(&it - hashes.data());
    };
    if (memory.is_limited() && !matches.empty()) {
      int64_t needed = std::ssize(matches) * ProbeMemory::kBytesPerMatch;
      for (const uint64_t& match : matches) needed += BytesOfRow(*entries, row_of(match));
      ARROW_RETURN_NOT_OK(memory.Add(needed));
    }
    for (const uint64_t& match : matches) found.push_back({source, row_of(match)});
    return Status::OK();
  }

  static constexpr size_t kEntriesPerStart = 32;
  BatchPtr entries;
  std::span<const uint64_t> hashes;
  std::vector<uint32_t> starts;  // Of equal slices of the hashes' range.
  int64_t bytes = 0;
};

class SecondaryIndex::Builder {
 public:
  Builder(const LookupPlan& plan, SecondaryIndex index, std::stop_token stop)
      : plan_(plan), stop_(std::move(stop)), index_(std::move(index)) {
    arrow::FieldVector fields = InputOf(plan).schema->fields();
    fields.resize(CandidateColumns(plan));
    fields.push_back(arrow::field("hash", arrow::uint64()));
    schema_ = arrow::schema(std::move(fields));
  }

  int64_t rows() const { return rows_; }

  Status AddBucket(const Bucket& bucket) {
    ARROW_ASSIGN_OR_RAISE(BatchStream stream,
                          ReadBucket(plan_.view, bucket, InputOf(plan_).columns, plan_.filter));
    return ForEachBatch(stream, [&](const BatchPtr& batch) { return Add(*batch); });
  }

  // What a file holds of a row may be partial or overridden, so the rows are looked up.
  Status AddKeysOf(const ProbeContext& context, const ManifestEntry& entry) {
    ARROW_ASSIGN_OR_RAISE(const auto reader,
                          FileReader::Open(plan_.view, entry.bucket, entry.file));
    ARROW_ASSIGN_OR_RAISE(auto stream, reader.Read(plan_.primary_key, reader.LiveRows(nullptr)));
    return ForEachBatch(stream, [&](const BatchPtr& batch) -> Status {
      const arrow::ArrayVector keys = FirstColumns(*batch, plan_.primary_key.size());
      ARROW_ASSIGN_OR_RAISE(const auto found, ProbeBatch(context, keys, plan_.both_keys));
      return Add(*found.rows);
    });
  }

  Result<SecondaryIndex> Finish() {
    // Taking in neighbours of like size keeps the segments few, and copies each entry few times.
    auto& segments = index_.segments_;
    while (!segments.empty() && segments.back()->bytes <= 2 * bytes_ &&
           segments.back()->bytes + bytes_ <= kSegmentBytes) {
      batches_.insert(batches_.begin(), segments.back()->entries);
      bytes_ += segments.back()->bytes;
      segments.pop_back();
    }
    ARROW_RETURN_NOT_OK(Seal());
    return std::move(index_);
  }

 private:
  Status Add(const arrow::RecordBatch& batch) {
    if (stop_.stop_requested()) return Cancelled("the lookup's index is no longer wanted");
    const arrow::ArrayVector key_columns = KeyColumns(plan_, batch, InputOf(plan_));
    const EncodedKeys keys = EncodeValues(key_columns);
    std::vector<uint64_t> hashes(keys.size());
    std::vector<uint32_t> kept;
    for (uint32_t row = 0; row < keys.size(); ++row) {
      hashes[row] = HashKeyAt(keys, row);
      if (!HasNull(key_columns, row)) kept.push_back(row);
    }
    if (kept.empty()) return Status::OK();
    arrow::ArrayVector columns = FirstColumns(batch, CandidateColumns(plan_));
    columns.push_back(std::make_shared<arrow::UInt64Array>(
        batch.num_rows(), arrow::Buffer::FromVector(std::move(hashes))));
    const BatchPtr entries = arrow::RecordBatch::Make(schema_, batch.num_rows(), columns);
    ARROW_ASSIGN_OR_RAISE(batches_.emplace_back(), KeepRows(entries, kept));
    rows_ += std::ssize(kept);
    bytes_ += arrow::util::TotalBufferSize(*batches_.back());
    return bytes_ < kSegmentBytes ? Status::OK() : Seal();
  }

  std::vector<RowRef> SortedEntries() const {
    struct Entry {
      uint64_t hash;
      RowRef at;
    };
    std::vector<Entry> entries;
    std::vector<EncodedKeys> keys;  // A row that is written again and again needs one entry.
    for (uint32_t source = 0; source < batches_.size(); ++source) {
      for (uint32_t row = 0; const uint64_t hash : HashesOf(*batches_[source])) {
        entries.push_back({hash, {source, row++}});
      }
      if (!plan_.layout().keyed()) continue;
      keys.push_back(EncodedKeys::Of(FirstColumns(*batches_[source], CandidateColumns(plan_))));
    }
    const auto before = [&](const Entry& left, const Entry& right) {
      if (left.hash != right.hash) return left.hash < right.hash;
      const auto [one, other] = std::pair(left.at, right.at);
      if (keys.empty()) return std::tie(one.source, one.row) < std::tie(other.source, other.row);
      return keys[one.source].Compare(one.row, keys[other.source], other.row) < 0;
    };
    std::ranges::sort(entries, before);
    std::vector<RowRef> sorted;
    for (size_t index = 0; index < entries.size(); ++index) {
      if (index == 0 || before(entries[index - 1], entries[index])) {
        sorted.push_back(entries[index].at);
      }
    }
    return sorted;
  }

  Status Seal() {
    if (batches_.empty()) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(BatchPtr sorted, GatherRows(batches_, SortedEntries()));
    batches_.clear();
    bytes_ = 0;
    const int64_t bytes = arrow::util::TotalBufferSize(*sorted);
    if (bytes > kLargestInHeap) {
      ARROW_ASSIGN_OR_RAISE(sorted, MoveToDisk(*sorted, plan_.directory->root()));
    }
    auto segment = std::make_shared<Segment>(std::move(sorted));
    segment->bytes = bytes;
    index_.segments_.push_back(std::move(segment));
    return Status::OK();
  }

  const LookupPlan& plan_;
  const std::stop_token stop_;
  SecondaryIndex index_;
  SchemaPtr schema_;
  std::vector<BatchPtr> batches_;
  int64_t bytes_ = 0;
  int64_t rows_ = 0;
};

Result<SecondaryIndex::Ptr> SecondaryIndex::Build(const Version& version, std::stop_token stop) {
  const LookupPlan& plan = version.plan();
  Builder builder(plan, {}, std::move(stop));
  ARROW_RETURN_NOT_OK(VisitBuckets(
      plan.view, version.snapshot(),
      [&](std::span<const ColumnStats> stats) { return plan.MayMatchPartition(stats); },
      [&](std::vector<Bucket> buckets) {
        for (Bucket& bucket : buckets) {
          ARROW_RETURN_NOT_OK(builder.AddBucket(VisiblePart(plan.layout(), std::move(bucket))));
        }
        return Status::OK();
      }));
  ARROW_ASSIGN_OR_RAISE(SecondaryIndex index, builder.Finish());
  index.scanned_rows_ = builder.rows();
  return std::make_shared<const SecondaryIndex>(std::move(index));
}

Result<SecondaryIndex::Ptr> SecondaryIndex::Update(const ProbeContext& context,
                                                   std::span<const ManifestEntry> changed) const {
  constexpr int64_t kTolerableStaleRows = 100'000;
  const LookupPlan& plan = context.version.plan();
  const bool keyed = plan.layout().keyed();
  SecondaryIndex index = *this;
  for (const ManifestEntry& entry : changed) index.added_rows_ += entry.file->rows;
  if (keyed && index.added_rows_ > std::max(scanned_rows_, kTolerableStaleRows)) {
    return Build(context.version);
  }
  Builder builder(plan, std::move(index), {});
  for (const ManifestEntry& entry : changed) {
    const Status status = keyed ? builder.AddKeysOf(context, entry)
                                : builder.AddBucket({.id = entry.bucket, .files = {entry.file}});
    // The file may have been compacted and expired since.
    if (!status.ok()) return Build(context.version);
  }
  ARROW_ASSIGN_OR_RAISE(index, builder.Finish());
  return std::make_shared<const SecondaryIndex>(std::move(index));
}

Result<LookupResult> SecondaryIndex::Probe(const ProbeContext& context,
                                           const arrow::ArrayVector& keys) const {
  const LookupPlan& plan = context.version.plan();
  const EncodedKeys encoded = EncodeValues(keys);
  Candidates candidates;
  std::vector<RowRef> entries;
  for (uint32_t key = 0; key < encoded.size(); ++key) {
    if (HasNull(keys, key)) continue;
    const uint64_t hash = HashKeyAt(encoded, key);
    for (uint32_t source = 0; source < segments_.size(); ++source) {
      ARROW_RETURN_NOT_OK(segments_[source]->Find(hash, source, entries, context.memory));
    }
    if (entries.size() > kMostCandidates) {
      return Invalid("the keys match more than {} rows; ask for fewer at once", kMostCandidates);
    }
    candidates.keys.resize(entries.size(), key);
  }
  candidates.order.resize(entries.size());
  std::iota(candidates.order.begin(), candidates.order.end(), 0);
  if (entries.empty()) {
    ARROW_ASSIGN_OR_RAISE(candidates.rows,
                          arrow::RecordBatch::MakeEmpty(plan.output_and_key.schema));
  } else {
    std::vector<BatchPtr> sources;
    sources.reserve(segments_.size());
    for (const auto& segment : segments_) sources.push_back(segment->entries);
    ARROW_ASSIGN_OR_RAISE(candidates.rows, GatherRows(sources, entries));
    if (plan.layout().keyed()) ARROW_RETURN_NOT_OK(Fetch(context, candidates));
  }
  ARROW_ASSIGN_OR_RAISE(LookupResult result, Verify(plan, encoded, std::move(candidates)));
  result.snapshot = context.version.snapshot_id();
  return result;
}

}  // namespace tarn

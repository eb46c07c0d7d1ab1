#include "lookup/cold_read.h"

#include <arrow/array/array_primitive.h>
#include <arrow/record_batch.h>
#include <arrow/util/byte_size.h>

#include <algorithm>
#include <numeric>

#include "table/merge/key_decoding.h"
#include "table/read/key_search.h"
#include "table/read/row_ranges.h"

namespace tarn {
namespace {

class ColdReader {
 public:
  ColdReader(const LookupPlan& plan, FileLoader& loader, const ServedFile& file,
             const SoughtKeys& keys, std::span<const uint32_t> wanted, ProbeMemory& memory)
      : plan_(plan),
        layout_(plan.layout()),
        columns_(plan.merger->columns()),
        loader_(loader),
        file_(file),
        keys_(keys),
        wanted_(wanted),
        memory_(memory) {}

  Result<ColdRows> Read() {
    ColdRows cold;
    ARROW_ASSIGN_OR_RAISE(std::optional<KeyFile::Versions> known, AskKeyFile());
    cold.misses_were_costly = !known;
    ARROW_RETURN_NOT_OK(known ? ReadValues(*std::move(known)) : Search());
    cold.rows.resize(wanted_.size());
    if (matches_.keys.empty()) return cold;
    ARROW_RETURN_NOT_OK(plan_.format.Pack(*matches_.rows, matches_.positions, cold.storage));
    RowSpan rest(cold.storage.data(), cold.storage.size());
    for (const uint32_t key : matches_.keys) {
      const char* row = TakeRow(rest);
      RowSpan& rows = cold.rows[key];
      rows = {rows.empty() ? row : rows.data(), rest.data()};
    }
    return cold;
  }

 private:
  Result<FileReader> OpenFor(size_t keys) const {
    loader_.CountColdRead(keys);
    return file_.reader->Open(plan_.view, *file_.bucket, file_.meta);
  }

  // Rows that have been decoded are joined into one batch, and then packed.
  Status Count(const arrow::RecordBatch& rows) const {
    if (!memory_.is_limited()) return Status::OK();
    return memory_.Add(2 * arrow::util::TotalBufferSize(rows));
  }

  Result<BatchPtr> Collect(BatchStream stream, const SchemaPtr& schema) const {
    BatchStream counted = MapStream(std::move(stream), [this](BatchPtr rows) -> Result<BatchPtr> {
      ARROW_RETURN_NOT_OK(Count(*rows));
      return rows;
    });
    return CollectStream(counted, schema);
  }

  // Nothing if there is no key file, or it is damaged.
  Result<std::optional<KeyFile::Versions>> AskKeyFile() {
    CachedFile* cached = file_.cached->keys_if_known();
    const KeyFile* key_file = cached == nullptr ? nullptr : cached->UseEvenIfPaged<KeyFile>();
    if (key_file == nullptr) return std::nullopt;
    if (cached->Use<KeyFile>(/*may_wait=*/true) == nullptr && key_file->mapping() != nullptr) {
      for (const uint32_t key : wanted_)
        key_file->mapping()->AskFor(key_file->GuessBlock(keys_[key]));
    }
    KeyFile::Versions versions;
    for (uint32_t index = 0; index < wanted_.size(); ++index) {
      ARROW_ASSIGN_OR_RAISE(const bool intact,
                            key_file->Find(keys_[wanted_[index]], versions, memory_));
      if (!intact) {
        loader_.Discard(file_, *cached, key_file);
        return std::nullopt;
      }
      matches_.keys.resize(versions.positions.size(), index);
    }
    return versions;
  }

  Status ReadValues(KeyFile::Versions versions) {
    const auto rows = std::ssize(versions.positions);
    if (rows == 0) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(arrow::ArrayVector arrays,
                          DecodeKeys(*layout_.SchemaOf(layout_.sort_key),
                                     {versions.keys.begin(), versions.keys.end()}));
    const Columns read = Union(layout_.sort_key, columns_);
    if (const auto values = std::span(read).subspan(arrays.size()); !values.empty()) {
      RowRanges ranges;
      for (const int64_t position : versions.positions) Extend(ranges, {position, position + 1});
      ARROW_ASSIGN_OR_RAISE(const FileReader reader,
                            OpenFor(std::min<size_t>(rows, wanted_.size())));
      ARROW_ASSIGN_OR_RAISE(BatchStream stream, reader.ReadValues(values, std::move(ranges)));
      ARROW_ASSIGN_OR_RAISE(const BatchPtr batch,
                            Collect(std::move(stream), layout_.SchemaOf(values)));
      std::ranges::copy(batch->columns(), std::back_inserter(arrays));
    }
    arrays = LookupPlan::KeyParts{PositionsIn(read, columns_)}.Of(arrays);
    arrays.push_back(std::make_shared<arrow::Int64Array>(
        rows, arrow::Buffer::FromVector(std::move(versions.sequences))));
    arrays.push_back(KindArray(std::move(versions.kinds)));
    matches_.rows = arrow::RecordBatch::Make(VersionSchema(layout_, columns_), rows, arrays);
    matches_.positions = std::move(versions.positions);
    return Status::OK();
  }

  Status Search() {
    ARROW_ASSIGN_OR_RAISE(const FileReader reader, OpenFor(wanted_.size()));
    const RowRanges all = reader.LiveRows(nullptr);
    if (keys_.columns().empty()) {  // The empty prefix, which every row has.
      ARROW_RETURN_NOT_OK(memory_.Add(file_.meta->rows * ProbeMemory::kBytesPerMatch));
      matches_ = {.keys = std::vector<uint32_t>(file_.meta->rows),
                  .positions = std::vector<int64_t>(file_.meta->rows)};
      std::iota(matches_.positions.begin(), matches_.positions.end(), 0);
      ARROW_ASSIGN_OR_RAISE(BatchStream stream, reader.Read(columns_, all));
      return Collect(std::move(stream), VersionSchema(layout_, columns_)).Value(&matches_.rows);
    }
    const BatchPtr given = arrow::RecordBatch::Make(
        layout_.SchemaOf(std::span(layout_.sort_key).first(keys_.columns().size())),
        keys_.columns().front()->length(), keys_.columns());
    std::vector<RowRef> rows;
    rows.reserve(wanted_.size());
    for (const uint32_t key : wanted_) rows.push_back({0, key});
    ARROW_ASSIGN_OR_RAISE(const BatchPtr sorted, GatherRows({&given, 1}, rows));
    return SearchFile(plan_.view, *file_.meta, reader, all, *sorted, columns_,
                      [this](const arrow::RecordBatch& found) { return Count(found); })
        .Value(&matches_);
  }

  const LookupPlan& plan_;
  const Layout& layout_;
  const Columns& columns_;
  FileLoader& loader_;
  const ServedFile& file_;
  const SoughtKeys& keys_;
  const std::span<const uint32_t> wanted_;
  ProbeMemory& memory_;
  KeyMatches matches_;
};

}  // namespace

Result<ColdRows> ReadCold(const LookupPlan& plan, FileLoader& loader, const ServedFile& file,
                          const SoughtKeys& keys, std::span<const uint32_t> wanted,
                          ProbeMemory& memory) {
  Result<ColdRows> read = ColdReader(plan, loader, file, keys, wanted, memory).Read();
  if (!read.ok()) file.reader->Close();  // It may be what failed, as when its credentials expire.
  return read;
}

}  // namespace tarn

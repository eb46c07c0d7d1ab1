#include "table/write/key_placer.h"

#include <absl/container/flat_hash_map.h>
#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>

#include <algorithm>
#include <deque>
#include <optional>

#include "format/binary_row.h"
#include "table/merge/versions.h"
#include "table/read/bucket_reader.h"
#include "table/read/scan.h"
#include "table/write/key_streams.h"
#include "table/write/routing.h"
#include "table/write/row_edit.h"
#include "util/parallel.h"
#include "util/text.h"

namespace tarn {
namespace {

// The partitions that have been met, numbered from 0, and how full their buckets are.
class KnownPartitions {
 public:
  struct Partition {
    std::string name;
    Row values;
    std::vector<int64_t> rows;  // By dynamic bucket.
    size_t filling = 0;
    bool is_written = false;
    bool is_left = false;  // By a key of an overwrite.
  };

  explicit KnownPartitions(const Layout& layout)
      : types_(layout.TypesOf(layout.partition_key)),
        bucket_rows_(layout.options.Number("dynamic-bucket.target-row-num")),
        most_buckets_(layout.options.Number("dynamic-bucket.max-buckets")) {}

  Result<uint32_t> NumberOf(const std::string& name) {
    const auto [entry, added] = numbers_.try_emplace(name, all_.size());
    if (added) {
      ARROW_ASSIGN_OR_RAISE(Row values, DecodeRow(types_, name));
      all_.push_back({name, std::move(values)});
    }
    return entry->second;
  }

  Result<uint32_t> NumberOf(const Row& values) { return NumberOf(EncodeRow(types_, values)); }

  Partition& operator[](uint32_t number) { return all_[number]; }
  const std::deque<Partition>& all() const { return all_; }

  void Count(uint32_t number, size_t bucket, int64_t rows) {
    std::vector<int64_t>& counts = all_[number].rows;
    counts.resize(std::max(counts.size(), bucket + 1));
    counts[bucket] += rows;
  }

  // The first bucket with room, or else the emptiest that is allowed.
  int32_t AssignBucket(uint32_t number) {
    Partition& partition = all_[number];
    const std::vector<int64_t>& rows = partition.rows;
    size_t& filling = partition.filling;
    while (filling < rows.size() && rows[filling] >= bucket_rows_) ++filling;
    size_t bucket = filling;
    if (most_buckets_ > 0 && std::cmp_greater_equal(bucket, most_buckets_)) {
      bucket = std::min_element(rows.begin(), rows.begin() + most_buckets_) - rows.begin();
    }
    Count(number, bucket, 1);
    return static_cast<int32_t>(bucket);
  }

 private:
  const std::vector<Type> types_;
  const int64_t bucket_rows_;
  const int64_t most_buckets_;
  std::deque<Partition> all_;
  absl::flat_hash_map<std::string, uint32_t> numbers_;
};

class KeyPlacer {
 public:
  KeyPlacer(const TableView& view, const Placing& placing)
      : view_(view),
        layout_(*view.layout),
        placing_(placing),
        width_(static_cast<int>(layout_.all_columns.size())),
        moves_(layout_.engine == MergeEngine::kDeduplicate && placing.kind != Placing::kFind),
        delete_removes_row_(DeleteRemovesRow(layout_)),
        replaces_(placing.kind == Placing::kOverwrite || placing.kind == Placing::kTruncate),
        reads_rows_(moves_ && (placing.kind == Placing::kPatch ||
                               layout_.producer == ChangelogProducer::kInput)),
        partitions_(layout_) {}

  Status Run(const SnapshotPtr& snapshot, GroupStream given, const PlacedRows& take) {
    if (placing_.kind != Placing::kTruncate) {
      ARROW_RETURN_NOT_OK(VisitMatchingBuckets(
          view_, snapshot, {}, [&](Bucket bucket) { return AddStored(std::move(bucket)); }));
    }
    while (true) {
      ARROW_ASSIGN_OR_RAISE(given_, given());
      if (given_.ends.empty()) return CheckNoKeyStaysBehind();
      ARROW_RETURN_NOT_OK(NumberGivenPartitions());
      ARROW_RETURN_NOT_OK(FindHomes());
      for (size_t key = 0; key < given_.ends.size(); ++key) ARROW_RETURN_NOT_OK(PlaceSortKey(key));
      ARROW_RETURN_NOT_OK(Flush(take));
    }
  }

 private:
  struct StoredBucket {
    Bucket bucket;
    uint32_t partition;
    KeyRange keys;
  };

  struct Place {
    uint32_t partition = 0;
    int32_t bucket = 0;
  };

  // Where a key has a row.
  struct Home {
    uint32_t key;
    Place place;
    RowRef row;  // Null unless `reads_rows_`.
  };

  Status AddStored(Bucket bucket) {
    ARROW_ASSIGN_OR_RAISE(const uint32_t partition, partitions_.NumberOf(bucket.id.partition));
    ARROW_ASSIGN_OR_RAISE(KeyRange all, KeyRangeOf(layout_, *bucket.files.front()));
    for (const FilePtr& file : bucket.files) {
      ARROW_ASSIGN_OR_RAISE(const KeyRange keys, KeyRangeOf(layout_, *file));
      all = {std::min(all.min, keys.min), std::max(all.max, keys.max)};
      if (layout_.dynamic_buckets() && !replaces_) {
        partitions_.Count(partition, std::max(bucket.id.bucket, 0), file->rows);
      }
    }
    stored_.push_back({std::move(bucket), partition, std::move(all)});
    return Status::OK();
  }

  Status NumberGivenPartitions() {
    given_partitions_.clear();
    for (const BatchPtr& source : given_.sources) {
      RowPartitions rows = PartitionsOf(layout_, ColumnsAt(*source, layout_.partition_key));
      std::vector<uint32_t> numbers;
      for (const std::string& name : rows.distinct) {
        ARROW_ASSIGN_OR_RAISE(numbers.emplace_back(), partitions_.NumberOf(name));
      }
      rows.of_row.resize(source->num_rows());
      for (uint32_t& row : rows.of_row) row = numbers[row];
      given_partitions_.push_back(std::move(rows.of_row));
    }
    return Status::OK();
  }

  Status FindHomes() {
    ARROW_ASSIGN_OR_RAISE(const BatchPtr keys, KeysOfGroups(given_, layout_.sort_key));
    const EncodedKeys encoded = EncodedKeys::Of(keys->columns());
    ARROW_ASSIGN_OR_RAISE(
        const Merger merger,
        Merger::Make(view_.layout, reads_rows_ ? layout_.all_columns : layout_.sort_key));
    std::vector<Merged> found(stored_.size());
    ARROW_RETURN_NOT_OK(
        ParallelFor(*view_.runtime().io_executor, stored_.size(), [&](size_t i) -> Status {
          const KeyRange& range = stored_[i].keys;
          if (encoded.LowerBound(range.min) == encoded.LowerBound(range.max + '\0')) {
            return Status::OK();
          }
          ARROW_ASSIGN_OR_RAISE(auto reader, KeyReader::Make(view_, stored_[i].bucket, merger));
          return reader.FindRows(*keys).Value(&found[i]);
        }));
    homes_.clear();
    for (size_t i = 0; i < found.size(); ++i) {
      if (found[i].keys.empty()) continue;
      const uint32_t source = reads_rows_ ? given_.sources.size() : RowRef::kNowhere;
      if (reads_rows_) ARROW_RETURN_NOT_OK(AddSource(*found[i].rows));
      for (uint32_t row = 0; const uint32_t key : found[i].keys) {
        homes_.push_back(
            {key, {stored_[i].partition, stored_[i].bucket.id.bucket}, {source, row++}});
      }
    }
    std::ranges::stable_sort(homes_, {}, &Home::key);
    next_home_ = 0;
    return Status::OK();
  }

  // Stored rows, in the shape of the given ones. In a patch they have the first of `omitted`.
  Status AddSource(const arrow::RecordBatch& stored) {
    const SchemaPtr schema = given_.sources.front()->schema();
    std::vector<ArrayPtr> columns = ColumnsAt(stored, layout_.all_columns);
    columns.push_back(stored.columns().back());
    if (placing_.kind == Placing::kPatch) {
      ARROW_ASSIGN_OR_RAISE(columns.emplace_back(),
                            arrow::MakeArrayFromScalar(arrow::Int32Scalar(0), stored.num_rows()));
    }
    given_.sources.push_back(arrow::RecordBatch::Make(schema, stored.num_rows(), columns));
    return Status::OK();
  }

  template <typename T>
  T CellOf(RowRef row, int position) const {
    return given_.sources[row.source]->column_data(position)->GetValues<T>(1)[row.row];
  }

  RowKind KindOfRow(RowRef row) const { return CellOf<RowKind>(row, width_); }
  bool Retracts(RowRef row) const { return IsRetraction(KindOfRow(row)); }
  uint32_t PartitionOf(RowRef row) const { return given_partitions_[row.source][row.row]; }

  // Whether two partitions agree in those of their columns that are part of the key.
  bool ShareKeys(uint32_t one, uint32_t other) {
    if (layout_.sort_key.size() == layout_.primary_key.size() || one == other) return true;
    for (size_t part = 0; part < layout_.partition_key.size(); ++part) {
      if (std::ranges::count(layout_.primary_key, layout_.partition_key[part]) == 0) continue;
      if (Compare(partitions_[one].values[part], partitions_[other].values[part]) != 0)
        return false;
    }
    return true;
  }

  // One sort key is several keys if some partition columns are part of the key.
  Status PlaceSortKey(size_t key) {
    const size_t first_home = next_home_;
    while (next_home_ < homes_.size() && homes_[next_home_].key == key) ++next_home_;
    const std::span<const RowRef> versions = VersionsOf(given_, key);
    rows_of_key_.assign(versions.begin(), versions.end());
    std::span homes = std::span(homes_).subspan(first_home, next_home_ - first_home);
    for (std::span rows(rows_of_key_); !rows.empty();) {
      const uint32_t partition = PartitionOf(rows.front());
      const auto other_rows = std::ranges::stable_partition(
          rows, [&](RowRef row) { return ShareKeys(PartitionOf(row), partition); });
      const auto other_homes = std::ranges::stable_partition(
          homes, [&](const Home& home) { return ShareKeys(home.place.partition, partition); });
      ARROW_RETURN_NOT_OK(
          PlaceKey({rows.begin(), other_rows.begin()}, {homes.begin(), other_homes.begin()}));
      rows = other_rows;
      homes = other_homes;
    }
    return Status::OK();
  }

  // `homes` has several only where another engine has left the key in several partitions.
  Status PlaceKey(std::span<const RowRef> rows, std::span<const Home> homes) {
    const bool gives_rows = replaces_ || placing_.kind == Placing::kSync;
    if (gives_rows && delete_removes_row_ && Retracts(rows.back())) return Status::OK();
    if (replaces_) {
      for (const Home& home : std::exchange(homes, {})) {
        partitions_[home.place.partition].is_left = true;
      }
    }
    // Retractions that come first are about the stored row, whatever partition they name.
    const auto retracts = [&](RowRef row) { return Retracts(row); };
    const std::span leading(rows.begin(), std::ranges::find_if_not(rows, retracts));
    const bool only_finds = placing_.kind == Placing::kFind;
    if (only_finds || (delete_removes_row_ && leading.size() == rows.size())) {
      for (const Home& home : homes) AddRows(rows, home.place);
      return Status::OK();
    }
    if (!moves_) {
      AddRows(rows, homes.empty() ? NewPlace(PartitionOf(rows.front())) : homes.front().place);
      return Status::OK();
    }

    ARROW_ASSIGN_OR_RAISE(const uint32_t partition, FinalPartition(rows, homes));
    const auto stays =
        std::ranges::find(homes, partition, [](auto& it) { return it.place.partition; });
    const Place place = stays != homes.end() ? stays->place : NewPlace(partition);
    for (auto home = homes.begin(); home != homes.end(); ++home) {
      if (home == stays) continue;
      if (!delete_removes_row_) {
        return Invalid("a row cannot leave its partition, since the table has ignore-delete=true");
      }
      AddRows(leading, home->place);
      if (!leading.empty()) continue;
      AddRow(home->row.is_null() ? rows.front() : home->row, RowKind::kDelete, home->place);
      values_.back() = home->row;
    }
    if (stays == homes.end()) {
      rows = rows.subspan(leading.size());
      const auto deletes = [&](RowRef row) { return KindOfRow(row) == RowKind::kDelete; };
      if (placing_.kind == Placing::kPatch && !homes.empty() &&
          std::ranges::none_of(leading, deletes)) {
        AddRow(homes.front().row, RowKind::kInsert, place);  // For the patch to build on.
      }
    }
    AddRows(rows, place);
    return Status::OK();
  }

  // The one that the last row names. A patch keeps the values that it does not give.
  Result<uint32_t> FinalPartition(std::span<const RowRef> rows, std::span<const Home> homes) {
    if (placing_.kind != Placing::kPatch) {
      return PartitionOf(
          *std::find_if_not(rows.rbegin(), rows.rend(), [&](RowRef row) { return Retracts(row); }));
    }
    Row values(layout_.partition_key.size());
    if (!homes.empty()) values = partitions_[homes.front().place.partition].values;
    bool is_deleted = homes.empty();
    for (const RowRef row : rows) {
      is_deleted |= KindOfRow(row) == RowKind::kDelete;
      if (Retracts(row)) continue;
      const Columns& omitted = (*placing_.omitted)[CellOf<int32_t>(row, width_ + 1)];
      for (size_t part = 0; part < values.size(); ++part) {
        if (!is_deleted && std::ranges::count(omitted, layout_.partition_key[part]) > 0) continue;
        values[part] = partitions_[PartitionOf(row)].values[part];
      }
      is_deleted = false;
    }
    return partitions_.NumberOf(values);
  }

  Place NewPlace(uint32_t partition) {
    return {partition, layout_.dynamic_buckets() ? partitions_.AssignBucket(partition) : 0};
  }

  void AddRows(std::span<const RowRef> rows, Place place) {
    for (const RowRef row : rows) AddRow(row, KindOfRow(row), place);
  }

  void AddRow(RowRef row, RowKind kind, Place place) {
    placed_.push_back(row);
    values_.push_back(row);
    kinds_.push_back(kind);
    partition_of_placed_.push_back(place.partition);
    if (layout_.dynamic_buckets()) buckets_.push_back(place.bucket);
    partitions_[place.partition].is_written = true;
  }

  Status Flush(const PlacedRows& take) {
    if (placed_.empty()) return Status::OK();
    const SchemaPtr schema = given_.sources.front()->schema();
    std::vector<ArrayPtr> columns(schema->num_fields());
    for (int column = 0; column < schema->num_fields(); ++column) {
      const bool may_lack = column < width_ && layout_.schema.fields[column].type.nullable &&
                            std::ranges::count(layout_.primary_key, column) == 0;
      ARROW_ASSIGN_OR_RAISE(columns[column],
                            GatherColumn(given_.sources, column, may_lack ? values_ : placed_));
    }
    for (size_t part = 0; const int column : layout_.partition_key) {
      std::vector<Value> values;
      values.reserve(placed_.size());
      for (const uint32_t it : partition_of_placed_) values.push_back(partitions_[it].values[part]);
      Type type = layout_.schema.fields[column].type;
      type.nullable = true;
      ARROW_ASSIGN_OR_RAISE(columns[column], ToArray(type, values));
      ++part;
    }
    columns[width_] = KindArray(std::exchange(kinds_, {}));
    const int64_t rows = std::ssize(placed_);
    placed_.clear();
    values_.clear();
    partition_of_placed_.clear();
    return take(arrow::RecordBatch::Make(schema, rows, std::move(columns)),
                std::exchange(buckets_, {}));
  }

  Status CheckNoKeyStaysBehind() const {
    for (const KnownPartitions::Partition& partition : partitions_.all()) {
      if (!partition.is_left || partition.is_written) continue;
      ARROW_ASSIGN_OR_RAISE(const std::string name, layout_.PartitionDirectory(partition.name));
      return Invalid(
          "a key of these rows has a row in the partition {}, which they do not replace; {}",
          Quote(name), moves_ ? "upsert or sync them, which moves it" : "delete that row first");
    }
    return Status::OK();
  }

  const TableView& view_;
  const Layout& layout_;
  const Placing& placing_;
  const int width_;
  const bool moves_;
  const bool delete_removes_row_;
  const bool replaces_;
  const bool reads_rows_;  // A patch needs the values of a row that moves, and so does a changelog.
  KnownPartitions partitions_;
  std::vector<StoredBucket> stored_;

  // For the keys at hand. Stored rows are added to the sources of `given_`.
  VersionGroups given_;
  std::vector<std::vector<uint32_t>> given_partitions_;  // By source and row.
  std::vector<Home> homes_;                              // By key.
  size_t next_home_ = 0;
  std::vector<RowRef> rows_of_key_;

  // For each row to pass on.
  std::vector<RowRef> placed_;
  std::vector<RowRef> values_;  // The same, but null for the delete of a row that was not read.
  std::vector<RowKind> kinds_;
  std::vector<uint32_t> partition_of_placed_;
  std::vector<int32_t> buckets_;
};

}  // namespace

Status PlaceKeys(const TableView& view, const SnapshotPtr& snapshot, const Placing& placing,
                 GroupStream given, const PlacedRows& take) {
  return KeyPlacer(view, placing).Run(snapshot, std::move(given), take);
}

}  // namespace tarn

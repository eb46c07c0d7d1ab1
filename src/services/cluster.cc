#include "services/cluster.h"

#include <arrow/array/builder_binary.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>
#include <map>
#include <utility>

#include "services/append_files.h"
#include "services/upkeep.h"
#include "table/merge/sorter.h"
#include "table/metadata/manifest_order.h"
#include "table/read/bucket_reader.h"
#include "util/packed.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr int kRankBits = 16;
constexpr int64_t kMaxSamples = int64_t{1} << kRankBits;
constexpr size_t kSampledBytes = 64;  // Of a long string.

struct Clustering {
  Columns columns;  // Empty if the table is not clustered.
  bool z_order = false;
  std::string signature;  // Equal for layouts that sort alike, across renames.
};

Result<Clustering> ClusteringOf(const Layout& layout) {
  if (!IsClustered(layout)) return Clustering();
  const Options& options = layout.options;
  const std::vector<std::string> names = options.List("clustering.columns");

  Clustering clustering;
  ARROW_ASSIGN_OR_RAISE(clustering.columns, At("clustering.columns", layout.Resolve(names)));
  const std::string& curve = options.Text("clustering.strategy");
  if (curve != "auto" && curve != "order" && curve != "zorder") {
    return Unsupported("clustering.strategy={} is not supported: use order or zorder", curve);
  }
  clustering.z_order = curve != "order" && names.size() > 1;
  clustering.signature = clustering.z_order ? "zorder" : "order";
  for (const Field& field : layout.FieldsOf(clustering.columns)) {
    if (field.type.is_nested()) {
      return Invalid("clustering.columns: {} is nested and has no order", Quote(field.name));
    }
    clustering.signature += Format(" {}", field.id);
  }
  return clustering;
}

std::string Sampled(const arrow::Array& column, int64_t row) {
  std::string bytes;
  AppendOrdered(ValueAt(column, row), bytes);
  bytes.resize(std::min(bytes.size(), kSampledBytes));
  return bytes;
}

// Interleaves the bits of each value's rank within its column. Ranks, unlike raw bits, give every
// column an equal share of the curve, whatever its type, range or skew.
class ZOrder {
 public:
  static Result<ZOrder> Sample(const TableView& view, const Bucket& bucket,
                               const Columns& columns) {
    int64_t rows = 0;
    for (const FilePtr& file : bucket.files) rows += file->rows;
    const int64_t stride = (rows / kMaxSamples) + 1;
    const auto random = Random::Seeded(rows);  // A fixed stride could fall in with a period.
    ZOrder order;
    order.samples_.resize(columns.size());
    int64_t next = 0;
    ARROW_ASSIGN_OR_RAISE(BatchStream input, ReadBucket(view, bucket, columns));
    ARROW_RETURN_NOT_OK(ForEachBatch(input, [&](const BatchPtr& batch) {
      for (; next < batch->num_rows();
           next += 1 + static_cast<int64_t>(random->Next() % ((2 * stride) - 1))) {
        for (int i = 0; i < batch->num_columns(); ++i) {
          order.samples_[i].push_back(Sampled(*batch->column(i), next));
        }
      }
      next -= batch->num_rows();
      return Status::OK();
    }));
    for (auto& samples : order.samples_) std::ranges::sort(samples);
    return order;
  }

  void AppendKey(std::span<const ArrayPtr> columns, int64_t row, std::string& key) const {
    const size_t start = key.size();
    key.append(columns.size() * kRankBits / 8, '\0');
    for (size_t column = 0; column < columns.size(); ++column) {
      const std::vector<std::string>& samples = samples_[column];
      const size_t below =
          std::ranges::lower_bound(samples, Sampled(*columns[column], row)) - samples.begin();
      const size_t rank = std::min<size_t>(
          (below << kRankBits) / std::max<size_t>(samples.size(), 1), kMaxSamples - 1);
      for (size_t bit = 0; bit < kRankBits; ++bit) {
        if (((rank >> (kRankBits - 1 - bit)) & 1) == 0) continue;
        const size_t place = (bit * columns.size()) + column;
        char& byte = key[start + (place / 8)];
        byte = static_cast<char>(byte | (0x80 >> (place % 8)));
      }
    }
  }

 private:
  std::vector<std::vector<std::string>> samples_;  // For each column, sorted.
};

// `z_order` is null for plain order.
Result<ArrayPtr> SortKeys(const arrow::RecordBatch& batch, const Columns& positions,
                          const ZOrder* z_order) {
  std::vector<ArrayPtr> columns;
  for (const int position : positions) columns.push_back(batch.column(position));
  arrow::BinaryBuilder keys;
  std::string key;
  for (int64_t row = 0; row < batch.num_rows(); ++row) {
    key.clear();
    if (z_order != nullptr) {
      z_order->AppendKey(columns, row, key);
    } else {
      for (const ArrayPtr& column : columns) AppendOrdered(ValueAt(*column, row), key);
    }
    ARROW_RETURN_NOT_OK(keys.Append(key));
  }
  return keys.Finish();
}

class ClusterStrategy final : public Strategy {
 public:
  ClusterStrategy(const TableView& view, Clustering clustering, bool everything)
      : Strategy(view), clustering_(std::move(clustering)), everything_(everything) {}

  std::string Fingerprint() const override { return clustering_.signature; }

  Result<Verdict> Examine(std::span<const Bucket> partition, int64_t /*now_ms*/) const override {
    Verdict verdict;
    for (const Bucket& bucket : partition) {
      ARROW_ASSIGN_OR_RAISE(const Levels levels, LevelsOf(bucket));
      if (levels.contains(0) || (everything_ && levels.size() > 1)) {
        verdict.work.push_back(Choose(bucket, levels));
      }
    }
    return verdict;
  }

  Result<Changes> Execute(const Attempt& /*attempt*/, const Work& work) const override {
    const Bucket& bucket = work.buckets.front();
    const Layout& layout = *view().layout;
    std::optional<ZOrder> z_order;
    if (clustering_.z_order) {
      ARROW_ASSIGN_OR_RAISE(z_order, ZOrder::Sample(view(), bucket, clustering_.columns));
    }
    const int key = layout.arrow_schema->num_fields();
    const auto key_field = arrow::field("_SORT_KEY", arrow::binary(), /*nullable=*/false);
    ARROW_ASSIGN_OR_RAISE(SchemaPtr schema, layout.arrow_schema->AddField(key, key_field));
    Sorter sorter(std::move(schema), {key}, layout.options.Number("write-buffer-size"),
                  view().runtime());

    ARROW_ASSIGN_OR_RAISE(BatchStream input, ReadBucket(view(), bucket, layout.all_columns));
    ARROW_RETURN_NOT_OK(ForEachBatch(input, [&](const BatchPtr& batch) -> Status {
      constexpr uint32_t kOnlyGroup = 0;
      ARROW_ASSIGN_OR_RAISE(const ArrayPtr keys,
                            SortKeys(*batch, clustering_.columns, z_order ? &*z_order : nullptr));
      ARROW_ASSIGN_OR_RAISE(BatchPtr keyed, batch->AddColumn(key, key_field, keys));
      return sorter.Add(std::move(keyed), {&kOnlyGroup, 1});
    }));
    ARROW_RETURN_NOT_OK(sorter.Finish());
    return ReplaceAppendFiles(view(), bucket, static_cast<int32_t>(Unpacker(work.detail).Int()),
                              MapStream(sorter.Sorted(0), [key](const BatchPtr& batch) {
                                return batch->RemoveColumn(key);
                              }));
  }

 private:
  using Levels = std::map<int32_t, std::vector<FilePtr>>;

  // A file that was sorted under other options counts as new.
  Result<Levels> LevelsOf(const Bucket& bucket) const {
    Levels levels;
    std::map<int64_t, bool> sorts_alike = {{view().layout->schema.id, true}};
    for (const FilePtr& file : bucket.files) {
      if (!CanRewrite(bucket, *file)) continue;
      if (file->level > 0 && !sorts_alike.contains(file->schema_id)) {
        ARROW_ASSIGN_OR_RAISE(const LayoutPtr then, view().store->LayoutOf(file->schema_id));
        const Result<Clustering> clustering = ClusteringOf(*then);
        sorts_alike[file->schema_id] =
            clustering.ok() && clustering->signature == clustering_.signature;
      }
      levels[file->level > 0 && sorts_alike[file->schema_id] ? file->level : 0].push_back(file);
    }
    return levels;
  }

  Work Choose(const Bucket& bucket, const Levels& levels) const {
    std::vector<FilePtr> files;
    int32_t output_level = std::max(view().layout->top_level, 1);
    for (const auto& [level, run] : levels) {
      if (!everything_ && level > 1 && TotalBytes(run) > TotalBytes(files)) {
        output_level = level - 1;
        break;
      }
      files.insert(files.end(), run.begin(), run.end());
    }
    Work work = WorkOnFiles(bucket, files);
    PackInt(output_level, work.detail);
    work.reason = Format("{} by {} into level {}", clustering_.z_order ? "Z-order" : "sort",
                         JoinNames(view().layout->NamesOf(clustering_.columns)), output_level);
    return work;
  }

  const Clustering clustering_;
  const bool everything_;
};

}  // namespace

bool IsClustered(const Layout& layout) {
  return !layout.keyed() && layout.options.Has("clustering.columns") &&
         !layout.options.List("clustering.columns").empty();
}

Result<std::unique_ptr<Strategy>> MakeClusterStrategy(const TableView& view, bool everything) {
  ARROW_ASSIGN_OR_RAISE(Clustering clustering, ClusteringOf(*view.layout));
  if (clustering.columns.empty()) return std::unique_ptr<Strategy>();
  return std::make_unique<ClusterStrategy>(view, std::move(clustering), everything);
}

Status CheckClusteringOptions(const Layout& layout) {
  if (layout.keyed() && layout.options.Has("clustering.columns")) {
    return Invalid("clustering.columns is for append tables: a keyed table is sorted by its key");
  }
  return ClusteringOf(layout).status();
}

}  // namespace tarn

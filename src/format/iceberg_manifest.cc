#include "format/iceberg_manifest.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>

#include <algorithm>

#include "format/avro_file.h"
#include "format/binary_row.h"
#include "format/bytes.h"
#include "format/cast_text.h"
#include "format/index_file.h"
#include "format/json.h"
#include "util/packed.h"

namespace tarn::iceberg {
namespace {

// Its body is the checksum of the records, and then what their file's kind says about each.
constexpr RecordFormat kIndexFormat{"tarn iceberg index", 1};
constexpr const char* kIndexKey = "tarn.index";
constexpr int64_t kExisting = 0;
constexpr int64_t kAdded = 1;

// The schemas, whose field ids are the specification's. Records are written in this order.

Json Required(const std::string& name, int id, Json type) {
  return {{"name", name}, {"type", std::move(type)}, {"field-id", id}};
}

Json Optional(const std::string& name, int id, Json type) {
  Json field = Required(name, id, Json::array({"null", std::move(type)}));
  field["default"] = nullptr;
  return field;
}

Json RecordType(const std::string& name, Json fields) {
  return {{"type", "record"}, {"name", name}, {"fields", std::move(fields)}};
}

Json MapByFieldId(int key_id, const char* value_type) {
  const Json pair = RecordType(
      Format("k{}_v{}", key_id, key_id + 1),
      Json::array({Required("key", key_id, "int"), Required("value", key_id + 1, value_type)}));
  return {{"type", "array"}, {"logicalType", "map"}, {"items", pair}};
}

// Avro's names are letters, digits and underscores. Readers go by the id.
std::string AvroNameOf(const PartitionField& field) {
  const std::string& name = field.column.name;
  const auto is_plain = [](char c) { return c == '_' || absl::ascii_isalnum(c); };
  const bool is_valid = std::ranges::all_of(name, is_plain) && !absl::ascii_isdigit(name[0]);
  return is_valid ? name : Format("_partition_{}", field.id);
}

Json AvroTypeOf(const Type& type) {
  if (type.id == TypeId::kDate) return {{"type", "int"}, {"logicalType", "date"}};
  if (type.id == TypeId::kBoolean) return "boolean";
  if (type.id == TypeId::kBigInt) return "long";
  return IsText(type) ? "string" : "int";
}

std::string EntrySchema(std::span<const PartitionField> partition_fields) {
  Json partition = Json::array();
  for (const PartitionField& field : partition_fields) {
    partition.push_back(Optional(AvroNameOf(field), field.id, AvroTypeOf(field.column.type)));
  }
  const Json file = Json::array({
      Required("content", 134, "int"),
      Required("file_path", 100, "string"),
      Required("file_format", 101, "string"),
      Required("partition", 102, RecordType("r102", partition)),
      Required("record_count", 103, "long"),
      Required("file_size_in_bytes", 104, "long"),
      Optional("value_counts", 109, MapByFieldId(119, "long")),
      Optional("null_value_counts", 110, MapByFieldId(121, "long")),
      Optional("nan_value_counts", 137, MapByFieldId(138, "long")),
      Optional("lower_bounds", 125, MapByFieldId(126, "bytes")),
      Optional("upper_bounds", 128, MapByFieldId(129, "bytes")),
      Optional("first_row_id", 142, "long"),
      Optional("referenced_data_file", 143, "string"),
      Optional("content_offset", 144, "long"),
      Optional("content_size_in_bytes", 145, "long"),
  });
  return CompactJson(
      RecordType("manifest_entry", Json::array({
                                       Required("status", 0, "int"),
                                       Optional("snapshot_id", 1, "long"),
                                       Optional("sequence_number", 3, "long"),
                                       Optional("file_sequence_number", 4, "long"),
                                       Required("data_file", 2, RecordType("r2", file)),
                                   })));
}

std::string ListSchema() {
  const Json summary = Json::array({
      Required("contains_null", 509, "boolean"),
      Optional("contains_nan", 518, "boolean"),
      Optional("lower_bound", 510, "bytes"),
      Optional("upper_bound", 511, "bytes"),
  });
  const Json summaries{
      {"type", "array"}, {"items", RecordType("r508", summary)}, {"element-id", 508}};
  const Json fields = Json::array({
      Required("manifest_path", 500, "string"),
      Required("manifest_length", 501, "long"),
      Required("partition_spec_id", 502, "int"),
      Required("content", 517, "int"),
      Required("sequence_number", 515, "long"),
      Required("min_sequence_number", 516, "long"),
      Required("added_snapshot_id", 503, "long"),
      Required("added_files_count", 504, "int"),
      Required("existing_files_count", 505, "int"),
      Required("deleted_files_count", 506, "int"),
      Required("added_rows_count", 512, "long"),
      Required("existing_rows_count", 513, "long"),
      Required("deleted_rows_count", 514, "long"),
      Optional("partitions", 507, summaries),
      Optional("first_row_id", 520, "long"),
  });
  return CompactJson(RecordType("manifest_file", fields));
}

// Values of optional fields. A boolean's byte is 0 or 1, and a union's branch is a long.

void AppendNulls(size_t count, std::string& out) { out.append(count, '\0'); }

void AppendSome(int64_t number, std::string& out) {
  AppendAvroLong(1, out);
  AppendAvroLong(number, out);
}

void AppendSome(std::string_view bytes, std::string& out) {
  AppendAvroLong(1, out);
  AppendAvroBytes(bytes, out);
}

void AppendPartitionValue(const Type& type, const Value& value, std::string& out) {
  if (IsNull(value)) {
    AppendNulls(1, out);
  } else if (type.id == TypeId::kBoolean) {
    AppendAvroLong(1, out);
    out += EncodeBound(type, value);
  } else if (IsText(type)) {
    AppendSome(std::get<std::string>(value), out);
  } else {
    AppendSome(std::get<int64_t>(value), out);
  }
}

// An optional array or map that is there.
class AvroItems {
 public:
  // Where the next item's bytes go.
  std::string& Add() {
    ++count_;
    return bytes_;
  }

  std::string& AddKey(int32_t field_id) {
    AppendAvroLong(field_id, Add());
    return bytes_;
  }

  void AppendTo(std::string& out) const {
    AppendAvroLong(1, out);
    if (count_ > 0) AppendAvroLong(count_, out);
    out += bytes_;
    AppendAvroLong(0, out);
  }

 private:
  int64_t count_ = 0;
  std::string bytes_;
};

void AppendMetrics(const DataFileFacts& file, int64_t rows, std::string& out) {
  AvroItems values;
  AvroItems nulls;
  AvroItems nans;
  AvroItems lower;
  AvroItems upper;
  for (size_t i = 0; i < file.columns.size(); ++i) {
    const Field& column = file.columns[i];
    const ColumnStats& stats = file.stats[i];
    if (column.type.is_nested()) continue;
    AppendAvroLong(rows, values.AddKey(column.id));
    if (stats.null_count >= 0) AppendAvroLong(stats.null_count, nulls.AddKey(column.id));
    // NaN is the greatest value here, and no bound in Iceberg.
    const auto* greatest = std::get_if<double>(&stats.max);
    if (IsNull(stats.min) || IsNull(stats.max) || (greatest != nullptr && std::isnan(*greatest))) {
      continue;
    }
    if (greatest != nullptr) AppendAvroLong(0, nans.AddKey(column.id));
    AppendAvroBytes(EncodeBound(column.type, stats.min), lower.AddKey(column.id));
    AppendAvroBytes(EncodeBound(column.type, stats.max), upper.AddKey(column.id));
  }
  for (const AvroItems* map : {&values, &nulls, &nans, &lower, &upper}) map->AppendTo(out);
}

Result<std::string> EncodeIndexed(AvroBlockFile file, std::string_view index) {
  std::string body;
  PackInt(static_cast<int64_t>(Checksum(file.records)), body);
  body += index;
  file.metadata["format-version"] = "3";
  file.metadata[kIndexKey] = absl::Base64Escape(kIndexFormat.Wrap(body));
  return EncodeAvroBlockFile(file);
}

// Calls `read` for each record, with its part of the index next in line.
template <typename Item>
Result<std::vector<Item>> DecodeIndexed(std::string_view bytes,
                                        void (*read)(Unpacker&, AvroReader&, Item&)) {
  ARROW_ASSIGN_OR_RAISE(AvroBlockFile file, DecodeAvroBlockFile(bytes));
  std::string wrapped;
  if (!absl::Base64Unescape(file.metadata[kIndexKey], &wrapped))
    return Corrupt("its index is damaged");
  ARROW_ASSIGN_OR_RAISE(const std::string_view body, kIndexFormat.Unwrap(wrapped));
  Unpacker index(body);
  if (index.Int() != static_cast<int64_t>(Checksum(file.records))) {
    return Corrupt("it fails its checksum");
  }
  AvroReader records(file.records);
  std::vector<Item> items;
  while (index.more()) read(index, records, items.emplace_back());
  if (!index.ok() || !records.ok()) return Corrupt("its index does not fit its records");
  return items;
}

void ReadEntry(Unpacker& index, AvroReader& records, Entry& entry) {
  entry.key = index.Bytes();
  entry.partition = index.Bytes();
  entry.rows = index.Int();
  records.Long();  // The status.
  for (int i = 0; i < 3; ++i) {
    records.Long();
    entry.snapshot = records.Long();
  }
  entry.record = records.Fixed(index.Int());
  AvroReader file(entry.record);
  file.Long();  // The content.
  entry.path = file.Bytes();
}

void ReadManifestFile(Unpacker& index, AvroReader& records, ManifestFile& file) {
  file.first_key = index.Bytes();
  file.content = index.Int() == 0 ? Content::kData : Content::kDeletes;
  file.files = index.Int();
  file.rows = index.Int();
  file.record = records.Fixed(index.Int());
  file.path = AvroReader(file.record).Bytes();
}

}  // namespace

Result<PuffinFile> EncodePuffin(const std::string& data_path, const DeletionVector& vector) {
  constexpr std::string_view kPuffinMagic = "PFA1";
  constexpr int32_t kRowPositionFieldId = 2147483645;
  // Paimon frames a 64-bit vector as Iceberg does, after one byte that names its file's version.
  ARROW_ASSIGN_OR_RAISE(const EncodedDeletionVectors framed,
                        EncodeDeletionVectors({{data_path, &vector}}, /*bitmap64=*/true));
  const Blob blob{data_path, std::ssize(kPuffinMagic), std::ssize(framed.bytes) - 1,
                  static_cast<int64_t>(vector.rows.cardinality())};
  PuffinFile file{std::string(kPuffinMagic) + framed.bytes.substr(1), blob};
  const Json properties{{"referenced-data-file", data_path},
                        {"cardinality", std::to_string(blob.deleted_rows)}};
  const Json described{{"type", "deletion-vector-v1"},
                       {"fields", Json::array({kRowPositionFieldId})},
                       {"snapshot-id", -1},
                       {"sequence-number", -1},
                       {"offset", blob.offset},
                       {"length", blob.length},
                       {"properties", properties}};
  const std::string footer =
      CompactJson({{"blobs", Json::array({described})}, {"properties", {{"created-by", "Tarn"}}}});
  file.bytes += kPuffinMagic;
  file.bytes += footer;
  AppendLittle(static_cast<int32_t>(footer.size()), file.bytes);
  AppendLittle(int32_t{0}, file.bytes);  // Flags: the footer is not compressed.
  file.bytes += kPuffinMagic;
  return file;
}

ManifestEncoder::ManifestEncoder(const TableSchema& schema, int64_t snapshot, int64_t first_row_id)
    : snapshot_(snapshot),
      first_row_id_(first_row_id),
      schema_id_(schema.id),
      partition_fields_(PartitionFieldsOf(schema)),
      table_schema_(SchemaJson(schema)),
      entry_schema_(EntrySchema(partition_fields_)) {
  for (const std::string& name : schema.partition_keys) {
    partition_types_.push_back(schema.fields[schema.Find(name)].type);
  }
}

Status ManifestEncoder::AppendFileHead(Content content, const Entry& entry, int64_t bytes,
                                       std::string& out) const {
  AppendAvroLong(static_cast<int64_t>(content), out);
  AppendAvroBytes(entry.path, out);
  AppendAvroBytes(content == Content::kData ? "PARQUET" : "PUFFIN", out);
  ARROW_ASSIGN_OR_RAISE(const Row values, DecodeRow(partition_types_, entry.partition));
  for (const PartitionField& field : partition_fields_) {
    AppendPartitionValue(field.column.type, values[field.position], out);
  }
  AppendAvroLong(entry.rows, out);
  AppendAvroLong(bytes, out);
  return Status::OK();
}

Status ManifestEncoder::DescribeDataFile(const DataFileFacts& file, Entry& entry) const {
  ARROW_RETURN_NOT_OK(AppendFileHead(Content::kData, entry, file.bytes, entry.record));
  AppendMetrics(file, entry.rows, entry.record);
  AppendSome(file.first_row_id, entry.record);
  AppendNulls(3, entry.record);
  return Status::OK();
}

Status ManifestEncoder::DescribeVector(const Blob& blob, int64_t file_bytes, Entry& entry) const {
  constexpr int32_t kFilePathFieldId = 2147483546;
  std::string& out = entry.record;
  ARROW_RETURN_NOT_OK(AppendFileHead(Content::kDeletes, entry, file_bytes, out));
  AppendNulls(3, out);
  // pyiceberg finds a vector's data file by these bounds, and else tries it on the whole partition.
  AvroItems bound;
  AppendAvroBytes(blob.data_path, bound.AddKey(kFilePathFieldId));
  bound.AppendTo(out);
  bound.AppendTo(out);
  AppendNulls(1, out);
  AppendSome(blob.data_path, out);
  AppendSome(blob.offset, out);
  AppendSome(blob.length, out);
  return Status::OK();
}

Status ManifestEncoder::AppendPartitionSummaries(std::span<const Entry> entries,
                                                 std::string& out) const {
  std::vector<ColumnStats> ranges(partition_fields_.size(), {.null_count = 0});
  for (size_t i = 0; i < entries.size() && !ranges.empty(); ++i) {
    if (i > 0 && entries[i].partition == entries[i - 1].partition) continue;
    ARROW_ASSIGN_OR_RAISE(const Row values, DecodeRow(partition_types_, entries[i].partition));
    for (size_t field = 0; field < ranges.size(); ++field) {
      const Value& value = values[partition_fields_[field].position];
      ColumnStats& range = ranges[field];
      if (IsNull(value)) {
        ++range.null_count;
        continue;
      }
      if (IsNull(range.min) || Compare(value, range.min) < 0) range.min = value;
      if (Compare(value, range.max) > 0) range.max = value;
    }
  }
  AvroItems summaries;
  for (size_t field = 0; field < ranges.size(); ++field) {
    std::string& summary = summaries.Add();
    summary += static_cast<char>(ranges[field].null_count > 0);
    AppendSome(0, summary);  // No NaN.
    for (const Value* bound : {&ranges[field].min, &ranges[field].max}) {
      if (IsNull(*bound)) {
        AppendNulls(1, summary);
      } else {
        AppendSome(EncodeBound(partition_fields_[field].column.type, *bound), summary);
      }
    }
  }
  summaries.AppendTo(out);
  return Status::OK();
}

Result<std::string> ManifestEncoder::EncodeManifest(std::span<const Entry> entries,
                                                    ManifestFile& file) const {
  AvroBlockFile avro{.metadata = {{"avro.schema", entry_schema_},
                                  {"schema", table_schema_},
                                  {"schema-id", std::to_string(schema_id_)},
                                  {"partition-spec", PartitionFieldsJson(partition_fields_)},
                                  {"partition-spec-id", "0"},
                                  {"content", file.content == Content::kData ? "data" : "deletes"}},
                     .count = std::ssize(entries)};
  std::string index;
  int64_t added_files = 0;
  int64_t added_rows = 0;
  int64_t oldest = snapshot_;
  for (const Entry& entry : entries) {
    const bool is_added = entry.snapshot == snapshot_;
    AppendAvroLong(is_added ? kAdded : kExisting, avro.records);
    for (int i = 0; i < 3; ++i) AppendSome(entry.snapshot, avro.records);
    avro.records += entry.record;
    PackBytes(entry.key, index);
    PackBytes(entry.partition, index);
    PackInt(entry.rows, index);
    PackInt(std::ssize(entry.record), index);
    added_files += is_added ? 1 : 0;
    added_rows += is_added ? entry.rows : 0;
    file.rows += entry.rows;
    oldest = std::min(oldest, entry.snapshot);
  }
  file.first_key = entries.front().key;
  file.files = avro.count;
  ARROW_ASSIGN_OR_RAISE(std::string bytes, EncodeIndexed(std::move(avro), index));

  AppendAvroBytes(file.path, file.record);
  for (const int64_t number : std::initializer_list<int64_t>{
           std::ssize(bytes), 0, static_cast<int64_t>(file.content), snapshot_, oldest, snapshot_,
           added_files, file.files - added_files, 0, added_rows, file.rows - added_rows, 0}) {
    AppendAvroLong(number, file.record);
  }
  ARROW_RETURN_NOT_OK(AppendPartitionSummaries(entries, file.record));
  if (file.content == Content::kData) {
    AppendSome(first_row_id_, file.record);  // No entry inherits it: each has its own.
  } else {
    AppendNulls(1, file.record);
  }
  return bytes;
}

Result<std::string> ManifestEncoder::EncodeList(std::span<const ManifestFile> manifests) const {
  static const auto& schema = *new std::string(ListSchema());
  AvroBlockFile avro{.metadata = {{"avro.schema", schema},
                                  {"snapshot-id", std::to_string(snapshot_)},
                                  {"sequence-number", std::to_string(snapshot_)},
                                  {"first-row-id", std::to_string(first_row_id_)}},
                     .count = std::ssize(manifests)};
  std::string index;
  for (const ManifestFile& file : manifests) {
    avro.records += file.record;
    PackBytes(file.first_key, index);
    PackInt(static_cast<int64_t>(file.content), index);
    PackInt(file.files, index);
    PackInt(file.rows, index);
    PackInt(std::ssize(file.record), index);
  }
  return EncodeIndexed(std::move(avro), index);
}

Result<std::vector<Entry>> DecodeEntries(std::string_view manifest) {
  return DecodeIndexed(manifest, ReadEntry);
}

Result<std::vector<ManifestFile>> DecodeList(std::string_view list) {
  return DecodeIndexed(list, ReadManifestFile);
}

}  // namespace tarn::iceberg

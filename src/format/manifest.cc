#include "format/manifest.h"

#include <algorithm>

#include "format/avro_file.h"
#include "format/avro_orc.h"
#include "format/avro_record.h"
#include "util/text.h"

namespace tarn {
namespace avro {
namespace {

constexpr const char* kOtherVersion = "an entry's _VERSION is one that Tarn cannot read";

template <typename Record, int64_t Number>
Member<Record> Version() {
  return {Named("_VERSION", Int()),
          [](AvroReader& reader, const AvroType&, Record&) {
            if (reader.Long() != Number) reader.Fail(kOtherVersion);
          },
          [](const Record&, const AvroType&, std::string& out) { AppendAvroLong(Number, out); }};
}

// An index manifest is rewritten whole, so it holds nothing but ADD entries.
Member<IndexFileMeta> IndexKind() {
  return {Named("_KIND", TinyInt()),
          [](AvroReader& reader, const AvroType&, IndexFileMeta&) {
            if (reader.Long() != 0) reader.Fail("an index manifest holds a DELETE entry");
          },
          [](const IndexFileMeta&, const AvroType&, std::string& out) { AppendAvroLong(0, out); }};
}

// Noticed when read, and always written as null.
Member<IndexFileMeta> GlobalIndex() {
  AvroType type{.kind = AvroType::kRecord,
                .children = {
                    Named("_ROW_RANGE_START", Long()),
                    Named("_ROW_RANGE_END", Long()),
                    Named("_INDEX_FIELD_ID", Int()),
                    Named("_EXTRA_FIELD_IDS", Optional(Array(Int()))),
                    Named("_INDEX_META", Optional(Bytes())),
                    Named("_SOURCE_META", Optional(Bytes())),
                }};
  return {Named("_GLOBAL_INDEX", Optional(std::move(type))),
          [](AvroReader& reader, const AvroType& stored, IndexFileMeta& file) {
            SkipAvroValue(reader, stored);
            file.is_global = true;
          },
          [](const IndexFileMeta&, const AvroType&, std::string& out) { AppendAvroLong(0, out); }};
}

}  // namespace

// Names, types and order are Java's. The tables are never destroyed, since a background thread may
// still read a manifest while the process exits.

template <>
const std::vector<Member<StoredStats>>& MembersOf() {
  using T = StoredStats;
  static const auto& members = *new std::vector{
      Bind<&T::min_values>("_MIN_VALUES", Bytes()),
      Bind<&T::max_values>("_MAX_VALUES", Bytes()),
      Bind<&T::null_counts>("_NULL_COUNTS", Optional(Array(Optional(Long())))),
  };
  return members;
}

template <>
const std::vector<Member<DataFileMeta>>& MembersOf() {
  using T = DataFileMeta;
  static const auto& members = *new std::vector{
      Bind<&T::name>("_FILE_NAME", String()),
      Bind<&T::size>("_FILE_SIZE", Long()),
      Bind<&T::rows>("_ROW_COUNT", Long()),
      Bind<&T::min_key>("_MIN_KEY", Bytes()),
      Bind<&T::max_key>("_MAX_KEY", Bytes()),
      Bind<&T::key_stats>("_KEY_STATS", RecordOf<StoredStats>()),
      Bind<&T::value_stats>("_VALUE_STATS", RecordOf<StoredStats>()),
      Bind<&T::min_sequence>("_MIN_SEQUENCE_NUMBER", Long()),
      Bind<&T::max_sequence>("_MAX_SEQUENCE_NUMBER", Long()),
      Bind<&T::schema_id>("_SCHEMA_ID", Long()),
      Bind<&T::level>("_LEVEL", Int()),
      Bind<&T::extra_files>("_EXTRA_FILES", Array(String())),
      Bind<&T::creation_time_ms>("_CREATION_TIME", Optional(TimestampMillis())),
      Bind<&T::delete_rows>("_DELETE_ROW_COUNT", Optional(Long())),
      Bind<&T::embedded_index>("_EMBEDDED_FILE_INDEX", Optional(Bytes())),
      Bind<&T::source>("_FILE_SOURCE", Optional(TinyInt())),
      Bind<&T::value_stats_columns>("_VALUE_STATS_COLS", Optional(Array(String()))),
      Bind<&T::external_path>("_EXTERNAL_PATH", Optional(String())),
      Bind<&T::first_row_id>("_FIRST_ROW_ID", Optional(Long())),
      Bind<&T::write_columns>("_WRITE_COLS", Optional(Array(String()))),
  };
  return members;
}

template <>
const std::vector<Member<ManifestEntry>>& MembersOf() {
  using T = ManifestEntry;
  static const auto& members = *new std::vector{
      Version<T, 2>(),
      Bind<&T::kind>("_KIND", TinyInt()),
      Bind<&T::bucket, &BucketId::partition>("_PARTITION", Bytes()),
      Bind<&T::bucket, &BucketId::bucket>("_BUCKET", Int()),
      Bind<&T::total_buckets>("_TOTAL_BUCKETS", Int()),
      Bind<&T::file>("_FILE", RecordOf<DataFileMeta>()),
  };
  return members;
}

template <>
const std::vector<Member<ManifestMeta>>& MembersOf() {
  using T = ManifestMeta;
  static const auto& members = *new std::vector{
      Version<T, 2>(),
      Bind<&T::name>("_FILE_NAME", String()),
      Bind<&T::size>("_FILE_SIZE", Long()),
      Bind<&T::added_files>("_NUM_ADDED_FILES", Long()),
      Bind<&T::deleted_files>("_NUM_DELETED_FILES", Long()),
      Bind<&T::partition_stats>("_PARTITION_STATS", RecordOf<StoredStats>()),
      Bind<&T::schema_id>("_SCHEMA_ID", Long()),
      Bind<&T::min_bucket>("_MIN_BUCKET", Optional(Int())),
      Bind<&T::max_bucket>("_MAX_BUCKET", Optional(Int())),
      Bind<&T::min_level>("_MIN_LEVEL", Optional(Int())),
      Bind<&T::max_level>("_MAX_LEVEL", Optional(Int())),
      Bind<&T::min_row_id>("_MIN_ROW_ID", Optional(Long())),
      Bind<&T::max_row_id>("_MAX_ROW_ID", Optional(Long())),
  };
  return members;
}

template <>
const std::vector<Member<DeletionRange>>& MembersOf() {
  using T = DeletionRange;
  static const auto& members = *new std::vector{
      Bind<&T::data_file>("f0", String()),
      Bind<&T::offset>("f1", Int()),
      Bind<&T::length>("f2", Int()),
      Bind<&T::cardinality>("_CARDINALITY", Optional(Long())),
  };
  return members;
}

namespace {

// Java writes files that have no vectors left, and fails on them if their list turns into null.
Member<IndexFileMeta> DeletionRanges() {
  Member<IndexFileMeta> member = Bind<&IndexFileMeta::deletion_ranges>(
      "_DELETIONS_VECTORS_RANGES", Optional(Array(Optional(RecordOf<DeletionRange>()))));
  member.write = [](const IndexFileMeta& file, const AvroType& type, std::string& out) {
    const bool present = file.type == kDeletionIndex || !file.deletion_ranges.empty();
    AppendAvroLong(present ? 1 : 0, out);
    if (present) Codec<std::vector<DeletionRange>>::Write(file.deletion_ranges, type, out);
  };
  return member;
}

}  // namespace

template <>
const std::vector<Member<IndexFileMeta>>& MembersOf() {
  using T = IndexFileMeta;
  static const auto& members = *new std::vector{
      Version<T, 1>(),
      IndexKind(),
      Bind<&T::bucket, &BucketId::partition>("_PARTITION", Bytes()),
      Bind<&T::bucket, &BucketId::bucket>("_BUCKET", Int()),
      Bind<&T::type>("_INDEX_TYPE", String()),
      Bind<&T::name>("_FILE_NAME", String()),
      Bind<&T::size>("_FILE_SIZE", Long()),
      Bind<&T::rows>("_ROW_COUNT", Long()),
      DeletionRanges(),
      Bind<&T::external_path>("_EXTERNAL_PATH", Optional(String())),
      GlobalIndex(),
  };
  return members;
}

}  // namespace avro

namespace {

template <typename Record>
const AvroFileFormat& FormatOf() {
  static const auto& format = *new AvroFileFormat(avro::RecordOf<Record>());
  return format;
}

template <typename Item>
Status ReadItem(AvroReader& reader, const AvroType& stored, Item& item) {
  if (ReadPresence(reader, stored)) avro::Codec<Item>::Read(reader, stored, item);
  if (reader.ok()) return Status::OK();
  if (reader.problem() == avro::kOtherVersion) return Unsupported("{}", reader.problem());
  return Corrupt("an entry is damaged: {}", reader.problem());
}

// `Item` is the record or a pointer to it.
template <typename Record, typename Item = Record>
Result<std::vector<Item>> Decode(std::string_view bytes) {
  std::vector<Item> items;
  ARROW_RETURN_NOT_OK(FormatOf<Record>().Read(bytes, [&](AvroReader& reader, const AvroType& type) {
    return ReadItem(reader, type, items.emplace_back());
  }));
  return items;
}

template <typename Record, typename Item>
Result<std::string> Encode(std::span<const Item> items, ManifestFormat format) {
  const AvroFileFormat& avro = FormatOf<Record>();
  const auto append = [&](size_t i, std::string& out) {
    avro::Codec<Item>::Write(items[i], avro.record(), out);
  };
  if (format == ManifestFormat::kAvro) return avro.Write(items.size(), append);
  std::string records;
  for (size_t i = 0; i < items.size(); ++i) append(i, records);
  return AvroToOrc(records, avro.record());
}

}  // namespace

Result<std::vector<ManifestEntry>> DecodeManifest(std::string_view bytes) {
  return Decode<ManifestEntry>(bytes);
}

Result<std::string> EncodeManifest(std::span<const ManifestEntry> entries, ManifestFormat format) {
  return Encode<ManifestEntry>(entries, format);
}

Status VisitManifest(std::string_view bytes, absl::FunctionRef<Status(ManifestEntry)> visit) {
  return FormatOf<ManifestEntry>().Read(bytes, [&](AvroReader& reader, const AvroType& type) {
    ManifestEntry entry;
    ARROW_RETURN_NOT_OK(ReadItem(reader, type, entry));
    return visit(std::move(entry));
  });
}

Status SiftManifest(std::string_view bytes, WantsPartition wanted,
                    absl::FunctionRef<Status(ManifestEntry)> visit) {
  const auto& format = FormatOf<ManifestEntry>();
  const auto& fields = format.record().children;
  const int32_t position = std::ranges::find(fields, "_PARTITION", &AvroType::name)->position;
  return format.Read(bytes, [&](AvroReader& reader, const AvroType& type) -> Status {
    AvroReader again = reader;
    std::string_view partition;
    const bool is_there = ReadPresence(reader, type);
    for (const AvroType& field : type.children) {
      if (!is_there || !ReadPresence(reader, field)) continue;
      if (field.position == position) {
        partition = reader.Bytes();
      } else {
        SkipAvroValue(reader, field);
      }
    }
    if (!reader.ok()) return Corrupt("an entry is damaged: {}", reader.problem());
    ARROW_ASSIGN_OR_RAISE(const bool keep, wanted(partition));
    if (!keep) return Status::OK();
    ManifestEntry entry;
    ARROW_RETURN_NOT_OK(ReadItem(again, type, entry));
    return visit(std::move(entry));
  });
}

void AppendBareEntry(const ManifestEntry& entry, std::string& out) {
  avro::Codec<ManifestEntry>::Write(entry, FormatOf<ManifestEntry>().record(), out);
}

Status DecodeBareEntries(std::string_view bytes, std::vector<ManifestEntry>& out) {
  const AvroType& type = FormatOf<ManifestEntry>().record();
  for (AvroReader reader(bytes); !reader.rest().empty();) {
    ManifestEntry entry;
    ARROW_RETURN_NOT_OK(ReadItem(reader, type, entry));
    out.push_back(std::move(entry));
  }
  return Status::OK();
}

Result<std::vector<ManifestMeta>> DecodeManifestList(std::string_view bytes) {
  return Decode<ManifestMeta>(bytes);
}

Result<std::string> EncodeManifestList(std::span<const ManifestMeta> manifests,
                                       ManifestFormat format) {
  return Encode<ManifestMeta>(manifests, format);
}

Result<std::vector<IndexFilePtr>> DecodeIndexManifest(std::string_view bytes) {
  return Decode<IndexFileMeta, IndexFilePtr>(bytes);
}

Result<std::string> EncodeIndexManifest(std::span<const IndexFilePtr> files,
                                        ManifestFormat format) {
  for (const IndexFilePtr& file : files) {
    if (file->is_global) {
      return Unsupported("cannot rewrite the entry of the global index {}", Quote(file->name));
    }
  }
  return Encode<IndexFileMeta>(files, format);
}

}  // namespace tarn

// Schemas, snapshots, manifests and index files.
#include <filesystem>
#include <fstream>
#include <limits>
#include <sstream>

#include "format/avro_schema.h"
#include "format/binary_row.h"
#include "format/bytes.h"
#include "format/index_file.h"
#include "format/manifest.h"
#include "format/partition_path.h"
#include "format/schema.h"
#include "format/snapshot.h"
#include "support/testing.h"

namespace tarn {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

std::string Contents(const fs::path& path) {
  std::ostringstream bytes;
  EXPECT_TRUE(bytes << std::ifstream(path, std::ios::binary).rdbuf()) << path;
  return bytes.str();
}

std::string Flipped(std::string bytes, size_t bit) {
  bytes[bit / 8] = static_cast<char>(bytes[bit / 8] ^ 1 << bit % 8);
  return bytes;
}

std::string Bare(std::span<const ManifestEntry> entries) {
  std::string bytes;
  for (const ManifestEntry& entry : entries) AppendBareEntry(entry, bytes);
  return bytes;
}

DataFileMeta FullFile() {
  return {.name = "data-1.parquet",
          .size = int64_t{1} << 40,
          .rows = 3,
          .min_key = "a",
          .max_key = "z",
          .key_stats = {"k1", "k2", {{0, std::nullopt}}},
          .value_stats = {"v1", "v2", std::nullopt},
          .min_sequence = std::numeric_limits<int64_t>::min(),
          .max_sequence = std::numeric_limits<int64_t>::max(),
          .schema_id = 4,
          .level = 5,
          .extra_files = {"x.index"},
          .creation_time_ms = 6,
          .delete_rows = 0,
          .embedded_index = "",
          .source = FileSource::kCompact,
          .value_stats_columns = std::vector<std::string>{},
          .external_path = "s3://b/p",
          .first_row_id = 7,
          .write_columns = {{"c"}}};
}

std::vector<ManifestEntry> Entries(int count) {
  std::vector<ManifestEntry> entries;
  for (int i = 0; i < count; ++i) {
    auto file = std::make_shared<DataFileMeta>(i % 2 == 0 ? FullFile() : DataFileMeta{.rows = i});
    entries.push_back({i % 2 == 0 ? EntryKind::kDelete : EntryKind::kAdd, {"p", i}, -1, file});
  }
  return entries;
}

// A container of one block, as another writer might make it.
std::string AvroFile(std::string_view schema, std::string_view codec, std::string_view block) {
  std::string file = "Obj\x01";
  AppendAvroLong(2, file);
  for (const std::string_view text :
       {std::string_view("avro.codec"), codec, std::string_view("avro.schema"), schema}) {
    AppendAvroBytes(text, file);
  }
  AppendAvroLong(0, file);
  const std::string marker(16, '#');
  file += marker;
  AppendAvroLong(1, file);
  AppendAvroBytes(block, file);
  return file + marker;
}

// A manifest list in a union, with its fields out of order, one unknown and the later ones absent.
constexpr std::string_view kForeignSchema = R"(["null", {"type": "record", "name": "r", "fields": [
  {"name": "_NEW", "type": {"type": "map", "values": ["int", "double", "null"]}},
  {"name": "_SCHEMA_ID", "type": ["int", "null"]}, {"name": "_VERSION", "type": "int"},
  {"name": "_FILE_NAME", "type": {"type": "string"}}, {"name": "_FILE_SIZE", "type": "long"},
  {"name": "_NUM_ADDED_FILES", "type": "long"}, {"name": "_NUM_DELETED_FILES", "type": "long"},
  {"name": "_OLD_STATS", "type": {"type": "record", "name": "a.stats", "fields": [
    {"name": "_MIN_VALUES", "type": "bytes"}, {"name": "_MAX_VALUES", "type": "bytes"}]}},
  {"name": "_PARTITION_STATS", "type": "a.stats"}]}])";

const std::string kForeignRecord =
    "\x02"
    "\x01\x16\x02k\x02"
    "12345678\x00"
    "\x00\x12"
    "\x04"
    "\x02m"
    "\x06\x08\x0A"
    "\x00\x00"
    "\x02x\x02y"s;

class FixtureTest : public testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT_SHARED("paimon/tables"); }

  static TableSchema SchemaOf(const fs::path& table, int64_t id) {
    const TableSchema schema = Must(ParseSchema(Contents(table / Format("schema/schema-{}", id))));
    const TableSchema again = Must(ParseSchema(ToJson(schema)));
    EXPECT_TRUE(again.fields == schema.fields);
    EXPECT_EQ(again.options, schema.options);
    return schema;
  }

  // Where the entry's file should be.
  static fs::path PathOf(const fs::path& table, const ManifestEntry& entry) {
    TableSchema schema = SchemaOf(table, entry.file->schema_id);
    std::vector<Field> fields;
    std::vector<Type> types;
    for (const std::string& key : schema.partition_keys) {
      fields.push_back(schema.fields[schema.Find(key)]);
      types.push_back(fields.back().type);
    }
    const Row partition = Must(DecodeRow(types, entry.bucket.partition));
    EXPECT_EQ(EncodeRow(types, partition), entry.bucket.partition);
    schema.options.try_emplace("partition.default-name", "__DEFAULT_PARTITION__");
    const PartitionNaming naming{schema.options["partition.default-name"],
                                 schema.options["partition.legacy-name"] != "false"};
    return table / Must(PartitionPath(fields, partition, naming)) /
           Format("bucket-{}", entry.bucket.bucket) / entry.file->name;
  }

  static std::vector<ManifestEntry> EntriesOf(const fs::path& table, const ManifestListRef& list) {
    std::vector<ManifestEntry> all;
    for (const ManifestMeta& meta :
         Must(DecodeManifestList(Contents(table / "manifest" / list.name)))) {
      const std::string bytes = Contents(table / "manifest" / meta.name);
      const std::vector<ManifestEntry> entries = Must(DecodeManifest(bytes));
      EXPECT_EQ(std::ssize(bytes), meta.size);
      EXPECT_EQ(std::ssize(entries), meta.added_files + meta.deleted_files);
      EXPECT_EQ(Bare(Must(DecodeManifest(Must(EncodeManifest(entries))))), Bare(entries));
      all.insert(all.end(), entries.begin(), entries.end());
    }
    return all;
  }

  static void CheckSnapshot(const fs::path& table, const Snapshot& snapshot) {
    EXPECT_EQ(ToJson(Must(ParseSnapshot(ToJson(snapshot)))), ToJson(snapshot));
    std::map<std::string, ManifestEntry> live;
    for (const ManifestListRef& list : {snapshot.base, snapshot.delta}) {
      for (const ManifestEntry& entry : EntriesOf(table, list)) {
        const std::string identity = IdentityOf(entry.bucket, *entry.file);
        EXPECT_TRUE(entry.kind == EntryKind::kAdd ? live.emplace(identity, entry).second
                                                  : live.erase(identity) == 1);
      }
    }
    int64_t rows = 0;
    for (const auto& [identity, entry] : live) {
      rows += entry.file->rows;
      if (entry.file->external_path) continue;
      EXPECT_EQ(fs::file_size(PathOf(table, entry)), entry.file->size);
    }
    EXPECT_EQ(rows, snapshot.total_records);
    if (snapshot.changelog) EntriesOf(table, *snapshot.changelog);
  }

  // Returns how many vectors it checked.
  static int CheckIndexFiles(const fs::path& table, const std::string& manifest) {
    std::map<std::string, fs::path> paths;
    for (const auto& file : fs::recursive_directory_iterator(table))
      paths[file.path().filename()] = file;
    int vectors = 0;
    for (const IndexFilePtr& file :
         Must(DecodeIndexManifest(Contents(table / "manifest" / manifest)))) {
      const std::string bytes = Contents(paths.at(file->name));
      if (file->type == kHashIndex) {
        EXPECT_EQ(std::ssize(Must(DecodeHashIndex(bytes))), file->rows);
        EXPECT_EQ(EncodeHashIndex(Must(DecodeHashIndex(bytes))), bytes);
      }
      for (const DeletionRange& range : file->deletion_ranges) {
        const DeletionVector vector = Must(DecodeDeletionVector(bytes, range));
        const auto deleted = static_cast<int64_t>(vector.rows.cardinality());
        EXPECT_EQ(deleted, range.cardinality.value_or(deleted));
        const bool bitmap64 = LoadBig<int32_t>(&bytes[range.offset]) != range.length;
        const auto own = Must(EncodeDeletionVectors({{"f", &vector}}, bitmap64));
        EXPECT_EQ(own.bytes.substr(1), bytes.substr(range.offset, own.bytes.size() - 1));
        EXPECT_EQ(own.ranges[0].length, range.length);
        ++vectors;
      }
    }
    return vectors;
  }
};

TEST_F(FixtureTest, EverySnapshotLeadsToItsFiles) {
  int vectors = 0;
  for (const auto& table : fs::directory_iterator(SharedPath("paimon/tables"))) {
    for (const auto& file : fs::directory_iterator(table.path() / "snapshot")) {
      if (!file.path().filename().string().starts_with("snapshot-")) continue;
      SCOPED_TRACE(file.path());
      const Snapshot snapshot = Must(ParseSnapshot(Contents(file)));
      CheckSnapshot(table, snapshot);
      if (snapshot.index_manifest) vectors += CheckIndexFiles(table, *snapshot.index_manifest);
    }
  }
  EXPECT_GT(vectors, 0);
}

TEST_F(FixtureTest, DamagedOrcManifestsAreErrors) {
  const std::string bytes = Contents(SharedPath(
      "paimon/tables/pk_dv_v09_orc/manifest/manifest-07cd1244-d9f5-4b83-b17b-32c894fff689-0"));
  ASSERT_OK(DecodeManifest(bytes));
  for (size_t size = 0; size < bytes.size(); size += 7) {
    EXPECT_ERROR(DecodeManifest(bytes.substr(0, size)), kCorrupt, "") << size;
  }
  // ORC has no checksums, so some flips go unnoticed.
  for (size_t bit = 0; bit < bytes.size() * 8; bit += 101) {
    EXPECT_THAT(KindOf(DecodeManifest(Flipped(bytes, bit)).status()),
                testing::AnyOf(ErrorKind::kNone, ErrorKind::kCorrupt, ErrorKind::kUnsupported));
  }
}

TEST(ManifestTest, KeepsEveryField) {
  const std::vector<ManifestEntry> entries = Must(DecodeManifest(Must(EncodeManifest(Entries(2)))));
  ASSERT_EQ(entries.size(), 2);
  EXPECT_EQ(entries[0].kind, EntryKind::kDelete);
  EXPECT_EQ(entries[1].bucket, (BucketId{"p", 1}));
  EXPECT_EQ(entries[1].total_buckets, -1);
  const auto fields = [](const DataFileMeta& f) {
    return std::tie(f.name, f.size, f.rows, f.min_key, f.max_key, f.key_stats.min_values,
                    f.key_stats.max_values, f.key_stats.null_counts, f.value_stats.min_values,
                    f.value_stats.null_counts, f.min_sequence, f.max_sequence, f.schema_id, f.level,
                    f.extra_files, f.creation_time_ms, f.delete_rows, f.embedded_index, f.source,
                    f.value_stats_columns, f.external_path, f.first_row_id, f.write_columns);
  };
  EXPECT_TRUE(fields(*entries[0].file) == fields(FullFile()));
  EXPECT_TRUE(fields(*entries[1].file) == fields({.rows = 1}));
}

TEST(ManifestTest, SpansBlocksOrHasNone) {
  for (const int count : {0, 5000}) {
    const std::string expected = Bare(Entries(count));
    std::string visited;
    ASSERT_OK(VisitManifest(Must(EncodeManifest(Entries(count))), [&](const ManifestEntry& entry) {
      AppendBareEntry(entry, visited);
      return Status::OK();
    }));
    EXPECT_TRUE(visited == expected);
    std::vector<ManifestEntry> bare;
    ASSERT_OK(DecodeBareEntries(expected, bare));
    EXPECT_TRUE(Bare(bare) == expected);
  }
}

TEST(ManifestTest, OrcHoldsTheSame) {
  for (const int count : {0, 5000}) {
    const std::string bytes = Must(EncodeManifest(Entries(count), ManifestFormat::kOrc));
    EXPECT_TRUE(bytes.starts_with("ORC"));
    EXPECT_TRUE(Bare(Must(DecodeManifest(bytes))) == Bare(Entries(count)));
  }
  const std::vector<IndexFilePtr> files{
      std::make_shared<IndexFileMeta>(IndexFileMeta{.name = "hashes"}),
      std::make_shared<IndexFileMeta>(IndexFileMeta{.deletion_ranges = {{"a", 1, 2, 3}, {"b"}}})};
  const auto again =
      Must(DecodeIndexManifest(Must(EncodeIndexManifest(files, ManifestFormat::kOrc))));
  EXPECT_EQ(Must(EncodeIndexManifest(again)), Must(EncodeIndexManifest(files)));
}

TEST(ManifestTest, NoFlippedBitOrCutIsMisread) {
  const std::string bytes = Must(EncodeManifest(Entries(3)));
  const std::string expected = Bare(Entries(3));
  for (size_t bit = 0; bit < bytes.size() * 8; ++bit) {
    const auto entries = DecodeManifest(Flipped(bytes, bit));
    ASSERT_TRUE(!entries.ok() || Bare(*entries) == expected) << bit;
  }
  const size_t header = Must(EncodeManifest({})).size();
  for (size_t size = 0; size < bytes.size(); ++size) {
    if (size == header) continue;
    ASSERT_TRUE(Is(DecodeManifest(bytes.substr(0, size)).status(), ErrorKind::kCorrupt)) << size;
  }
}

TEST(ManifestTest, ReadsAnotherWritersSchemaInEveryCodec) {
  const auto length = static_cast<uint16_t>(kForeignRecord.size());
  std::string deflate = "\x01";  // One stored block.
  AppendLittle(length, deflate);
  AppendLittle(static_cast<uint16_t>(~length), deflate);
  std::string snappy{static_cast<char>(length),
                     static_cast<char>((length - 1) << 2)};  // A literal.
  snappy += kForeignRecord;
  AppendBig(Crc32(kForeignRecord), snappy);
  for (const auto& [codec, block] : std::map<std::string, std::string>{
           {"null", kForeignRecord}, {"deflate", deflate + kForeignRecord}, {"snappy", snappy}}) {
    SCOPED_TRACE(codec);
    const std::string file = AvroFile(kForeignSchema, codec, block);
    const ManifestMeta meta = Must(DecodeManifestList(file)).at(0);
    EXPECT_EQ(Format("{} {} {} {} {} {}", meta.name, meta.size, meta.added_files,
                     meta.deleted_files, meta.schema_id, meta.partition_stats.max_values),
              "m 3 4 5 9 y");
    EXPECT_FALSE(meta.min_bucket.has_value());
    for (size_t bit = 0; bit < file.size() * 8; bit += 3) {
      ASSERT_THAT(KindOf(DecodeManifestList(Flipped(file, bit)).status()),
                  testing::AnyOf(ErrorKind::kNone, ErrorKind::kCorrupt, ErrorKind::kUnsupported));
    }
  }
}

TEST(ManifestTest, RefusesWhatItCannotRead) {
  EXPECT_ERROR(DecodeManifestList(AvroFile(kForeignSchema, "xz", "")), kUnsupported, "xz");
  EXPECT_ERROR(DecodeManifest(Must(EncodeManifestList({}))), kCorrupt, "'_KIND' is missing");
  std::string record = kForeignRecord;
  record[record.find('\x04')] = '\x06';
  EXPECT_ERROR(DecodeManifestList(AvroFile(kForeignSchema, "null", record)), kUnsupported,
               "_VERSION");
  const IndexFilePtr global = std::make_shared<IndexFileMeta>(IndexFileMeta{.is_global = true});
  EXPECT_ERROR(EncodeIndexManifest({&global, 1}), kUnsupported, "global index");
}

TEST(ManifestTest, ASmallFileCannotAskForVastWork) {
  std::string record = "\x02";
  AppendAvroLong(std::numeric_limits<int64_t>::max(), record);
  EXPECT_ERROR(DecodeManifestList(AvroFile(kForeignSchema, "null", record)), kCorrupt,
               "past the end");

  std::string doubling = R"("int")";
  for (int i = 0; i < 60; ++i) {
    doubling = Format(R"({{"type": "record", "name": "r{}", "fields": [{{"name": "a", "type": {}}},
                          {{"name": "b", "type": "{}"}}]}})",
                      i, doubling, i == 0 ? "int" : Format("r{}", i - 1));
  }
  EXPECT_ERROR(ParseAvroSchema(doubling), kCorrupt, "types");
  EXPECT_ERROR(ParseAvroSchema(std::string(100'000, '[')), kCorrupt, "deep");
  EXPECT_ERROR(ParseAvroSchema(R"({"type": "array", "items": "null"})"), kCorrupt, "null");
}

TEST(ManifestTest, IdentityHasSevenParts) {
  const BucketId bucket{"p", 1};
  const std::string identity = IdentityOf(bucket, FullFile());
  const auto changed = [&](void (*change)(DataFileMeta&)) {
    DataFileMeta file = FullFile();
    change(file);
    return IdentityOf(bucket, file) != identity;
  };
  EXPECT_NE(IdentityOf({"q", 1}, FullFile()), identity);
  EXPECT_NE(IdentityOf({"p", 2}, FullFile()), identity);
  EXPECT_TRUE(changed([](DataFileMeta& file) { ++file.level; }));
  EXPECT_TRUE(changed([](DataFileMeta& file) { file.name += 'x'; }));
  EXPECT_TRUE(changed([](DataFileMeta& file) { file.extra_files.clear(); }));
  EXPECT_TRUE(changed([](DataFileMeta& file) { file.embedded_index.reset(); }));
  EXPECT_TRUE(changed([](DataFileMeta& file) { file.external_path.reset(); }));
  EXPECT_FALSE(changed([](DataFileMeta& file) { ++file.min_sequence; }));
}

TEST(IndexFileTest, VectorsSurviveStorageAndDamageIsNoticed) {
  for (const bool bitmap64 : {false, true}) {
    DeletionVector vector{{1, 70'000}};
    vector.rows.addRange(100, 9000);
    if (bitmap64) vector.rows.add(uint64_t{1} << 33);
    const DeletionVector empty;
    const auto encoded = Must(EncodeDeletionVectors({{"a", &empty}, {"b", &vector}}, bitmap64));
    const IndexFilePtr file =
        std::make_shared<IndexFileMeta>(IndexFileMeta{.deletion_ranges = encoded.ranges});
    const auto ranges =
        Must(DecodeIndexManifest(Must(EncodeIndexManifest({&file, 1}))))[0]->deletion_ranges;
    EXPECT_TRUE(Must(DecodeDeletionVector(encoded.bytes, ranges.at(0))).rows.isEmpty());
    EXPECT_TRUE(Must(DecodeDeletionVector(encoded.bytes, ranges.at(1))).rows == vector.rows);
    for (size_t bit = size_t{8} * ranges[1].offset; bit < encoded.bytes.size() * 8; ++bit) {
      EXPECT_ERROR(DecodeDeletionVector(Flipped(encoded.bytes, bit), ranges[1]), kCorrupt, "'b'");
      EXPECT_ERROR(DecodeDeletionVector(encoded.bytes.substr(0, bit / 8), ranges[1]), kCorrupt,
                   "'b'");
    }
  }
  const DeletionVector high{{uint64_t{1} << 31}};
  EXPECT_ERROR(EncodeDeletionVectors({{"a", &high}}, false), kInvalid, "bitmap64");
  EXPECT_ERROR(DecodeHashIndex("12345"), kCorrupt, "cut short");
}

std::string SchemaJson(std::string_view version, std::string_view type) {
  return Format(
      R"({{{} "id": 0, "fields": [{{"id": 0, "name": "a", "type": {}}}], "highestFieldId": 0,
                    "partitionKeys": [], "primaryKeys": ["a"], "options": {{}}}})",
      version, type);
}

TEST(SchemaTest, OldVersionsImplyOptions) {
  using Options = std::map<std::string, std::string>;
  const auto options = [](std::string_view version) {
    return Must(ParseSchema(SchemaJson(version, R"("INT")"))).options;
  };
  EXPECT_EQ(options(""), (Options{{"bucket", "1"}, {"file.format", "orc"}}));
  EXPECT_EQ(options(R"("version": 2,)"), (Options{{"file.format", "orc"}}));
  EXPECT_EQ(options(R"("version": 3,)"), Options{});
}

TEST(SchemaTest, NumbersMembersAndKeepsThem) {
  TableSchema schema{.comment = "\"é\""};
  schema.Add({.name = "a",
              .type = Must(ParseType("MAP<INT, ROW<x INT, y ARRAY<DATE> NOT NULL>>")),
              .description = "d"});
  schema.Add({.name = "b", .type = Must(ParseType("MULTISET<INT>")), .default_value = "1"});
  EXPECT_EQ(schema.fields[0].type.children[1].type.children[1].id, 2);
  EXPECT_EQ(schema.fields[1].id, 3);
  const TableSchema again = Must(ParseSchema(ToJson(schema)));
  EXPECT_TRUE(again.fields == schema.fields);
  EXPECT_EQ(again.highest_field_id, 3);
  EXPECT_EQ(again.comment, schema.comment);
}

TEST(SchemaTest, RefusesByName) {
  EXPECT_ERROR(ParseSchema(SchemaJson("", R"("VARIANT")")), kUnsupported,
               "column 'a': the type 'VARIANT'");
  EXPECT_ERROR(ParseSchema(SchemaJson("", R"({"type": "VECTOR"})")), kUnsupported, "VECTOR");
  EXPECT_ERROR(ParseSchema(SchemaJson(R"("version": 4,)", R"("INT")")), kUnsupported, "version 4");
  EXPECT_ERROR(ParseSchema(SchemaJson("", "7")), kCorrupt, "column 'a'");
  EXPECT_ERROR(ParseSchema("[]"), kCorrupt, "\"id\" is missing");
}

TEST(SnapshotTest, KeepsEveryFieldAndNoticesACut) {
  const std::string json = ToJson(Snapshot{.id = 1,
                                           .schema_id = 2,
                                           .base = {"b", 3},
                                           .delta = {"d"},
                                           .changelog = {{"c", 4}},
                                           .index_manifest = "i",
                                           .commit_user = "u",
                                           .commit_identifier = std::numeric_limits<int64_t>::max(),
                                           .kind = CommitKind::kOverwrite,
                                           .time_ms = 5,
                                           .total_records = 6,
                                           .delta_records = -7,
                                           .changelog_records = 8,
                                           .watermark = std::numeric_limits<int64_t>::min(),
                                           .statistics = "s",
                                           .next_row_id = 9,
                                           .properties = {{"k", "v"}}});
  EXPECT_EQ(ToJson(Must(ParseSnapshot(json))), json);
  EXPECT_EQ(std::ranges::count(json, ':'), 21);
  for (size_t size = 0; size < json.size(); ++size) {
    EXPECT_ERROR(ParseSnapshot(json.substr(0, size)), kCorrupt, "JSON");
  }
  std::string other = json;
  EXPECT_ERROR(ParseSnapshot(other.replace(other.find("OVER"), 4, "RE")), kUnsupported,
               "'REWRITE'");
}

}  // namespace
}  // namespace tarn

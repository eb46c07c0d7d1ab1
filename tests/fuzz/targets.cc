#include "fuzz/targets.h"

#include <arrow/array/array_primitive.h>
#include <arrow/table.h>

#include <filesystem>
#include <fstream>

#include "format/binary_row.h"
#include "format/bytes.h"
#include "format/index_file.h"
#include "format/manifest.h"
#include "mirror/values.h"
#include "server/resp.h"
#include "support/memory_storage.h"
#include "support/testing.h"
#include "table/filter/filter.h"
#include "tarn/logical.h"
#include "tarn/lookup.h"

namespace tarn {
namespace {

using Seeds = std::vector<std::string>;

const std::vector<Field>& Fields() {
  static const std::vector<Field> kFields = [] {
    std::vector<Field> fields;
    for (const char* type : {"INT", "STRING", "DECIMAL(30, 2)", "TIMESTAMP(9)", "DOUBLE", "BOOLEAN",
                             "DATE", "BYTES", "DECIMAL(5, 1)"}) {
      fields.push_back(
          {.name = {static_cast<char>('a' + fields.size())}, .type = Must(ParseType(type))});
    }
    return fields;
  }();
  return kFields;
}

std::vector<Type> Types() {
  std::vector<Type> types;
  for (const Field& field : Fields()) types.push_back(field.type);
  return types;
}

const BatchPtr& SomeRows() {
  static const BatchPtr kRows = BatchOf(ToArrow(Fields()), R"([
      [1, "longer than a word", "1.50", 1000, 0.5, true, 19000, "ab", "-2.5"],
      [2, null, null, null, null, null, null, null, null]])");
  return kRows;
}

Runtime InMemory() {
  static const TempDir kCache;
  return {.storage = MemoryStorage::Make(),
          .executor = Executor::Inline(),
          .cache_directory = kCache.path(),
          .io_executor = Executor::Inline()};
}

void WriteFile(const std::string& path, std::string_view bytes) {
  std::filesystem::remove(path);  // A mapping of the old file stays whole.
  std::ofstream(path, std::ios::binary).write(bytes.data(), std::ssize(bytes));
}

std::string AsFile(std::string_view input) {
  static const TempDir kFolder;
  WriteFile(kFolder / "input", input);
  return kFolder / "input";
}

bool Avro(std::string_view input) {
  std::vector<ManifestEntry> entries;
  const std::array outcomes{DecodeBareEntries(input, entries), DecodeManifest(input).status(),
                            DecodeManifestList(input).status(),
                            DecodeIndexManifest(input).status()};
  return std::ranges::any_of(outcomes, &Status::ok);
}

Seeds AvroSeeds() {
  const ManifestEntry entry{EntryKind::kAdd,
                            {"part", 1},
                            2,
                            std::make_shared<DataFileMeta>(DataFileMeta{.name = "data"})};
  const IndexFilePtr index =
      std::make_shared<IndexFileMeta>(IndexFileMeta{.deletion_ranges = {{"data"}}});
  Seeds seeds = {"", Must(EncodeManifest({&entry, 1})),
                 Must(EncodeManifestList(std::vector<ManifestMeta>(2))),
                 Must(EncodeIndexManifest({&index, 1}))};
  AppendBareEntry(entry, seeds[0]);
  return seeds;
}

bool BinaryRows(std::string_view input) {
  const Result<Row> row = DecodeRow(Types(), input);
  if (row.ok()) Must(DecodeRow(Types(), EncodeRow(Types(), *row)));
  return row.ok();
}

Seeds BinaryRowSeeds() {
  Row row;
  for (const ArrayPtr& column : SomeRows()->columns()) row.push_back(ValueAt(*column, 0));
  return {EncodeRow(Types(), row), EncodeRow(Types(), Row(row.size()))};
}

// The input is a vector's payload. It gets a true checksum, which would otherwise hide the rest.
bool DeletionVectors(std::string_view input) {
  std::string file = "\1";
  AppendBig(static_cast<uint32_t>(input.size()), file);
  file += input;
  AppendBig(Crc32(input), file);
  return std::ranges::any_of(std::array{input.size(), input.size() + 8}, [&](size_t length) {
    const auto vector =
        DecodeDeletionVector(file, {.offset = 1, .length = static_cast<int32_t>(length)});
    return vector.ok() && vector->rows.isEmpty() == (vector->rows.begin() == vector->rows.end());
  });
}

Seeds DeletionVectorSeeds() {
  DeletionVector vector;
  vector.rows.addRange(70'000, 70'100);
  vector.rows.add(uint64_t{3});
  Seeds seeds;
  for (const bool wide : {false, true}) {
    const std::string file = Must(EncodeDeletionVectors({{"data", &vector}}, wide)).bytes;
    seeds.push_back(file.substr(5, file.size() - 9));
  }
  return seeds;
}

// A table, and the bytes of its one lookup file.
struct LookedUp {
  LookedUp() {
    Must(table->Upsert(SomeRows()));
    Must(Must(table->NewLookup({}))->Warm());
    for (const auto& entry : std::filesystem::recursive_directory_iterator(cache.path())) {
      if (entry.is_regular_file() && entry.file_size() % 64 == 0 && entry.file_size() > 0)
        path = entry.path();
    }
    bytes = Must(Storage::Default()->Read(path));
  }

  static const LookedUp& Get() {
    static const LookedUp kOne;
    return kOne;
  }

  TempDir cache;
  std::shared_ptr<Table> table = Must(Table::Create("/t", {ToArrow(Fields()), {"a"}},
                                                    {.storage = MemoryStorage::Make(),
                                                     .executor = Executor::Inline(),
                                                     .cache_directory = cache.path()}));
  std::string path;
  std::string bytes;
};

bool LookupFiles(std::string_view input) {
  const LookedUp& source = LookedUp::Get();
  WriteFile(source.path, input);
  const auto lookup = Must(source.table->NewLookup({}));
  Must(lookup->Warm());
  const LookupResult result = Must(lookup->Find({ArrayOf(arrow::int32(), "[1, 2, 3]")}));
  TARN_CHECK(result.found->true_count() == 2 &&
             Lines(result.rows->Slice(0, 2)) == Lines(SomeRows()));
  return lookup->stats().builds == 0;
}

bool Filters(std::string_view input) {
  const Result<Filter> filter = Filter::Parse(input, Fields());
  if (!filter.ok()) return false;
  const bool keeps_some =
      !Must(filter->Select(*SomeRows(), std::array{0, 1, 2, 3, 4, 5, 6, 7, 8})).empty();
  TARN_CHECK(!keeps_some || filter->MayMatch(2, [](int) { return ColumnStats(); }));
  return true;
}

Seeds FilterSeeds() {
  return {"a IN (1, -2) AND NOT (b LIKE 'it''s%' OR \"c\" BETWEEN 1.5 AND 1e3)",
          "d >= '2024-05-14 10:00:00.5' OR e <> -0.5 AND f = TRUE AND g < DATE '2024-01-01' OR h "
          "IS NOT NULL"};
}

// Detection and parsing, of JSON too.
bool TextFiles(std::string_view input) {
  const auto reader = ReadFile(AsFile(input), {}, {}, {.executor = Executor::Inline()});
  const auto rows = reader.ok() ? (*reader)->ToTable() : reader.status();
  if (rows.ok()) Must((*rows)->ValidateFull());
  return rows.ok();
}

Seeds TextSeeds() {
  return {"id,name,when\n01,\"a \"\"b\"\"\n\",2024-05-14T10:00:00Z\n2,NA,\n",
          "\xEF\xBB\xBFTitle\r\n\r\nid;price;day;\r\n1;1.234,50;31.01.2024;\r\n",
          std::string("\xFF\xFE"
                      "a\0\t\0b\0\n\0"
                      "1\0\t\0"
                      "2\0",
                      16),
          "{\"a\": 1.5, \"b\": [{\"c\": null}]}\n{\"a\": 2}\n"};
}

bool PrometheusText(std::string_view input) {
  const ImportOptions options{.read = {.format = "prometheus"}, .dry_run = true};
  const Runtime runtime = InMemory();
  Must(runtime.storage->Put("s3://bucket/input", input, Storage::Durability::kHint));
  return ImportInto("/t", std::array{std::string("s3://bucket/input")}, options, runtime).ok();
}

Seeds PrometheusSeeds() {
  return {"# TYPE up gauge\nup{job=\"a\\n\\\"\",} 1e3 17\n{\"disk.free\",\"a b\"=\"\"} NaN\n"};
}

bool Resp(std::string_view input) {
  using State = server::RespParse::State;
  constexpr server::RespLimits kLimits{.bytes = 1024, .words = 16};
  std::vector<std::string_view> words;
  const server::RespParse parse = server::ParseCommand(input, kLimits, words);
  if (parse.state == State::kIncomplete) TARN_CHECK(parse.bytes > input.size());
  if (parse.state != State::kComplete) return false;
  TARN_CHECK(parse.bytes > 0 && parse.bytes <= input.size() && words.size() <= kLimits.words);
  TARN_CHECK(server::ParseCommand(input.substr(0, parse.bytes - 1), kLimits, words).state ==
             State::kIncomplete);
  return true;
}

// A replication message, and then each of its values as every type.
bool Pgoutput(std::string_view input) {
  mirror::Message message;
  if (!mirror::ParseMessage(input, message).ok()) return false;
  for (const mirror::Datum& datum : message.new_row) {
    for (const mirror::Oid base : {16, 17, 21, 25, 701, 1082, 1083, 1184, 1700}) {
      for (const int depth : {0, 1}) {
        const int32_t modifier = base == 1700 ? (6 << 16) + 2 + 4 : 3;
        auto column = Must(mirror::ColumnBuilder::Make(mirror::TypeFor(base, modifier, depth)));
        if (!column.Append(datum.text).ok()) continue;
        const ArrayPtr values = Must(column.Finish());
        TARN_CHECK(values->length() == 1 && values->Validate().ok());
      }
    }
  }
  return true;
}

Seeds PgoutputSeeds() {
  using std::string_literals::operator""s;
  const std::string data = 'w' + std::string(24, '\1');
  std::string row = "\0\7nu"s;
  for (const std::string_view text :
       {"-1.50", "\\x00ff", "2024-05-14 10:00:00.5+00", "10:00:00", R"({1,NULL,"a\"b"})"}) {
    row += 't';
    AppendBig(static_cast<uint32_t>(text.size()), row);
    row += text;
  }
  return {'k' + std::string(17, '\1'),
          data + 'B' + std::string(20, '\1'),
          data + 'C' + std::string(25, '\1'),
          data + "R\0\0\0\7public\0t\0d\0\1\1id\0\0\0\0\27\377\377\377\377"s,
          data + "I\0\0\0\7N"s + row,
          data + "U\0\0\0\7K"s + row + 'N' + row,
          data + "D\0\0\0\7O"s + row,
          data + "T\0\0\0\1\0\0\0\0\7"s};
}

constexpr auto kTargets = std::to_array<FuzzTarget>({
    {"avro", Avro, AvroSeeds},
    {"binary_row", BinaryRows, BinaryRowSeeds},
    {"deletion_vector", DeletionVectors, DeletionVectorSeeds},
    {"lookup_file", LookupFiles, [] { return Seeds{LookedUp::Get().bytes}; }},
    {"filter", Filters, FilterSeeds},
    {"text_file", TextFiles, TextSeeds},
    {"prometheus_text", PrometheusText, PrometheusSeeds},
    {"pgoutput", Pgoutput, PgoutputSeeds},
    {"resp", Resp, [] { return Seeds{"*2\r\n$3\r\nGET\r\n$3\r\nt:1\r\n", "MGET t:1  t:2\r\n"}; }},
});

}  // namespace

std::span<const FuzzTarget> FuzzTargets() { return kTargets; }

}  // namespace tarn

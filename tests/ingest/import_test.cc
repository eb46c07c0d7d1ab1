// Files into tables.
#include <absl/strings/str_replace.h>
#include <arrow/array/array_base.h>
#include <arrow/io/file.h>
#include <arrow/ipc/writer.h>
#include <arrow/table.h>
#include <parquet/arrow/writer.h>

#include <filesystem>

#include "ingest/samples.h"

namespace tarn {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class ImportTest : public SampleTest {
 protected:
  ImportTest() { options.key = {"id"}; }

  std::string SaveParquet(const BatchPtr& batch) const {
    const auto file = Must(arrow::io::FileOutputStream::Open(folder / "rows.parquet"));
    Must(parquet::arrow::WriteTable(*Must(arrow::Table::FromRecordBatches({batch})),
                                    arrow::default_memory_pool(), file, /*chunk_size=*/2));
    return folder / "rows.parquet";
  }

  std::string SaveArrow(const BatchPtr& batch, bool stream) const {
    const auto file = Must(arrow::io::FileOutputStream::Open(folder / "rows.arrow"));
    const auto writer = Must(stream ? arrow::ipc::MakeStreamWriter(file, batch->schema())
                                    : arrow::ipc::MakeFileWriter(file, batch->schema()));
    Must(writer->WriteRecordBatch(*batch));
    Must(writer->Close());
    return folder / "rows.arrow";
  }
};

TEST_F(ImportTest, CreatesTheTableAndThenUpsertsByName) {
  const ImportSummary first = Must(ImportText("id,name,size\n1,a,10\n2,b,20\n1,c,30\n"));
  EXPECT_TRUE(first.created);
  EXPECT_EQ(first.written.rows_in, 3);
  EXPECT_EQ(first.written.repeated_keys, 1);
  options.key = {};
  EXPECT_FALSE(Must(ImportText("Size , ID\n\"1,000\",2\nNA,3\n")).created);
  EXPECT_THAT(TableRows(), ElementsAre("1|c|30", "2|~|1000", "3|~|~"));
  EXPECT_THAT(notices, HasSubstr("no column for 'name'"));
}

TEST_F(ImportTest, SeveralFilesMakeOneCommitWithTypesThatHoldThemAll) {
  Must(ImportFiles({Save("id,a,b,c\n1,1,5,NA\n2,2,6,\n", "1.csv"),
                    Save(R"({"ID":2,"a":0.5,"b":"07","c":3,"d":true})", "2.json")}));
  EXPECT_EQ(TableColumns(), "id BIGINT, a DOUBLE, b STRING, c BIGINT, d BOOLEAN");
  EXPECT_THAT(TableRows(), ElementsAre("1|1.0|5|~|~", "2|0.5|07|3|true"));
  EXPECT_EQ(Must(table()->Log()).size(), 1);
}

TEST_F(ImportTest, KeysThatDifferAsTypedStayApart) {
  for (const Rows& keys : {Rows{"1", "NA", "None", "null"}, Rows{"1.1", "1.10"}, Rows{"01", "1"},
                           Rows{"1000", "1e3"}, Rows{"Y", "n", "y"}}) {
    uri += "x";
    std::string text = "id\n";
    for (const std::string& key : keys) text += key + '\n';
    Must(ImportText(text));
    EXPECT_EQ(TableRows(), keys);
  }
}

TEST_F(ImportTest, BadInputLeavesNoNewTable) {
  const auto refused = [&](std::string_view bytes, std::string_view message) {
    EXPECT_ERROR(ImportText(bytes), kInvalid, message);
    EXPECT_FALSE(std::filesystem::exists(uri)) << message;
  };
  refused("id,v\n1,a\n,b\n", "sample: line 3, column 'id': the key is null");
  refused("{\"id\":1}\n{\"v\":1}\n", "line 2, column 'id': the key is null");
  refused("ids,v\n1,a\n", "did you mean 'ids'?");
  refused("id,d\n1,01/02/2024\n", "'01/02/2024' on line 2 could have the day or the month first");
  refused("id,d\n1,13/02/2024\n2,02/13/2024\n", "'02/13/2024' on line 3 has the month first");
  refused("id;n\n1;1.234\n", "--decimal");
  refused("[]", "no rows");
  options.read.types = {{"v", "TINYINT"}};
  refused("id,v\n1,127\n2,128\n", "line 3, column 'v': '128' does not fit the type TINYINT");
  refused("id,w\n1,1\n", "--type: ");
  options.read.types = {};
  options.table_options = {{"buckt", "1"}};
  EXPECT_ERROR(ImportText("id\n1\n"), kUnsupported, "did you mean 'bucket'");
  EXPECT_FALSE(std::filesystem::exists(uri));
}

TEST_F(ImportTest, BadInputLeavesATableAsItWas) {
  Must(ImportText("id,size,day\n1,10,2024-01-02\n"));
  const auto refused = [&](std::string_view bytes, std::string_view message) {
    EXPECT_ERROR(ImportFiles({Save("id\n5\n", "good"), Save(bytes)}), kInvalid, message);
    EXPECT_EQ(TableColumns(), "id BIGINT, size BIGINT, day DATE");
    EXPECT_THAT(TableRows(), ElementsAre("1|10|2024-01-02"));
  };
  refused("id,size\n2,20\n3,big\n", "sample: line 3, column 'size': 'big' does not fit");
  refused("id,size\n2,1.5\n", "'1.5' does not fit the type BIGINT");
  refused("id,size\n02,1\n", "leading zeros");
  refused("id,size\nNA,1\n", "column 'id': 'NA' does not fit");
  refused("id,day\n2,2024-01-02 10:00\n", "does not fit the type DATE");
  refused("id,day\n2,45293\n", "a spreadsheet's day number");
  refused("id,day\n2,03/04/2024\n", "--date-order");
  refused("id,sizes\n2,1\n", "did you mean 'size'? Rename it, or pass --add-columns");
  refused("id,size,SIZE\n2,1,1\n", "are both the column 'size'");
  refused("size\n2\n", "every row needs the key");
  options.add_columns = true;
  refused("id,extra\n2,x\n,y\n", "line 3, column 'id'");
  options.read.types = {{"size", "STRING"}};
  refused("id\n2\n", "in the table it is BIGINT");
  options = {.key = {"size"}};
  refused("id\n2\n", "the table was created with 'id'");
  options = {.table_options = {{"bucket", "77"}}};
  refused("id\n2\n", "tarn alter");
}

TEST_F(ImportTest, AStoppedImportUndoesItsChanges) {
  for (const bool exists : {false, true}) {
    if (exists) Must(ImportText("id\n1\n"));
    std::stop_source stopper;
    ImportOptions stopping{.key = {"id"}, .add_columns = true, .stop = stopper.get_token()};
    stopping.read.on_progress = [&](const ReadProgress& progress) {
      if (!progress.inspecting) stopper.request_stop();
    };
    const Rows files = {Save("id,new one\n2,x\n")};
    EXPECT_ERROR(Import(uri, files, stopping, runtime), kCancelled, "nothing was imported");
    if (!exists) {
      EXPECT_ERROR(Table::Open(uri, runtime), kNotFound, "");
    }
  }
  EXPECT_EQ(TableColumns(), "id BIGINT");
}

TEST_F(ImportTest, AddsColumnsWhenAsked) {
  Must(ImportText("id,a\n1,x\n"));
  options.add_columns = true;
  EXPECT_THAT(Must(ImportText("id,b,a\n2,1.5,y\n")).added_columns, ElementsAre("b"));
  EXPECT_THAT(TableRows(), ElementsAre("1|x|~", "2|y|1.5"));
}

TEST_F(ImportTest, EmptyJsonLinesAreNoRowsButNeverEmptyATable) {
  Must(ImportText("id\n1\n"));
  options.read.format = "jsonl";
  EXPECT_FALSE(Must(ImportText("")).written.committed);
  options.sync = true;
  EXPECT_ERROR(ImportText(""), kInvalid, "it is empty");
  EXPECT_THAT(TableRows(), ElementsAre("1"));
}

TEST_F(ImportTest, WidensColumnsWhenAsked) {
  Must(ImportText("id,count,price\n1,1,19.90\n"));
  options.add_columns = true;
  Must(ImportText("id,count,price\n2,1.5,1.999\n"));
  EXPECT_EQ(TableColumns(), "id BIGINT, count DOUBLE, price DECIMAL(19, 3)");
  EXPECT_THAT(TableRows(), ElementsAre("1|1.0|19.900", "2|1.5|1.999"));
}

TEST_F(ImportTest, SyncAndDryRunCountAlike) {
  options.sync = options.dry_run = true;
  const ImportSummary trial = Must(ImportText("id,v\n1,a\n1,b\n"));
  EXPECT_TRUE(trial.created);
  EXPECT_EQ(trial.written.inserted, 1);
  EXPECT_FALSE(std::filesystem::exists(uri));
  options.dry_run = false;
  Must(ImportText("id,v\n1,a\n2,b\n3,c\n"));
  for (const bool dry_run : {true, false}) {
    options.dry_run = dry_run;
    const CommitSummary counts = Must(ImportText("id,v\n1,a\n2,B\n4,d\n5,e\n")).written;
    EXPECT_THAT((std::vector{counts.inserted, counts.updated, counts.deleted, counts.unchanged}),
                ElementsAre(2, 1, 1, 1));
    EXPECT_EQ(TableRows().size(), dry_run ? 3 : 4);
  }
}

TEST_F(ImportTest, SaysWhyAColumnOfNumbersIsText) {
  Must(ImportText("id,v\n1,5\n2,#DIV/0!\n3,6\n"));
  EXPECT_THAT(notices, HasSubstr("column 'v' is text because '#DIV/0!' on line 3 is not a number"));
}

TEST_F(ImportTest, ParquetAndArrowKeepTheirTypesAndAreCheckedLikeText) {
  const SchemaPtr schema = arrow::schema(
      {{"id", arrow::int32()}, {"tags", arrow::list(arrow::utf8())}, {"day", arrow::utf8()}});
  const BatchPtr rows =
      BatchOf(schema, R"([[1, ["a"], "2024-01-02"], [2, null, null], [3, [], null]])");
  options.read.types = {{"day", "DATE"}};
  for (int format = 0; format < 3; ++format) {
    uri += "x";
    Must(ImportFiles({format == 0 ? SaveParquet(rows) : SaveArrow(rows, format == 1)}));
    EXPECT_EQ(TableColumns(), "id INT, tags ARRAY<STRING>, day DATE");
    EXPECT_THAT(TableRows(), ElementsAre(R"(1|["a"]|2024-01-02)", "2|~|~", "3|[]|~"));
  }
  const auto import = [&](std::string_view json) {
    return ImportFiles({SaveParquet(BatchOf(arrow::schema({{"ID", arrow::int64()}}), json))});
  };
  EXPECT_ERROR(import("[[4], [5], [6], [3000000000]]"), kInvalid,
               "row 4, column 'id': '3000000000'");
  EXPECT_ERROR(import("[[4], [5], [null]]"), kInvalid, "rows.parquet: row 3, column 'id': the key");
  EXPECT_EQ(TableRows().size(), 3);
}

TEST_F(ImportTest, EveryTypeThatTarnPrintsImportsToTheSameRows) {
  options.read.types = {{"f", "FLOAT"},
                        {"d", "DECIMAL(38, 10)"},
                        {"b", "BYTES"},
                        {"t", "TIMESTAMP(9)"},
                        {"z", "TIMESTAMP(3) WITH LOCAL TIME ZONE"},
                        {"m", "MAP<STRING, DOUBLE>"},
                        {"n", "MAP<INT, ARRAY<BYTES>>"},
                        {"r", "ROW<a DATE, b STRING>"}};
  Must(ImportText(
      R"({"id":1,"s":"","f":0.1,"d":"-1234567890123456789012345678.0123456789","b":"AP8=",)"
      R"("t":"1969-12-31T23:59:59.999999999","z":"0001-01-01T00:00:00Z","m":{"k":"NaN"},)"
      R"("n":[[1,["",null]]],"r":{"a":"9999-12-31","b":"NA"}})"
      "\n"
      R"({"id":2,"s":"NA","f":"-Infinity","b":"","m":{},"r":{}})"
      "\n"
      R"({"id":3})"));
  const Rows original = TableRows();
  ASSERT_THAT(
      original,
      ElementsAre("1||0.1|-1234567890123456789012345678.0123456789|AP8=|"
                  "1969-12-31T23:59:59.999999999|0001-01-01T00:00:00Z|{\"k\":\"NaN\"}|"
                  R"([[1,["",null]]]|{"a":"9999-12-31","b":"NA"})",
                  R"(2|NA|-Infinity|~||~|~|{}|~|{"a":null,"b":null})", "3|~|~|~|~|~|~|~|~|~"));
  const BatchPtr batch = Must(Must(Must(table()->Scan({}))->ToTable())->CombineChunksToBatch());
  BatchPrinter printer;
  printer.SetRows(*batch);
  ByteBuffer json;
  std::string csv = "id,s,f,d,b,t,z,m,n,r\n";
  for (int64_t row = 0; row < batch->num_rows(); ++row) {
    printer.AppendJson(row, json);
    json.Append('\n');
    for (const ColumnPrinter& column : printer.columns()) {
      if (!column.IsNull(row)) {
        csv += '"' + absl::StrReplaceAll(column.Text(row), {{"\"", "\"\""}}) + '"';
      }
      csv += ',';
    }
    csv.back() = '\n';
  }
  options = {.sync = true};
  for (const std::string& text : {std::string(json.view()), csv}) {
    EXPECT_EQ(Must(ImportText(text)).written.unchanged, 3) << text;
    EXPECT_EQ(TableRows(), original);
  }
}

TEST_F(ImportTest, AnAppendTableOfOneColumnKeepsItsNulls) {
  options.key = {};
  Must(ImportText("v\nx\n\n\"\"\nx\n"));
  EXPECT_THAT(TableRows(), ElementsAre("", "x", "x", "~"));
}

}  // namespace
}  // namespace tarn

// Files as people save them, read without a table.
#include <arrow/buffer.h>
#include <arrow/io/compressed.h>
#include <arrow/io/memory.h>
#include <arrow/util/compression.h>

#include <random>

#include "ingest/samples.h"

namespace tarn {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;

std::string Packed(arrow::Compression::type kind, std::string_view text) {
  const auto codec = Must(arrow::util::Codec::Create(kind));
  const auto bytes = Must(arrow::io::BufferOutputStream::Create());
  const auto stream = Must(arrow::io::CompressedOutputStream::Make(codec.get(), bytes));
  Must(stream->Write(text));
  Must(stream->Close());
  return Must(bytes->Finish())->ToString();
}

std::string Utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

std::string Repeated(std::string_view text, size_t count) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

class ReadingTest : public SampleTest {
 protected:
  // The type and values of a column with these fields, as "BIGINT: 1 2".
  std::string Column(const Rows& fields, char separator = '\t') {
    std::string text = Format("n{}v\n", separator);
    for (const std::string& field : fields) text += Format("0{}{}\n", separator, field);
    const Result<Rows> rows = Read(text);
    if (!rows.ok()) return rows.status().message();
    std::string found = (*rows)[0].substr("n BIGINT, v "s.size()) + ':';
    for (size_t i = 1; i < rows->size(); ++i) found += ' ' + (*rows)[i].substr(2);
    return found;
  }
};

TEST_F(ReadingTest, EveryOrdinaryFormGivesTheSameRowsAndSaysWhatItFound) {
  const std::string clean = "id,name,size\n1,Zoë €,1.5\n2,,20\n";
  const std::u16string wide = u"id,name,size\n1,Zoë €,1.5\n2,,20\n";
  const std::vector<std::pair<std::string, std::string>> forms = {
      {"id,name,size\n1,Zoë €,1.5\n2,,20", ""},
      {"id;name;size\n1;Zoë €;1,5\n2;;20\n", "semicolons"},
      {"id\tname\tsize\n1\tZoë €\t1.5\n2\t\t20\n", "tabs"},
      {"id|name|size\n1|Zoë €|1.5\n2||20\n", "bars"},
      {"sep=;\nid;name;size\n1;Zoë €;1.5\n2;;20\n", "header on line 2"},
      {"id,name,size\r\n1,Zoë €,1.5\n2,,20\r\n", "CRLF"},
      {"id,name,size\r\r\n1,Zoë €,1.5\r\r\n2,,20\r\r\n", "CRLF"},
      {"id,name,size\r1,Zoë €,1.5\r2,,20\r", "CR line ends"},
      {"\xEF\xBB\xBF" + clean, "byte-order mark"},
      {"\xFF\xFE" + Utf16(wide, false), "UTF-16"},
      {"\xFE\xFF" + Utf16(wide, true), "UTF-16"},
      {Utf16(wide, false), "UTF-16"},
      {"id,name,size\n1,Zo\xEB \x80,1.5\n2,,20\n", "Windows-1252"},
      {"Stock, by size\n\n" + clean, "header on line 3"},
      {"Stock,,\n,,\n" + clean, "header on line 3"},
      {"Stock\n" + clean, "header on line 2"},
      {"# Made: today, by us, here\n# From: there\n" + clean, "header on line 3"},
      {"# Made: today\n# From: there\n" + clean, "header on line 3"},
      {"# Made: today,,\n" + clean, "header on line 2"},
      {"Item,,Measure\n\n" + clean, "header on line 3"},
      {"Source,Shop\n\nDate,2024-01-01\n\n" + clean, "header on line 5"},
      {"id,name,size\n\n1,Zoë €,1.5\n  \n2,,20\n,,\n\x1A", "4 blank rows"},
      {"id,name,size,\n1,Zoë €,1.5,\n2,,20,\n", "trailing separator"},
      {"id,name,size\n1,Zoë €,1.5,\n2,,20,\n", "trailing separator"},
      {"id,name,size,\n1,Zoë €,1.5\n2,,20\n", "trailing separator"},
      {"id, name, size\n1, \"Zoë €\", 1.5\n2, , 20\n", "a space after"},
      {" id ,name,size\n1 ,Zoë €, 1.5\n2,,20\n", ""},
      {"\"id\",\"name\",\"size\"\n\"1\",\"Zoë €\",\"1.5\"\n\"2\",\"\",\"20\"\n", "every field"},
      {Packed(arrow::Compression::GZIP, clean), "gzip"},
      {Packed(arrow::Compression::GZIP, clean.substr(0, 9)) +
           Packed(arrow::Compression::GZIP, clean.substr(9)),
       "gzip"},
      {Packed(arrow::Compression::ZSTD, clean), "zstd"},
      {R"({"id":1,"name":"Zo\u00eb €","size":1.5})"
       "\n\n"
       R"({"size":20,"id":2})",
       ""},
      {R"( [{"id":1,"name":"Zoë €","size":15e-1},)"
       "\n"
       R"({"id":2,"name":null,"size":20}] )",
       ""},
      {"{\n \"id\": 1, \"name\": \"Zoë €\",\n \"size\": 1.5\n}\n{\n \"id\": 2, \"size\": 20\n}",
       ""},
  };
  for (const auto& [bytes, notice] : forms) {
    SCOPED_TRACE(bytes);
    notices.clear();
    const Result<Rows> rows = Read(bytes);
    ASSERT_OK(rows);
    EXPECT_THAT(*rows,
                ElementsAre("id BIGINT, name STRING, size DOUBLE", "1|Zoë €|1.5", "2|~|20.0"));
    EXPECT_THAT(notices, HasSubstr(notice));
  }
}

TEST_F(ReadingTest, OptionsOverrideWhatWouldBeDetected) {
  const auto with = [&](ReadOptions given, std::string_view bytes) {
    options.read = std::move(given);
    return Must(Read(bytes));
  };
  EXPECT_THAT(with({.separator = "comma"}, "a;b\nx;y\n"), ElementsAre("a;b STRING", "x;y"));
  EXPECT_THAT(with({.quote = "none"}, "a\tb\n\"x\" y\t\"\n"),
              ElementsAre(testing::_, "\"x\" y|\""));
  EXPECT_THAT(with({.encoding = "windows-1252"}, "a\n\xC3\xA9\n"), ElementsAre("a STRING", "Ã©"));
  EXPECT_THAT(with({.skip_lines = 1}, "x,y\na,b\nc,d\n"), ElementsAre("a STRING, b STRING", "c|d"));
  EXPECT_THAT(with({.header = {"a", "b"}}, "1;2\n"), ElementsAre("a BIGINT, b BIGINT", "1|2"));
  EXPECT_THAT(with({.keep_blank_rows = true}, "a,b\n,\n"), ElementsAre(testing::_, "~|~"));
  EXPECT_THAT(with({.keep_empty_columns = true}, "a,\nx,\n"),
              ElementsAre("a STRING, column2 STRING", "x|~"));
  EXPECT_THAT(with({.trim = true}, "a,b\n x ,\" y\"\n"), ElementsAre(testing::_, "x| y"));
  EXPECT_THAT(with({.nulls = {"-"}}, "a,b,c\n-,-,NA\n1,x,2\n"),
              ElementsAre("a BIGINT, b STRING, c STRING", "~|~|NA", "1|x|2"));
  EXPECT_THAT(with({.decimal = "comma"}, "a\tb\n1.234\tx\n"), ElementsAre(testing::_, "1234|x"));
  EXPECT_THAT(with({.date_order = "mdy"}, "a\n01/02/24\n"), ElementsAre("a DATE", "2024-01-02"));
  EXPECT_THAT(with({.types = {{"A", "INT"}}}, "a\n007\n"), ElementsAre("a INT", "7"));
  options.read = {.format = "jsnol"};
  EXPECT_ERROR(Read("a\n"), kInvalid, "--format takes one of 'csv'");
}

TEST_F(ReadingTest, AnEncodingThatWasNotNamedIsShownByAWord) {
  const std::string polish = "id,city\n" + Repeated("1,Lodz\n", 100'000) +
                             "2,w \xA3\xF3"
                             "d\x9F\n";
  EXPECT_EQ(Must(Read(polish)).back(), "2|w £ódŸ");
  EXPECT_THAT(notices, HasSubstr("Windows-1252; if '£ódŸ' is misread, pass --encoding"));
  notices.clear();
  options.read.encoding = "windows-1250";
  EXPECT_EQ(Must(Read(polish)).back(), "2|w Łódź");
  EXPECT_EQ(notices, "");
}

TEST_F(ReadingTest, ANamedEncodingIsDecodedBeforeFieldsAreSplit) {
  options.read.encoding = "Shift_JIS";  // The second byte of this character is a bar.
  EXPECT_THAT(Must(Read("\x83\x7C|b\n\x83\x7C|1\n")), ElementsAre("ポ STRING, b BIGINT", "ポ|1"));
  EXPECT_ERROR(Read("a\nb\n\x83\n\nc\n"), kInvalid, "line 3 is not valid Shift_JIS");
  options.read.encoding = "utf-16le";
  EXPECT_THAT(Must(Read(Utf16(u"a\nZoë\n", false))), ElementsAre("a STRING", "Zoë"));
  options.read.encoding = "klingon";
  EXPECT_ERROR(Read("a\n"), kInvalid, "--encoding takes a name that iconv knows");
}

TEST_F(ReadingTest, ASpellingThatProvesNoTypeLeavesText) {
  for (const std::string text : {"0x10", "5.", "1E00001", "2024-01-02 10", "2024-01-02 10:5",
                                 "2016-12-31 23:59:60", "10:00:00."}) {
    EXPECT_EQ(Column({text}), "STRING: " + text);
  }
}

TEST_F(ReadingTest, NoRowIsMistakenForATitle) {
  EXPECT_THAT(Must(Read(",a\nx,y\n")), ElementsAre("column1 STRING, a STRING", "x|y"));
  EXPECT_THAT(Must(Read(",a\nx,y\nz,1\nw,2\n")), testing::SizeIs(4));
  EXPECT_THAT(Must(Read("#,name\nx,y\nz,w\n")), ElementsAre("# STRING, name STRING", "x|y", "z|w"));
  EXPECT_THAT(Must(Read("tags\na|b|c\nd|e|f\n")), ElementsAre("tags STRING", "a|b|c", "d|e|f"));
  EXPECT_THAT(Must(Read("a,b\n\nx,y\n")), ElementsAre("a STRING, b STRING", "x|y"));
  EXPECT_ERROR(Read("name\nSmith, Jo\nDoe, Al\n"), kInvalid, "line 2 has 2 fields");
  EXPECT_ERROR(Read("a,b\nx,1,2\ny,3,4\n"), kInvalid,
               "has 3 fields but the header on line 1 has 2");
  EXPECT_ERROR(Read("1,x\n2,y\n"), kInvalid, "--header");
}

TEST_F(ReadingTest, ValuesSurvive) {
  EXPECT_EQ(Column({"1", "-9223372036854775808", "NA", "", "null"}),
            "BIGINT: 1 -9223372036854775808 ~ ~ ~");
  EXPECT_EQ(Column({"75001", "01001"}), "STRING: 75001 01001");
  EXPECT_EQ(Column({"1", "9223372036854775808"}), "STRING: 1 9223372036854775808");
  EXPECT_EQ(Column({"+33612345678"}), "STRING: +33612345678");
  EXPECT_EQ(Column({"19.90", "5", "0.25"}), "DECIMAL(18, 2): 19.90 5.00 0.25");
  EXPECT_EQ(Column({"12345678901234567.89"}), "DECIMAL(38, 2): 12345678901234567.89");
  EXPECT_EQ(Column({"9007199254740993", "0.5"}), "DECIMAL(38, 1): 9007199254740993.0 0.5");
  EXPECT_EQ(Column({"0.10000000000000001", "1e+21", ".5"}), "DOUBLE: 0.1 1e+21 0.5");
  EXPECT_EQ(Column({"1", "NaN", "-Infinity"}), "DOUBLE: 1.0 NaN -Infinity");
  EXPECT_EQ(Column({"1e999", "12E345"}), "STRING: 1e999 12E345");
  EXPECT_EQ(Column({"EU", "NA", "None", "null", "", "\"\""}), "STRING: EU NA None null ~ ");
  EXPECT_EQ(Column({"12E3", "7E10", "4410"}), "STRING: 12E3 7E10 4410");
  EXPECT_EQ(Column({"12e3", "0.5"}), "DOUBLE: 12000.0 0.5");
  EXPECT_EQ(Column({"NA", "NA"}), "STRING: NA NA");
  EXPECT_EQ(Column({"1", "\"NA\""}), "STRING: 1 NA");
  EXPECT_EQ(Column({"1", "\"\""}), "STRING: 1 ");
  EXPECT_THAT(Must(Read("\"a\",\"b\"\n1,\"x\"\n\"\",\"\"\n")),
              ElementsAre("a BIGINT, b STRING", "1|x", "~|"));
  EXPECT_EQ(Column({"192.168.100.200"}), "STRING: 192.168.100.200");
  EXPECT_EQ(Column({"$1,200.50"}), "STRING: $1,200.50");
  EXPECT_EQ(Column({"a", " b "}), "STRING: a  b ");
}

TEST_F(ReadingTest, OtherSpellingsAreReadWhereTheColumnLeavesOneReading) {
  EXPECT_EQ(Column({"1,234", "2,5"}), "DOUBLE: 1.234 2.5");
  EXPECT_EQ(Column({"1,234", "2.5"}), "DOUBLE: 1234.0 2.5");
  EXPECT_EQ(Column({"1,234", "1,234,567", "12,34,567"}), "BIGINT: 1234 1234567 1234567");
  EXPECT_EQ(Column({"1.234,50", "1\u202F000,25"}, ';'), "DECIMAL(18, 2): 1234.50 1000.25");
  EXPECT_EQ(Column({"(4.5)", "4.5-", "\u22124.5"}), "DOUBLE: -4.5 -4.5 -4.5");
  EXPECT_EQ(Column({"1.234"}, ','), "DOUBLE: 1.234");
  EXPECT_EQ(Column({"1,5", "2.5"}), "STRING: 1,5 2.5");
  EXPECT_EQ(Column({"TRUE", "no", "Y"}), "BOOLEAN: true false true");
  EXPECT_EQ(Column({"NO", "NO"}), "STRING: NO NO");
  EXPECT_EQ(Column({"01/02/2024", "13.2.2024"}), "DATE: 2024-02-01 2024-02-13");
  EXPECT_EQ(Column({"01/02/2024", "2/13/2024"}), "DATE: 2024-01-02 2024-02-13");
  EXPECT_EQ(Column({"2024/1/2", "3 Feb 2024", "March 4, 2024"}),
            "DATE: 2024-01-02 2024-02-03 2024-03-04");
  EXPECT_EQ(Column({"2024-02-30"}), "STRING: 2024-02-30");
  EXPECT_EQ(Column({"1.10.12"}), "STRING: 1.10.12");
  EXPECT_EQ(Column({"1969-12-31 23:59:59.5", "1/13/2024 12:05 AM", "2024-01-02"}),
            "TIMESTAMP(6): 1969-12-31T23:59:59.500 2024-01-13T00:05:00 2024-01-02T00:00:00");
  EXPECT_THAT(Column({"2024-01-02T05:30:00.123456789+05:30", "2024-01-02 00:00:00 UTC"}),
              testing::EndsWith("ZONE: 2024-01-02T00:00:00.123456789Z 2024-01-02T00:00:00Z"));
  EXPECT_EQ(Column({"10:00:00", "23:59:59.125"}), "TIME(3): 10:00:00 23:59:59.125");
  EXPECT_THAT(Must(Read("a;b\n1.234;2,5\n")), ElementsAre("a BIGINT, b DOUBLE", "1234|2.5"));
  // What only passes through a join is left as typed rather than refused.
  EXPECT_EQ(Column({"01/02/2024"}), "STRING: 01/02/2024");
  EXPECT_EQ(Column({"1,234"}), "STRING: 1,234");
}

TEST_F(ReadingTest, ALateOddValueWidensItsColumn) {
  const Rows rows = Must(Read("a,b,c\n" + Repeated("1,2,x\n", 200'000) + "0.5,2A,\xE9\n"));
  EXPECT_EQ(rows[0], "a DOUBLE, b STRING, c STRING");
  EXPECT_EQ(rows.back(), "0.5|2A|é");
  EXPECT_EQ(rows.size(), 200'002);
}

TEST_F(ReadingTest, NestedJsonGetsNestedTypes) {
  EXPECT_THAT(Must(Read(R"({"a":[1,2.5],"o":{"x":"2024-01-02","y":[{"z":true}]},"m":1,"t":"007"}
                   {"a":[],"o":{"w":12345678901234567890},"m":"one","t":""}
                   {"a":null,"m":{"k": [1]},"e":[]})")),
              ElementsAre(testing::AllOf(HasSubstr("a ARRAY<DOUBLE>"), HasSubstr("DECIMAL(38, 0)"),
                                         HasSubstr("m STRING, t STRING, e ARRAY<STRING>")),
                          R"([1.0,2.5]|{"x":"2024-01-02","y":[{"z":true}],"w":null}|1|007|~)",
                          R"([]|{"x":null,"y":null,"w":"12345678901234567890"}|one||~)",
                          R"(~|~|{"k": [1]}|~|[])"));
  std::string many;
  for (int i = 0; i < 5000; ++i) many += Format("{{\"o\":{{\"k{}\":1}}}}\n", i);
  EXPECT_EQ(Must(Read(many))[0], "o STRING");
}

TEST_F(ReadingTest, AFaultIsReportedWhereItIs) {
  const std::string long_start = "a,b\n" + Repeated("1,\"two\nlines\"\n", 50'000);
  const std::vector<std::pair<std::string, std::string>> faults = {
      {"", "sample: it is empty"},
      {long_start + "1\n", "sample: line 100002 has 1 field but the header on line 1 has 2"},
      {long_start + "1,\"open\n2,x\n", "line 100002, field 2: the quote that opens '\"open'"},
      {"a,b\n1,\"5\" nail\n", "line 2, field 2: text follows the closing quote"},
      {"a,a\n1,2\n", "two columns are named 'a'"},
      {"a,b;c\nx,y;z\n", "--separator"},
      {"a\né\n\xE9\n", "line 3 is not valid UTF-8"},
      {"é,\xE9\n1,2\n", "line 1 is not valid UTF-8"},
      {"a\nb\n\x81\n", "line 3 is not valid Windows-1252"},
      {Utf16(u"a€,b\n1,2\n", false), "pass --encoding utf-16le"},
      {"\xFF\xFE"
       "a\0\n\0b"s,
       "cut short"},
      {Packed(arrow::Compression::GZIP, long_start).substr(0, 500), "cannot decompress"},
      {"PK\x03\x04", "save the sheet as CSV"},
      {"PAR1\x15 and no more", "cannot read it as Parquet"},
      {"{\"a\":1}\n{\"a\":2\n{\"a\":3}\n", "line 2: '{\"a\":2' is not valid JSON"},
      {"{\"a\":1}\n{\"a\":tru}\n", "line 2, at 'a': 'tru' is not a JSON value"},
      {"{\"a\":1}\n{\"a\":2}{\"a\":3}\n", "line 2"},
      {"{\"a\":1,\"a\":2}\n", "occurs twice"},
      {"{\"a\":[[[1],[2]},\"b\":1}\n", "is not valid JSON"},
      {"a,\"b\n1,2\n", "line 1, field 2: the quote"},
      {"{\"a\":[1,,2]}\n", "column 'a': line 1"},
      {"{\"a\":1}\n[2]\n", "line 2: '[2]' is not a JSON object"},
      {"[{\"a\":1},\n{\"a\":2}", "line 2: the array is never closed"},
      {"[{\"a\":1}]\n{\"a\":2}", "line 2: '{\"a\":2}' follows the end"},
  };
  for (const auto& [bytes, message] : faults) EXPECT_ERROR(Read(bytes), kInvalid, message);
  EXPECT_ERROR(ReadFile(folder / "absent.csv", {}, {}), kNotFound, "absent.csv: no such file");
}

TEST_F(ReadingTest, InputPastALimitIsRefused) {
  EXPECT_ERROR(Read(Repeated("a,", 5000) + "b\n"), kInvalid, "limit of 4096 columns");
  EXPECT_ERROR(Read("a,b\n1," + std::string(17 << 20, 'x')), kInvalid, "limit of 16 MiB");
  EXPECT_ERROR(Read("a,b\n1,\"" + std::string(65 << 20, 'x')), kInvalid,
               "line 2: the row is longer");
  EXPECT_ERROR(Read("{\"a\":" + Repeated("[", 100'000)), kInvalid, "limit of 32 levels");
  EXPECT_OK(Read("{\"a\":" + Repeated("[", 32) + Repeated("]", 32) + "}"));
}

TEST_F(ReadingTest, AnyTextSurvivesQuotingAcrossBlocks) {
  std::mt19937 random(7);
  const Rows pieces = {"\"", ",", "\n", "\r\n", " ", "é", "x", ";", "NA", "\t", "\\"};
  std::string csv = "n,text\n";
  Rows expected = {"n BIGINT, text STRING"};
  for (int row = 0; row < 60'000; ++row) {
    csv += Format("{},\"", row);
    std::string& line = expected.emplace_back(Format("{}|", row));
    for (size_t count = random() % 12; count > 0; --count) {
      const std::string& piece = pieces[random() % pieces.size()];
      csv += piece == "\"" ? "\"\"" : piece;
      line += piece;
    }
    csv += row % 2 == 0 ? "\"\n" : "\"\r\n";
  }
  EXPECT_TRUE(Must(Read(csv)) == expected);
}

TEST_F(ReadingTest, DamagedTextGivesRowsOrAnErrorAndNothingWorse) {
  std::mt19937 random(11);
  const std::string marks = "\"{}[],:;\n\r\\ -e.0\xC3\0"s;
  int refused = 0;
  for (const std::string sound :
       {"a,b,c\n1,\"x\"\"y\",2024-01-02 10:00\n2.5,z,\n",
        "[{\"a\":[1,{\"b\":\"x\\n\"}],\"c\":{\"d\":-1.5e3}},\n{\"a\":[]}]",
        "{\"a\":[[1],[2]],\"b\":{\"c\":null}}\n{\"b\":{\"c\":\"10:00:00\"}}\n"}) {
    for (int round = 0; round < 700; ++round) {
      std::string text = sound;
      for (int i = 0; i < 2; ++i) text[random() % text.size()] = marks[random() % marks.size()];
      const Status status = Read(text).status();
      ASSERT_TRUE(status.ok() || status.message().starts_with(folder / "sample: "))
          << text << status;
      refused += status.ok() ? 0 : 1;
    }
  }
  EXPECT_GT(refused, 700);
}

TEST_F(ReadingTest, ProbesTakeTheKeysTypeAndLeaveTheFilesOwnValues) {
  EXPECT_THAT(Must(Read("ID ,v\n007,1\nx,2\n,3\n7.0,4\n99999999999,5\n", {{"id", arrow::int32()}})),
              ElementsAre("ID STRING, v BIGINT, id_probe INT", "007|1|7", "x|2|~", "~|3|~",
                          "7.0|4|7", "99999999999|5|~"));
  EXPECT_THAT(Must(Read("k\n1001\nNA\n", {{"k", arrow::utf8()}})),
              ElementsAre("k STRING, k_probe STRING", "1001|1001", "NA|NA"));
  EXPECT_ERROR(Read("tailnum\nx\n", {{"tailnun", arrow::utf8()}}), kInvalid,
               "did you mean 'tailnum'");

  const SchemaPtr key = arrow::schema({{"b", arrow::int64()}, {"a", arrow::utf8()}});
  const ReaderPtr keys = Must(ReadKeys(Save("a,x,B\n01,,2\n02,,two\n"), key, options.read));
  EXPECT_THAT(Must(RowsOf(keys)), ElementsAre("2|01"));
  EXPECT_THAT(notices, HasSubstr("left out 1 row"));
}

TEST(KeyParserTest, ReadsKeysAsTheirTypes) {
  const auto parse = [](const KeyParser& parser, std::vector<std::string_view> texts) {
    return Lines(Must(parser.Parse(texts)));
  };
  const KeyParser text = Must(KeyParser::Make(arrow::schema({{"k", arrow::utf8()}})));
  EXPECT_THAT(parse(text, {"01001", "a,\"b", "NA", "", "\xFF"}),
              ElementsAre("01001", "a,\"b", "NA", "", "null"));
  const KeyParser several = Must(KeyParser::Make(
      arrow::schema({{"n", arrow::int32()}, {"s", arrow::utf8()}, {"d", arrow::date32()}})));
  EXPECT_THAT(parse(several, {"07,\"a,b\",2024-01-02", "x,,01/02/2024"}),
              ElementsAre("7|a,b|2024-01-02", "null|null|null"));
  const std::vector<std::string_view> short_key = {"1,a"};
  EXPECT_ERROR(several.Parse(short_key), kInvalid, "must be 3 values");
  const std::vector<std::string_view> misfit = {"x,a,2024-01-02"};
  EXPECT_ERROR(several.ParseStrictly(misfit), kInvalid,
               "column 'n': 'x' does not fit the type INT");
}

}  // namespace
}  // namespace tarn

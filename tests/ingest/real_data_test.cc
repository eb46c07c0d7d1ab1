// Published files, against facts that were worked out with other tools.

#include "ingest/samples.h"

namespace tarn {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class RealDataTest : public SampleTest {
 protected:
  void SetUp() override { SKIP_WITHOUT_SHARED("data"); }

  static std::string Path(std::string_view name) { return SharedPath(Format("data/{}", name)); }

  // Into a new table.
  CommitSummary Load(std::string_view name, Rows key) {
    uri += "x";
    options.key = std::move(key);
    return Must(ImportFiles({Path(name)})).written;
  }

  int64_t Count(std::string where = "") const {
    return Must(table()->Count({.where = std::move(where)}));
  }

  Rows Select(Rows columns, std::string where = "") const {
    return TableRows({.columns = std::move(columns), .where = std::move(where)});
  }

  int64_t Sum(const std::string& column) const {
    int64_t sum = 0;
    for (const std::string& value : Select({column})) sum += value == "~" ? 0 : std::stoll(value);
    return sum;
  }

  // How many of the file's rows have, in `column`, one of the table's keys.
  int64_t Matches(std::string_view name, const std::string& column) const {
    const Rows keys = Select(options.key);
    const SchemaPtr probe = arrow::schema({{column, arrow::utf8()}});
    return std::ranges::count_if(
        Must(RowsOf(Must(ReadKeys(Path(name), probe, {}, runtime)))),
        [&](const std::string& key) { return std::ranges::binary_search(keys, key); });
  }
};

TEST_F(RealDataTest, Flights) {
  const Rows key = {"year", "month", "day", "carrier", "flight", "origin"};
  Load("nycflights13/flights.parquet", key);
  EXPECT_THAT((std::vector{Count(), Sum("distance"), Sum("dep_delay"), Count("tailnum IS NULL")}),
              ElementsAre(336'776, 350'217'607, 4'152'200, 2'512));
  Load("nycflights13/flights-2013-01.csv", key);
  EXPECT_THAT((std::vector{Count(), Sum("distance"), Sum("dep_delay"), Count("tailnum IS NULL")}),
              ElementsAre(27'004, 27'188'805, 265'801, 155));
}

TEST_F(RealDataTest, FlightsDimensions) {
  Load("nycflights13/planes.csv", {"tailnum"});
  EXPECT_THAT((std::vector{Count(), Count("year IS NULL"), Count("speed IS NULL")}),
              ElementsAre(3'322, 70, 3'299));
  EXPECT_THAT(Select({"year", "manufacturer", "model", "seats"}, "tailnum = 'N14228'"),
              ElementsAre("1999|BOEING|737-824|149"));
  EXPECT_EQ(Matches("nycflights13/flights.parquet", "tailnum"), 284'170);
  EXPECT_EQ(Matches("nycflights13/flights-2013-01.csv", "tailnum"), 22'525);

  EXPECT_EQ(Load("nycflights13/airports.csv", {"faa"}).rows_written, 1'458);
  EXPECT_THAT(Select({"name"}, "faa = '369'"), ElementsAre("Atmautluak Airport"));
  EXPECT_EQ(Matches("nycflights13/flights-2013-01.csv", "dest"), 26'324);
  EXPECT_EQ(Load("nycflights13/airlines.csv", {"carrier"}).rows_written, 16);

  EXPECT_EQ(Load("nycflights13/weather.csv", {"origin", "time_hour"}).rows_written, 26'115);
  EXPECT_THAT(TableColumns(), testing::Not(HasSubstr("DECIMAL")));
  EXPECT_EQ(
      Load("nycflights13/weather.csv", {"origin", "year", "month", "day", "hour"}).repeated_keys,
      3);
  EXPECT_THAT(Select({"temp"}, "origin = 'EWR' AND month = 11 AND day = 3 AND hour = 1"),
              ElementsAre("50.0"));
}

TEST_F(RealDataTest, RevisionsOfTheSp500) {
  const auto sync = [&](std::string_view date) {
    const CommitSummary counts =
        Must(ImportFiles({Path(Format("sp500/constituents-{}.csv", date))})).written;
    return std::vector{counts.inserted, counts.deleted, counts.updated, counts.unchanged, Count()};
  };
  Load("sp500/constituents-2023-12-31.csv", {"Symbol"});
  options.sync = true;
  EXPECT_THAT(sync("2024-12-27"), ElementsAre(20, 20, 54, 429, 503));
  EXPECT_THAT(Select({"Symbol"}, "Symbol IN ('AAL', 'PLTR')"), ElementsAre("PLTR"));
  EXPECT_THAT(sync("2026-08-08"), ElementsAre(34, 34, 32, 437, 503));
  EXPECT_THAT(Select({"Founded"}, "Symbol = 'ABBV'"), ElementsAre("2013 (1888)"));

  options.sync = false;
  Load("sp500/constituents-2022-12-24.csv", {"Symbol"});
  options.add_columns = true;
  EXPECT_EQ(sync("2023-12-31").back(), 522);
  uri += "x";
  for (const std::string_view date : {"2023-12-31", "2024-12-27", "2026-08-08"}) sync(date);
  EXPECT_EQ(Count(), 557);
}

TEST_F(RealDataTest, ChangeEventsAsAWholeAndOneByOne) {
  const Rows eight = {"101", "104", "105", "106", "107", "108", "109", "110"};
  for (const bool running : {false, true}) {
    if (running) options.commit_every = {.rows = 1};
    Load("cdc/debezium-products.jsonl", {"id"});
    EXPECT_THAT((std::vector{Count(), Count("id BETWEEN 101 AND 110")}), ElementsAre(10, 10));
    EXPECT_THAT(Select({"description"}, "id = 106"), ElementsAre("18oz carpenter hammer"));
    EXPECT_THAT(Select({"weight"}, "id = 110"), ElementsAre("0.5"));
    for (const std::string_view name : {"cdc/canal-products.jsonl", "cdc/maxwell-products.jsonl"}) {
      Load(name, {"id"});
      EXPECT_EQ(Select({"id"}), eight);
      EXPECT_THAT(Select({"weight"}, "id = 101"), ElementsAre("5.17"));
    }
    Load("cdc/debezium-new-columns.jsonl", {"id"});
    EXPECT_THAT(Select({"id", "age", "address"}),
                ElementsAre("102|~|~", "103|18|~", "104|24|~", "105|~|Beijing", "107|~|~"));
    Load("cdc/debezium-with-schema.jsonl", {"id"});
    EXPECT_THAT(Select({"id", "age"}), ElementsAre("101|~", "103|18", "104|24", "105|24"));
    Load("cdc/debezium-all-types.jsonl", {"_id"});
    EXPECT_EQ(Must(table()->Definition()).schema->num_fields(), 78);
    EXPECT_THAT(Select({"_date", "_numeric", "_datetime6", "_time"}),
                ElementsAre("2023-03-23|12345.110|2023-03-23T14:30:05.123456|10:13:23"));
  }
}

TEST_F(RealDataTest, CsvSpectrum) {
  for (const std::string_view name :
       {"comma_in_quotes", "empty", "empty_crlf", "escaped_quotes", "json", "newlines",
        "newlines_crlf", "quotes_and_newlines", "simple", "simple_crlf", "utf8"}) {
    SCOPED_TRACE(name);
    const ReaderPtr csv = Must(ReadFile(Path(Format("csv-spectrum/{}.csv", name)), {}, {}));
    const ReaderPtr json = Must(ReadFile(Path(Format("csv-spectrum/{}.json", name)), {}, {}));
    EXPECT_EQ(csv->schema()->field_names(), json->schema()->field_names());
    const Rows rows = Must(RowsOf(csv));
    EXPECT_FALSE(rows.empty());
    EXPECT_EQ(rows, Must(RowsOf(json)));
  }
}

TEST_F(RealDataTest, AwkwardFiles) {
  EXPECT_EQ(Load("awkward/insee-communes.csv", {"COM"}).rows_written, 34'970);
  EXPECT_THAT(Select({"COM", "Commune"}, "COM IN ('01001', '2A004', '1001')"),
              ElementsAre("01001|L'Abergement-Clémenciat", "2A004|Ajaccio"));
  EXPECT_EQ(Sum("PMUN"), 67'408'052);

  for (const Rows& key : {Rows{"Country Code"}, Rows{}}) {
    EXPECT_EQ(Load("awkward/worldbank-gini.csv", key).rows_written, 266);
    EXPECT_EQ(Must(table()->Definition()).schema->num_fields(), 69);
    EXPECT_EQ(Count(R"("2019" IS NOT NULL)"), 78);
    EXPECT_THAT(Select({"2019", "1960"}, R"("Country Code" = 'BRA')"), ElementsAre("53.5|~"));
  }

  EXPECT_EQ(Load("awkward/ourairports-countries.csv", {"code"}).rows_written, 249);
  EXPECT_THAT(Select({"name"}, "code = 'NA'"), ElementsAre("Namibia"));
  EXPECT_EQ(Count("continent = 'NA'"), 41);
  EXPECT_EQ(Matches("awkward/ourairports-regions.csv", "iso_country"), 3'987);
  EXPECT_EQ(Load("awkward/ourairports-regions.csv", {"iso_country", "local_code"}).rows_written,
            3'987);
  EXPECT_EQ(Count("local_code LIKE '0%'"), 525);

  for (const Rows& key : {Rows{"Date"}, Rows{}}) {
    uri += "x";
    options.key = key;
    EXPECT_ERROR(ImportFiles({Path("awkward/co2-mauna-loa.csv")}), kInvalid,
                 "line 2 has 7 fields but the header on line 1 has 6");
  }
}

}  // namespace
}  // namespace tarn

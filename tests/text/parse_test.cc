#include "text/parse.h"

#include <cmath>

#include "support/testing.h"
#include "text/print.h"

namespace tarn {
namespace {

// The number at that scale, with a + if it lies above what is shown.
std::string Scaled(std::string_view text, int32_t scale) {
  const std::optional<NumberText> number = ScanNumber(text);
  if (!number) return "refused";
  const UnitCount count = number->Scaled(scale);
  return DecimalText(count.value, scale) + (count.exact ? "" : "+");
}

// In UTC, likewise.
std::string Instant(std::string_view text, DateOrder order = DateOrder::kUnknown) {
  const std::optional<DateTimeText> date = ScanDateTime(text);
  const std::optional<UnitCount> count = date ? date->Count(1, order) : std::nullopt;
  if (!count) return "refused";
  return TimestampText(ToCivil(static_cast<int64_t>(count->value), 9), ' ') +
         (count->exact ? "" : "+");
}

TEST(ParseTest, ANumberHasManySpellingsAndOneValue) {
  for (const char* text : {"16", "+16", "016", "16.", "16.000", "1.6e1", "160E-1", ".16e+2"}) {
    EXPECT_EQ(Scaled(text, 0), "16") << text;
  }
  EXPECT_EQ(Scaled("\u22124.5", 2), "-4.50");
  for (const char* text : {"", "-", ".", "1e", "e1", "1e+-2", "--1", "1,5", "1 000", "1x", "NaN"}) {
    EXPECT_EQ(Scaled(text, 0), "refused") << text;
  }
}

TEST(ParseTest, RoundingIsDownwardAndNeverSilent) {
  EXPECT_EQ(Scaled("1.239", 2), "1.23+");
  EXPECT_EQ(Scaled("-1.231", 2), "-1.24+");
  EXPECT_EQ(Scaled("1e-999999", 0), "0+");
  EXPECT_EQ(Scaled("0e999999999", 0), "0");
  const std::string nines(38, '9');
  EXPECT_EQ(Scaled(nines, 0), nines);
  EXPECT_EQ(Scaled("-1e999999999", 0), "-1" + std::string(38, '0') + '+');
}

TEST(ParseTest, FloatsTakeTheNearestValue) {
  EXPECT_EQ(ParseFloat<float>("0.1"), 0.1F);
  EXPECT_EQ(ParseFloat<double>("\u22121e3"), -1000.0);
  EXPECT_EQ(ParseFloat<float>("1e39"), INFINITY);
  EXPECT_EQ(ParseFloat<double>("-Infinity"), -INFINITY);
  EXPECT_TRUE(std::isnan(ParseFloat<double>("NaN").value_or(0)));
  EXPECT_EQ(ParseFloat<double>("1,5"), std::nullopt);
}

TEST(ParseTest, HexadecimalGivesTheBitsOfAnInteger) {
  EXPECT_EQ(ParseHex("0x10", 32), 16);
  EXPECT_EQ(ParseHex("0XFF", 8), -1);
  EXPECT_EQ(ParseHex("0xffffffffffffffff", 64), -1);
  for (const char* text : {"0x", "0x100", "0x-1", "0xg", "10"}) {
    EXPECT_EQ(ParseHex(text, 8), std::nullopt) << text;
  }
}

TEST(ParseTest, ATimeHasManySpellingsAndOneValue) {
  for (const char* text :
       {"2024-05-04T10:00:00Z", "2024-05-04 10:00", "2024-05-04T10", "2024-5-4 10:0:0",
        "2024-05-04t10:00:00.z", "2024-05-04 10:00:00.000000000000 UTC", "2024/05/04 12:00+02",
        "2024-05-04T04:30:00-0530", "2024-05-05T09:00:30+23:00:30", "4 May 2024 10:00 GMT",
        "May 4, 2024, 10:00 AM"}) {
    EXPECT_EQ(Instant(text), "2024-05-04 10:00:00") << text;
  }
  EXPECT_EQ(Instant("2024-05-04 10:00:00.0000000019"), "2024-05-04 10:00:00.000000001+");
  EXPECT_EQ(Instant("2016-12-31 23:59:60"), "2016-12-31 23:59:59.999999999+");
  for (const char* text : {"2024-02-30", "2024-05-04T", "2024-05-04 24:00", "2024-05-04 10:00:61",
                           "2024-05-04 13:00 PM", "2024-05-04 10:00+1", "2024.5.4"}) {
    EXPECT_EQ(Instant(text), "refused") << text;
  }
  EXPECT_FALSE(ScanTime("10"));
}

TEST(ParseTest, ADateWithTwoMeaningsNeedsAnOrder) {
  EXPECT_EQ(Instant("04/05/2024"), "refused");
  EXPECT_EQ(Instant("4 May 24"), "refused");
  EXPECT_EQ(Instant("04/05/2024", DateOrder::kDayFirst), "2024-05-04 00:00:00");
  EXPECT_EQ(Instant("04/05/24", DateOrder::kMonthFirst), "2024-04-05 00:00:00");
}

TEST(ParseTest, MillisecondsAreRoundedDown) {
  EXPECT_EQ(ParseTimeMs("1970-01-02 01:00:00+01:00"), 86'400'000);
  EXPECT_EQ(ParseTimeMs(" 1969-12-31T23:59:59.9999 "), -1);
  EXPECT_EQ(ParseTimeMs("1970-01-02 10"), std::nullopt);
}

}  // namespace
}  // namespace tarn

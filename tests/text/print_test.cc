#include "text/print.h"

#include <arrow/array/array_base.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include "support/testing.h"
#include "tarn/lookup.h"
#include "text/batch_printer.h"

namespace tarn {
namespace {

// The values that `json` describes, printed in JSON again and joined by spaces.
std::string Json(const std::shared_ptr<arrow::DataType>& type, std::string_view json) {
  const ArrayPtr array = ArrayOf(type, json);
  ByteBuffer out;
  for (int64_t row = 0; row < array->length(); ++row) {
    if (row > 0) out.Append(' ');
    ColumnPrinter(*array->Slice(row)).AppendJson(0, out);
  }
  return std::string(out.view());
}

TEST(PrintTest, FloatsAreShortAndStayFloats) {
  EXPECT_EQ(Json(arrow::float64(), "[1, -0.0, 0.1, 100000, 1e21, 5e-324, NaN, -Inf]"),
            R"(1.0 -0.0 0.1 100000.0 1e+21 5e-324 "NaN" "-Infinity")");
  EXPECT_EQ(Json(arrow::float32(), "[0.1, 3.4028235e38]"), "0.1 3.4028235e+38");
}

TEST(PrintTest, DecimalsKeepTheirScale) {
  EXPECT_EQ(Json(arrow::decimal128(20, 10), R"(["0.0000000001", "-12.5000000000", null])"),
            R"("0.0000000001" "-12.5000000000" null)");
  EXPECT_EQ(Json(arrow::decimal128(5, 0), R"(["-7", "0"])"), R"("-7" "0")");
}

TEST(PrintTest, TimesAreIsoOnBothSidesOf1970) {
  EXPECT_EQ(Json(arrow::date32(), "[-1, 19439, -719162]"),
            R"("1969-12-31" "2023-03-23" "0001-01-01")");
  EXPECT_EQ(Json(arrow::date32(), "[-719529, -719528, 11016, 2932896, 2932897]"),
            R"("-0001-12-31" "0000-01-01" "2000-02-29" "9999-12-31" "+10000-01-01")");
  EXPECT_EQ(Json(arrow::time32(arrow::TimeUnit::MILLI), "[0, 3723004]"),
            R"("00:00:00" "01:02:03.004")");
  EXPECT_EQ(Json(arrow::timestamp(arrow::TimeUnit::NANO), "[-1, 1500000000]"),
            R"("1969-12-31T23:59:59.999999999" "1970-01-01T00:00:01.500")");
  EXPECT_EQ(Json(arrow::timestamp(arrow::TimeUnit::MICRO, "UTC"), "[0]"),
            R"("1970-01-01T00:00:00Z")");
}

TEST(PrintTest, NoControlCharacterIsLeftInJson) {
  EXPECT_EQ(Json(arrow::utf8(), R"(["a\"\\\n\u001b\u007f\u009b£"])"),
            R"("a\"\\\n\u001b\u007f\u009b£")");
  EXPECT_EQ(Json(arrow::binary(), R"(["tarn", ""])"), R"("dGFybg==" "")");
}

TEST(PrintTest, NestedValuesAreJson) {
  EXPECT_EQ(Json(arrow::list(arrow::int8()), "[[1, null], [], [2]]"), "[1,null] [] [2]");
  EXPECT_EQ(Json(arrow::map(arrow::utf8(), arrow::boolean()), R"([[], [["a", true]]])"),
            R"({} {"a":true})");
  EXPECT_EQ(Json(arrow::map(arrow::int32(), arrow::utf8()), R"([[[1, "a"], [2, null]]])"),
            R"([[1,"a"],[2,null]])");
}

TEST(PrintTest, ARowIsAnObject) {
  const auto schema =
      arrow::schema({arrow::field("a\"", arrow::int64()),
                     arrow::field("b", arrow::struct_({arrow::field("c", arrow::utf8())}))});
  const BatchPtr rows = BatchOf(schema, R"([[1, null], [2, ["x"]]])")->Slice(1);
  BatchPrinter printer;
  printer.SetRows(*rows);
  ByteBuffer out;
  printer.AppendJson(0, out);
  EXPECT_EQ(out.view(), R"({"a\"":2,"b":{"c":"x"}})");
}

TEST(PrintTest, ALookupRowPrintsLikeABatch) {
  const Int128 price = -5;
  LookupRow row;
  row.schema = arrow::schema({{"b", arrow::boolean()},
                              {"n", arrow::int8()},
                              {"f", arrow::float32()},
                              {"d", arrow::decimal128(5, 2)},
                              {"s", arrow::utf8()},
                              {"x", arrow::binary()},
                              {"t", arrow::date32()},
                              {"none", arrow::utf8()}});
  row.cells = {int64_t{1},   int64_t{-3},
               double{0.1F}, std::string_view(reinterpret_cast<const char*>(&price), sizeof(price)),
               "a\"b",       "tarn",
               int64_t{-1},  std::monostate()};
  BatchPrinter printer;
  printer.SetRows(row);
  ByteBuffer out;
  printer.AppendJson(0, out);
  EXPECT_EQ(out.view(), R"({"b":true,"n":-3,"f":0.1,"d":"-0.05","s":"a\"b","x":"dGFybg==",)"
                        R"("t":"1969-12-31","none":null})");
}

TEST(PrintTest, AFractionKeepsTheDigitsThatAreAskedFor) {
  EXPECT_EQ(FormatTimeMs(1500), "1970-01-01T00:00:01.500Z");
  EXPECT_EQ(FormatTimeMs(-1000), "1969-12-31T23:59:59.000Z");
  EXPECT_EQ(ClockText(1'250'000'000), "00:00:01.25");
  EXPECT_EQ(ClockText(1'250'100'000, kDigitsInThrees), "00:00:01.250100");
  EXPECT_EQ(JavaClockText(1000, 3), "00:00:01.0");
  EXPECT_EQ(JavaClockText(1255, 2), "00:00:01.25");
  EXPECT_EQ(JavaClockText(1255, 0), "00:00:01");
}

}  // namespace
}  // namespace tarn

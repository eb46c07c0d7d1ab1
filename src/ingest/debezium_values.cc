#include "ingest/debezium_values.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <arrow/util/decimal.h>

#include <algorithm>
#include <array>

#include "ingest/json.h"
#include "util/text.h"

namespace tarn::ingest {
namespace {

constexpr std::string_view kPlaceholder = "__debezium_unavailable_value";
constexpr int64_t kAnyLine = 0;

bool IsPlaceholderText(std::string_view text) {
  static constexpr auto kSpellings = std::to_array<std::string_view>({
      kPlaceholder,
      "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",                  // As bytes, in base64
      "5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",  // and in hexadecimal.
      "b68a35a7-17ad-35b3-af2a-ae46edb4545a",                      // As a UUID.
  });
  return std::ranges::count(kSpellings, text) > 0;
}

// An hstore has it as its one key and value, and PostGIS's types have a point far away.
bool IsPlaceholderObject(std::string_view text) {
  const std::string bare = absl::StrReplaceAll(text, {{" ", ""}, {"\n", ""}, {"\r", ""}});
  const auto has = [&](std::string_view part) { return bare.find(part) != std::string::npos; };
  return bare == Format(R"({{"{0}":"{0}"}})", kPlaceholder) ||
         has(R"("wkb":"AQEAACDmEAAAAAAA/IPXl8EAAAD8g9eXwQ==")") ||
         has(R"("wkb":"AQEAACDmEAAADCHn/f9/ZkAYQs77/39WQA==")");
}

// An array of text has it as its one item. An array of numbers has an item for each of its bytes,
// which shows in whatever coding: two items are equal exactly where two bytes are.
bool IsPlaceholderArray(const TextCell& cell, Arena& arena) {
  const Result<JsonItems> split = SplitArrays({{&cell, 1}, {&kAnyLine, 1}}, arena);
  if (!split.ok()) return false;
  const std::vector<TextCell>& items = split->values.cells;
  if (items.size() == 1) return IsPlaceholderText(items[0].text());
  if (items.size() != kPlaceholder.size()) return false;
  for (size_t i = 0; i < items.size(); ++i) {
    const auto first = std::ranges::find(items, items[i].text(), &TextCell::text) - items.begin();
    if (std::cmp_not_equal(first, kPlaceholder.find(kPlaceholder[i]))) return false;
  }
  return true;
}

}  // namespace

std::optional<std::string> DecodeDecimal(std::string_view base64, int64_t scale) {
  std::string bytes;
  if (scale < -76 || scale > 76 || base64.size() % 4 != 0 ||
      !absl::Base64Unescape(base64, &bytes)) {
    return std::nullopt;
  }
  const Result<arrow::Decimal256> value = arrow::Decimal256::FromBigEndian(
      reinterpret_cast<const uint8_t*>(bytes.data()), static_cast<int32_t>(bytes.size()));
  if (!value.ok()) return std::nullopt;
  return value->ToString(static_cast<int32_t>(scale));
}

std::optional<std::string> DecodeVariableDecimal(const TextCell& cell, Arena& arena) {
  const Result<Grid> parts = SplitObjects({{&cell, 1}, {&kAnyLine, 1}}, arena);
  if (!parts.ok()) return std::nullopt;
  const std::optional<int64_t> scale = ParseInt(Member(*parts, "scale")[0].text());
  return scale ? DecodeDecimal(Member(*parts, "value")[0].text(), *scale) : std::nullopt;
}

Status CheckHasNoPlaceholder(std::string_view json, int64_t first_line, char line_end) {
  const size_t at = json.find(Format("\"{}\"", kPlaceholder));
  if (at == std::string_view::npos) return Status::OK();
  return Invalid(
      "line {}: {} is Debezium's placeholder for a value that it did not send, but the record has "
      "no '__deleted'; flatten the events with delete.tombstone.handling.mode=rewrite, or pass "
      "--format jsonl to store the text",
      first_line + std::ranges::count(json.substr(0, at), line_end), Quote(kPlaceholder));
}

bool IsPlaceholder(const TextCell& cell, Arena& arena) {
  constexpr size_t kLongest = 2048;
  if (cell.size < kPlaceholder.size() || cell.size > kLongest) return false;
  if (cell.kind == CellKind::kArray) return IsPlaceholderArray(cell, arena);
  const std::string_view text = cell.text();
  return text.starts_with('{') ? IsPlaceholderObject(text) : IsPlaceholderText(text);
}

}  // namespace tarn::ingest

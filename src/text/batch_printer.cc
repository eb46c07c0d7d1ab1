// A Redis reply is mostly this code, so it writes straight into the buffer.
#include "text/batch_printer.h"

#include <absl/strings/escaping.h>
#include <arrow/array/array_base.h>
#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <arrow/util/bit_util.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>

#include "tarn/lookup.h"
#include "text/print.h"
#include "util/status.h"

namespace tarn {
namespace {

using ArrowId = arrow::Type;

constexpr size_t kLabelBlock = 32;
constexpr size_t kMostPlainBytes = kMostPrintedBytes + 3;  // With a zone and quotes.

char* PrintWord(std::string_view word, char* at) { return std::ranges::copy(word, at).out; }

// It may say yes needlessly. Without an early exit, the compiler takes many bytes at a time.
bool MayNeedEscapes(std::string_view text) {
  uint8_t any = 0;
  for (const char letter : text) {
    const auto byte = static_cast<uint8_t>(letter);
    any |= static_cast<uint8_t>(byte < 0x20) | static_cast<uint8_t>(byte == '"') |
           static_cast<uint8_t>(byte == '\\') | static_cast<uint8_t>(byte == 0x7F) |
           static_cast<uint8_t>(byte == 0xC2);
  }
  return any != 0;
}

void AppendJsonString(std::string_view text, ByteBuffer& out) {
  constexpr std::string_view kNamed = "\"\\\n\r\t";
  constexpr std::string_view kNames = "\"\\nrt";
  out.Append('"');
  size_t copied = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<uint8_t>(text[i]);
    // JSON allows DEL and U+0080 to U+009F as they are, but a terminal would obey them.
    const bool c1 = byte == 0xC2 && i + 1 < text.size() && (text[i + 1] & 0xE0) == 0x80;
    if (byte >= 0x20 && byte != '"' && byte != '\\' && byte != 0x7F && !c1) continue;
    out.Append(text.substr(copied, i - copied));
    if (c1) ++i;
    out.Append('\\');
    if (const size_t named = kNamed.find(text[i]); named != std::string_view::npos) {
      out.Append(kNames[named]);
    } else {
      out.Append(Format("u{:04x}", static_cast<uint8_t>(text[i])));
    }
    copied = i + 1;
  }
  out.Append(text.substr(copied));
  out.Append('"');
}

}  // namespace

std::string JsonString(std::string_view text) {
  ByteBuffer json;
  AppendJsonString(text, json);
  return std::string(json.view());
}

ColumnPrinter::ColumnPrinter(const arrow::Array& array) : ColumnPrinter(*array.type()) {
  SetArray(*array.data(), 0);
}

ColumnPrinter::ColumnPrinter(const arrow::DataType& type) : id_(type.id()) {
  const auto length_of = [](arrow::TimeUnit::type unit) {
    return static_cast<int64_t>(PowerOfTen(3 * (arrow::TimeUnit::NANO - unit)));
  };
  is_plain_ = true;
  if (id_ == ArrowId::DECIMAL128) {
    scale_ = static_cast<const arrow::DecimalType&>(type).scale();
    is_plain_ = scale_ >= 0 && scale_ <= kMaxDecimalDigits;
  } else if (id_ == ArrowId::TIME32) {
    unit_ns_ = length_of(static_cast<const arrow::TimeType&>(type).unit());
  } else if (id_ == ArrowId::TIMESTAMP) {
    unit_ns_ = length_of(static_cast<const arrow::TimestampType&>(type).unit());
    is_zoned_ = !static_cast<const arrow::TimestampType&>(type).timezone().empty();
  } else {
    is_plain_ = arrow::is_signed_integer(id_) || id_ == ArrowId::BOOL || id_ == ArrowId::FLOAT ||
                id_ == ArrowId::DOUBLE || id_ == ArrowId::DATE32;
  }
  if (id_ == ArrowId::LIST || id_ == ArrowId::MAP || id_ == ArrowId::STRUCT) {
    AddChildren(type.fields());
  }
}

void ColumnPrinter::AddChildren(const arrow::FieldVector& fields) {
  for (const auto& field : fields) {
    ColumnPrinter child(*field->type());
    child.name_ = field->name();
    child.label_ = (children_.empty() ? '{' : ',') + JsonString(field->name()) + ':';
    child.label_size_ = child.label_.size();
    child.label_.resize((child.label_size_ / kLabelBlock + 1) * kLabelBlock);
    children_.push_back(std::move(child));
  }
}

// A struct's offset applies to its members too.
void ColumnPrinter::SetArray(const arrow::ArrayData& data, int64_t parent_offset) {
  data_ = &data;
  offset_ = data.offset + parent_offset;
  validity_ = data.GetValues<uint8_t>(0, 0);
  if (data.buffers.size() > 1) values_ = data.GetValues<char>(1, 0);
  if (data.buffers.size() > 2) bytes_ = data.GetValues<char>(2, 0);
  for (size_t i = 0; i < children_.size(); ++i) {
    children_[i].SetArray(*data.child_data[i], id_ == ArrowId::STRUCT ? offset_ : 0);
  }
}

template <typename T>
T ColumnPrinter::At(int64_t row) const {
  T value;
  std::memcpy(&value, values_ + ((offset_ + row) * sizeof(T)), sizeof(T));
  return value;
}

std::string_view ColumnPrinter::BytesAt(int64_t row) const {
  return {bytes_ + At<int32_t>(row), bytes_ + At<int32_t>(row + 1)};
}

[[gnu::always_inline]] inline char* ColumnPrinter::PrintPlain(int64_t row, bool as_json,
                                                              char* at) const {
  const auto integer = [at](auto value) {
    return std::to_chars(at, at + kMostPrintedBytes, value).ptr;
  };
  char* const inside = as_json ? at + 1 : at;  // Where the text of a JSON string starts.
  const auto quoted = [=](char* end) {
    if (as_json) *at = *end++ = '"';
    return end;
  };
  const auto real = [&](auto value) {
    return std::isfinite(value) ? PrintFloat(value, at) : quoted(PrintFloat(value, inside));
  };
  switch (id_) {
    case ArrowId::BOOL:
      return arrow::bit_util::GetBit(reinterpret_cast<const uint8_t*>(values_), offset_ + row)
                 ? PrintWord("true", at)
                 : PrintWord("false", at);
    case ArrowId::INT8:
      return integer(int32_t{At<int8_t>(row)});
    case ArrowId::INT16:
      return integer(int32_t{At<int16_t>(row)});
    case ArrowId::INT32:
      return integer(At<int32_t>(row));
    case ArrowId::INT64:
      return integer(At<int64_t>(row));
    case ArrowId::FLOAT:
      return real(At<float>(row));
    case ArrowId::DOUBLE:
      return real(At<double>(row));
    case ArrowId::DECIMAL128:
      return quoted(PrintDecimal(At<Int128>(row), scale_, inside));
    case ArrowId::DATE32:
      return quoted(PrintDate(At<int32_t>(row), inside));
    case ArrowId::TIME32:
      return quoted(PrintClock(At<int32_t>(row) * unit_ns_, kDigitsInThrees, inside));
    default: {
      const auto [days, units] = DivideFloor(At<int64_t>(row), kNanosecondsPerDay / unit_ns_);
      char* end = PrintTimestamp({days, units * unit_ns_}, 'T', kDigitsInThrees, inside);
      if (is_zoned_) *end++ = 'Z';
      return quoted(end);
    }
  }
}

void ColumnPrinter::AppendText(int64_t row, ByteBuffer& out) const {
  if (is_plain_) {
    out.EndAt(PrintPlain(row, /*as_json=*/false, out.Room(kMostPlainBytes)));
  } else if (id_ == ArrowId::STRING) {
    out.Append(BytesAt(row));
  } else if (id_ == ArrowId::BINARY) {
    out.Append(absl::Base64Escape(BytesAt(row)));
  } else if (id_ == ArrowId::STRUCT) {
    AppendMembers(row, out);
  } else if (!children_.empty()) {
    AppendItems(row, out);
  } else {  // No table holds such a type.
    const auto array = arrow::MakeArray(data_->Copy());
    out.Append(array->GetScalar(offset_ - data_->offset + row).ValueOrDie()->ToString());
  }
}

std::string ColumnPrinter::Text(int64_t row) const {
  ByteBuffer text;
  AppendText(row, text);
  return std::string(text.view());
}

// `at` is where `out` is to go on, and has room for a plain value.
[[gnu::always_inline]] inline void ColumnPrinter::AppendJsonAt(int64_t row, char* at,
                                                               ByteBuffer& out) const {
  if (IsNull(row)) return out.EndAt(PrintWord("null", at));
  if (is_plain_) return out.EndAt(PrintPlain(row, /*as_json=*/true, at));
  out.EndAt(at);
  if (id_ == ArrowId::STRING) {
    const std::string_view text = BytesAt(row);
    if (may_need_escapes_ && MayNeedEscapes(text)) return AppendJsonString(text, out);
    at = out.Room(text.size() + 2);
    *at = '"';
    at = PrintWord(text, at + 1);
    *at = '"';
    out.EndAt(at + 1);
  } else if (id_ == ArrowId::STRUCT || !children_.empty() || arrow::is_integer(id_)) {
    AppendText(row, out);
  } else {
    AppendJsonString(Text(row), out);
  }
}

void ColumnPrinter::AppendJson(int64_t row, ByteBuffer& out) const {
  AppendJsonAt(row, out.Room(kMostPlainBytes), out);
}

void ColumnPrinter::AppendMembers(int64_t row, ByteBuffer& out) const {
  if (children_.empty()) out.Append('{');
  for (const ColumnPrinter& member : children_) {
    const char* label = member.label_.data();
    const size_t size = member.label_size_;
    char* at = out.Room(size + kLabelBlock + kMostPlainBytes);
    for (size_t i = 0; i < size; i += kLabelBlock) std::memcpy(at + i, label + i, kLabelBlock);
    member.AppendJsonAt(row, at + size, out);
  }
  out.Append('}');
}

// Of a list, or of a map, whose items are structs of a key and a value.
void ColumnPrinter::AppendItems(int64_t row, ByteBuffer& out) const {
  const ColumnPrinter& items = children_[0];
  const bool as_object = id_ == ArrowId::MAP && items.children_[0].id_ == ArrowId::STRING;
  out.Append(as_object ? '{' : '[');
  for (int32_t item = At<int32_t>(row); item < At<int32_t>(row + 1); ++item) {
    if (item > At<int32_t>(row)) out.Append(',');
    if (id_ == ArrowId::LIST) {
      items.AppendJson(item, out);
      continue;
    }
    if (!as_object) out.Append('[');
    items.children_[0].AppendJson(item, out);
    out.Append(as_object ? ':' : ',');
    items.children_[1].AppendJson(item, out);
    if (!as_object) out.Append(']');
  }
  out.Append(as_object ? '}' : ']');
}

bool BatchPrinter::TakesLookupRows(const arrow::Schema& schema) {
  return std::ranges::none_of(
      schema.fields(), [](const auto& field) { return arrow::is_nested(field->type()->id()); });
}

void BatchPrinter::Prepare(const std::shared_ptr<arrow::Schema>& schema) {
  if (schema == schema_) return;
  schema_ = schema;
  rows_.children_.clear();
  rows_.AddChildren(schema->fields());
}

void BatchPrinter::SetRows(const arrow::RecordBatch& rows) {
  Prepare(rows.schema());
  for (auto data = rows.column_data().begin(); ColumnPrinter& column : rows_.children_) {
    column.SetArray(**data++, 0);
    if (column.id_ != ArrowId::STRING || rows.num_rows() == 0) continue;
    column.may_need_escapes_ =
        MayNeedEscapes({column.BytesAt(0).begin(), column.BytesAt(rows.num_rows() - 1).end()});
  }
}

void BatchPrinter::SetRows(const LookupRow& row) {
  static_assert(std::endian::native == std::endian::little, "narrow integers are read from wide");
  static constexpr uint8_t kNoneValid = 0;
  Prepare(row.schema);
  for (const Cell* cell = row.cells.data(); ColumnPrinter& column : rows_.children_) {
    const auto store = [&](auto value) {
      std::memcpy(column.single_.data(), &value, sizeof(value));
    };
    column.offset_ = 0;
    column.validity_ = std::holds_alternative<std::monostate>(*cell) ? &kNoneValid : nullptr;
    column.values_ = column.single_.data();
    const auto* bytes = std::get_if<std::string_view>(cell);
    if (bytes != nullptr && column.is_plain_) {
      column.values_ = bytes->data();
    } else if (bytes != nullptr) {
      store(std::array<int32_t, 2>{0, static_cast<int32_t>(bytes->size())});
      column.bytes_ = bytes->data();
      column.may_need_escapes_ = true;
    } else if (const auto* integer = std::get_if<int64_t>(cell)) {
      store(*integer);
    } else if (const auto* real = std::get_if<double>(cell)) {
      column.id_ == ArrowId::FLOAT ? store(static_cast<float>(*real)) : store(*real);
    }
    ++cell;
  }
}

}  // namespace tarn

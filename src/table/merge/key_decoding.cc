#include "table/merge/key_decoding.h"

#include <arrow/array/builder_binary.h>
#include <arrow/array/util.h>
#include <arrow/buffer.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <arrow/util/bit_util.h>

#include "format/bytes.h"

namespace tarn {
namespace {

// Each of these takes one value off the front of every key.

template <typename Bits>
Bits TakeBits(std::string_view& key) {
  if (key.size() < sizeof(Bits)) return 0;
  const auto bits = LoadBig<Bits>(key.data());
  key.remove_prefix(sizeof(Bits));
  return bits;
}

template <typename Bits>
std::shared_ptr<arrow::Buffer> TakeNumbers(std::span<std::string_view> keys, bool floats) {
  constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
  std::vector<Bits> values(keys.size());
  for (size_t row = 0; row < keys.size(); ++row) {
    const auto bits = TakeBits<Bits>(keys[row]);
    values[row] = floats && (bits & kSign) == 0 ? Bits(~bits) : Bits(bits ^ kSign);
  }
  return arrow::Buffer::FromVector(std::move(values));
}

std::shared_ptr<arrow::Buffer> TakeFixed(const arrow::DataType& type,
                                         std::span<std::string_view> keys) {
  const bool floats = arrow::is_floating(type.id());
  if (type.bit_width() == 8) return TakeNumbers<uint8_t>(keys, floats);
  if (type.bit_width() == 16) return TakeNumbers<uint16_t>(keys, floats);
  if (type.bit_width() == 32) return TakeNumbers<uint32_t>(keys, floats);
  if (type.bit_width() == 64) return TakeNumbers<uint64_t>(keys, floats);
  if (type.id() == arrow::Type::BOOL) {
    std::vector<uint8_t> bits(keys.size() / 8 + 1);
    for (int64_t row = 0; row < std::ssize(keys); ++row) {
      arrow::bit_util::SetBitTo(bits.data(), row, TakeBits<uint8_t>(keys[row]) != 0);
    }
    return arrow::Buffer::FromVector(std::move(bits));
  }
  std::vector<uint64_t> decimal_words;
  for (std::string_view& key : keys) {
    const uint64_t high = TakeBits<uint64_t>(key) ^ uint64_t { 1 } << 63;
    decimal_words.insert(decimal_words.end(), {TakeBits<uint64_t>(key), high});
  }
  return arrow::Buffer::FromVector(std::move(decimal_words));
}

Result<ArrayPtr> TakeStrings(const std::shared_ptr<arrow::DataType>& type, bool last,
                             std::span<std::string_view> keys) {
  arrow::BinaryBuilder builder;
  std::string value;
  for (std::string_view& key : keys) {
    value.clear();
    for (size_t zero = 0; !last && (zero = key.find('\0')) < key.size() - 1;) {
      const bool escaped = key[zero + 1] != '\0';
      value += key.substr(0, escaped ? zero + 1 : zero);
      key.remove_prefix(zero + 2);
      if (!escaped) break;
    }
    ARROW_RETURN_NOT_OK(builder.Append(last ? key : value));
  }
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr bytes, builder.Finish());
  return bytes->View(type);
}

}  // namespace

Result<arrow::ArrayVector> DecodeKeys(const arrow::Schema& schema,
                                      std::vector<std::string_view> keys) {
  arrow::ArrayVector columns;
  for (const auto& field : schema.fields()) {
    const auto& type = field->type();
    if (arrow::is_binary_like(type->id())) {
      const bool last = std::ssize(columns) + 1 == schema.num_fields();
      ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), TakeStrings(type, last, keys));
    } else {
      columns.push_back(arrow::MakeArray(
          arrow::ArrayData::Make(type, std::ssize(keys), {nullptr, TakeFixed(*type, keys)}, 0)));
    }
  }
  return columns;
}

}  // namespace tarn

#include "logical/tag_key.h"

#include <arrow/array/array_binary.h>
#include <arrow/buffer.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "format/cast_text.h"
#include "format/column_view.h"
#include "util/text.h"

namespace tarn::logical {
namespace {

constexpr int kFirstLongNumber = 0xF0;
constexpr uint64_t kSignBit = uint64_t{1} << 63;
static_assert(kMaxColumns <= 0x1000 && std::endian::native == std::endian::little);

size_t NumberSize(int number) { return number < kFirstLongNumber ? 1 : 2; }

char* PutNumber(int number, char* out) {
  if (number >= kFirstLongNumber) *out++ = static_cast<char>(kFirstLongNumber + (number >> 8));
  *out++ = static_cast<char>(number);
  return out;
}

char* PutWord(uint64_t word, char* out) {
  word = __builtin_bswap64(word);
  std::memcpy(out, &word, sizeof(word));
  return out + sizeof(word);
}

uint64_t WordAt(const char* in) {
  uint64_t word = 0;
  std::memcpy(&word, in, sizeof(word));
  return __builtin_bswap64(word);
}

// Without an early exit, so that it is vectorised.
bool NeedsEscapes(std::string_view text) {
  uint8_t least = 0xFF;
  for (const char c : text) least = std::min(least, static_cast<uint8_t>(c));
  return least <= 1;
}

// Text that is known to need no escapes.
struct PlainText {
  std::string_view text;
};

size_t TagSize(std::integral auto /*value*/) { return 8; }
size_t TagSize(double /*value*/) { return 8; }
size_t TagSize(Int128 /*value*/) { return 16; }
size_t TagSize(PlainText value) { return value.text.size() + 1; }
size_t TagSize(std::string_view text) {
  return text.size() + 1 + std::ranges::count_if(text, [](uint8_t c) { return c <= 1; });
}

char* PutTag(std::integral auto value, char* out) {
  return PutWord(static_cast<uint64_t>(int64_t{value}) ^ kSignBit, out);
}

char* PutTag(double value, char* out) {
  const auto bits =
      std::bit_cast<uint64_t>(std::isnan(value) ? std::numeric_limits<double>::quiet_NaN() : value);
  return PutWord((bits & kSignBit) != 0 ? ~bits : bits ^ kSignBit, out);
}

char* PutTag(Int128 value, char* out) {
  out = PutWord(static_cast<uint64_t>(value >> 64) ^ kSignBit, out);
  return PutWord(static_cast<uint64_t>(value), out);
}

char* PutTag(PlainText value, char* out) {
  out += value.text.copy(out, value.text.size());
  *out++ = 0;
  return out;
}

char* PutTag(std::string_view text, char* out) {
  for (const char c : text) {
    if (static_cast<uint8_t>(c) <= 1) *out++ = 1;
    *out++ = static_cast<uint8_t>(c) <= 1 ? static_cast<char>(c + 1) : c;
  }
  *out++ = 0;
  return out;
}

template <typename T>
void AppendAny(int number, T value, std::string& key) {
  const size_t start = key.size();
  key.resize(start + NumberSize(number) + TagSize(value));
  PutTag(value, PutNumber(number, key.data() + start));
}

// Calls `visit` with the row and the value of each that is not null.
template <typename Visitor>
void VisitTags(const arrow::Array& array, const Visitor& visit) {
  const uint8_t* valid = array.null_count() > 0 ? array.null_bitmap_data() : nullptr;
  const auto each = [&, rows = array.length(), offset = array.offset()](const auto& value_at) {
    for (int64_t row = 0; row < rows; ++row) {
      if (valid == nullptr || arrow::bit_util::GetBit(valid, offset + row))
        visit(row, value_at(row));
    }
  };
  TARN_CHECK(VisitColumn(*array.data(), [&](const auto& column) {
    if constexpr (std::is_same_v<decltype(column[0]), std::string_view>) {
      const std::string_view last = column[array.length() - 1];
      if (!NeedsEscapes({column[0].data(), last.data() + last.size()})) {
        return each([column](int64_t row) { return PlainText{column[row]}; });
      }
    }
    each([column](int64_t row) { return column[row]; });
  }));
}

// Each of these reads the value that `rest` starts with, and gives its size there, or 0.

size_t ReadText(std::span<char> rest, Cell& cell) {
  const auto end = std::ranges::find(rest, '\0');
  if (end == rest.end()) return 0;
  auto out = std::find(rest.begin(), end, '\1');
  for (auto in = out; in < end; ++in) *out++ = *in == 1 ? static_cast<char>(*++in - 1) : *in;
  cell = std::string_view(rest.begin(), out);
  return end - rest.begin() + 1;
}

size_t ReadNumber(const Type& type, std::span<char> rest, Cell& cell) {
  const size_t size = type.id == TypeId::kDecimal ? 16 : 8;
  if (rest.size() < size) return 0;
  const uint64_t word = WordAt(rest.data());
  if (type.id == TypeId::kDecimal) {
    rest[0] = static_cast<char>(rest[0] ^ 0x80);
    std::ranges::reverse(rest.first(size));
    cell = std::string_view(rest.data(), size);
  } else if (IsFloat(type)) {
    cell = std::bit_cast<double>((word & kSignBit) != 0 ? word ^ kSignBit : ~word);
  } else {
    cell = static_cast<int64_t>(word ^ kSignBit);
  }
  return size;
}

}  // namespace

void AppendTag(int number, int64_t value, std::string& key) { AppendAny(number, value, key); }

void AppendTag(int number, std::string_view value, std::string& key) {
  NeedsEscapes(value) ? AppendAny(number, value, key) : AppendAny(number, PlainText{value}, key);
}

void AppendTagValue(int number, const Value& value, std::string& key) {
  if (const auto* text = std::get_if<std::string>(&value)) AppendTag(number, *text, key);
  if (const auto* integer = std::get_if<int64_t>(&value)) AppendAny(number, *integer, key);
  if (const auto* real = std::get_if<double>(&value)) AppendAny(number, *real, key);
  if (const auto* decimal = std::get_if<Int128>(&value)) AppendAny(number, *decimal, key);
}

Result<ArrayPtr> EncodeTags(std::span<const ArrayPtr> tags, int64_t rows) {
  if (rows == 0) tags = {};
  // ends[row] is first the key's size, then where its next byte goes, and so at last its end.
  std::vector<uint32_t> offsets(rows + 1);
  uint32_t* const ends = offsets.data() + 1;
  size_t total = 0;
  for (int number = 0; number < std::ssize(tags); ++number) {
    if (!tags[number]) continue;
    VisitTags(*tags[number], [&total, ends, number](int64_t row, auto value) {
      const size_t size = NumberSize(number) + TagSize(value);
      ends[row] += size;
      total += size;
    });
  }
  if (total > std::numeric_limits<int32_t>::max()) {
    return Invalid("the keys of one batch take more than 2 GB; write smaller batches");
  }
  for (uint32_t start = 0, row = 0; row < rows; ++row) start += std::exchange(ends[row], start);

  ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> bytes,
                        arrow::AllocateBuffer(static_cast<int64_t>(total)));
  char* const data = bytes->mutable_data_as<char>();
  for (int number = 0; number < std::ssize(tags); ++number) {
    if (!tags[number]) continue;
    VisitTags(*tags[number], [data, ends, number](int64_t row, auto value) {
      ends[row] = PutTag(value, PutNumber(number, data + ends[row])) - data;
    });
  }
  return std::make_shared<arrow::BinaryArray>(rows, arrow::Buffer::FromVector(std::move(offsets)),
                                              std::move(bytes));
}

Status DecodeTags(const Descriptor& table, std::span<char> key, std::span<Cell> cells) {
  std::ranges::fill(cells, Cell());
  while (!key.empty()) {
    int number = static_cast<uint8_t>(key[0]);
    if (number >= kFirstLongNumber && key.size() > 1) {
      number = ((number - kFirstLongNumber) << 8) + static_cast<uint8_t>(key[1]);
      key = key.subspan(1);
    }
    key = key.subspan(1);
    if (number >= std::ssize(table.tags)) {
      return Conflict("logical table {} has a new label; read it again", Quote(table.name));
    }
    const Type& type = table.fields[table.tags[number]].type;
    const size_t size = IsText(type) || IsBinary(type) ? ReadText(key, cells[number])
                                                       : ReadNumber(type, key, cells[number]);
    if (size == 0) return Corrupt("a key of logical table {} is cut short", Quote(table.name));
    key = key.subspan(size);
  }
  return Status::OK();
}

}  // namespace tarn::logical

// Structs as Avro records. One table of fields per struct gives its schema, encoder and decoder,
// so the three cannot disagree.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "format/avro_schema.h"

namespace tarn::avro {

template <typename Record>
struct Member {
  AvroType type;
  /// `stored` is the field as the file has it.
  void (*read)(AvroReader& reader, const AvroType& stored, Record& record);
  void (*write)(const Record& record, const AvroType& type, std::string& out);
};

/// Defined for each struct that is stored.
template <typename Record>
const std::vector<Member<Record>>& MembersOf();

/// Reads and writes a value that is there. This general form is for structs.
template <typename T>
struct Codec {
  static void Read(AvroReader& reader, const AvroType& stored, T& record) {
    const std::vector<Member<T>>& members = MembersOf<T>();
    for (const AvroType& field : stored.children) {
      if (!ReadPresence(reader, field)) continue;
      if (field.position >= 0) {
        members[field.position].read(reader, field, record);
      } else {
        SkipAvroValue(reader, field);
      }
    }
  }

  static void Write(const T& record, const AvroType& /*type*/, std::string& out) {
    for (const Member<T>& member : MembersOf<T>()) member.write(record, member.type, out);
  }
};

/// An empty optional or vector is written as null where the type has one.
template <typename T>
void WriteNullable(const T& value, const AvroType& type, std::string& out) {
  if (type.nullable()) {
    bool present = true;
    if constexpr (requires { value.has_value(); }) present = value.has_value();
    if constexpr (requires { value.empty(); }) present = !value.empty();
    AppendAvroLong(present ? 1 : 0, out);
    if (!present) return;
  }
  Codec<T>::Write(value, type, out);
}

template <std::integral T>
struct Codec<T> {
  static void Read(AvroReader& reader, const AvroType& /*stored*/, T& value) {
    value = static_cast<T>(sizeof(T) == 4 ? reader.Int() : reader.Long());
  }
  static void Write(T value, const AvroType& /*type*/, std::string& out) {
    AppendAvroLong(value, out);
  }
};

/// The enums that manifests hold have two values each.
template <typename T>
  requires std::is_enum_v<T>
struct Codec<T> {
  static void Read(AvroReader& reader, const AvroType& /*stored*/, T& value) {
    const int64_t number = reader.Long();
    if (number != 0 && number != 1) reader.Fail("an entry's kind or source is unknown");
    value = static_cast<T>(number & 1);
  }
  static void Write(T value, const AvroType& /*type*/, std::string& out) {
    AppendAvroLong(static_cast<int64_t>(value), out);
  }
};

template <>
struct Codec<std::string> {
  static void Read(AvroReader& reader, const AvroType& /*stored*/, std::string& value) {
    value = reader.Bytes();
  }
  static void Write(const std::string& value, const AvroType& /*type*/, std::string& out) {
    AppendAvroBytes(value, out);
  }
};

template <typename T>
struct Codec<std::optional<T>> {
  static void Read(AvroReader& reader, const AvroType& stored, std::optional<T>& value) {
    Codec<T>::Read(reader, stored, value.emplace());
  }
  static void Write(const std::optional<T>& value, const AvroType& type, std::string& out) {
    TARN_CHECK(value.has_value());
    Codec<T>::Write(*value, type, out);
  }
};

template <typename T>
struct Codec<std::shared_ptr<const T>> {
  static void Read(AvroReader& reader, const AvroType& stored, std::shared_ptr<const T>& value) {
    auto fresh = std::make_shared<T>();
    Codec<T>::Read(reader, stored, *fresh);
    value = std::move(fresh);
  }
  static void Write(const std::shared_ptr<const T>& value, const AvroType& type, std::string& out) {
    Codec<T>::Write(*value, type, out);
  }
};

template <typename T>
struct Codec<std::vector<T>> {
  /// An item of one byte can take a hundred in memory.
  static constexpr size_t kMaxItems = size_t{1} << 22;

  static void Read(AvroReader& reader, const AvroType& stored, std::vector<T>& items) {
    const AvroType& item_type = stored.children[0];
    for (int64_t count = reader.ItemCount(); count > 0; count = reader.ItemCount()) {
      if (items.size() + count > kMaxItems) return reader.Fail("an array is too long");
      if (items.empty()) items.reserve(count);
      for (; count > 0 && reader.ok(); --count) {
        T& item = items.emplace_back();
        if (ReadPresence(reader, item_type)) Codec<T>::Read(reader, item_type, item);
      }
    }
  }

  static void Write(const std::vector<T>& items, const AvroType& type, std::string& out) {
    if (!items.empty()) AppendAvroLong(std::ssize(items), out);
    for (const T& item : items) WriteNullable(item, type.children[0], out);
    AppendAvroLong(0, out);
  }
};

// Types, as the tables of members spell them.

inline AvroType TinyInt() { return {.kind = AvroType::kTinyInt}; }
inline AvroType Int() { return {.kind = AvroType::kInt}; }
inline AvroType Long() { return {.kind = AvroType::kLong}; }
inline AvroType TimestampMillis() { return {.kind = AvroType::kTimestampMillis}; }
inline AvroType Bytes() { return {.kind = AvroType::kBytes}; }
inline AvroType String() { return {.kind = AvroType::kString}; }
inline AvroType Array(AvroType item) {
  return {.kind = AvroType::kArray, .children = {std::move(item)}};
}

inline AvroType Optional(AvroType type) {
  type.null_branch = 0;
  return type;
}

inline AvroType Named(const char* name, AvroType type) {
  type.name = name;
  return type;
}

template <typename Record>
AvroType RecordOf() {
  AvroType type{.kind = AvroType::kRecord};
  for (const Member<Record>& member : MembersOf<Record>()) type.children.push_back(member.type);
  return type;
}

template <typename Record, typename T>
Record OwnerOf(T Record::* member);

/// The field that is stored in `record.*First`, or deeper in that by way of `Rest`.
template <auto First, auto... Rest, typename Record = decltype(OwnerOf(First))>
Member<Record> Bind(const char* name, AvroType type) {
  return {Named(name, std::move(type)),
          [](AvroReader& reader, const AvroType& stored, Record& record) {
            auto& value = ((record.*First).*....*Rest);
            Codec<std::remove_reference_t<decltype(value)>>::Read(reader, stored, value);
          },
          [](const Record& record, const AvroType& own, std::string& out) {
            WriteNullable(((record.*First).*....*Rest), own, out);
          }};
}

}  // namespace tarn::avro

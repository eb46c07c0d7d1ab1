// Protobuf's wire format. Messages are read field by field and in place: generated classes would
// allocate a string for each name and value of each label.
#pragma once

#include <google/protobuf/io/coded_stream.h>

#include <bit>
#include <cstdint>
#include <string_view>

#include "util/byte_buffer.h"

namespace tarn::server {

/// The fields of one message. A fault sets `broken`, which the readers of nested messages share,
/// and ends them all.
class ProtoReader {
 public:
  ProtoReader(std::string_view message, bool& broken)
      : message_(message),
        input_(reinterpret_cast<const uint8_t*>(message.data()), static_cast<int>(message.size())),
        broken_(broken) {}

  /// The number of the next field, or 0 at the end.
  uint32_t Next() {
    if (broken_ || Position() == message_.size()) return 0;
    const uint32_t tag = input_.ReadTag();
    type_ = tag & 7;
    broken_ = tag >> 3 == 0 || !ReadValue();
    return broken_ ? 0 : tag >> 3;
  }

  // That field's value. Asking for the wrong type is a fault.
  int64_t Integer() { return static_cast<int64_t>(Is(kVarint) ? number_ : 0); }
  double Real() { return std::bit_cast<double>(Is(kFixed64) ? number_ : 0); }
  std::string_view Bytes() { return Is(kDelimited) ? bytes_ : std::string_view(); }
  ProtoReader Message() { return {Bytes(), broken_}; }

  /// For a repeated integer, which may be packed.
  template <typename Visit>
  void Integers(const Visit& visit) {
    if (type_ == kVarint) return visit(number_);
    for (ProtoReader packed = Message(); !broken_ && packed.Position() < packed.message_.size();) {
      broken_ = !packed.input_.ReadVarint64(&packed.number_);
      if (!broken_) visit(packed.number_);
    }
  }

 private:
  static constexpr uint32_t kVarint = 0;
  static constexpr uint32_t kFixed64 = 1;
  static constexpr uint32_t kDelimited = 2;
  static constexpr uint32_t kFixed32 = 5;

  size_t Position() const { return input_.CurrentPosition(); }

  bool Is(uint32_t type) {
    broken_ |= type != type_;
    return !broken_;
  }

  bool ReadValue() {
    if (type_ == kFixed64) return input_.ReadLittleEndian64(&number_);
    if (type_ == kFixed32) return input_.Skip(4);
    if ((type_ != kVarint && type_ != kDelimited) || !input_.ReadVarint64(&number_)) return false;
    if (type_ == kVarint) return true;
    if (number_ > message_.size() - Position()) return false;
    bytes_ = {message_.data() + Position(), number_};
    return input_.Skip(static_cast<int>(number_));
  }

  const std::string_view message_;
  google::protobuf::io::CodedInputStream input_;
  bool& broken_;
  uint32_t type_ = 0;
  uint64_t number_ = 0;
  std::string_view bytes_;
};

/// Builds a message. A nested one is built apart, and added as Bytes().
class ProtoWriter {
 public:
  ProtoWriter& Integer(uint32_t field, int64_t value) {
    return Varint(field << 3).Varint(static_cast<uint64_t>(value));
  }

  ProtoWriter& Real(uint32_t field, double value) {
    Varint(field << 3 | 1).out_.Append({reinterpret_cast<const char*>(&value), sizeof(value)});
    return *this;
  }

  ProtoWriter& Bytes(uint32_t field, std::string_view bytes) {
    Varint(field << 3 | 2).Varint(bytes.size()).out_.Append(bytes);
    return *this;
  }

  ProtoWriter& Clear() {
    out_.Truncate(0);
    return *this;
  }
  std::string_view view() const { return out_.view(); }

 private:
  ProtoWriter& Varint(uint64_t value) {
    constexpr size_t kMostBytes = 10;
    auto* at = reinterpret_cast<uint8_t*>(out_.Room(kMostBytes));
    at = google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(value, at);
    out_.EndAt(reinterpret_cast<char*>(at));
    return *this;
  }

  ByteBuffer out_;
};

}  // namespace tarn::server

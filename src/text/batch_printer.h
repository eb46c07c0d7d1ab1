// Arrow columns as text and rows as JSON: what every front end shows, and import reads back.
//
//   number, time  as text/print.h has it; a fraction of 3, 6 or 9 digits, and Z if zoned
//   binary        base64
//   nested        JSON; a map is an object if its keys are text, else a list of [key, value]
//
// In JSON, only booleans, integers, finite floats and nested values are not strings.
#pragma once

#include <arrow/type_fwd.h>

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "util/byte_buffer.h"

namespace tarn {

struct LookupRow;

/// `text` in double quotes, with every control character escaped.
std::string JsonString(std::string_view text);

/// Prints the values of one array, which must outlive it. Thread-safe.
class ColumnPrinter {
 public:
  /// `array` has the Arrow type of some Paimon type; any other is printed as Arrow prints it.
  explicit ColumnPrinter(const arrow::Array& array);

  /// Of a column of a BatchPrinter.
  const std::string& name() const { return name_; }

  bool IsNull(int64_t row) const {
    return validity_ != nullptr &&
           (validity_[(offset_ + row) >> 3] >> ((offset_ + row) & 7) & 1) == 0;
  }

  /// Whether values are numbers, truth values or times, which never need escapes.
  bool is_plain() const { return is_plain_; }
  bool is_text() const { return id_ == arrow::Type::STRING; }

  /// The bytes of a text or binary value, without a copy.
  std::string_view BytesAt(int64_t row) const;

  /// For a value that is not null: its text, with no quotes or escapes around it.
  void AppendText(int64_t row, ByteBuffer& out) const;
  std::string Text(int64_t row) const;

  void AppendJson(int64_t row, ByteBuffer& out) const;

 private:
  friend class BatchPrinter;

  ColumnPrinter() = default;
  explicit ColumnPrinter(const arrow::DataType& type);
  void AddChildren(const arrow::FieldVector& fields);
  void SetArray(const arrow::ArrayData& data, int64_t parent_offset);

  template <typename T>
  T At(int64_t row) const;
  char* PrintPlain(int64_t row, bool as_json, char* at) const;
  void AppendJsonAt(int64_t row, char* at, ByteBuffer& out) const;
  void AppendMembers(int64_t row, ByteBuffer& out) const;
  void AppendItems(int64_t row, ByteBuffer& out) const;

  // From the type.
  arrow::Type::type id_ = arrow::Type::STRUCT;
  bool is_plain_ = false;
  bool is_zoned_ = false;
  int32_t scale_ = 0;    // Of a decimal.
  int64_t unit_ns_ = 1;  // Of a time or timestamp.
  std::string name_;
  std::string label_;  // Of a struct's member: `,"name":`, padded to be copied in blocks.
  size_t label_size_ = 0;
  std::vector<ColumnPrinter> children_;

  // From the values.
  const arrow::ArrayData* data_ = nullptr;
  int64_t offset_ = 0;
  const uint8_t* validity_ = nullptr;
  const char* values_ = nullptr;  // For text, binary and lists, the offsets.
  const char* bytes_ = nullptr;
  bool may_need_escapes_ = true;
  alignas(8) std::array<char, 8> single_{};  // Where `values_` points for a LookupRow.
};

/// Prints rows. Keep one from batch to batch: it prepares once for each schema. For one thread at
/// a time.
class BatchPrinter {
 public:
  /// Whether SetRows() takes a LookupRow of this schema, as it does unless a column is nested.
  static bool TakesLookupRows(const arrow::Schema& schema);

  /// The rows must outlive the calls that print them. A LookupRow is row 0.
  void SetRows(const arrow::RecordBatch& rows);
  void SetRows(const LookupRow& row);

  std::span<const ColumnPrinter> columns() const { return rows_.children_; }

  /// Appends a row as a JSON object, on one line.
  void AppendJson(int64_t row, ByteBuffer& out) const { rows_.AppendMembers(row, out); }

 private:
  void Prepare(const std::shared_ptr<arrow::Schema>& schema);

  std::shared_ptr<arrow::Schema> schema_;
  ColumnPrinter rows_;  // As a struct.
};

}  // namespace tarn

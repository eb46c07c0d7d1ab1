#include "ingest/extension_types.h"

#include <absl/strings/escaping.h>
#include <arrow/array/array_binary.h>
#include <arrow/array/builder_binary.h>
#include <arrow/compute/cast.h>
#include <arrow/extension_type.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/column_reader.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>

#include "ingest/common_type.h"
#include "util/text.h"

namespace tarn::ingest {
namespace {

constexpr std::string_view kUuidExtension = "arrow.uuid";
constexpr std::string_view kBooleanExtension = "arrow.bool8";

std::string ExtensionOf(const arrow::DataType& type) {
  if (type.id() != arrow::Type::EXTENSION) return "";
  return static_cast<const arrow::ExtensionType&>(type).extension_name();
}

Result<ArrayPtr> SpellUuids(const arrow::FixedSizeBinaryArray& uuids) {
  arrow::StringBuilder texts;
  for (const std::optional<std::string_view> bytes : uuids) {
    std::string text = absl::BytesToHexString(bytes.value_or(""));
    for (size_t at = 8; at <= 23 && bytes; at += 5) text.insert(at, 1, '-');
    ARROW_RETURN_NOT_OK(bytes ? texts.Append(text) : texts.AppendNull());
  }
  return texts.Finish();
}

}  // namespace

Result<Type> TypeForFileColumn(const arrow::Field& field) {
  const std::string known = ExtensionOf(*field.type());
  if (known == kUuidExtension) return TextType();
  if (known == kBooleanExtension) return Type{TypeId::kBoolean};
  // Arrow gives the storage of an extension that it does not know, and leaves its name here.
  const std::string unknown =
      field.metadata() ? field.metadata()->Get("ARROW:extension:name").ValueOr("") : "";
  if (known.empty() && arrow::is_numeric(field.type()->id()) && !unknown.empty()) {
    return Unsupported(
        "its type is {}, and the numbers that stand for such values would mislead; convert the "
        "column, or keep the numbers with --type",
        Quote(unknown));
  }
  return FromArrow(field);
}

Result<ArrayPtr> DecodeExtension(const ArrayPtr& values, const Type& wanted) {
  const std::string name = ExtensionOf(*values->type());
  if (name.empty()) return values;
  const ArrayPtr& stored = static_cast<const arrow::ExtensionArray&>(*values).storage();
  if (name == kUuidExtension && IsText(wanted)) {
    return SpellUuids(static_cast<const arrow::FixedSizeBinaryArray&>(*stored));
  }
  if (name == kBooleanExtension && !IsNumeric(wanted))
    return arrow::compute::Cast(*stored, arrow::boolean());
  return stored;
}

Result<arrow::TimeUnit::type> Int96UnitOf(parquet::ParquetFileReader& file) {
  constexpr int64_t kDaysInNanoseconds = 106'750;  // Either side of 1970.
  bool has_nanoseconds = false;
  bool has_far_dates = false;
  std::vector<parquet::Int96> times(4096);
  std::vector<int16_t> definitions(times.size());
  std::vector<int16_t> repetitions(times.size());
  const parquet::FileMetaData& metadata = *file.metadata();
  for (int column = 0; column < metadata.num_columns(); ++column) {
    if (metadata.schema()->Column(column)->physical_type() != parquet::Type::INT96) continue;
    for (int group = 0; group < metadata.num_row_groups(); ++group) {
      const auto reader =
          std::static_pointer_cast<parquet::Int96Reader>(file.RowGroup(group)->Column(column));
      int64_t count = 0;
      while (reader->ReadBatch(std::ssize(times), definitions.data(), repetitions.data(),
                               times.data(), &count) > 0) {
        for (const parquet::Int96& time : std::span(times).first(count)) {
          const uint64_t of_day = time.value[0] | (uint64_t{time.value[1]} << 32);
          has_nanoseconds |= of_day % 1000 != 0;
          has_far_dates |=
              std::abs(time.value[2] - parquet::kJulianToUnixEpochDays) > kDaysInNanoseconds;
        }
      }
    }
  }
  if (has_nanoseconds && has_far_dates) {
    return Unsupported(
        "its INT96 timestamps have both nanoseconds and years outside 1678 to 2261, and no one "
        "type "
        "holds those; write it again with microseconds");
  }
  return has_nanoseconds ? arrow::TimeUnit::NANO : arrow::TimeUnit::MICRO;
}

}  // namespace tarn::ingest

// Columns of Parquet and Arrow files whose stored bytes are not what they mean.
#pragma once

#include <arrow/type_fwd.h>

#include <optional>

#include "format/types.h"
#include "util/batch_stream.h"

namespace parquet {
class ParquetFileReader;
}

namespace tarn::ingest {

/// The type of a new column for this one. A UUID is text. It refuses, by name, an extension type
/// whose stored values would mislead.
Result<Type> TypeForFileColumn(const arrow::Field& field);

/// What the values mean, for a column of type `wanted`. A UUID stays bytes for a binary column.
Result<ArrayPtr> DecodeExtension(const ArrayPtr& values, const Type& wanted);

/// The unit in which all of a file's INT96 timestamps are exact. Nanoseconds reach only from 1678
/// to 2261, so it reads those columns to see. It may throw, as Parquet's library does.
Result<arrow::TimeUnit::type> Int96UnitOf(parquet::ParquetFileReader& file);

}  // namespace tarn::ingest

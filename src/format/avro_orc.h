// ORC manifests are rare, so they are converted to and from Avro records and share their codec.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "format/avro_schema.h"

namespace tarn {

/// Calls `visit` with the file's rows, some at a time, encoded as `record`. Columns match by name.
Status OrcToAvro(std::string_view file, const AvroType& record,
                 absl::FunctionRef<Status(std::string_view records, int64_t count)> visit);

/// An ORC file of `records`, which Tarn has just encoded as `record`.
Result<std::string> AvroToOrc(std::string_view records, const AvroType& record);

}  // namespace tarn

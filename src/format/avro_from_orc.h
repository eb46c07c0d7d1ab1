// ORC manifests are rare, so they are rewritten as Avro records and share Avro's decoder.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <string_view>

#include "format/avro_schema.h"

namespace tarn {

/// Calls `visit` with the file's rows, some at a time, encoded as `record`. Columns match by name.
Status OrcToAvro(std::string_view file, const AvroType& record,
                 absl::FunctionRef<Status(std::string_view records, int64_t count)> visit);

}  // namespace tarn

// From the bytes of EncodedKeys back to columns.
#pragma once

#include <string_view>
#include <vector>

#include "util/batch_stream.h"

namespace tarn {

/// One array for each field of `schema`. An empty key gives values that mean nothing.
Result<arrow::ArrayVector> DecodeKeys(const arrow::Schema& schema,
                                      std::vector<std::string_view> keys);

}  // namespace tarn

// How Debezium writes what is not plain JSON: decimals, and values that PostgreSQL did not send.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ingest/cells.h"

namespace tarn::ingest {

/// The decimal whose unscaled value has these big-endian bytes, as text.
std::optional<std::string> DecodeDecimal(std::string_view base64, int64_t scale);

/// The same for an object with the members `scale` and `value`.
std::optional<std::string> DecodeVariableDecimal(const TextCell& cell, Arena& arena);

/// Whether it stands for a large value that an update left unchanged, in the shape of any type.
bool IsPlaceholder(const TextCell& cell, Arena& arena);

/// For plain rows of JSON, in which a placeholder would be stored as a value.
Status CheckHasNoPlaceholder(std::string_view json, int64_t first_line, char line_end);

}  // namespace tarn::ingest

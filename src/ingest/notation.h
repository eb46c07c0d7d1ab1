// The ways in which people write values in files, beyond what text/parse.h takes from everyone.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/parse.h"

namespace tarn::ingest {

/// As a decimal mark: a point, and no marks between thousands.
inline constexpr char kPlainNumbers = 0;

struct LocalNumber : NumberText {
  bool grouped = false;  ///< It had marks between thousands.
};

/// Rewrites a number in plain form if need be, in `buffer`, and scans that.
///
/// `decimal` is '.', ',' or kPlainNumbers. Thousands may be set apart by the other of those marks,
/// a space or an apostrophe. Amounts such as (4.50) and 4.50- are negative. "5." and "1E12345"
/// are more likely labels, and are refused.
std::optional<LocalNumber> ScanLocalNumber(std::string_view text, char decimal,
                                           std::string& buffer);

bool IsLocalNumber(std::string_view text, char decimal);

/// NaN and the infinities, as programs write them.
bool IsNonFinite(std::string_view text);

/// NA, null, None and the like.
bool IsNullMarker(std::string_view text);

}  // namespace tarn::ingest

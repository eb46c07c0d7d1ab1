// The words of a SQL condition. Private to filter*.cc.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "util/status.h"

namespace tarn {

struct FilterToken {
  enum Kind : uint8_t { kEnd, kWord, kQuotedName, kNumber, kString, kBytes, kSymbol };

  Kind kind = kEnd;
  std::string text;   ///< Without quotes or escapes.
  size_t offset = 0;  ///< In the condition.
};

/// The last token is kEnd.
Result<std::vector<FilterToken>> SplitCondition(std::string_view condition);

/// kInvalid, with the place of the fault.
Status ConditionError(std::string_view condition, size_t offset, std::string_view problem);

}  // namespace tarn

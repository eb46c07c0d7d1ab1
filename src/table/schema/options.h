// Table options. options.cc lists every option that Tarn knows, with its type and default.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "util/status.h"

namespace tarn {

using OptionMap = std::map<std::string, std::string>;

/// A table's options, checked once so that reading one cannot fail. Asking for an option that is
/// not listed, or with the wrong type, or that has neither a value nor a default, is a bug.
class Options {
 public:
  Options() = default;

  /// Options found in a table. Unknown ones are other engines' and are kept.
  static Result<Options> FromStored(const OptionMap& values);

  /// Refuses, with a suggestion, a setting given to Tarn that it would not honour.
  static Status CheckGiven(const OptionMap& values);

  /// Whether the table sets it.
  bool Has(std::string_view name) const;

  const std::string& Text(std::string_view name) const;  ///< Choices come in lower case.
  std::vector<std::string> List(std::string_view name) const;
  bool Flag(std::string_view name) const;
  int64_t Number(std::string_view name) const;  ///< A count, or a size in bytes.
  std::chrono::milliseconds Duration(std::string_view name) const;

  /// The value of `fields.COLUMN.NAME`.
  std::optional<std::string> ForField(std::string_view column, std::string_view name) const;

  const std::map<std::string, std::string, std::less<>>& values() const { return values_; }

 private:
  std::map<std::string, std::string, std::less<>> values_;
};

/// The names of the options that Tarn honours.
std::vector<std::string> KnownOptions();

}  // namespace tarn

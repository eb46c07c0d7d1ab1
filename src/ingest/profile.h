// Everything about a column's text that bears on its type, in constant space. Profiles of a
// file's blocks are made in parallel and then merged in order.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "ingest/cells.h"

namespace tarn::ingest {

/// How many values had some trait, and the first of them.
struct Occurrences {
  void Add(std::string_view value, int64_t at) {
    if (count++ == 0) Remember(value, at);
  }
  void Merge(const Occurrences& later);
  explicit operator bool() const { return count > 0; }

  int64_t count = 0;
  int64_t line = 0;
  std::string text;

 private:
  void Remember(std::string_view value, int64_t at);
};

/// What a value looks like, taken alone.
enum class ValueKind : uint8_t {
  kNull,
  kEmpty,         ///< Nothing but spaces.
  kQuotedEmpty,   ///< `""` in CSV.
  kMarker,        ///< NA and the like.
  kQuotedMarker,  ///< The same in CSV quotes, which make it text.
  kSpecial,       ///< NaN or an infinity.
  kNumber,
  kBoolean,
  kDateTime,
  kTime,
  kObject,
  kArray,
  kText,
};

/// The numbers of a column as read with one decimal mark.
struct NumberShape {
  enum Trait : uint16_t {
    kPlus = 1,
    kNegative = 2,
    kLeadingZero = 4,
    kTrailingZero = 8,
    kGrouped = 16,
    kExponent = 32,
    kBeyondBigInt = 64,
    kBeyondDouble = 128,
    kLikeACode = 256,     ///< As 12E3 is: programs print one digit before an exponent.
    kNotPointZero = 512,  ///< Anything but a whole number with `.0` after it.
    kNotWhole = 1024,     ///< A digit other than 0 follows the mark.
  };

  void Merge(const NumberShape& later);
  bool Has(Trait trait) const { return (traits & trait) != 0; }

  Occurrences unreadable;
  int32_t whole_digits = 0;
  int32_t least_scale = std::numeric_limits<int32_t>::max();  ///< Of those with a fraction.
  int32_t most_scale = 0;
  uint16_t traits = 0;
};

struct DateTimeShape {
  void Merge(const DateTimeShape& later);

  Occurrences not_day_first;
  Occurrences not_month_first;
  Occurrences either_order;  ///< A different date in each order.
  Occurrences short_year;
  Occurrences not_iso;
  Occurrences zoned;
  Occurrences unzoned;
  bool has_time = false;
  bool beyond_nanoseconds = false;  ///< Too far from 1970 to count in them.
  int32_t fraction_digits = 0;
};

struct Profile {
  /// Fails on invalid JSON in a nested value.
  static Result<Profile> Of(CellSpan column, Arena& arena);
  void Merge(Profile later);

  const Occurrences& operator[](ValueKind kind) const { return kinds[static_cast<size_t>(kind)]; }

  std::array<Occurrences, static_cast<size_t>(ValueKind::kText) + 1> kinds;
  /// A column that is plainly text is not read to its end, and its counts are then too low.
  bool cut_short = false;
  bool json_numbers = false;
  Occurrences padded;  ///< Unquoted text with spaces around it.

  NumberShape point;
  NumberShape comma;
  Occurrences either_mark;  ///< A different number with each mark, as 1,234 is.
  DateTimeShape dates;
  bool has_true = false;
  bool has_false = false;
  bool has_uncertain_boolean = false;

  std::vector<Profile> items;  ///< Of arrays: one, or none.
  std::vector<std::string> member_names;
  std::vector<Profile> members;
  bool too_many_members = false;
};

}  // namespace tarn::ingest

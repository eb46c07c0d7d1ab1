// The inner form of a Filter. Private to filter*.cc.
//
// Binding pushes NOT down to the leaves. A tree of AND and OR alone is true exactly
// when it would be true with "unknown" read as "false", so no third truth value is carried.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "format/cast_text.h"
#include "table/filter/filter.h"

namespace tarn {

/// A set of values of one type, without NULL. Going up in Compare()'s order, membership starts
/// as `starts_inside` and flips at each edge.
struct ValueSet {
  bool starts_inside = false;
  std::vector<Value> edges;  ///< Strictly rising.

  /// As SQL compares: the two zeros are equal, and NaN equals itself and exceeds all else.
  static ValueSet AtLeast(const ParsedValue& bound);
  static ValueSet Above(const ParsedValue& bound);
  static ValueSet Of(std::vector<Value> values);
  static ValueSet StartingWith(const std::string& prefix);

  /// Whether a member may lie in [min, max]; a NULL bound is no bound.
  bool Overlaps(const Value& min, const Value& max) const;
  /// Whether every value in [min, max] is a member. Neither is NULL.
  bool Covers(const Value& min, const Value& max) const;
};

struct Filter::Node {
  enum Kind : uint8_t {
    kAll,  ///< AND; TRUE without children.
    kAny,  ///< OR; FALSE without children.
    kIsNull,
    kIn,       ///< `column` is in `set`.
    kLike,     ///< `column` matches `pattern`.
    kOrdered,  ///< `column` compares with `other_column` in one of the `orders`.
  };
  enum Order : uint8_t { kLess = 1, kEqual = 2, kGreater = 4, kEveryOrder = 7 };

  Kind kind = kAll;
  std::vector<Node> children;
  int column = -1;
  bool negated = false;  ///< For kIsNull and kLike.
  ValueSet set;
  std::optional<std::vector<Value>> listed;  ///< The members of `set`, if they were listed.
  std::u16string pattern;                    ///< Bytes, kAnyCharacter and kAnyText.
  int other_column = -1;
  int orders = 0;

  static constexpr char16_t kAnyCharacter = 0x100;
  static constexpr char16_t kAnyText = 0x101;
};

/// kInvalid, with an example of how to write a value of the column's type.
Status LiteralMismatch(const Field& column, std::string_view literal);

}  // namespace tarn

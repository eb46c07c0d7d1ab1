// A condition on rows, as a tree. Scans and lookups take one beside, or in place of, SQL text.
//
//   using P = tarn::Predicate;
//   planes->Scan({.predicate = P::And({P::Compare("year", P::kGreater, 2000),
//                                      P::Not(P::IsNull("speed"))})});
#pragma once

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace tarn {

/// A plain value; the default one keeps every row. It keeps the rows for which it is true by SQL's
/// rules, so a comparison with null keeps none, and neither does its negation.
///
/// The call that takes it checks it. That fails with kInvalid for an unknown column, a literal that
/// does not suit its column, members that do not suit `kind`, or a tree over 1,000 levels deep.
struct Predicate {
  /// Compared exactly, so that 1.5 equals no integer. Only a float column takes the nearest value.
  ///   monostate  null
  ///   int64_t    a number, a boolean (0 or 1), or a date or time in its column's Arrow unit
  ///   double     a number: the shortest decimal that gives this double
  ///   string     text or bytes; for any other column it is parsed, as '2024-05-14' is in SQL
  using Literal = std::variant<std::monostate, int64_t, double, std::string>;

  enum Kind : uint8_t {
    kAnd,         ///< All of `children`; true if there are none.
    kOr,          ///< Any of `children`; false if there are none.
    kNot,         ///< Of its one child.
    kIsNull,      ///< `column` is null.
    kIn,          ///< `column` equals one of `values`.
    kStartsWith,  ///< A text or binary `column` starts with the one value.
    kLike,        ///< A text `column` matches the first value. The second is as in Like().
    // These compare `column` with the one value or, if there is none, with `other_column`.
    kEqual,
    kNotEqual,
    kLess,
    kLessOrEqual,
    kGreater,
    kGreaterOrEqual,
  };

  Kind kind = kAnd;
  std::string column;
  std::vector<Literal> values;
  std::string other_column;
  std::vector<Predicate> children;

  bool operator==(const Predicate& other) const = default;

  static Predicate And(std::vector<Predicate> children);
  static Predicate Or(std::vector<Predicate> children);
  static Predicate Not(Predicate child);
  static Predicate IsNull(std::string column);
  static Predicate In(std::string column, std::vector<Literal> values);
  static Predicate StartsWith(std::string column, std::string prefix);
  /// In `pattern`, `%` is any text and `_` any character, unless it follows the one-byte `escape`.
  static Predicate Like(std::string column, std::string pattern, std::string escape = "");
  static Predicate Compare(std::string column, Kind comparison, Literal value);

  /// The tree for a SQL condition (ScanOptions::where) on these columns. Its literals stay text.
  /// An error names the position in `where`.
  static arrow::Result<Predicate> Parse(std::string_view where, const arrow::Schema& columns);
};

}  // namespace tarn

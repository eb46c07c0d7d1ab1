#include "table/filter/predicate.h"

#include <arrow/type.h>

#include <bit>

#include "tarn/runtime.h"
#include "util/text.h"

namespace tarn {

Predicate Predicate::And(std::vector<Predicate> children) {
  return {.kind = kAnd, .children = std::move(children)};
}

Predicate Predicate::Or(std::vector<Predicate> children) {
  return {.kind = kOr, .children = std::move(children)};
}

Predicate Predicate::Not(Predicate child) {
  Predicate negation{.kind = kNot};
  negation.children.push_back(std::move(child));
  return negation;
}

Predicate Predicate::IsNull(std::string column) { return {kIsNull, std::move(column)}; }

Predicate Predicate::In(std::string column, std::vector<Literal> values) {
  return {kIn, std::move(column), std::move(values)};
}

Predicate Predicate::StartsWith(std::string column, std::string prefix) {
  return {kStartsWith, std::move(column), {std::move(prefix)}};
}

Predicate Predicate::Like(std::string column, std::string pattern, std::string escape) {
  return {kLike, std::move(column), {std::move(pattern), std::move(escape)}};
}

Predicate Predicate::Compare(std::string column, Kind comparison, Literal value) {
  return {comparison, std::move(column), {std::move(value)}};
}

Result<Predicate> Predicate::Parse(std::string_view where, const arrow::Schema& columns) {
  std::vector<Field> fields;
  for (const auto& column : columns.fields()) {
    ARROW_ASSIGN_OR_RAISE(Type type, At("column " + Quote(column->name()), FromArrow(*column)));
    fields.push_back({.name = column->name(), .type = std::move(type)});
  }
  return ParseCondition(where, fields, {}, Clock::System()->NowMs());
}

// A literal is its variant's index, and then its value.
void PackPredicate(const Predicate& predicate, std::string& out) {
  PackInt(predicate.kind, out);
  PackBytes(predicate.column, out);
  PackBytes(predicate.other_column, out);
  PackInt(std::ssize(predicate.values), out);
  for (const Predicate::Literal& value : predicate.values) {
    PackInt(static_cast<int64_t>(value.index()), out);
    if (const auto* integer = std::get_if<int64_t>(&value)) PackInt(*integer, out);
    if (const auto* real = std::get_if<double>(&value)) PackInt(std::bit_cast<int64_t>(*real), out);
    if (const auto* text = std::get_if<std::string>(&value)) PackBytes(*text, out);
  }
  PackInt(std::ssize(predicate.children), out);
  for (const Predicate& child : predicate.children) PackPredicate(child, out);
}

Result<Predicate> UnpackPredicate(Unpacker& input, int depth) {
  Predicate predicate{.kind = static_cast<Predicate::Kind>(input.Int())};
  predicate.column = input.Bytes();
  predicate.other_column = input.Bytes();
  predicate.values.resize(input.Count());
  for (Predicate::Literal& value : predicate.values) {
    const int64_t index = input.Int();
    if (index == 1) value = input.Int();
    if (index == 2) value = std::bit_cast<double>(input.Int());
    if (index == 3) value = std::string(input.Bytes());
  }
  const size_t children = input.Count();
  if (!input.ok() || depth > kMaxPredicateDepth) return Invalid("a packed predicate is damaged");
  for (size_t i = 0; i < children; ++i) {
    ARROW_ASSIGN_OR_RAISE(predicate.children.emplace_back(), UnpackPredicate(input, depth + 1));
  }
  return predicate;
}

}  // namespace tarn

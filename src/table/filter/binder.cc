// From a Predicate to a Filter: names become positions, and literals take their columns' types.
//
// Each function that takes `negated` then gives the node that is true where its input is false.

#include <algorithm>
#include <array>

#include "table/filter/node.h"
#include "table/filter/predicate.h"
#include "table/schema/layout.h"
#include "util/text.h"

namespace tarn {
namespace {

// Whether the members that are set are those that its kind uses.
bool IsWellFormed(const Predicate& predicate) {
  const auto& [kind, column, values, other_column, children] = predicate;
  if (kind <= Predicate::kNot) {
    return column.empty() && values.empty() && other_column.empty() &&
           (kind != Predicate::kNot || children.size() == 1);
  }
  if (!children.empty() || kind > Predicate::kGreaterOrEqual) return false;
  if (kind >= Predicate::kEqual) return values.size() == (other_column.empty() ? 1 : 0);
  if (!other_column.empty()) return false;
  if (kind == Predicate::kIn) return true;
  if (kind == Predicate::kIsNull) return values.empty();
  const auto is_text = [](const auto& value) { return std::holds_alternative<std::string>(value); };
  return values.size() == (kind == Predicate::kLike ? 2 : 1) &&
         std::ranges::all_of(values, is_text);
}

// The outcomes of a comparison that make it true.
int OrdersOf(Predicate::Kind comparison) {
  using enum Filter::Node::Order;
  constexpr std::array<int, 6> kOrders = {kEqual,         kLess | kGreater, kLess,
                                          kLess | kEqual, kGreater,         kGreater | kEqual};
  return kOrders.at(comparison - Predicate::kEqual);
}

// Whether the two types' Values can be compared as they are.
bool AreComparable(const Type& left, const Type& right) {
  if (left.is_nested() || right.is_nested()) return false;
  if (IsTimestamp(left) && NanosecondsPerUnit(left) != NanosecondsPerUnit(right)) return false;
  return (left.id == right.id && left.scale == right.scale) ||
         (IsInteger(left) && IsInteger(right)) || (IsFloat(left) && IsFloat(right)) ||
         (IsText(left) && IsText(right)) || (IsBinary(left) && IsBinary(right));
}

std::string_view ExampleOf(const Type& type) {
  if (type.id == TypeId::kBoolean) return "TRUE or FALSE";
  if (type.id <= TypeId::kDecimal) return "a number";
  if (IsText(type)) return "text in single quotes";
  if (IsBinary(type)) return "bytes like X'00ff'";
  if (type.id == TypeId::kDate) return "a date like '2024-05-14'";
  if (type.id == TypeId::kTime) return "a time like '10:30:00'";
  if (type.id == TypeId::kTimestamp) return "a time without a zone, like '2024-05-14 10:30:00'";
  return type.is_nested() ? "IS NULL or IS NOT NULL" : "a time like '2024-05-14 10:30:00+02:00'";
}

// Nothing for null.
Result<std::optional<ParsedValue>> ValueOfLiteral(const Field& column,
                                                  const Predicate::Literal& literal) {
  const Type& type = column.type;
  const auto parse = [&](std::string_view text, bool suits) -> Result<std::optional<ParsedValue>> {
    std::optional<ParsedValue> value = suits ? ParseValue(type, text) : std::nullopt;
    if (!value) return LiteralMismatch(column, text);
    return value;
  };
  const bool is_number = type.id <= TypeId::kDecimal;
  if (const auto* text = std::get_if<std::string>(&literal)) return parse(*text, true);
  if (const auto* real = std::get_if<double>(&literal))
    return parse(Format("{}", *real), is_number);
  const auto* integer = std::get_if<int64_t>(&literal);
  if (integer == nullptr) return std::nullopt;
  const bool is_time = IsTimestamp(type) || type.id == TypeId::kDate || type.id == TypeId::kTime;
  if (is_time || IsInteger(type)) return ParsedValue{*integer};
  return parse(std::to_string(*integer), is_number);
}

// A LIKE pattern in the form of Filter::Node::pattern.
Result<std::u16string> CompilePattern(std::string_view text, std::string_view escape) {
  if (escape.size() > 1) return Invalid("the escape of a pattern must be one ASCII character");
  std::u16string pattern;
  for (size_t i = 0; i < text.size(); ++i) {
    if (escape.starts_with(text[i])) {
      if (++i == text.size()) return Invalid("the pattern ends in its escape");
    } else if (text[i] == '%' || text[i] == '_') {
      pattern += text[i] == '%' ? Filter::Node::kAnyText : Filter::Node::kAnyCharacter;
      continue;
    }
    pattern += static_cast<uint8_t>(text[i]);
  }
  return pattern;
}

class Binder {
 public:
  using Node = Filter::Node;

  explicit Binder(std::span<const Field> fields) : fields_(fields) {}

  Result<Node> Bind(const Predicate& predicate, bool negated, int depth) const {
    if (depth > kMaxPredicateDepth) {
      return Invalid("a predicate may nest at most {} deep", kMaxPredicateDepth);
    }
    if (!IsWellFormed(predicate)) {
      return Invalid("a predicate{} has members that do not suit its kind; see tarn/predicate.h",
                     predicate.column.empty() ? "" : " on column " + Quote(predicate.column));
    }
    if (predicate.kind > Predicate::kNot) return BindLeaf(predicate, negated);
    if (predicate.kind == Predicate::kNot) return Bind(predicate.children[0], !negated, depth + 1);
    Node node = {.kind = (predicate.kind == Predicate::kOr) == negated ? Node::kAll : Node::kAny};
    for (const Predicate& child : predicate.children) {
      ARROW_ASSIGN_OR_RAISE(Node bound, Bind(child, negated, depth + 1));
      const bool changes_nothing = bound.kind == node.kind && bound.children.empty();
      if (!changes_nothing) node.children.push_back(std::move(bound));
    }
    if (node.children.size() == 1) return std::move(node.children[0]);
    return node;
  }

 private:
  static Node Never() { return {.kind = Node::kAny}; }

  static Node InSet(int column, ValueSet set, bool negated) {
    set.starts_inside ^= negated;
    return {.kind = Node::kIn, .column = column, .set = std::move(set)};
  }

  Result<int> Find(const std::string& name) const {
    ARROW_ASSIGN_OR_RAISE(const Columns columns, ResolveColumns(fields_, {&name, 1}));
    return columns[0];
  }

  Result<Node> BindLeaf(const Predicate& leaf, bool negated) const {
    ARROW_ASSIGN_OR_RAISE(const int column, Find(leaf.column));
    switch (leaf.kind) {
      case Predicate::kIsNull:
        return Node{.kind = Node::kIsNull, .column = column, .negated = negated};
      case Predicate::kIn:
        return InList(column, leaf.values, negated);
      case Predicate::kStartsWith:
        return StartsWith(column, std::get<std::string>(leaf.values[0]), negated);
      case Predicate::kLike:
        return Like(column, leaf, negated);
      default:
        const int orders = OrdersOf(leaf.kind) ^ (negated ? Node::kEveryOrder : 0);
        return leaf.values.empty() ? CompareColumns(column, orders, leaf.other_column)
                                   : CompareWithLiteral(column, orders, leaf.values[0]);
    }
  }

  Result<Node> InList(int column, std::span<const Predicate::Literal> literals,
                      bool negated) const {
    std::vector<Value> values;
    bool has_null = false;
    for (const Predicate::Literal& literal : literals) {
      ARROW_ASSIGN_OR_RAISE(auto parsed, ValueOfLiteral(fields_[column], literal));
      has_null |= !parsed;
      if (parsed && parsed->fit == ParsedValue::kExact) values.push_back(std::move(parsed->value));
    }
    if (has_null && negated) return Never();  // No value is known to differ from NULL.
    Node node = InSet(column, ValueSet::Of(values), negated);
    if (!negated) node.listed = std::move(values);
    return node;
  }

  Result<Node> CompareWithLiteral(int column, int orders, const Predicate::Literal& literal) const {
    // <, <= and <> are the negations of >=, > and =.
    const bool negated = (orders & Node::kLess) != 0;
    if (negated) orders ^= Node::kEveryOrder;
    if (orders == Node::kEqual) return InList(column, {&literal, 1}, negated);
    ARROW_ASSIGN_OR_RAISE(const auto bound, ValueOfLiteral(fields_[column], literal));
    if (!bound) return Never();
    return InSet(column,
                 orders == Node::kGreater ? ValueSet::Above(*bound) : ValueSet::AtLeast(*bound),
                 negated);
  }

  Result<Node> CompareColumns(int column, int orders, const std::string& other_name) const {
    ARROW_ASSIGN_OR_RAISE(const int other, Find(other_name));
    const Field& left = fields_[column];
    if (!AreComparable(left.type, fields_[other].type)) {
      return Invalid("columns {} ({}) and {} ({}) cannot be compared", Quote(left.name),
                     ToString(left.type), Quote(other_name), ToString(fields_[other].type));
    }
    return Node{.kind = Node::kOrdered, .column = column, .other_column = other, .orders = orders};
  }

  Result<Node> StartsWith(int column, const std::string& prefix, bool negated) const {
    const Field& field = fields_[column];
    if (!IsText(field.type) && !IsBinary(field.type)) {
      return Invalid("a prefix needs text or bytes, but column {} is {}", Quote(field.name),
                     ToString(field.type));
    }
    return InSet(column, ValueSet::StartingWith(prefix), negated);
  }

  // The pattern's fixed start is a range of values, which statistics can rule out.
  Result<Node> Like(int column, const Predicate& like, bool negated) const {
    if (const Type& type = fields_[column].type; !IsText(type)) {
      return Invalid("LIKE needs text, but column {} is {}", Quote(like.column), ToString(type));
    }
    ARROW_ASSIGN_OR_RAISE(const std::u16string pattern,
                          CompilePattern(std::get<std::string>(like.values[0]),
                                         std::get<std::string>(like.values[1])));
    const auto wildcard =
        std::ranges::find_if(pattern, [](char16_t c) { return c >= Node::kAnyCharacter; });
    const std::string prefix(pattern.begin(), wildcard);
    if (wildcard == pattern.end()) return InList(column, {{prefix}}, negated);
    Node starts = InSet(column, ValueSet::StartingWith(prefix), negated);
    if (*wildcard == Node::kAnyText && wildcard + 1 == pattern.end()) return starts;
    Node matches = {.kind = Node::kLike, .column = column, .negated = negated, .pattern = pattern};
    if (negated || prefix.empty()) return matches;
    return Node{.kind = Node::kAll, .children = {starts, matches}};
  }

  std::span<const Field> fields_;
};

}  // namespace

Status LiteralMismatch(const Field& column, std::string_view literal) {
  return Invalid("column {} is {}, and {} is not; write {}", Quote(column.name),
                 ToString(column.type), Quote(literal), ExampleOf(column.type));
}

Result<Filter> Filter::Bind(const Predicate& predicate, std::span<const Field> fields) {
  ARROW_ASSIGN_OR_RAISE(Node root, Binder(fields).Bind(predicate, /*negated=*/false, 0));
  if (root.kind == Node::kAll && root.children.empty()) return Filter();
  return Filter(std::make_shared<Node>(std::move(root)));
}

}  // namespace tarn

//   condition = conjunct {OR conjunct}
//   conjunct  = factor {AND factor}
//   factor    = {NOT} ( "(" condition ")" | predicate )
//   predicate = operand comparison operand | column IS [NOT] (NULL | TRUE | FALSE)
//             | column [NOT] (IN "(" literal {"," literal} ")" | BETWEEN operand AND operand
//                             | LIKE string [ESCAPE string])
//             | boolean column | TRUE | FALSE
//
// Each rule takes `negated`, and then gives the node that is true where its text is false.

#include <absl/strings/match.h>

#include <algorithm>

#include "table/filter_node.h"
#include "table/filter_tokens.h"
#include "util/text.h"

namespace tarn {
namespace {

using Node = Filter::Node;
using Token = FilterToken;

constexpr size_t kMaxConditionBytes = size_t{1} << 20;
constexpr int kMaxDepth = 100;
constexpr int kAllOrders = Node::kLess | Node::kEqual | Node::kGreater;

// A column, or else a literal.
struct Operand {
  Token token;
  int column = -1;
};

bool IsWord(const Token& token, std::string_view word) {
  return (token.kind == Token::kWord || token.kind == Token::kSymbol) &&
         absl::EqualsIgnoreCase(token.text, word);
}

int OrdersOf(const Token& token) {
  if (IsWord(token, "=") || IsWord(token, "==")) return Node::kEqual;
  if (IsWord(token, "!=") || IsWord(token, "<>")) return Node::kLess | Node::kGreater;
  if (IsWord(token, "<")) return Node::kLess;
  if (IsWord(token, "<=")) return Node::kLess | Node::kEqual;
  if (IsWord(token, ">")) return Node::kGreater;
  return IsWord(token, ">=") ? Node::kGreater | Node::kEqual : 0;
}

int Mirrored(int orders) {
  return (orders & Node::kEqual) | ((orders & Node::kLess) << 2) | ((orders & Node::kGreater) >> 2);
}

Node Constant(bool truth) { return {.kind = truth ? Node::kAll : Node::kAny}; }

Node In(int column, ValueSet set, bool negated) {
  set.starts_inside ^= negated;
  return {.kind = Node::kIn, .column = column, .set = std::move(set)};
}

Node InList(int column, std::vector<Value> values, bool negated) {
  Node node = In(column, ValueSet::Of(values), negated);
  if (!negated) node.listed = std::move(values);
  return node;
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

class Parser {
 public:
  Parser(std::string_view text, std::vector<Token> tokens, std::span<const Field> fields)
      : text_(text), tokens_(std::move(tokens)), fields_(fields) {}

  Result<Node> ParseAll() {
    ARROW_ASSIGN_OR_RAISE(Node root, Junction(/*is_or=*/true, /*negated=*/false, 0));
    if (Peek().kind != Token::kEnd) return Expected("AND, OR or the end");
    return root;
  }

 private:
  const Token& Peek(size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }

  bool Accept(std::string_view word) {
    if (!IsWord(Peek(), word)) return false;
    ++next_;
    return true;
  }

  Status Error(const Token& token, std::string_view problem) const {
    return ConditionError(text_, token.offset, problem);
  }

  Status Expected(std::string_view what) const {
    return Error(Peek(), Format("expected {}, but found {}", what,
                                Peek().kind == Token::kEnd ? "the end" : Quote(Peek().text)));
  }

  Status Require(std::string_view word) { return Accept(word) ? Status::OK() : Expected(word); }

  Result<Node> Junction(bool is_or, bool negated, int depth) {
    Node node = {.kind = is_or == negated ? Node::kAll : Node::kAny};
    while (node.children.empty() || Accept(is_or ? "OR" : "AND")) {
      ARROW_ASSIGN_OR_RAISE(Node child,
                            is_or ? Junction(false, negated, depth) : Factor(negated, depth));
      node.children.push_back(std::move(child));
    }
    if (node.children.size() == 1) return std::move(node.children[0]);
    return node;
  }

  Result<Node> Factor(bool negated, int depth) {
    while (Accept("NOT")) negated = !negated;
    if (!Accept("(")) return Predicate(negated);
    if (depth == kMaxDepth) {
      return Error(Peek(), Format("parentheses may nest at most {} deep", kMaxDepth));
    }
    ARROW_ASSIGN_OR_RAISE(Node node, Junction(true, negated, depth + 1));
    ARROW_RETURN_NOT_OK(Require(")"));
    return node;
  }

  Result<Node> Predicate(bool negated) {
    ARROW_ASSIGN_OR_RAISE(const Operand left, NextOperand());
    if (const int orders = OrdersOf(Peek()); orders != 0) {
      ++next_;
      ARROW_ASSIGN_OR_RAISE(const Operand right, NextOperand());
      return Comparison(left, orders, right, negated);
    }
    if (left.column < 0) {
      if (IsWord(left.token, "TRUE")) return Constant(!negated);
      if (IsWord(left.token, "FALSE")) return Constant(negated);
      return Error(left.token, Format("expected a column, but found {}", Quote(left.token.text)));
    }
    if (Accept("IS")) return IsTest(left, negated != Accept("NOT"));
    const bool has_not = Accept("NOT");
    if (Accept("IN")) return List(left, negated != has_not);
    if (Accept("BETWEEN")) return Between(left, negated != has_not);
    if (Accept("LIKE")) return Like(left, negated != has_not);
    if (has_not) return Expected("IN, BETWEEN or LIKE");
    if (TypeOf(left).id == TypeId::kBoolean) return InList(left.column, {int64_t{1}}, negated);
    return Expected("a comparison, IN, BETWEEN, LIKE or IS");
  }

  const Type& TypeOf(const Operand& column) const { return fields_[column.column].type; }

  Result<Operand> NextOperand() {
    const Token& token = Peek();
    const bool is_typed =
        Peek(1).kind == Token::kString &&
        (IsWord(token, "DATE") || IsWord(token, "TIME") || IsWord(token, "TIMESTAMP"));
    const bool is_signed =
        Peek(1).kind == Token::kNumber && (IsWord(token, "-") || IsWord(token, "+"));
    if (is_typed || is_signed) {
      Operand literal = {Peek(1)};
      literal.token.offset = token.offset;
      if (is_signed) literal.token.text.insert(0, token.text);
      next_ += 2;
      return literal;
    }
    if (token.kind == Token::kEnd || token.kind == Token::kSymbol) {
      return Expected("a column or a value");
    }
    ++next_;
    if (token.kind == Token::kWord && IsWord(Peek(), "(")) {
      return Error(token, Format("functions such as {} are not supported", Quote(token.text)));
    }
    const bool is_name =
        token.kind == Token::kQuotedName || (token.kind == Token::kWord && !IsWord(token, "NULL") &&
                                             !IsWord(token, "TRUE") && !IsWord(token, "FALSE"));
    if (!is_name) return Operand{token};
    ARROW_ASSIGN_OR_RAISE(const int column, ColumnNamed(token));
    return Operand{token, column};
  }

  // An unquoted name may differ in letter case, if that leaves no doubt.
  Result<int> ColumnNamed(const Token& token) const {
    std::vector<int> loose;
    for (int i = 0; i < std::ssize(fields_); ++i) {
      if (fields_[i].name == token.text) return i;
      if (IsWord(token, fields_[i].name)) loose.push_back(i);
    }
    if (loose.size() == 1) return loose[0];
    std::vector<std::string> names;
    for (const Field& field : fields_) names.push_back(field.name);
    std::string hint = DidYouMean(token.text, names);
    if (hint.empty())
      hint = "; text goes in single quotes, and the columns are " + JoinNames(names);
    return Error(token, Format("no column named {}{}", Quote(token.text), hint));
  }

  // Nothing for NULL.
  Result<std::optional<ParsedValue>> Literal(const Operand& column, const Operand& literal) const {
    const Token& token = literal.token;
    const Type& type = TypeOf(column);
    if (literal.column < 0 && IsWord(token, "NULL")) return std::nullopt;
    const bool suits = token.kind == Token::kString ||
                       (token.kind == Token::kNumber && type.id <= TypeId::kDecimal) ||
                       (token.kind == Token::kBytes && IsBinary(type)) ||
                       (token.kind == Token::kWord && type.id == TypeId::kBoolean);
    if (suits && literal.column < 0) {
      if (std::optional<ParsedValue> value = ParseValue(type, token.text)) return value;
    }
    return Error(token, Format("column {} is {}, and {} is not; write {}",
                               Quote(fields_[column.column].name), ToString(type),
                               Quote(token.text), ExampleOf(type)));
  }

  Result<Node> Comparison(const Operand& left, int orders, const Operand& right,
                          bool negated) const {
    if (left.column < 0 && right.column < 0) {
      return Error(left.token,
                   "a comparison needs a column; a column's name goes bare or in double quotes");
    }
    if (left.column < 0) return Comparison(right, Mirrored(orders), left, negated);
    if (negated) orders ^= kAllOrders;
    if (right.column >= 0) {
      if (!AreComparable(TypeOf(left), TypeOf(right))) {
        return Error(left.token, Format("columns {} ({}) and {} ({}) cannot be compared",
                                        Quote(left.token.text), ToString(TypeOf(left)),
                                        Quote(right.token.text), ToString(TypeOf(right))));
      }
      return Node{.kind = Node::kOrdered,
                  .column = left.column,
                  .other_column = right.column,
                  .orders = orders};
    }
    ARROW_ASSIGN_OR_RAISE(const std::optional<ParsedValue> bound, Literal(left, right));
    if (!bound) return Constant(false);
    const bool has_less = (orders & Node::kLess) != 0;
    if (has_less) orders ^= kAllOrders;
    if (orders == Node::kGreater) return In(left.column, ValueSet::Above(*bound), has_less);
    if (orders != Node::kEqual) return In(left.column, ValueSet::AtLeast(*bound), has_less);
    std::vector<Value> values;
    if (bound->fit == ParsedValue::kExact) values.push_back(bound->value);
    return InList(left.column, std::move(values), has_less);
  }

  Result<Node> IsTest(const Operand& left, bool negated) {
    const Node is_null = {.kind = Node::kIsNull, .column = left.column};
    if (Accept("NULL"))
      return Node{.kind = Node::kIsNull, .column = left.column, .negated = negated};
    if (!IsWord(Peek(), "TRUE") && !IsWord(Peek(), "FALSE")) return Expected("NULL, TRUE or FALSE");
    ARROW_ASSIGN_OR_RAISE(const Operand truth, NextOperand());
    ARROW_ASSIGN_OR_RAISE(Node test, Comparison(left, Node::kEqual, truth, negated));
    if (!negated) return test;
    return Node{.kind = Node::kAny, .children = {is_null, test}};
  }

  Result<Node> List(const Operand& left, bool negated) {
    ARROW_RETURN_NOT_OK(Require("("));
    std::vector<Value> values;
    bool has_null = false;
    for (bool more = true; more; more = Accept(",")) {
      ARROW_ASSIGN_OR_RAISE(const Operand item, NextOperand());
      ARROW_ASSIGN_OR_RAISE(std::optional<ParsedValue> parsed, Literal(left, item));
      has_null |= !parsed;
      if (parsed && parsed->fit == ParsedValue::kExact) values.push_back(std::move(parsed->value));
    }
    ARROW_RETURN_NOT_OK(Require(")"));
    if (has_null && negated) return Constant(false);  // No value is known to differ from NULL.
    return InList(left.column, std::move(values), negated);
  }

  Result<Node> Between(const Operand& left, bool negated) {
    ARROW_ASSIGN_OR_RAISE(const Operand low, NextOperand());
    ARROW_RETURN_NOT_OK(Require("AND"));
    ARROW_ASSIGN_OR_RAISE(const Operand high, NextOperand());
    ARROW_ASSIGN_OR_RAISE(Node above,
                          Comparison(left, Node::kGreater | Node::kEqual, low, negated));
    ARROW_ASSIGN_OR_RAISE(Node below, Comparison(left, Node::kLess | Node::kEqual, high, negated));
    return Node{.kind = negated ? Node::kAny : Node::kAll,
                .children = {std::move(above), std::move(below)}};
  }

  Result<std::u16string> Pattern() {
    if (Peek().kind != Token::kString) return Expected("a pattern in single quotes");
    const Token& token = tokens_[next_++];
    std::string escape;
    if (Accept("ESCAPE")) {
      if (Peek().kind != Token::kString || Peek().text.size() != 1) {
        return Expected("one ASCII character in single quotes");
      }
      escape = tokens_[next_++].text;
    }
    std::u16string pattern;
    for (size_t i = 0; i < token.text.size(); ++i) {
      const char c = token.text[i];
      if (escape.starts_with(c)) {
        if (++i == token.text.size()) return Error(token, "the pattern ends in its escape");
      } else if (c == '%' || c == '_') {
        pattern += c == '%' ? Node::kAnyText : Node::kAnyCharacter;
        continue;
      }
      pattern += static_cast<uint8_t>(token.text[i]);
    }
    return pattern;
  }

  // The pattern's fixed start is a range of values, which statistics can rule out.
  Result<Node> Like(const Operand& left, bool negated) {
    if (!IsText(TypeOf(left))) {
      return Error(left.token, Format("LIKE needs text, but column {} is {}",
                                      Quote(left.token.text), ToString(TypeOf(left))));
    }
    ARROW_ASSIGN_OR_RAISE(const std::u16string pattern, Pattern());
    const auto wildcard =
        std::ranges::find_if(pattern, [](char16_t c) { return c >= Node::kAnyCharacter; });
    const std::string prefix(pattern.begin(), wildcard);
    if (wildcard == pattern.end()) return InList(left.column, {prefix}, negated);
    Node starts = In(left.column, ValueSet::StartingWith(prefix), negated);
    if (*wildcard == Node::kAnyText && wildcard + 1 == pattern.end()) return starts;
    Node matches = {
        .kind = Node::kLike, .column = left.column, .negated = negated, .pattern = pattern};
    if (negated || prefix.empty()) return matches;
    return Node{.kind = Node::kAll, .children = {starts, matches}};
  }

  std::string_view text_;
  std::vector<Token> tokens_;
  std::span<const Field> fields_;
  size_t next_ = 0;
};

}  // namespace

Result<Node> ParseCondition(std::string_view text, std::span<const Field> fields) {
  if (text.size() > kMaxConditionBytes) {
    return Invalid(
        "a condition may be 1 MiB long, and this one has {} bytes; to fetch many "
        "keys, look them up or join",
        text.size());
  }
  ARROW_ASSIGN_OR_RAISE(std::vector<Token> tokens, SplitCondition(text));
  return Parser(text, std::move(tokens), fields).ParseAll();
}

}  // namespace tarn

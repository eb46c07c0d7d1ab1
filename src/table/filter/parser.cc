// From SQL text to a Predicate.
//
//   condition = conjunct {OR conjunct}
//   conjunct  = factor {AND factor}
//   factor    = {NOT} ( "(" condition ")" | test )
//   test      = operand comparison operand | column IS [NOT] (NULL | TRUE | FALSE)
//             | column [NOT] (IN "(" literal {"," literal} ")" | BETWEEN operand AND operand
//                             | LIKE string [ESCAPE string])
//             | boolean column | TRUE | FALSE
//   operand   = column | literal | NOW "(" ")" {("+" | "-") INTERVAL (string | count unit)}

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <algorithm>

#include "table/filter/node.h"
#include "table/filter/predicate.h"
#include "table/filter/tokens.h"
#include "text/print.h"
#include "util/text.h"

namespace tarn {
namespace {

using Token = FilterToken;

constexpr size_t kMaxConditionBytes = size_t{1} << 20;
constexpr int kMaxParentheses = 100;

// A column, or else a literal.
struct Operand {
  Token token;
  const Field* column = nullptr;
  bool is_from_clock = false;  // The token is then the time in UTC.
};

bool IsWord(const Token& token, std::string_view word) {
  return (token.kind == Token::kWord || token.kind == Token::kSymbol) &&
         absl::EqualsIgnoreCase(token.text, word);
}

std::optional<Predicate::Kind> ComparisonOf(const Token& token) {
  if (IsWord(token, "=") || IsWord(token, "==")) return Predicate::kEqual;
  if (IsWord(token, "!=") || IsWord(token, "<>")) return Predicate::kNotEqual;
  if (IsWord(token, "<")) return Predicate::kLess;
  if (IsWord(token, "<=")) return Predicate::kLessOrEqual;
  if (IsWord(token, ">")) return Predicate::kGreater;
  if (IsWord(token, ">=")) return Predicate::kGreaterOrEqual;
  return std::nullopt;
}

// The same comparison with its sides swapped.
Predicate::Kind Mirrored(Predicate::Kind comparison) {
  if (comparison == Predicate::kLess) return Predicate::kGreater;
  if (comparison == Predicate::kGreater) return Predicate::kLess;
  if (comparison == Predicate::kLessOrEqual) return Predicate::kGreaterOrEqual;
  return comparison == Predicate::kGreaterOrEqual ? Predicate::kLessOrEqual : comparison;
}

Result<Predicate> NegatedIf(bool negated, Result<Predicate> predicate) {
  return negated ? std::move(predicate).Map(Predicate::Not) : std::move(predicate);
}

class Parser {
 public:
  Parser(std::string_view text, std::vector<Token> tokens, std::span<const Field> fields,
         std::optional<int64_t> now_ms)
      : text_(text), tokens_(std::move(tokens)), fields_(fields), now_ms_(now_ms) {}

  Result<Predicate> ParseAll() {
    ARROW_ASSIGN_OR_RAISE(Predicate root, Junction(Predicate::kOr, 0));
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

  // A condition for kOr, and a conjunct for kAnd.
  Result<Predicate> Junction(Predicate::Kind kind, int depth) {
    const bool is_or = kind == Predicate::kOr;
    Predicate junction{.kind = kind};
    while (junction.children.empty() || Accept(is_or ? "OR" : "AND")) {
      ARROW_ASSIGN_OR_RAISE(junction.children.emplace_back(),
                            is_or ? Junction(Predicate::kAnd, depth) : Factor(depth));
    }
    if (junction.children.size() == 1) return std::move(junction.children[0]);
    return junction;
  }

  Result<Predicate> Factor(int depth) {
    bool negated = false;
    while (Accept("NOT")) negated = !negated;
    if (!Accept("(")) return NegatedIf(negated, Test());
    if (depth == kMaxParentheses) {
      return Error(Peek(), Format("parentheses may nest at most {} deep", kMaxParentheses));
    }
    ARROW_ASSIGN_OR_RAISE(Predicate inner, Junction(Predicate::kOr, depth + 1));
    ARROW_RETURN_NOT_OK(Require(")"));
    return NegatedIf(negated, std::move(inner));
  }

  Result<Predicate> Test() {
    ARROW_ASSIGN_OR_RAISE(const Operand left, NextOperand());
    if (const auto comparison = ComparisonOf(Peek())) {
      ++next_;
      return ComparisonWithNext(left, *comparison);
    }
    if (!left.column) {
      if (IsWord(left.token, "TRUE")) return Predicate::And({});
      if (IsWord(left.token, "FALSE")) return Predicate::Or({});
      return Error(left.token, Format("expected a column, but found {}", Quote(left.token.text)));
    }
    const bool has_is = Accept("IS");
    const bool has_not = Accept("NOT");
    if (has_is) return NegatedIf(has_not, IsTest(left));
    if (Accept("IN")) return NegatedIf(has_not, List(left));
    if (Accept("BETWEEN")) return NegatedIf(has_not, Between(left));
    if (Accept("LIKE")) return NegatedIf(has_not, Like(left));
    if (has_not) return Expected("IN, BETWEEN or LIKE");
    if (left.column->type.id == TypeId::kBoolean) {
      return Predicate::Compare(left.column->name, Predicate::kEqual, "true");
    }
    return Expected("a comparison, IN, BETWEEN, LIKE or IS");
  }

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
      if (IsWord(token, "NOW")) return TimeFromNow(token);
      return Error(token, Format("functions such as {} are not supported", Quote(token.text)));
    }
    const bool is_name =
        token.kind == Token::kQuotedName || (token.kind == Token::kWord && !IsWord(token, "NULL") &&
                                             !IsWord(token, "TRUE") && !IsWord(token, "FALSE"));
    if (!is_name) return Operand{token};
    ARROW_ASSIGN_OR_RAISE(const Field* column, ColumnNamed(token));
    return Operand{token, column};
  }

  Result<Operand> TimeFromNow(const Token& now) {
    constexpr Int128 kFirstMs = -62'167'219'200'000;  // Of the year 0.
    constexpr Int128 kLastMs = 253'402'300'799'999;   // Of the year 9999.
    if (!now_ms_) return Error(now, "now() would stand still in a lookup; write the time out");
    ARROW_RETURN_NOT_OK(Require("("));
    ARROW_RETURN_NOT_OK(Require(")"));
    Int128 time_ms = *now_ms_;
    while (IsWord(Peek(), "+") || IsWord(Peek(), "-")) {
      const bool is_earlier = IsWord(tokens_[next_++], "-");
      ARROW_ASSIGN_OR_RAISE(const int64_t length_ms, IntervalMs());
      time_ms += is_earlier ? -length_ms : length_ms;
    }
    if (time_ms < kFirstMs || time_ms > kLastMs) {
      return Error(now, "the time lies outside the years 0 to 9999");
    }
    const std::string text = TimestampText(ToCivil(static_cast<int64_t>(time_ms), 3), ' ');
    return Operand{.token = {Token::kString, text, now.offset}, .is_from_clock = true};
  }

  // INTERVAL '7 days', INTERVAL '7' DAY or INTERVAL 7 DAYS.
  Result<int64_t> IntervalMs() {
    if (!Accept("INTERVAL")) return Expected("an interval, such as INTERVAL '7 days'");
    const Token& amount = Peek();
    std::string text = amount.text;
    const bool lacks_unit = ParseInt(absl::StripAsciiWhitespace(text)).has_value();
    if (lacks_unit && Peek(1).kind == Token::kWord) text += ' ' + Peek(1).text;
    const auto length = ParseDuration(absl::AsciiStrToLower(text));
    if (!length || ParseInt(absl::StripAsciiWhitespace(text))) {
      return Error(amount,
                   "an interval is a whole number of days, hours, minutes, seconds or "
                   "milliseconds, as in INTERVAL '7 days'");
    }
    next_ += lacks_unit ? 2 : 1;
    return length->count();
  }

  // An unquoted name may differ in letter case, if that leaves no doubt.
  Result<const Field*> ColumnNamed(const Token& token) const {
    std::vector<const Field*> in_other_case;
    for (const Field& field : fields_) {
      if (field.name == token.text) return &field;
      if (IsWord(token, field.name)) in_other_case.push_back(&field);
    }
    if (in_other_case.size() == 1) return in_other_case[0];
    std::vector<std::string> names;
    for (const Field& field : fields_) names.push_back(field.name);
    std::string hint = DidYouMean(token.text, names);
    if (hint.empty())
      hint = "; text goes in single quotes, and the columns are " + JoinNames(names);
    return Error(token, Format("no column named {}{}", Quote(token.text), hint));
  }

  // Checks `leaf` now, while an error can still be given the position of `token`.
  Result<Predicate> Checked(Predicate leaf, const Token& token) const {
    const Status status = Filter::Bind(leaf, fields_).status();
    if (!status.ok()) return Error(token, status.message());
    return leaf;
  }

  // A literal must also be written as the column's type asks, so that 01001 is not taken for text.
  Result<Predicate::Literal> LiteralFor(const Field& column, const Operand& literal) const {
    const Token& token = literal.token;
    if (!literal.column && IsWord(token, "NULL")) return Predicate::Literal();
    if (literal.is_from_clock && !IsTimestamp(column.type) && column.type.id != TypeId::kDate) {
      return Error(token, Format("now() needs a date or timestamp column, but {} is {}",
                                 Quote(column.name), ToString(column.type)));
    }
    const bool suits = token.kind == Token::kString ||
                       (token.kind == Token::kNumber && column.type.id <= TypeId::kDecimal) ||
                       (token.kind == Token::kBytes && IsBinary(column.type)) ||
                       (token.kind == Token::kWord && column.type.id == TypeId::kBoolean);
    if (suits && !literal.column && ParseValue(column.type, token.text)) return token.text;
    return Error(token, LiteralMismatch(column, token.text).message());
  }

  Result<Predicate> ComparisonWithNext(Operand left, Predicate::Kind comparison) {
    ARROW_ASSIGN_OR_RAISE(Operand right, NextOperand());
    if (!left.column && !right.column) {
      return Error(left.token,
                   "a comparison needs a column; a column's name goes bare or in double quotes");
    }
    if (left.column && right.column) {
      return Checked({comparison, left.column->name, {}, right.column->name}, left.token);
    }
    if (!left.column) {
      std::swap(left, right);
      comparison = Mirrored(comparison);
    }
    ARROW_ASSIGN_OR_RAISE(Predicate::Literal value, LiteralFor(*left.column, right));
    return Predicate::Compare(left.column->name, comparison, std::move(value));
  }

  Result<Predicate> IsTest(const Operand& left) {
    Predicate is_null = Predicate::IsNull(left.column->name);
    if (Accept("NULL")) return is_null;
    if (!IsWord(Peek(), "TRUE") && !IsWord(Peek(), "FALSE")) return Expected("NULL, TRUE or FALSE");
    ARROW_ASSIGN_OR_RAISE(const Predicate equal, ComparisonWithNext(left, Predicate::kEqual));
    return Predicate::And({Predicate::Not(is_null), equal});  // False for a null, not unknown.
  }

  Result<Predicate> List(const Operand& left) {
    ARROW_RETURN_NOT_OK(Require("("));
    std::vector<Predicate::Literal> values;
    while (values.empty() || Accept(",")) {
      ARROW_ASSIGN_OR_RAISE(const Operand item, NextOperand());
      ARROW_ASSIGN_OR_RAISE(values.emplace_back(), LiteralFor(*left.column, item));
    }
    ARROW_RETURN_NOT_OK(Require(")"));
    return Predicate::In(left.column->name, std::move(values));
  }

  Result<Predicate> Between(const Operand& left) {
    ARROW_ASSIGN_OR_RAISE(const auto low, ComparisonWithNext(left, Predicate::kGreaterOrEqual));
    ARROW_RETURN_NOT_OK(Require("AND"));
    ARROW_ASSIGN_OR_RAISE(const auto high, ComparisonWithNext(left, Predicate::kLessOrEqual));
    return Predicate::And({low, high});
  }

  Result<Predicate> Like(const Operand& left) {
    if (Peek().kind != Token::kString) return Expected("a pattern in single quotes");
    const Token& pattern = tokens_[next_++];
    std::string escape;
    if (Accept("ESCAPE")) {
      if (Peek().kind != Token::kString || Peek().text.size() != 1) {
        return Expected("one ASCII character in single quotes");
      }
      escape = tokens_[next_++].text;
    }
    return Checked(Predicate::Like(left.column->name, pattern.text, escape),
                   IsText(left.column->type) ? pattern : left.token);
  }

  std::string_view text_;
  std::vector<Token> tokens_;
  std::span<const Field> fields_;
  std::optional<int64_t> now_ms_;
  size_t next_ = 0;
};

}  // namespace

Result<Predicate> ParseCondition(std::string_view where, std::span<const Field> fields,
                                 const Predicate& also, std::optional<int64_t> now_ms) {
  if (where.find_first_not_of(" \t\r\n") == std::string_view::npos) return also;
  if (where.size() > kMaxConditionBytes) {
    return Invalid(
        "a condition may be 1 MiB long, and this one has {} bytes; to fetch many "
        "keys, look them up or join",
        where.size());
  }
  ARROW_ASSIGN_OR_RAISE(std::vector<Token> tokens, SplitCondition(where));
  ARROW_ASSIGN_OR_RAISE(Predicate parsed,
                        Parser(where, std::move(tokens), fields, now_ms).ParseAll());
  if (also == Predicate()) return parsed;
  return Predicate::And({std::move(parsed), also});
}

}  // namespace tarn

// Types as SQL text.
#include "format/types.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <array>

#include "util/text.h"

namespace tarn {
namespace {

constexpr int kMaxDepth = 64;

struct Spelling {
  std::string_view name;
  TypeId id;
  int32_t precision = 0;  // When none is written.
};

// The first spelling of each type is the one that Paimon stores.
constexpr auto kSpellings = std::to_array<Spelling>({
    {"BOOLEAN", TypeId::kBoolean},
    {"BOOL", TypeId::kBoolean},
    {"TINYINT", TypeId::kTinyInt},
    {"INT8", TypeId::kTinyInt},
    {"SMALLINT", TypeId::kSmallInt},
    {"INT16", TypeId::kSmallInt},
    {"SHORT", TypeId::kSmallInt},
    {"INT", TypeId::kInt},
    {"INTEGER", TypeId::kInt},
    {"INT32", TypeId::kInt},
    {"BIGINT", TypeId::kBigInt},
    {"INT64", TypeId::kBigInt},
    {"LONG", TypeId::kBigInt},
    {"FLOAT", TypeId::kFloat},
    {"FLOAT32", TypeId::kFloat},
    {"REAL", TypeId::kFloat},
    {"DOUBLE", TypeId::kDouble},
    {"FLOAT64", TypeId::kDouble},
    {"DECIMAL", TypeId::kDecimal, 10},
    {"DEC", TypeId::kDecimal, 10},
    {"NUMERIC", TypeId::kDecimal, 10},
    {"CHAR", TypeId::kChar, 1},
    {"VARCHAR", TypeId::kVarChar, Type::kUnbounded},
    {"STRING", TypeId::kVarChar, Type::kUnbounded},
    {"TEXT", TypeId::kVarChar, Type::kUnbounded},
    {"UTF8", TypeId::kVarChar, Type::kUnbounded},
    {"BINARY", TypeId::kBinary, 1},
    {"VARBINARY", TypeId::kVarBinary, Type::kUnbounded},
    {"BYTES", TypeId::kVarBinary, Type::kUnbounded},
    {"DATE", TypeId::kDate},
    {"TIME", TypeId::kTime},
    {"TIMESTAMP", TypeId::kTimestamp, 6},
    {"DATETIME", TypeId::kTimestamp, 6},
    {"TIMESTAMP_LTZ", TypeId::kTimestampLtz, 6},
    {"TIMESTAMPTZ", TypeId::kTimestampLtz, 6},
    {"ARRAY", TypeId::kArray},
    {"LIST", TypeId::kArray},
    {"MULTISET", TypeId::kMultiset},
    {"MAP", TypeId::kMap},
    {"ROW", TypeId::kRow},
    {"STRUCT", TypeId::kRow},
});

constexpr auto kUnsupportedTypes =
    std::to_array<std::string_view>({"VARIANT", "BLOB", "VECTOR", "GEOMETRY", "GEOGRAPHY"});

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

bool HasLength(TypeId id) { return id >= TypeId::kChar && id <= TypeId::kVarBinary; }

bool HasFraction(TypeId id) { return id >= TypeId::kTime && id <= TypeId::kTimestampLtz; }

Status UnknownType(std::string_view word) {
  const std::string upper = absl::AsciiStrToUpper(word);
  if (std::ranges::find(kUnsupportedTypes, upper) != kUnsupportedTypes.end()) {
    return Unsupported("the type {} is not supported", upper);
  }
  std::vector<std::string> names;
  names.reserve(kSpellings.size());
  for (const Spelling& spelling : kSpellings) names.emplace_back(spelling.name);
  const std::string hint = DidYouMean(upper, names);
  return Invalid("unknown type {}{}", Quote(word),
                 hint.empty() ? "; use one such as STRING, BIGINT, DOUBLE, DECIMAL(10, 2), "
                                "BOOLEAN, DATE or TIMESTAMP"
                              : hint);
}

class TypeParser {
 public:
  explicit TypeParser(std::string_view text) : text_(text), rest_(text) {}

  Result<Type> ParseAll() {
    ARROW_ASSIGN_OR_RAISE(Type type, Parse(0));
    SkipSpace();
    if (!rest_.empty()) return Expected("nothing more");
    return type;
  }

 private:
  Result<Type> Parse(int depth) {
    if (depth > kMaxDepth) {
      return Invalid("a type may nest at most {} deep", kMaxDepth);
    }
    const std::string_view word = TakeWord();
    if (word.empty()) return Expected("the name of a type");
    const auto* spelling = std::ranges::find_if(
        kSpellings, [&](const Spelling& s) { return absl::EqualsIgnoreCase(s.name, word); });
    if (spelling == kSpellings.end()) return UnknownType(word);

    Type type{.id = spelling->id, .precision = spelling->precision};
    ARROW_RETURN_NOT_OK(type.is_nested() ? ParseChildren(type, depth) : ParseParameters(type));
    if (type.id == TypeId::kDouble) TakeWords({"PRECISION"});
    if (HasFraction(type.id)) TakeWords({"WITHOUT", "TIME", "ZONE"});
    if (type.id == TypeId::kTimestamp && TakeWords({"WITH", "LOCAL", "TIME", "ZONE"})) {
      type.id = TypeId::kTimestampLtz;
    }
    type.nullable = !TakeWords({"NOT", "NULL"});
    if (type.nullable) TakeWords({"NULL"});
    return type;
  }

  Status ParseParameters(Type& type) {
    const bool decimal = type.id == TypeId::kDecimal;
    if (!(decimal || HasLength(type.id) || HasFraction(type.id)) || !Take('(')) return Status::OK();
    if (decimal) {
      ARROW_ASSIGN_OR_RAISE(type.precision, TakeNumber("a precision", 1, 38));
      if (Take(',')) {
        ARROW_ASSIGN_OR_RAISE(type.scale, TakeNumber("a scale", 0, type.precision));
      }
    } else if (HasLength(type.id)) {
      ARROW_ASSIGN_OR_RAISE(type.precision, TakeNumber("a length", 1, Type::kUnbounded));
    } else {
      ARROW_ASSIGN_OR_RAISE(type.precision, TakeNumber("a precision", 0, 9));
    }
    return Take(')') ? Status::OK() : Expected("')'");
  }

  Status ParseChildren(Type& type, int depth) {
    const bool parentheses = Take('(');
    if (!parentheses && !Take('<')) return Expected("'<'");
    const auto add_child = [&](std::string name) -> Status {
      ARROW_ASSIGN_OR_RAISE(Type child, Parse(depth + 1));
      type.children.push_back({.name = std::move(name), .type = std::move(child)});
      return Status::OK();
    };
    if (type.id == TypeId::kRow) {
      do {
        ARROW_ASSIGN_OR_RAISE(std::string name, TakeMemberName(type));
        ARROW_RETURN_NOT_OK(add_child(std::move(name)));
      } while (Take(','));
    } else if (type.id == TypeId::kMap) {
      ARROW_RETURN_NOT_OK(add_child("key"));
      if (!Take(',')) return Expected("','");
      ARROW_RETURN_NOT_OK(add_child("value"));
    } else {
      ARROW_RETURN_NOT_OK(add_child("element"));
    }
    if (Take(parentheses ? ')' : '>')) return Status::OK();
    return Expected(parentheses ? "')'" : "'>'");
  }

  // A word, or any text in backticks with those inside it doubled.
  Result<std::string> TakeMemberName(const Type& row) {
    std::string name;
    if (Take('`')) {
      while (true) {
        const size_t end = rest_.find('`');
        if (end == std::string_view::npos) return Expected("a closing '`'");
        name += rest_.substr(0, end);
        rest_.remove_prefix(end + 1);
        if (!rest_.starts_with('`')) break;
        name += '`';
        rest_.remove_prefix(1);
      }
    } else {
      name = TakeWord();
    }
    if (name.empty()) return Expected("the name of a member");
    if (std::ranges::find(row.children, name, &Field::name) != row.children.end()) {
      return Invalid("type {} has two members named {}", Quote(text_), Quote(name));
    }
    Take(':');
    return name;
  }

  Result<int32_t> TakeNumber(std::string_view what, int32_t min, int32_t max) {
    const std::string_view start = rest_;
    const std::optional<int64_t> number = ParseInt(TakeWord());
    if (number && *number >= min && *number <= max) return static_cast<int32_t>(*number);
    rest_ = start;
    return Expected(Format("{} from {} to {}", what, min, max));
  }

  // Takes all of the words or none.
  bool TakeWords(std::initializer_list<std::string_view> words) {
    const std::string_view start = rest_;
    for (const std::string_view word : words) {
      if (!absl::EqualsIgnoreCase(TakeWord(), word)) {
        rest_ = start;
        return false;
      }
    }
    return true;
  }

  std::string_view TakeWord() {
    SkipSpace();
    const std::string_view word(rest_.begin(), std::ranges::find_if_not(rest_, IsWordCharacter));
    rest_.remove_prefix(word.size());
    return word;
  }

  bool Take(char symbol) {
    SkipSpace();
    if (!rest_.starts_with(symbol)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  void SkipSpace() { rest_ = absl::StripLeadingAsciiWhitespace(rest_); }

  Status Expected(std::string_view what) const {
    return Invalid("cannot read type {}: expected {} at {}", Quote(text_), what,
                   rest_.empty() ? "the end" : Quote(rest_));
  }

  std::string_view text_;
  std::string_view rest_;
};

std::string MemberName(std::string_view name) {
  if (!name.empty() && std::ranges::all_of(name, IsWordCharacter)) return std::string(name);
  std::string quoted = "`";
  for (const char c : name) quoted.append(c == '`' ? 2 : 1, c);
  return quoted + '`';
}

std::string WithoutNullability(const Type& type) {
  if (type.precision == Type::kUnbounded) {
    if (type.id == TypeId::kVarChar) return "STRING";
    if (type.id == TypeId::kVarBinary) return "BYTES";
  }
  if (type.id == TypeId::kTimestampLtz) {
    return Format("TIMESTAMP({}) WITH LOCAL TIME ZONE", type.precision);
  }
  if (type.id == TypeId::kDecimal) return Format("DECIMAL({}, {})", type.precision, type.scale);
  std::string text(std::ranges::find(kSpellings, type.id, &Spelling::id)->name);
  if (HasLength(type.id) || HasFraction(type.id)) return Format("{}({})", text, type.precision);
  if (!type.is_nested()) return text;
  text += '<';
  for (const Field& child : type.children) {
    if (&child != type.children.data()) text += ", ";
    if (type.id == TypeId::kRow) text += MemberName(child.name) + ' ';
    text += ToString(child.type);
  }
  return text + '>';
}

}  // namespace

bool Type::operator==(const Type& other) const = default;

Result<Type> ParseType(std::string_view text) { return TypeParser(text).ParseAll(); }

std::string ToString(const Type& type) {
  return WithoutNullability(type) + (type.nullable ? "" : " NOT NULL");
}

}  // namespace tarn

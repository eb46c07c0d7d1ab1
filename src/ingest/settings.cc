#include "ingest/settings.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <initializer_list>

#include "table/metadata/store.h"
#include "text/encoding.h"
#include "util/text.h"

namespace tarn::ingest {
namespace {

template <typename T>
using Choices = std::initializer_list<std::pair<std::string_view, T>>;

// Leaves `chosen` alone if nothing is given.
template <typename T>
Status Choose(std::string_view flag, std::string_view given, Choices<T> choices, T& chosen) {
  if (given.empty()) return Status::OK();
  std::vector<std::string> names;
  for (const auto& [name, value] : choices) {
    if (SameName(name, given)) {
      chosen = value;
      return Status::OK();
    }
    names.emplace_back(name);
  }
  return Invalid("{} takes one of {}, not {}{}", flag, ListNames(names), Quote(given),
                 DidYouMean(given, names));
}

bool IsOneMark(std::string_view text) {
  return text.size() == 1 && absl::ascii_isascii(text[0]) && !absl::ascii_isalnum(text[0]) &&
         text[0] != '\n' && text[0] != '\r' && text[0] != '\0';
}

Status ChooseContainer(const ReadOptions& options, Settings& settings) {
  using enum InputFormat;
  ARROW_RETURN_NOT_OK(Choose("--format", options.format,
                             {{"csv", kCsv},
                              {"tsv", kCsv},
                              {"json", kJson},
                              {"jsonl", kJson},
                              {"parquet", kParquet},
                              {"arrow", kArrow},
                              {"debezium", kDebezium},
                              {"canal", kCanal},
                              {"maxwell", kMaxwell}},
                             settings.format));
  ARROW_RETURN_NOT_OK(Choose(
      "--compression", options.compression,
      {{"none", Compression::kNone}, {"gzip", Compression::kGzip}, {"zstd", Compression::kZstd}},
      settings.compression));
  return TextDecoder::Make(options.encoding).status();
}

Status ChooseSyntax(const ReadOptions& options, Settings& settings) {
  if (SameName(options.format, "tsv")) settings.separator = '\t';
  if (IsOneMark(options.separator)) {
    settings.separator = options.separator[0];
  } else {
    ARROW_RETURN_NOT_OK(
        Choose("--separator, unless it is one character,", options.separator,
               {{"comma", ','}, {"semicolon", ';'}, {"tab", '\t'}, {"\\t", '\t'}, {"bar", '|'}},
               settings.separator));
  }
  if (IsOneMark(options.quote)) {
    settings.quote = options.quote[0];
  } else {
    ARROW_RETURN_NOT_OK(Choose("--quote, unless it is one character,", options.quote,
                               {{"none", std::nullopt}}, settings.quote));
  }
  if (settings.quote == settings.separator) {
    return Invalid("--separator and --quote must be different characters");
  }
  if (options.skip_lines.value_or(0) < 0) return Invalid("--skip-lines cannot be negative");
  return Choose("--line-end", options.line_end, {{"lf", '\n'}, {"crlf", '\n'}, {"cr", '\r'}},
                settings.line_end);
}

Status ChooseValues(const ReadOptions& options, Settings& settings) {
  ARROW_RETURN_NOT_OK(Choose("--decimal", options.decimal,
                             {{".", '.'}, {",", ','}, {"point", '.'}, {"comma", ','}},
                             settings.decimal));
  ARROW_RETURN_NOT_OK(Choose("--date-order", options.date_order,
                             {{"dmy", DateOrder::kDayFirst}, {"mdy", DateOrder::kMonthFirst}},
                             settings.date_order));
  for (const auto& [name, text] : options.types) {
    ARROW_ASSIGN_OR_RAISE(Type type, At(Format("--type of {}", Quote(name)), ParseType(text)));
    settings.declared.push_back({.name = name, .type = std::move(type)});
  }
  return Status::OK();
}

}  // namespace

Result<Settings> Settings::Make(const ReadOptions& options, const Runtime& runtime) {
  Settings settings{.options = options, .runtime = WithDefaults(runtime)};
  ARROW_RETURN_NOT_OK(ChooseContainer(options, settings));
  ARROW_RETURN_NOT_OK(ChooseSyntax(options, settings));
  ARROW_RETURN_NOT_OK(ChooseValues(options, settings));
  return settings;
}

void Settings::Notice(std::string_view line) const {
  if (options.on_notice) options.on_notice(line);
}

Status Settings::CheckRunning() const {
  return stop.stop_requested() ? Cancelled("stopped; nothing was imported") : Status::OK();
}

bool Settings::IsKey(std::string_view column) const {
  return std::ranges::any_of(key, [&](const std::string& name) { return SameName(name, column); });
}

const Type* Settings::DeclaredType(std::string_view column) const {
  auto found = std::ranges::find(declared, column, &Field::name);
  if (found == declared.end()) {
    found = std::ranges::find_if(declared,
                                 [&](const Field& field) { return SameName(field.name, column); });
  }
  return found == declared.end() ? nullptr : &found->type;
}

bool SameName(std::string_view left, std::string_view right) {
  return EqualsFoldingCase(TrimSpaces(left), TrimSpaces(right));
}

std::optional<size_t> FindName(std::span<const std::string> names, std::string_view name) {
  if (const auto exact = std::ranges::find(names, name); exact != names.end()) {
    return exact - names.begin();
  }
  const auto alike = [&](const std::string& other) { return SameName(name, other); };
  if (std::ranges::count_if(names, alike) != 1) return std::nullopt;
  return std::ranges::find_if(names, alike) - names.begin();
}

Result<size_t> RequireName(std::span<const std::string> names, std::string_view name,
                           std::string_view owner) {
  if (const std::optional<size_t> found = FindName(names, name)) return *found;
  return Invalid("{} has no column {} (it has {}){}", owner, Quote(name), ListNames(names),
                 DidYouMean(name, names));
}

std::string ListNames(std::span<const std::string> names) {
  constexpr size_t kShown = 12;
  if (names.empty()) return "none";
  std::vector<std::string> shown;
  for (const std::string& name : names.first(std::min(names.size(), kShown))) {
    shown.push_back(Quote(name));
  }
  return JoinNames(shown) +
         (names.size() > kShown ? Format(" and {} more", names.size() - kShown) : "");
}

}  // namespace tarn::ingest

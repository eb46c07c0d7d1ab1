#include "cli/help.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>

#include "cli/terminal.h"

namespace tarn::cli {
namespace {

constexpr size_t kFlagColumn = 26;
constexpr size_t kCommandColumn = 20;

// Appends `text` to a line that is `indent` long, and goes on at that indent where it must break.
void AppendWrapped(std::string_view text, size_t indent, std::string& out) {
  const size_t width = std::clamp<size_t>(TerminalWidth(Stream::kOut).value_or(100), 50, 100);
  size_t column = indent;
  for (const std::string_view word : absl::StrSplit(text, ' ', absl::SkipEmpty())) {
    if (column > indent && column + 1 + word.size() > width) {
      out.append("\n").append(indent, ' ');
      column = indent;
    } else if (column > indent) {
      out += ' ';
      ++column;
    }
    out += word;
    column += word.size();
  }
  out += '\n';
}

void AppendEntry(std::string_view term, std::string_view meaning, size_t column, std::string& out) {
  out.append("  ").append(term);
  if (term.size() + 4 > column) {
    out.append("\n").append(column, ' ');
  } else {
    out.append(column - term.size() - 2, ' ');
  }
  AppendWrapped(meaning, column, out);
}

void AppendHeading(std::string_view title, std::string& out) {
  out += Format("\n{}\n", Styled(Stream::kOut, Style::kBold, Format("{}:", title)));
}

void AppendFlags(std::string_view title, std::span<const Flag> flags, std::string& out) {
  if (flags.empty()) return;
  AppendHeading(title, out);
  for (const Flag& flag : flags) {
    std::string term = flag.letter.empty() ? "" : Format("{}, ", flag.letter);
    term += flag.name;
    if (!flag.value.empty()) term += Format(" {}", flag.value);
    AppendEntry(term, flag.help, kFlagColumn, out);
  }
}

}  // namespace

std::vector<std::string> CommandWords(std::string_view family) {
  const std::string prefix = family.empty() ? "" : Format("{} ", family);
  std::vector<std::string> words;
  for (const Command& command : Commands()) {
    if (!command.name.starts_with(prefix)) continue;
    const std::string_view rest = command.name.substr(prefix.size());
    const std::string_view word = rest.substr(0, rest.find(' '));
    if (std::ranges::count(words, word) == 0) words.emplace_back(word);
  }
  return words;
}

std::string Overview() {
  static constexpr std::array kTitles = {"Write", "Read", "Look after", "Inspect", "Other"};
  std::string out;
  AppendWrapped("Tarn keeps keyed tables in Apache Paimon's format, to look up, follow and scan.",
                0, out);
  out += "\nUsage: tarn COMMAND [ARGUMENT...]\n";
  std::optional<Section> section;
  for (const Command& command : Commands()) {
    if (section != command.section) AppendHeading(kTitles[static_cast<int>(command.section)], out);
    section = command.section;
    AppendEntry(command.name, command.summary, kCommandColumn, out);
  }
  AppendHeading("To begin", out);
  out +=
      "  tarn import lake/planes planes.csv --key tailnum\n"
      "  tarn get lake/planes N14228\n"
      "  tarn join lake/planes flights.csv --on tailnum\n\n";
  AppendWrapped(
      "A TABLE is a folder or s3://bucket/path. `tarn COMMAND --help` has flags and examples. Exit "
      "status: 0 done, 1 no key found or damage found, 2 error.",
      0, out);
  return out;
}

std::string FamilyHelp(std::string_view family) {
  std::string out = Format("Usage: tarn {} COMMAND [ARGUMENT...]\n", family);
  AppendHeading("Commands", out);
  for (const Command& command : Commands()) {
    if (!command.name.starts_with(Format("{} ", family))) continue;
    AppendEntry(Format("{} {}", command.name.substr(family.size() + 1), command.operands),
                command.summary, kFlagColumn, out);
  }
  return out + Format("\n`tarn {} COMMAND --help` has flags and examples.\n", family);
}

std::string CommandHelp(const Command& command) {
  std::string out;
  AppendWrapped(Format("{}.", command.summary), 0, out);
  out += Format("\nUsage: tarn {} {} [FLAG...]\n", command.name, command.operands);
  for (const std::string_view text : absl::StrSplit(command.details, '\n', absl::SkipEmpty())) {
    out += '\n';
    AppendWrapped(text, 0, out);
  }
  if (!command.examples.empty()) AppendHeading("Examples", out);
  for (const std::string_view example : command.examples) out += Format("  {}\n", example);
  AppendFlags("Flags", command.flags, out);
  for (const FlagGroup& group : command.groups) AppendFlags(group.title, group.flags, out);
  AppendFlags("General", Command().AllFlags(), out);
  return out;
}

}  // namespace tarn::cli

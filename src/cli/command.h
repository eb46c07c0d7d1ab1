// How a command describes itself. Parsing, help and shell completion all follow from that, so
// adding a command takes one file:
//
//   const Registration kGreet({.name = "greet", .operands = "NAME", .run = Greet});
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "util/status.h"

namespace tarn::cli {

struct Flag {
  std::string_view name;  ///< Such as "--key".
  /// What it takes, such as "COLS", or "a|b|c" for exactly those words. Empty for a switch.
  /// Only "TEXT" may be given empty.
  std::string_view value;
  std::string_view help;
  bool repeats = false;
  std::string_view letter;  ///< Another spelling, such as "-o".
};

/// Flags that several commands share, under a heading in their help.
struct FlagGroup {
  std::string_view title;
  std::span<const Flag> flags;
};

/// The headings of `tarn --help`, in order.
enum class Section : uint8_t { kWrite, kRead, kUpkeep, kInspect, kOther };

class Invocation;

struct Command {
  std::string_view name;  ///< One word, or two as in "tag add".
  Section section = Section::kOther;
  std::string_view summary;  ///< One line.
  /// Such as "TABLE FILE...", "TABLE [KEY...]" or "[TABLE]", from which their number is checked.
  std::string_view operands;
  std::string_view details;  ///< Paragraphs, separated by "\n".
  std::vector<Flag> flags;
  std::vector<FlagGroup> groups;
  std::vector<std::string_view> examples;
  /// An error is printed and gives exit status 2.
  Status (*run)(Invocation&) = nullptr;

  /// Its own, its groups', and those that every command takes.
  std::vector<Flag> AllFlags() const;
};

/// Adds a command as the program starts.
struct Registration {
  explicit Registration(Command command);
};

/// By section, then in order of registration.
std::span<const Command> Commands();

/// What the user gave to one command.
class Invocation {
 public:
  using Pairs = std::vector<std::pair<std::string, std::string>>;

  /// `words` are those after the command's name.
  static Result<Invocation> Parse(const Command& command, std::span<const std::string> words);

  const std::string& operand(size_t index) const { return operands_.at(index); }
  std::span<const std::string> operands_from(size_t index) const {
    return std::span(operands_).subspan(index);
  }

  bool Has(std::string_view flag) const { return values_.contains(flag); }

  /// Empty if the flag is absent, like the next three.
  std::string Text(std::string_view flag) const;
  std::vector<std::string> Texts(std::string_view flag) const;
  /// The names in comma-separated lists. A name that holds a comma stands in double quotes.
  std::vector<std::string> Names(std::string_view flag) const;
  /// A whole number, not negative.
  Result<std::optional<int64_t>> Count(std::string_view flag) const;

  /// Values such as KEY=VALUE, cut at the first `separator`. No left side may repeat.
  Result<Pairs> Split(std::string_view flag, char separator) const;
  Result<std::map<std::string, std::string>> Settings(std::string_view flag) const;

  /// Ends with exit status 1: the command worked, and the answer is no.
  void AnswerNo() { answered_no_ = true; }
  bool answered_no() const { return answered_no_; }

 private:
  explicit Invocation(const Command& command) : command_(&command) {}
  Status CheckOperands() const;
  Status CheckValues() const;

  const Command* command_;
  std::vector<std::string> operands_;
  std::map<std::string, std::vector<std::string>, std::less<>> values_;
  bool answered_no_ = false;
};

/// The words that a flag takes, or none if it takes any text.
std::vector<std::string> ChoicesOf(const Flag& flag);

}  // namespace tarn::cli

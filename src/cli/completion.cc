// Shell completion. The scripts ask the program itself, so they never fall behind it.
#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "cli/command.h"
#include "cli/help.h"
#include "cli/terminal.h"
#include "util/text.h"

namespace tarn::cli {
namespace {

// Where the program suggests nothing, each falls back on file names.
constexpr std::string_view kBash = R"sh(_tarn() {
  local IFS=$'\n'
  COMPREPLY=($("$1" completion words -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null))
}
complete -o default -F _tarn tarn
)sh";

constexpr std::string_view kZsh = R"sh(_tarn() {
  local -a found
  found=(${(f)"$("$words[1]" completion words -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -a found; else _files; fi
}
compdef _tarn tarn
)sh";

constexpr std::string_view kFish = R"sh(function __tarn_words
  set -l current (commandline -ct)
  tarn completion words -- (commandline -opc)[2..] "$current" 2>/dev/null
end
complete -c tarn -n 'count (__tarn_words) >/dev/null' -f -a '(__tarn_words)'
)sh";

std::vector<std::string> FlagWords(const Command& command, std::string_view previous,
                                   std::string_view current) {
  std::vector<std::string> names;
  for (const Flag& flag : command.AllFlags()) {
    if (flag.name == previous && flag.value.find('|') != std::string_view::npos) {
      std::vector<std::string> words = absl::StrSplit(flag.value, '|');
      std::erase_if(words, [](const std::string& word) { return absl::ascii_isupper(word[0]); });
      return words;
    }
    if (current.starts_with('-')) names.emplace_back(flag.name);
  }
  return names;
}

// What could stand in place of the last of `words`.
std::vector<std::string> Candidates(std::span<const std::string> words) {
  if (words.size() == 1) return CommandWords("");
  if (words.size() == 2 && words[0] == "help") return CommandWords("");
  if (words.size() == 2 && words[0] == "completion") return {"bash", "fish", "zsh"};
  for (const Command& command : Commands()) {
    if (command.name == words[0] ||
        (words.size() > 2 && command.name == words[0] + ' ' + words[1])) {
      return FlagWords(command, words[words.size() - 2], words.back());
    }
  }
  return words.size() == 2 ? CommandWords(words[0]) : std::vector<std::string>();
}

Status RunCompletion(Invocation& call) {
  const std::string& shell = call.operand(0);
  const std::span<const std::string> words = call.operands_from(1);
  if (shell == "bash") return Print(kBash);
  if (shell == "zsh") return Print(kZsh);
  if (shell == "fish") return Print(kFish);
  if (shell != "words" || words.empty()) {
    return Invalid("there is completion for bash, zsh and fish, not for {}", Quote(shell));
  }
  std::string lines;
  for (const std::string& candidate : Candidates(words)) {
    if (candidate.starts_with(words.back())) lines += candidate + '\n';
  }
  return Print(lines);
}

const Registration kCompletion({
    .name = "completion",
    .summary = "Print a completion script for bash, zsh or fish",
    .operands = "SHELL [WORD...]",
    .details = "The scripts call `tarn completion words -- WORD...`, which prints what the last "
               "word could become.",
    .examples = {"source <(tarn completion bash)", "tarn completion fish | source"},
    .run = RunCompletion,
});

}  // namespace
}  // namespace tarn::cli

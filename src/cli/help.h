// Help texts, made from the commands' descriptions.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/command.h"

namespace tarn::cli {

/// The words that may follow `tarn` or, given a family such as "tag", `tarn tag`.
std::vector<std::string> CommandWords(std::string_view family);

std::string Overview();
std::string FamilyHelp(std::string_view family);
std::string CommandHelp(const Command& command);

}  // namespace tarn::cli

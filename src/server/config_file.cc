#include "server/config_file.h"

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#define TOML_EXCEPTIONS 0
#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

#include <algorithm>
#include <filesystem>

#include "util/text.h"

namespace tarn::server {
namespace {

Status ConfigError(const toml::node& node, std::string_view problem) {
  return Invalid("line {}: {}", node.source().begin.line, problem);
}

Status UnknownName(const toml::node& node, std::string_view what, std::string_view name,
                   std::span<const std::string> known) {
  return ConfigError(node, Format("{} {}{}", what, Quote(name), DidYouMean(name, known)));
}

Result<std::vector<std::string>> TextsOf(const toml::node& node, std::string_view name) {
  std::vector<std::string> texts;
  const toml::array* items = node.as_array();
  for (size_t i = 0; items != nullptr && i < items->size(); ++i) {
    texts.push_back((*items)[i].value_exact<std::string>().value_or(""));
  }
  if (items != nullptr && std::ranges::count(texts, "") == 0) return texts;
  return ConfigError(node, Format(R"({} takes a list of names, such as ["orders"])", name));
}

std::string ConfigValue(std::string_view name, std::string text, const std::string& path) {
  if (name != "token-file" && name != "tls-cert" && name != "tls-key") return text;
  return std::filesystem::path(path).parent_path() / text;
}

Result<ConfigFile::UserSection> ReadUserSection(std::string_view name, const toml::node& node,
                                                const std::string& path) {
  static const std::vector<std::string> kKnown = {"token", "token-sha256", "token-file", "read",
                                                  "write"};
  if (!node.is_table()) return ConfigError(node, "each user is a section: [users.NAME]");
  ConfigFile::UserSection user{.name = std::string(name)};
  for (const auto& [key, value] : *node.as_table()) {
    if (std::ranges::count(kKnown, key.str()) == 0) {
      return UnknownName(value, "a user takes no", key, kKnown);
    }
    if (key == "read" || key == "write") {
      std::vector<std::string>& patterns = key == "read" ? user.read : user.write;
      ARROW_ASSIGN_OR_RAISE(patterns, TextsOf(value, key));
    } else if (value.is_string()) {
      user.secrets[std::string(key)] = ConfigValue(key, value.as_string()->get(), path);
    } else {
      return ConfigError(value, Format("{} takes text in quotes", key.str()));
    }
  }
  return user;
}

Status ReadConfigFlag(std::string_view name, const toml::node& value, const std::string& path,
                      Flags& flags) {
  static const std::vector<std::string> kKnown = SplitList(
      "flight,redis,http,warm,read-only,maintain-every,token-file,tls-cert,tls-key,max-message,"
      "max-queued-writes,max-connections,max-request-memory,close-idle,log-format,slow-request,"
      "quiet,users");
  if (std::ranges::count(kKnown, name) == 0) {
    return UnknownName(value, "there is no setting", name, kKnown);
  }
  const std::string flag = Format("--{}", name);
  if (name == "read-only" || name == "quiet") {
    if (!value.is_boolean()) return ConfigError(value, Format("{} takes true or false", name));
    if (value.as_boolean()->get()) flags[flag] = "";
  } else if (value.is_string()) {
    flags[flag] = ConfigValue(name, value.as_string()->get(), path);
  } else if (name == "warm") {
    ARROW_ASSIGN_OR_RAISE(const auto tables, TextsOf(value, name));
    flags[flag] = absl::StrJoin(tables, ",");
  } else if (value.is_integer()) {
    flags[flag] = std::to_string(value.as_integer()->get());
  } else {
    return ConfigError(value, Format("{} takes text in quotes, or a whole number", name));
  }
  return Status::OK();
}

// The parser's message may quote the text, so it is left out where that may be a token.
Status SyntaxError(const toml::parse_error& error, std::string_view text) {
  const std::vector<std::string_view> lines = absl::StrSplit(text, '\n');
  const toml::source_position at = error.source().begin;
  const std::string_view line = lines[std::clamp<size_t>(at.line, 1, lines.size()) - 1];
  return Invalid("line {}, column {}: {}", at.line, at.column,
                 absl::StrContains(line, "token")
                     ? R"(this is not TOML; write token = "...", once for each user)"
                     : error.description());
}

}  // namespace

Result<ConfigFile> ConfigFile::Parse(const std::string& text, const std::string& path) {
  const toml::parse_result parsed = toml::parse(std::string_view(text));
  if (!parsed) return SyntaxError(parsed.error(), text);
  ConfigFile config;
  for (const auto& [key, value] : parsed.table()) {
    if (key != "users") {
      ARROW_RETURN_NOT_OK(ReadConfigFlag(key, value, path, config.flags));
      continue;
    }
    if (!value.is_table()) return ConfigError(value, "each user is a section: [users.NAME]");
    for (const auto& [name, section] : *value.as_table()) {
      ARROW_ASSIGN_OR_RAISE(config.users.emplace_back(), ReadUserSection(name, section, path));
    }
  }
  return config;
}

}  // namespace tarn::server

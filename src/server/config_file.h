// The configuration file, as text that settings.cc gives its meaning.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "util/status.h"

namespace tarn::server {

/// By name, such as "--http".
using Flags = std::map<std::string, std::string, std::less<>>;

struct ConfigFile {
  struct UserSection {
    std::string name;
    Flags secrets;  ///< Those of `token`, `token-sha256` and `token-file` that it has.
    std::vector<std::string> read;
    std::vector<std::string> write;
  };

  Flags flags;  ///< As the command line would give them.
  std::vector<UserSection> users;

  /// Files that it names are taken from the folder of `path`. No message quotes a value.
  static Result<ConfigFile> Parse(const std::string& text, const std::string& path);
};

}  // namespace tarn::server

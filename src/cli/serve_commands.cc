// serve, which hands its flags to the program in src/server.
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>

#include "cli/command.h"

namespace tarn::cli {
namespace {

constexpr auto kServeDoorFlags = std::to_array<Flag>({
    {"--flight", "HOST:PORT", "Arrow Flight: scan, follow, upsert, delete and join"},
    {"--redis", "HOST:PORT", "The Redis protocol: GET TABLE:KEY, HSET and the like"},
    {"--http", "HOST:PORT", "A status page, metrics, rows, Prometheus, and a Paimon catalog"},
    {"--config", "FILE", "A TOML file with any of these flags, and users; SIGHUP reads it again"},
    {"--warm", "TABLE,...", "Load these tables for lookups; /ready waits for them"},
    {"--read-only", "", "Refuse writes, and run no maintenance"},
    {"--maintain-every", "DURATION",
     "The pause between rounds of maintenance, or off (default 30s)"},
});

constexpr auto kServeAccessFlags = std::to_array<Flag>({
    {"--token-file", "FILE", "Ask every client for the token in this file"},
    {"--tls-cert", "FILE", "Use TLS on every port, with this PEM certificate chain"},
    {"--tls-key", "FILE", "The certificate's private key"},
});

constexpr auto kServeLimitFlags = std::to_array<Flag>({
    {"--max-message", "SIZE", "Of a request, compressed or not (default 64mb)"},
    {"--max-queued-writes", "SIZE", "Of the writes that await a commit (default 256mb)"},
    {"--max-connections", "N", "For each protocol (default 1024)"},
    {"--max-request-memory", "SIZE", "Of all requests together (default 1gb)"},
    {"--close-idle", "DURATION", "Close a table that nobody has asked for (default 5min)"},
});

constexpr auto kServeLogFlags = std::to_array<Flag>({
    {"--log-format", "text|json", "Of the log on standard error (default text)"},
    {"--slow-request", "DURATION", "Log the requests that take longer (default 1s)"},
});

Status RunServe(Invocation& call) {
  std::error_code error;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return IoError("cannot tell where this program is: {}", error.message());
  std::vector<std::string> words = {self.parent_path() / "tarn-server", call.operand(0)};
  for (const auto& flags : std::initializer_list<std::span<const Flag>>{
           kServeDoorFlags, kServeAccessFlags, kServeLimitFlags, kServeLogFlags}) {
    for (const Flag& flag : flags) {
      if (call.Has(flag.name)) words.push_back(Format("{}={}", flag.name, call.Text(flag.name)));
    }
  }
  if (call.Has("--quiet")) words.emplace_back("--quiet");
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execv(arguments[0], arguments.data());
  return IoError("cannot run {}, which `make` builds beside this program: {}", words[0],
                 std::generic_category().message(errno));
}

const Registration kServe({
    .name = "serve",
    .section = Section::kRead,
    .summary = "Serve a folder of tables to Flight, Redis and HTTP clients",
    .operands = "WAREHOUSE",
    .details =
        "A table's name is its path under WAREHOUSE, a folder or s3:// URL. Tables are found "
        "as they appear, and maintained in the background. Any number of servers may share "
        "a warehouse.\n"
        "Only the protocols named are served. With none named, all are, on 127.0.0.1: "
        "Flight on port 8815, Redis on 6380 and HTTP on 8080. Port 0 takes any that is "
        "free. An address other than loopback needs --token-file, or users in --config.",
    .flags = {kServeDoorFlags.begin(), kServeDoorFlags.end()},
    .groups = {{"Access", kServeAccessFlags},
               {"Limits", kServeLimitFlags},
               {"Log", kServeLogFlags}},
    .examples = {"tarn serve lake",
                 "tarn serve s3://lake --redis 0.0.0.0:6379 --token-file token.txt",
                 "tarn serve lake --config tarn.toml --warm orders"},
    .run = RunServe,
});

}  // namespace
}  // namespace tarn::cli

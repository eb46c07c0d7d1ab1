// The program behind `tarn serve`. It is apart from the command because loading Flight would slow
// the start of every other.
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <thread>
#include <vector>

#include "server/background_tasks.h"
#include "server/server.h"
#include "util/text.h"

namespace tarn::server {
namespace {

constexpr int kExitFailed = 2;
constexpr auto kStopPatience = kDrainTime + std::chrono::seconds(10);

void SayLine(const std::string& line) { std::fputs((line + '\n').c_str(), stderr); }

// Threads inherit the mask, so this comes before any is started.
sigset_t BlockSignals(bool with_reload) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  if (with_reload) sigaddset(&signals, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

// The usual soft limit of 1,024 is less than the connections that are allowed.
void RaiseFileLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Left to itself, glibc keeps ever larger freed blocks, in an arena for each few threads. The
// process would then hold twice what its requests do.
void ReturnLargeBlocksWhenFreed() {
  mallopt(M_MMAP_THRESHOLD, 256 << 10);
  mallopt(M_TRIM_THRESHOLD, 1 << 20);
}

Result<std::unique_ptr<ProtocolServer>> StartServer(Protocol protocol, ServerState& state,
                                                    const Address& address) {
  if (protocol == Protocol::kFlight) return StartFlightServer(state, address);
  return protocol == Protocol::kRedis ? StartRedisServer(state, address)
                                      : StartHttpServer(state, address);
}

std::string Greeting(const ServerState& state) {
  static constexpr std::array<std::string_view, 3> kPlain = {"grpc", "redis", "http"};
  static constexpr std::array<std::string_view, 3> kSecure = {"grpc+tls", "rediss", "https"};
  std::string text = Format("Serving {}", state.settings.warehouse);
  for (const Protocol protocol : kProtocols) {
    const std::optional<Address>& address = state.settings.addresses[protocol];
    if (!address) continue;
    text += Format("\n  {:<6}  {}://{}", NameOf(protocol),
                   (state.settings.tls ? kSecure : kPlain)[static_cast<size_t>(protocol)],
                   Address{address->host, state.ports[protocol]}.Text());
    if (!state.settings.tls && !IsLoopback(address->host)) text += "  (not encrypted)";
  }
  return text + "\nReady. Press Ctrl-C to stop.";
}

// For a person, unless the log is for a program.
void Announce(ServerState& state, const std::string& text) {
  if (state.settings.logs_json) {
    state.log.Add({.message = text});
  } else if (!state.settings.quiet) {
    SayLine(text);
  }
}

// The flags that differ, and that a running server cannot change.
std::vector<std::string> ChangedFlags(const Settings& before, const Settings& after) {
  Flags differing;
  std::ranges::set_symmetric_difference(before.given, after.given,
                                        std::inserter(differing, differing.end()));
  if (before.tls != after.tls) differing["--tls-cert"];
  differing.erase("--token-file");
  std::vector<std::string> names;
  for (const auto& [name, value] : differing) names.push_back(name);
  return names;
}

void Reload(ServerState& state, std::span<const std::string> words) {
  const auto warn = [&](std::string message) {
    state.log.Add({.level = LogLevel::kWarning, .message = std::move(message)});
  };
  Result<Settings> read = ParseSettings(words, /*stays_closed=*/!state.users.is_open());
  if (!read.ok()) return warn("the configuration stays as it was: " + read.status().message());
  const auto count = std::ssize(read->users);
  state.users.Replace(std::move(read->users));
  if (const auto changed = ChangedFlags(state.settings, *read); !changed.empty()) {
    warn(Format("only a restart changes {}", JoinNames(changed)));
  }
  state.log.Add({.message = Format("reloaded the configuration: {}", Counted(count, "user"))});
}

Status Serve(std::span<const std::string> words) {
  ARROW_ASSIGN_OR_RAISE(Settings settings, ParseSettings(words));
  sigset_t signals = BlockSignals(/*with_reload=*/!settings.config_path.empty());
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  RaiseFileLimit();
  ReturnLargeBlocksWhenFreed();

  ServerState state(std::move(settings));
  ARROW_RETURN_NOT_OK(
      FolderCatalog(state.settings.warehouse).Prepare(/*create=*/!state.settings.read_only));
  std::vector<std::unique_ptr<ProtocolServer>> listeners;
  for (const Protocol protocol : kProtocols) {
    const std::optional<Address>& address = state.settings.addresses[protocol];
    if (!address) continue;
    ARROW_ASSIGN_OR_RAISE(auto listener, At(Format("--{} {}", NameOf(protocol), address->Text()),
                                            StartServer(protocol, state, *address)));
    state.ports[protocol] = listener->port();
    listeners.push_back(std::move(listener));
  }
  BackgroundTasks background_tasks(state);
  Announce(state, Greeting(state));

  for (int signal = 0; sigwait(&signals, &signal) == 0 && signal == SIGHUP;) Reload(state, words);
  sigdelset(&signals, SIGHUP);
  state.streams_write_until = SteadyNow() + kDrainTime / 2;
  state.draining = true;
  background_tasks.RequestStop();
  Announce(state, "Stopping once the requests under way are answered.");
  // Commits are atomic, so it is safe to cut the rest short. This thread ends with the process.
  std::thread([signals] {
    const timespec patience{.tv_sec = kStopPatience.count()};
    sigtimedwait(&signals, nullptr, &patience);
    SayLine("error: stopped with work under way; every acknowledged write is stored");
    _exit(kExitFailed);
  }).detach();
  std::vector<std::jthread> closing;
  for (auto& listener : listeners) closing.emplace_back([&listener] { listener.reset(); });
  return Status::OK();
}

}  // namespace

std::string_view Version() { return TARN_VERSION; }

}  // namespace tarn::server

int main(int count, char** arguments) {
  const std::vector<std::string> words(arguments + std::min(count, 1), arguments + count);
  const arrow::Status status =
      tarn::server::CatchExceptions([&] { return tarn::server::Serve(words); });
  if (status.ok()) return 0;
  tarn::server::SayLine("error: " + status.message());
  return tarn::server::kExitFailed;
}

#include "server/redis_session.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <array>

#include "util/text.h"

namespace tarn::server {
namespace {

constexpr size_t kMostWordsOfReads = 1024;  // In one run. Then other connections get their turn.
constexpr size_t kMostWordsOfWrites = 256 << 10;
constexpr size_t kMaxCommandWords = 100'001;
constexpr size_t kBytesPerWord = 96;  // While its command is answered.
constexpr size_t kKeptBufferBytes = 128 << 10;
constexpr RespLimits kLimitsBeforeAuth = {.bytes = 16 << 10, .words = 10};
constexpr size_t kMaxClientNameBytes = 1024;
// Clients choose what to send by this. It is the first version with HELLO and RESP3.
constexpr std::string_view kRedisVersion = "6.0.0";

bool IsWord(std::string_view word, std::string_view name) {
  return absl::EqualsIgnoreCase(word, name);
}

std::string_view RedisCodeOf(const Status& error) {
  static constexpr std::array<std::string_view, 3> kRefusals = {"NOAUTH", "NOPERM", "READONLY"};
  if (const auto refusal = RefusalOf(error)) return kRefusals[static_cast<size_t>(*refusal)];
  return Is(error, ErrorKind::kOutcomeUnknown) ? "UNKNOWN" : "ERR";
}

}  // namespace

const RedisSession::Spec* RedisSession::SpecOf(std::string_view name) {
  static constexpr auto kSpecs = std::to_array<Spec>({
      {"GET", Verb::kGet, 2, 2},
      {"MGET", Verb::kMget, 2, Spec::kAny},
      {"HGETALL", Verb::kHgetall, 2, 2},
      {"HGET", Verb::kHget, 3, 3},
      {"HMGET", Verb::kHmget, 3, Spec::kAny},
      {"EXISTS", Verb::kExists, 2, Spec::kAny},
      {"HSET", Verb::kHset, 4, Spec::kAny},
      {"HMSET", Verb::kHmset, 4, Spec::kAny},
      {"DEL", Verb::kDel, 2, Spec::kAny},
      {"UNLINK", Verb::kDel, 2, Spec::kAny},
      {"PREFIX", Verb::kPrefix, 2, 2},
      {"PING", Verb::kPing, 1, 2},
      {"ECHO", Verb::kEcho, 2, 2},
      {"SELECT", Verb::kSelect, 2, 2},
      {"CLIENT", Verb::kClient, 2, Spec::kAny},
      {"COMMAND", Verb::kCommand, 1, Spec::kAny},
      {"INFO", Verb::kInfo, 1, Spec::kAny},
      {"HELLO", Verb::kHello, 1, 7},
      {"AUTH", Verb::kAuth, 2, 3},
      {"QUIT", Verb::kQuit, 1, Spec::kAny},
      {"MULTI", Verb::kMulti, 1, 1},
      {"EXEC", Verb::kExec, 1, 1},
      {"DISCARD", Verb::kDiscard, 1, 1},
  });
  const auto upper = [](char letter) { return static_cast<char>(letter & ~0x20); };
  for (const Spec& spec : kSpecs) {
    if (std::ranges::equal(name, spec.name, {}, upper)) return &spec;
  }
  return nullptr;
}

Result<RedisSession::TableKey> RedisSession::TableKey::Split(std::string_view text) {
  // A name with a colon, as Prometheus gives its rules, stands in double quotes.
  const size_t closing = text.starts_with('"') ? text.find("\":", 1) : text.npos;
  const size_t colon = closing != text.npos ? closing + 1 : text.find(':');
  if (colon == text.npos) return Invalid("a key is TABLE:KEY, and {} has no colon", Quote(text));
  constexpr size_t kLongestName = 4096;
  if (colon > kLongestName) return Invalid("{} is too long for a table's name", Quote(text));
  return TableKey{text.substr(0, colon), text.substr(colon + 1)};
}

std::string_view RedisSession::TableKey::table() const {
  const bool quoted = prefix.size() > 1 && prefix.starts_with('"') && prefix.ends_with('"');
  return quoted ? prefix.substr(1, prefix.size() - 2) : prefix;
}

RedisSession::RedisSession(ServerState& state, SharedReads& shared, int64_t id, std::string peer)
    : state_(state),
      shared_(shared),
      id_(id),
      caller_(state.users, NameOf(Protocol::kRedis), std::move(peer)),
      has_logged_in_(caller_.user() != nullptr) {}

RedisSession::Run RedisSession::RunOf(const Command& command) const {
  const Spec* spec = command.spec;
  const User* user = caller_.user();
  if (spec == nullptr || !spec->Takes(command.word_count) || user == nullptr || transaction_) {
    return Run::kAlone;
  }
  if (spec->reads()) return Run::kReads;
  return spec->writes() && user->is_configured ? Run::kWrites : Run::kAlone;
}

// Adds to commands_, unless the command is incomplete or empty.
RespParse RedisSession::Parse(std::string_view input) {
  const RespLimits limits = {static_cast<size_t>(state_.settings.max_message_bytes),
                             kMaxCommandWords};
  const auto first = static_cast<uint32_t>(words_.size());
  const RespParse parse = ParseCommand(input, has_logged_in_ ? limits : kLimitsBeforeAuth, words_);
  if (words_.size() > first) {
    commands_.push_back(
        {SpecOf(words_[first]), first, static_cast<uint32_t>(words_.size() - first)});
  }
  return parse;
}

// Fills commands_ with one run, and returns the last parse.
RespParse RedisSession::ParseRun(std::string_view input, Run& run) {
  words_.clear();
  commands_.clear();
  for (size_t taken = 0;;) {
    const size_t earlier = commands_.size();
    const RespParse parse = Parse(input.substr(taken));
    if (parse.state != RespParse::State::kComplete) return parse;
    taken += parse.bytes;
    if (commands_.size() == earlier) return parse;  // An empty line.
    commands_.back().end = taken;
    const Run kind = RunOf(commands_.back());
    if (earlier == 0) run = kind;
    if (kind != run) commands_.pop_back();
    const bool takes_more =
        run == Run::kReads ? commands_.size() < most_reads_ && words_.size() < kMostWordsOfReads
                           : wait_ == Lookup::Wait::kYes && words_.size() < kMostWordsOfWrites;
    if (kind != run || run == Run::kAlone || !takes_more) return parse;
  }
}

RedisSession::Next RedisSession::Advance(Lookup::Wait wait) {
  if (input_.size() < needed_) return Next::kRead;
  if (!started_) started_ = SteadyNow();
  wait_ = wait;
  const std::string_view input = input_.view().substr(consumed_);
  Run run = share_.batch ? Run::kReads : Run::kAlone;
  if (!share_.batch) {
    last_parse_ = ParseRun(input, run);
    if (run == Run::kReads && wait == Lookup::Wait::kNo && ShareReads()) return Next::kShare;
  }
  RespParse parse = last_parse_;
  if (commands_.empty()) {
    if (parse.state == RespParse::State::kComplete) consumed_ += parse.bytes;
    if (parse.state == RespParse::State::kBroken) {
      Abandon(Invalid("Protocol error: {}", parse.problem));
      return Next::kClose;
    }
  } else {
    const size_t parsed = commands_.size();
    const size_t first_bytes = commands_[0].end;
    if (!AnswerRun(run, input)) {
      EndRun();
      if (run != Run::kWrites) return Next::kWait;
      input_.DropFront(std::exchange(consumed_, 0));
      needed_ = 0;
      return Next::kCommit;
    }
    // EXEC has put the transaction's commands in place of its own.
    const size_t answered = run == Run::kAlone ? 1 : commands_.size();
    consumed_ += run == Run::kAlone ? first_bytes : commands_.back().end;
    if (answered < parsed || parse.state == RespParse::State::kBroken) parse = {};
    const auto took = state_.activity.traffic[Protocol::kRedis].Record(
        *started_, static_cast<int64_t>(answered), std::exchange(failures_, 0));
    if (state_.log.IsSlow(took))
      state_.log.AddRequest(caller_, RequestName(), started_, Status::OK());
  }
  EndRun();
  started_.reset();
  if (closing_) return Next::kClose;
  needed_ = 0;
  if (parse.state == RespParse::State::kComplete && consumed_ < input_.size())
    return Next::kAdvance;
  if (parse.state == RespParse::State::kIncomplete) needed_ = parse.bytes;
  input_.DropFront(std::exchange(consumed_, 0));
  if (input_.size() == 0 && input_.room() > kKeptBufferBytes) input_ = {};
  return Next::kRead;
}

bool RedisSession::AnswerRun(Run run, std::string_view input) {
  if (run == Run::kWrites && wait_ != Lookup::Wait::kYes) return false;
  const Result<bool> has_room = Reserve(run_memory_, kBytesPerWord * words_.size());
  if (!has_room.ok()) {
    commands_.resize(1);
    Fail(has_room.status());
    if (transaction_) transaction_->aborted = true;
    return true;
  }
  if (!*has_room) return false;
  if (run == Run::kReads) return AnswerSomeReads();
  if (run == Run::kAlone)
    return AnswerOther(Command(commands_[0]), input.substr(0, commands_[0].end));
  AnswerWrites(/*is_transaction=*/false);
  return true;
}

Result<bool> RedisSession::Reserve(Reservation& memory, size_t bytes) const {
  if (memory.TryResize(static_cast<int64_t>(bytes))) return true;
  if (wait_ != Lookup::Wait::kYes) return false;
  ARROW_RETURN_NOT_OK(memory.Resize(static_cast<int64_t>(bytes)));
  return true;
}

// What is kept for the next run is not counted, so it must be little.
void RedisSession::EndRun() {
  const bool was_large = words_.capacity() > 4 * kMostWordsOfReads;
  share_ = {};
  for (const auto& table : tables_) table->finder.Clear();
  if (was_large || tables_.size() >= kMostTablesPerRun / 8) tables_.clear();
  if (was_large) {
    words_ = std::vector<std::string_view>();
    commands_ = std::vector<Command>();
    keys_ = std::vector<KeyPlace>();
  }
  run_memory_.Release();
}

void RedisSession::ClearOutput() {
  output_.Truncate(0);
  if (output_.room() > kKeptBufferBytes) output_ = {};
  output_memory_.Release();
}

void RedisSession::Abandon(const Status& cause) {
  commands_.clear();
  Fail(cause);
  state_.activity.traffic[Protocol::kRedis].Record(SteadyNow(), 1, std::exchange(failures_, 0));
}

Status RedisSession::CheckCommand(const Command& command) const {
  const Spec* spec = command.spec;
  const User* user = caller_.user();
  if (user == nullptr &&
      (spec == nullptr || spec->verb < Verb::kHello || spec->verb > Verb::kQuit)) {
    return Refuse(Refusal::kNoLogin, "Authentication required.");
  }
  if (spec == nullptr) {
    return Invalid(
        "unknown command {}: Tarn has GET, MGET, HGET, HMGET, HGETALL, EXISTS and PREFIX, and is "
        "read-only but for HSET and DEL",
        Quote(WordsOf(command)[0]));
  }
  if (!spec->Takes(command.word_count)) {
    return Invalid("wrong number of arguments for '{}' command", spec->name);
  }
  // A program that takes Tarn for a cache must not delete rows in order to invalidate them.
  if (spec->writes() && !user->is_configured) {
    return Invalid("the Redis protocol is read-only, but for users of --config with a write grant");
  }
  if (!transaction_) {
    return spec->verb >= Verb::kExec ? Invalid("{} without MULTI", spec->name) : Status::OK();
  }
  if (spec->verb >= Verb::kHello && spec->verb <= Verb::kMulti && spec->verb != Verb::kQuit) {
    return Invalid("{} is not allowed inside MULTI", spec->name);
  }
  if ((spec->reads() && transaction_->writes) || (spec->writes() && transaction_->reads)) {
    return Invalid("a transaction either reads or writes; send both in a pipeline without MULTI");
  }
  return Status::OK();
}

bool RedisSession::AnswerOther(const Command& command, std::string_view bytes) {
  if (const Status allowed = CheckCommand(command); !allowed.ok()) {
    Fail(allowed);
    if (transaction_) transaction_->aborted = true;
    // A web page can make a browser send these lines, and then commands as the body.
    const std::string_view name = WordsOf(command)[0];
    closing_ = IsWord(name, "POST") || IsWord(name, "Host:");
  } else if (command.spec->verb == Verb::kExec) {
    return Execute();
  } else if (command.spec->verb == Verb::kPrefix) {
    return AnswerPrefix(WordsOf(command)[1]);
  } else if (transaction_ && command.spec->verb < Verb::kHello) {
    Queue(command, bytes);
  } else if (command.spec->verb < Verb::kPing) {
    return false;  // The users have changed since it was parsed.
  } else {
    Reply(command);
  }
  return true;
}

void RedisSession::Queue(const Command& command, std::string_view bytes) {
  if (std::ssize(transaction_->commands) + std::ssize(bytes) > state_.settings.max_message_bytes) {
    transaction_->aborted = true;
    return Fail(Invalid("the transaction is longer than --max-message allows"));
  }
  transaction_->commands += bytes;
  transaction_->words += command.word_count;
  transaction_->reads |= command.spec->reads();
  transaction_->writes |= command.spec->writes();
  reply_.Simple("QUEUED");
}

bool RedisSession::Execute() {
  const bool is_long = transaction_->writes || transaction_->words > 4 * kMostWordsOfReads;
  if (is_long && wait_ != Lookup::Wait::kYes) return false;
  const Result<bool> has_room = Reserve(run_memory_, kBytesPerWord * transaction_->words);
  if (!has_room.ValueOr(true)) return false;
  if (transaction_->aborted) {
    Fail(Invalid("Transaction discarded because of previous errors."), "EXECABORT");
  } else if (!has_room.ok()) {
    Fail(has_room.status(), "EXECABORT");
  } else {
    words_.clear();
    commands_.clear();
    for (std::string_view rest = transaction_->commands; !rest.empty();) {
      rest.remove_prefix(Parse(rest).bytes);
    }
    const size_t start = output_.size();
    if (transaction_->writes) {
      AnswerWrites(/*is_transaction=*/true);
    } else if (reply_.Array(commands_.size()); !AnswerReads(commands_)) {
      output_.Truncate(start);
      return false;
    }
  }
  transaction_.reset();
  return true;
}

void RedisSession::Reply(const Command& command) {
  const Words words = WordsOf(command);
  switch (command.spec->verb) {
    case Verb::kPing:
      return words.size() == 1 ? reply_.Simple("PONG") : reply_.Bulk(words[1]);
    case Verb::kEcho:
      return reply_.Bulk(words[1]);
    case Verb::kSelect:
      return words[1] == "0" ? reply_.Simple("OK") : Fail(Invalid("there is only database 0"));
    case Verb::kClient:
      return ReplyClient(words);
    case Verb::kCommand:  // Clients ask for hints, and do without.
      if (words.size() > 1 && IsWord(words[1], "COUNT")) return reply_.Integer(0);
      return words.size() > 1 && IsWord(words[1], "DOCS") ? reply_.Map(0) : reply_.Array(0);
    case Verb::kInfo:
      return reply_.Bulk(
          Format("# Server\r\nredis_version:{}\r\ntarn_version:{}\r\nredis_mode:standalone\r\n\r\n"
                 "# Persistence\r\nloading:0\r\n\r\n# Replication\r\nrole:master\r\n",
                 kRedisVersion, Version()));
    case Verb::kHello:
      return ReplyHello(words);
    case Verb::kAuth:
      if (Authenticate(words.back())) reply_.Simple("OK");
      return;
    case Verb::kQuit:
      closing_ = true;
      return reply_.Simple("OK");
    case Verb::kMulti:
      transaction_.emplace();
      return reply_.Simple("OK");
    case Verb::kDiscard:
      transaction_.reset();
      return reply_.Simple("OK");
    default:
      return ReplyRows(command);
  }
}

void RedisSession::ReplyHello(Words words) {
  if (words.size() > 1 && words[1] != "2" && words[1] != "3") {
    return Fail(Invalid("unsupported protocol version"), "NOPROTO");
  }
  for (size_t at = 2; at < words.size();) {
    if (IsWord(words[at], "AUTH") && at + 2 < words.size()) {
      if (!Authenticate(words[at + 2])) return;
      at += 3;
    } else if (IsWord(words[at], "SETNAME") && at + 1 < words.size()) {
      client_name_ = words[at + 1].substr(0, kMaxClientNameBytes);
      at += 2;
    } else {
      // The word is not quoted, since it may be a token that is out of place.
      return Fail(Invalid("syntax error: HELLO takes AUTH USER TOKEN and SETNAME NAME"));
    }
  }
  if (caller_.user() == nullptr) {
    return Fail(Refuse(Refusal::kNoLogin, "use HELLO 3 AUTH default TOKEN, or AUTH first"));
  }
  if (words.size() > 1) reply_.version = words[1] == "3" ? 3 : 2;
  reply_.Map(7);
  for (const std::string_view text : {"server", "tarn", "version"}) reply_.Bulk(text);
  reply_.Bulk(kRedisVersion);
  reply_.Bulk("proto");
  reply_.Integer(reply_.version);
  reply_.Bulk("id");
  reply_.Integer(id_);
  for (const std::string_view text : {"mode", "standalone", "role", "master", "modules"}) {
    reply_.Bulk(text);
  }
  reply_.Array(0);
}

void RedisSession::ReplyClient(Words words) {
  if (IsWord(words[1], "SETINFO") && words.size() == 4) return reply_.Simple("OK");
  if (IsWord(words[1], "ID")) return reply_.Integer(id_);
  if (IsWord(words[1], "GETNAME")) {
    return client_name_.empty() ? reply_.Null() : reply_.Bulk(client_name_);
  }
  if (IsWord(words[1], "SETNAME") && words.size() == 3) {
    client_name_ = words[2].substr(0, kMaxClientNameBytes);
    return reply_.Simple("OK");
  }
  // Clients try others as they connect, and do without. That is not worth a line of the log.
  reply_.Error(Format("ERR unknown subcommand {}: CLIENT takes SETNAME, GETNAME, SETINFO and ID",
                      Quote(words[1])));
  ++failures_;
}

// An open server takes any password, so that a client's old settings keep working.
bool RedisSession::Authenticate(std::string_view password) {
  const Status status = caller_.LogIn(password);
  if (status.ok()) return has_logged_in_ = true;
  Fail(status, "WRONGPASS");
  return false;
}

void RedisSession::Fail(const Status& error, std::string_view code) {
  const bool is_unknown = Is(error, ErrorKind::kOutcomeUnknown);
  reply_.Error(Format("{} {}{}", code.empty() || is_unknown ? RedisCodeOf(error) : code,
                      is_unknown ? "the write may have landed: " : "", error.message()));
  ++failures_;
  state_.log.AddRequest(caller_, RequestName(), started_, error);
}

// Of a run, its first command.
std::string_view RedisSession::RequestName() const {
  return commands_.empty() || commands_[0].spec == nullptr ? "" : commands_[0].spec->name;
}

}  // namespace tarn::server

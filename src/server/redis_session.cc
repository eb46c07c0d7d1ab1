#include "server/redis_session.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <array>
#include <limits>

#include "util/text.h"

namespace tarn::server {
namespace {

using Wait = Lookup::Wait;

constexpr size_t kBatchWords = 2048;  // Then other connections get their turn.
constexpr size_t kMaxCommandWords = 100'001;
constexpr RespLimits kLimitsBeforeAuth = {.bytes = 16 << 10, .words = 10};
constexpr size_t kMaxTablesPerCommand = 256;
constexpr size_t kMaxClientNameBytes = 1024;
// Clients choose what to send by this. It is the first version with HELLO and RESP3.
constexpr std::string_view kRedisVersion = "6.0.0";

bool IsWord(std::string_view word, std::string_view name) {
  return absl::EqualsIgnoreCase(word, name);
}

}  // namespace

enum class RedisSession::Verb : uint8_t {
  // Those that read rows,
  kGet,
  kMget,
  kExists,
  kHget,
  kHmget,
  kHgetall,
  // others that a transaction may hold,
  kPing,
  kEcho,
  kSelect,
  kClient,
  kCommand,
  kInfo,
  // and the rest.
  kHello,
  kAuth,
  kQuit,
  kMulti,
  kExec,
  kDiscard,
};

struct RedisSession::Spec {
  static constexpr uint32_t kAny = std::numeric_limits<uint32_t>::max();

  std::string_view name;
  Verb verb;
  uint32_t least_words;
  uint32_t most_words;

  bool reads() const { return verb <= Verb::kHgetall; }
  bool Takes(uint32_t words) const { return words >= least_words && words <= most_words; }
};

const RedisSession::Spec* RedisSession::SpecOf(std::string_view name) {
  static constexpr auto kSpecs = std::to_array<Spec>({
      {"GET", Verb::kGet, 2, 2},
      {"MGET", Verb::kMget, 2, Spec::kAny},
      {"HGETALL", Verb::kHgetall, 2, 2},
      {"HGET", Verb::kHget, 3, 3},
      {"HMGET", Verb::kHmget, 3, Spec::kAny},
      {"EXISTS", Verb::kExists, 2, Spec::kAny},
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

RedisSession::RedisSession(ServerState& state, int64_t id)
    : state_(state), id_(id), authenticated_(state.settings.token.empty()) {}

RedisSession::Words RedisSession::WordsOf(const Command& command) const {
  return std::span(words_).subspan(command.first_word, command.word_count);
}

bool RedisSession::IsRead(const Command& command) const {
  return command.spec != nullptr && command.spec->reads() &&
         command.spec->Takes(command.word_count) && authenticated_ && !transaction_;
}

// Adds to commands_, unless the command is incomplete or empty.
RespParse RedisSession::Parse(std::string_view input) {
  const RespLimits limits = {static_cast<size_t>(state_.settings.max_message_bytes),
                             kMaxCommandWords};
  const auto first = static_cast<uint32_t>(words_.size());
  const RespParse parse = ParseCommand(input, authenticated_ ? limits : kLimitsBeforeAuth, words_);
  if (words_.size() > first) {
    commands_.push_back(
        {SpecOf(words_[first]), first, static_cast<uint32_t>(words_.size() - first)});
  }
  return parse;
}

RedisSession::Next RedisSession::Advance(Wait wait) {
  if (input_.size() < needed_) return Next::kRead;
  if (!started_) started_ = SteadyNow();
  words_.clear();
  commands_.clear();

  // Either a run of reads or one other command.
  const std::string_view input = input_.view().substr(consumed_);
  size_t taken = 0;
  RespParse parse;
  while (words_.size() < kBatchWords) {
    parse = Parse(input.substr(taken));
    if (parse.state != RespParse::State::kComplete) break;
    const bool other = !commands_.empty() && !IsRead(commands_.back());
    if (other && commands_.size() > 1) {
      commands_.pop_back();
      break;
    }
    taken += parse.bytes;
    if (other) break;
  }

  const auto count = std::ssize(commands_);
  if (count > 0) {
    const bool answered = IsRead(commands_[0])
                              ? AnswerReads(commands_, wait)
                              : AnswerOther(Command(commands_[0]), input.substr(0, taken), wait);
    for (const auto& table : tables_) table->finder.Clear();
    if (!answered) return Next::kWait;
  }
  consumed_ += taken;
  const bool broken = parse.state == RespParse::State::kBroken;
  if (broken) Fail(Format("ERR Protocol error: {}", parse.problem));
  if (count > 0 || broken) {
    state_.activity.traffic[Protocol::kRedis].Record(*started_, count + (broken ? 1 : 0),
                                                     std::exchange(failures_, 0));
  }
  started_.reset();
  if (broken || closing_) return Next::kClose;
  needed_ = 0;
  if (parse.state == RespParse::State::kComplete) return Next::kAdvance;
  needed_ = parse.bytes;
  input_.DropFront(std::exchange(consumed_, 0));
  return Next::kRead;
}

// It also takes the commands of a transaction, not all of which read.
bool RedisSession::AnswerReads(std::span<Command> commands, Wait wait) {
  const size_t start = output_.size();
  Result<bool> found = CatchExceptions([&] { return FindKeys(commands, wait); });
  if (found.ok() && !*found) return false;
  if (found.ok()) {
    for (const Command& command : commands) Reply(command);
    return true;
  }
  if (commands.size() == 1) {
    Fail("ERR " + found.status().message());
    return true;
  }
  // One command's bad key or missing table is no other's error.
  const int64_t earlier_failures = failures_;
  for (Command& command : commands) {
    if (AnswerReads({&command, 1}, wait)) continue;
    output_.Truncate(start);
    failures_ = earlier_failures;
    return false;
  }
  return true;
}

Result<bool> RedisSession::FindKeys(std::span<Command> commands, Wait wait) {
  if (tables_.size() >= kMaxTablesPerCommand / 4) {
    if (wait == Wait::kNo) return false;  // Letting go of a table may wait.
    tables_.clear();
  }
  keys_.clear();
  for (const auto& table : tables_) table->keys.clear();
  TableBatch* table = nullptr;
  for (Command& command : commands) {
    if (!command.spec->reads()) continue;
    command.first_key = keys_.size();
    const bool many = command.spec->verb == Verb::kMget || command.spec->verb == Verb::kExists;
    for (const std::string_view key : WordsOf(command).subspan(1, many ? std::dynamic_extent : 1)) {
      size_t colon = table == nullptr ? 0 : table->prefix.size();
      if (table == nullptr || key.size() <= colon || key[colon] != ':' ||
          !key.starts_with(table->prefix)) {
        // A name with a colon, as Prometheus gives its rules, stands in double quotes.
        const size_t closing = key.starts_with('"') ? key.find("\":", 1) : key.npos;
        colon = closing != key.npos ? closing + 1 : key.find(':');
        if (colon == key.npos)
          return Invalid("a key is TABLE:KEY, and {} has no colon", Quote(key));
        if (tables_.size() > kMaxTablesPerCommand) return Invalid("the keys name too many tables");
        table = &BatchOf(key.substr(0, colon));
      }
      keys_.push_back({table, static_cast<uint32_t>(table->keys.size())});
      table->keys.emplace_back(key.data() + colon + 1, key.size() - colon - 1);
    }
  }
  for (const auto& batch : tables_) {
    if (batch->keys.empty()) continue;
    ARROW_ASSIGN_OR_RAISE(const bool found, batch->finder.Find(batch->keys, wait));
    if (!found) return false;
  }
  return true;
}

RedisSession::TableBatch& RedisSession::BatchOf(std::string_view table) {
  for (const auto& batch : tables_) {
    if (batch->prefix == table) return *batch;
  }
  const bool quoted = table.size() > 1 && table.starts_with('"') && table.ends_with('"');
  const std::string_view name = quoted ? table.substr(1, table.size() - 2) : table;
  return *tables_.emplace_back(
      new TableBatch{std::string(table), RowFinder(state_.warehouse, name)});
}

std::optional<std::string> RedisSession::ProblemOf(const Command& command) const {
  const Spec* spec = command.spec;
  if (!authenticated_ &&
      (spec == nullptr || spec->verb < Verb::kHello || spec->verb > Verb::kQuit)) {
    return "NOAUTH Authentication required.";
  }
  if (spec == nullptr) {
    return Format(
        "ERR unknown command {}: Tarn is read-only here, with GET, MGET, HGET, HMGET, HGETALL and "
        "EXISTS",
        Quote(WordsOf(command)[0]));
  }
  if (!spec->Takes(command.word_count)) {
    return Format("ERR wrong number of arguments for '{}' command", spec->name);
  }
  const bool nests = spec->verb == Verb::kMulti;
  if (transaction_ && (nests || spec->verb == Verb::kHello || spec->verb == Verb::kAuth)) {
    return Format("ERR {} is not allowed inside MULTI", spec->name);
  }
  if (!transaction_ && spec->verb >= Verb::kExec) return Format("ERR {} without MULTI", spec->name);
  return std::nullopt;
}

bool RedisSession::AnswerOther(const Command& command, std::string_view bytes, Wait wait) {
  if (const auto problem = ProblemOf(command)) {
    Fail(*problem);
    if (transaction_) transaction_->aborted = true;
    // A web page can make a browser send these lines, and then commands as the body.
    const std::string_view name = WordsOf(command)[0];
    closing_ = IsWord(name, "POST") || IsWord(name, "Host:");
  } else if (command.spec->verb == Verb::kExec) {
    return Execute(wait);
  } else if (!transaction_ || command.spec->verb >= Verb::kHello) {
    Reply(command);
  } else if (std::ssize(transaction_->commands) + std::ssize(bytes) >
             state_.settings.max_message_bytes) {
    Fail("ERR the transaction is longer than --max-message allows");
    transaction_->aborted = true;
  } else {
    transaction_->commands += bytes;
    reply_.Simple("QUEUED");
  }
  return true;
}

bool RedisSession::Execute(Wait wait) {
  if (transaction_->aborted) {
    Fail("EXECABORT Transaction discarded because of previous errors.");
  } else {
    words_.clear();
    commands_.clear();
    for (std::string_view rest = transaction_->commands; !rest.empty();) {
      rest.remove_prefix(Parse(rest).bytes);
    }
    const size_t start = output_.size();
    reply_.Array(commands_.size());
    if (!AnswerReads(commands_, wait)) {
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
      return words[1] == "0" ? reply_.Simple("OK") : Fail("ERR there is only database 0");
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

void RedisSession::ReplyRows(const Command& command) {
  const KeyPlace* keys = &keys_[command.first_key];
  const auto is_found = [](const KeyPlace& key) { return key.table->finder.found(key.index); };
  const auto reply_json = [&](const KeyPlace& key) {
    if (!is_found(key)) return reply_.Null();
    reply_.BulkOf([&](ByteBuffer& out) { key.table->finder.rows().AppendJson(key.index, out); });
  };
  // A few bytes of a request can ask for a large row many times over.
  const auto reply_each = [&](size_t count, const auto& reply_one) {
    const size_t start = output_.size();
    reply_.Array(count);
    for (size_t i = 0; i < count; ++i) {
      reply_one(i);
      if (std::cmp_less_equal(output_.size() - start, state_.settings.max_message_bytes)) continue;
      output_.Truncate(start);
      return Fail("ERR the reply is longer than --max-message allows");
    }
  };
  const Words words = WordsOf(command);
  switch (command.spec->verb) {
    case Verb::kGet:
      return reply_json(*keys);
    case Verb::kMget:
      return reply_each(words.size() - 1, [&](size_t i) { reply_json(keys[i]); });
    case Verb::kExists:
      return reply_.Integer(std::count_if(keys, keys + words.size() - 1, is_found));
    case Verb::kHget:
      return ReplyField(*keys, words[2]);
    case Verb::kHmget:
      return reply_each(words.size() - 2, [&](size_t i) { ReplyField(*keys, words[i + 2]); });
    default:
      return ReplyFields(*keys);
  }
}

void RedisSession::ReplyField(const KeyPlace& key, std::string_view name) {
  if (!key.table->finder.found(key.index)) return reply_.Null();
  const std::span<const ColumnPrinter> columns = key.table->finder.rows().columns();
  const auto column = std::ranges::find(columns, name, &ColumnPrinter::name);
  if (column == columns.end() || column->IsNull(key.index)) return reply_.Null();
  reply_.BulkOf([&](ByteBuffer& out) { column->AppendText(key.index, out); });
}

void RedisSession::ReplyFields(const KeyPlace& key) {
  if (!key.table->finder.found(key.index)) return reply_.Map(0);
  const BatchPrinter& rows = key.table->finder.rows();
  const auto has_value = [&](const ColumnPrinter& column) { return !column.IsNull(key.index); };
  reply_.Map(std::ranges::count_if(rows.columns(), has_value));
  for (const ColumnPrinter& column : rows.columns()) {
    if (!has_value(column)) continue;
    reply_.Bulk(column.name());
    reply_.BulkOf([&](ByteBuffer& out) { column.AppendText(key.index, out); });
  }
}

void RedisSession::ReplyHello(Words words) {
  if (words.size() > 1 && words[1] != "2" && words[1] != "3") {
    return Fail("NOPROTO unsupported protocol version");
  }
  for (size_t at = 2; at < words.size();) {
    if (IsWord(words[at], "AUTH") && at + 2 < words.size()) {
      if (!Authenticate(words[at + 2])) return;
      at += 3;
    } else if (IsWord(words[at], "SETNAME") && at + 1 < words.size()) {
      client_name_ = words[at + 1].substr(0, kMaxClientNameBytes);
      at += 2;
    } else {
      return Fail(Format("ERR syntax error in HELLO option {}", Quote(words[at])));
    }
  }
  if (!authenticated_) return Fail("NOAUTH use HELLO 3 AUTH default TOKEN, or AUTH first");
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
  Fail(Format("ERR unknown subcommand {}: CLIENT takes SETNAME, GETNAME, SETINFO and ID",
              Quote(words[1])));
}

// With no token any password will do, so that a client's old settings keep working.
bool RedisSession::Authenticate(std::string_view password) {
  if (state_.settings.token.empty() || state_.settings.IsToken(password))
    return authenticated_ = true;
  Fail("WRONGPASS the password is not the server's token");
  return false;
}

void RedisSession::Fail(std::string_view error) {
  reply_.Error(error);
  ++failures_;
}

}  // namespace tarn::server

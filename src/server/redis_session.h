// One Redis connection, from bytes in to bytes out, with no socket. redis_session.cc takes the
// commands apart, redis_reads.cc answers those that read rows and redis_writes.cc those that write.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/resp.h"
#include "server/row_finder.h"
#include "server/server.h"
#include "server/shared_reads.h"

namespace tarn::server {

/// For one thread at a time.
class RedisSession {
 public:
  /// What the caller does next, after sending output().
  enum class Next : uint8_t {
    kRead,     ///< Add to input(), and call Advance().
    kAdvance,  ///< Call it again: there are more commands.
    kShare,    ///< The same, once the loop's other connections have had a turn. Change nothing.
    kWait,     ///< Call it with Wait::kYes, on a thread that may wait for storage.
    kCommit,   ///< The same, but first add any input that has come, so that it shares the commit.
    kClose,
  };

  /// `shared` is used only by calls with Wait::kNo, which must all be on its thread.
  RedisSession(ServerState& state, SharedReads& shared, int64_t id, std::string peer);

  ByteBuffer& input() { return input_; }
  std::string_view output() const { return output_.view(); }

  /// Whether the memory budget has room for this much more input.
  bool ReserveInput(size_t bytes) {
    const size_t queued = transaction_ ? transaction_->commands.size() : 0;
    return input_memory_.TryResize(static_cast<int64_t>(2 * (input_.size() + bytes + queued)));
  }
  void ClearOutput();
  bool holds_memory() const { return input_memory_.is_counted() || output_memory_.is_counted(); }

  /// Any thread may ask.
  bool has_logged_in() const { return has_logged_in_; }

  /// Answers the next commands of the input. The keys of consecutive reads are looked up as one
  /// batch for each table, and consecutive writes are one commit for each.
  Next Advance(Lookup::Wait wait);

  /// Logs why the connection ends, and adds that to the output.
  void Abandon(const Status& cause);

 private:
  enum class Verb : uint8_t {
    // Those that read rows by key,
    kGet,
    kMget,
    kExists,
    kHget,
    kHmget,
    kHgetall,
    // those that write,
    kHset,
    kHmset,
    kDel,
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
    kPrefix,
    kMulti,
    kExec,
    kDiscard,
  };

  struct Spec {
    static constexpr uint32_t kAny = std::numeric_limits<uint32_t>::max();

    std::string_view name;
    Verb verb;
    uint32_t least_words;
    uint32_t most_words;

    bool reads() const { return verb <= Verb::kHgetall; }
    bool writes() const { return !reads() && verb <= Verb::kDel; }
    bool sets() const { return verb == Verb::kHset || verb == Verb::kHmset; }
    bool Takes(uint32_t words) const {
      return words >= least_words && words <= most_words && (!sets() || words % 2 == 0);
    }
  };

  /// Neighbouring reads are answered together, and so are writes.
  enum class Run : uint8_t { kAlone, kReads, kWrites };
  using Words = std::span<const std::string_view>;

  struct Command {
    const Spec* spec = nullptr;  // Null if there is no such command.
    uint32_t first_word = 0;
    uint32_t word_count = 0;
    uint32_t first_key = 0;  // In keys_.
    size_t end = 0;          // In the input that is not yet consumed.
  };

  struct TableKey {
    std::string_view prefix;  // The table's name as the key spells it.
    std::string_view key;

    static Result<TableKey> Split(std::string_view text);
    std::string_view table() const;
  };

  struct TableBatch {
    std::string prefix;
    RowFinder finder;
    std::vector<std::string_view> keys;
  };

  struct KeyPlace {
    const RowFinder* finder;
    uint32_t index;
  };

  struct Transaction {
    std::string commands;  // As they came.
    size_t words = 0;
    bool reads = false;
    bool writes = false;
    bool aborted = false;
  };

  static constexpr size_t kMostTablesPerRun = 256;

  static const Spec* SpecOf(std::string_view name);
  Words WordsOf(const Command& command) const {
    return std::span(words_).subspan(command.first_word, command.word_count);
  }
  Run RunOf(const Command& command) const;
  RespParse Parse(std::string_view input);
  RespParse ParseRun(std::string_view input, Run& run);
  Result<bool> Reserve(Reservation& memory, size_t bytes) const;
  void EndRun();

  // These return false, having written nothing, if they would have to wait.
  bool AnswerRun(Run run, std::string_view input);
  bool AnswerSomeReads();  // It cuts commands_ down to those that it has answered.
  bool AnswerReads(std::span<Command> commands);
  bool AnswerPrefix(std::string_view text);
  bool AnswerOther(const Command& command, std::string_view bytes);
  bool Execute();

  Status ListKeys(std::span<Command> commands);
  bool ShareReads();
  bool TakeSharedRows();
  Result<bool> FindKeys(std::span<Command> commands);
  Result<TableBatch*> BatchOf(const TableKey& key);
  void ReplyRows(const Command& command);
  void ReplyField(const KeyPlace& key, std::string_view name);
  void ReplyFields(const KeyPlace& key);
  bool KeepsReply(size_t start);

  class Writes;
  void AnswerWrites(bool is_transaction);

  void Queue(const Command& command, std::string_view bytes);
  void Reply(const Command& command);
  void ReplyHello(Words words);
  void ReplyClient(Words words);
  bool Authenticate(std::string_view password);
  Status CheckCommand(const Command& command) const;
  void Fail(const Status& error, std::string_view code = "");
  std::string_view RequestName() const;

  ServerState& state_;
  SharedReads& shared_;
  const int64_t id_;
  Caller caller_;
  std::atomic<bool> has_logged_in_;
  Reservation input_memory_{state_.memory};
  Reservation output_memory_{state_.memory};
  Reservation run_memory_{state_.memory};

  ByteBuffer input_;
  ByteBuffer output_;
  RespWriter reply_{output_};
  size_t consumed_ = 0;  // Of the input.
  size_t needed_ = 0;    // Parsing is of no use until the input is this long.

  bool closing_ = false;
  std::string client_name_;
  std::optional<Transaction> transaction_;
  size_t most_reads_ = 16;  // In a run. It follows how wide the rows are.

  // Of the commands being answered.
  Lookup::Wait wait_ = Lookup::Wait::kNo;
  bool output_must_wait_ = false;
  std::optional<SteadyTime> started_;
  int64_t failures_ = 0;
  std::vector<std::string_view> words_;
  std::vector<Command> commands_;
  std::vector<KeyPlace> keys_;
  RespParse last_parse_;
  SharedReads::Member share_;

  std::vector<std::unique_ptr<TableBatch>> tables_;
};

}  // namespace tarn::server

// One Redis connection, from bytes in to bytes out, with no socket.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/resp.h"
#include "server/row_finder.h"
#include "server/server.h"

namespace tarn::server {

/// For one thread at a time.
class RedisSession {
 public:
  /// What the caller does next, after sending output().
  enum class Next : uint8_t {
    kRead,     ///< Add to input(), and call Advance().
    kAdvance,  ///< Call it again: there are more commands.
    kWait,     ///< Call it with Wait::kYes, on a thread that may wait for storage.
    kClose,
  };

  RedisSession(ServerState& state, int64_t id);

  ByteBuffer& input() { return input_; }
  ByteBuffer& output() { return output_; }

  /// Any thread may ask.
  bool authenticated() const { return authenticated_; }

  /// Answers the next commands of the input. The keys of consecutive reads are looked up as one
  /// batch for each table.
  Next Advance(Lookup::Wait wait);

 private:
  enum class Verb : uint8_t;
  struct Spec;
  using Words = std::span<const std::string_view>;

  struct Command {
    const Spec* spec = nullptr;  // Null if there is no such command.
    uint32_t first_word = 0;
    uint32_t word_count = 0;
    uint32_t first_key = 0;  // In keys_.
  };

  struct TableBatch {
    std::string prefix;  // The table's name as keys spell it.
    RowFinder finder;
    std::vector<std::string_view> keys;
  };

  struct KeyPlace {
    TableBatch* table;
    uint32_t index;
  };

  struct Transaction {
    std::string commands;  // As they came.
    bool aborted = false;
  };

  static const Spec* SpecOf(std::string_view name);
  Words WordsOf(const Command& command) const;
  bool IsRead(const Command& command) const;
  RespParse Parse(std::string_view input);

  // These return false, having written nothing, if they would have to wait.
  bool AnswerReads(std::span<Command> commands, Lookup::Wait wait);
  bool AnswerOther(const Command& command, std::string_view bytes, Lookup::Wait wait);
  bool Execute(Lookup::Wait wait);

  Result<bool> FindKeys(std::span<Command> commands, Lookup::Wait wait);
  TableBatch& BatchOf(std::string_view table);
  void Reply(const Command& command);
  void ReplyRows(const Command& command);
  void ReplyField(const KeyPlace& key, std::string_view name);
  void ReplyFields(const KeyPlace& key);
  void ReplyHello(Words words);
  void ReplyClient(Words words);
  bool Authenticate(std::string_view password);
  std::optional<std::string> ProblemOf(const Command& command) const;
  void Fail(std::string_view error);

  ServerState& state_;
  const int64_t id_;
  ByteBuffer input_;
  ByteBuffer output_;
  RespWriter reply_{output_};
  size_t consumed_ = 0;  // Of the input.
  size_t needed_ = 0;    // Parsing is of no use until the input is this long.

  std::atomic<bool> authenticated_;
  bool closing_ = false;
  std::string client_name_;
  std::optional<Transaction> transaction_;
  std::optional<SteadyTime> started_;  // Of the commands being answered.
  int64_t failures_ = 0;               // Among those.

  std::vector<std::string_view> words_;
  std::vector<Command> commands_;
  std::vector<KeyPlace> keys_;
  std::vector<std::unique_ptr<TableBatch>> tables_;
};

}  // namespace tarn::server

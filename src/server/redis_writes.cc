// The commands of a RedisSession that write rows.
#include <algorithm>

#include "server/redis_session.h"
#include "server/text_rows.h"
#include "util/text.h"

namespace tarn::server {

// The edits of some commands, table by table.
class RedisSession::Writes {
 public:
  Writes(RedisSession& session, bool is_transaction)
      : session_(session), is_transaction_(is_transaction) {}

  // A command that cannot be a write gets its error here, and adds nothing.
  void Add(const Command& command) {
    Outcome& outcome = outcomes_.emplace_back(Outcome{.first_edit = edits_.size()});
    if (!command.spec->writes()) return;
    const Words words = session_.WordsOf(command);
    const bool sets = command.spec->sets();
    const size_t earlier = edits_.size();
    for (const std::string_view text : words.subspan(1, sets ? 1 : std::dynamic_extent)) {
      Result<TableKey> key = TableKey::Split(text);
      const Result<size_t> table = key.ok() ? TableOf(*key) : key.status();
      if (!table.ok()) {
        outcome.status = table.status();
        edits_.resize(earlier);
        return;
      }
      edits_.push_back({*table, {.key = key->key, .fields = sets ? words.subspan(2) : Words()}});
    }
    outcome.edit_count = edits_.size() - earlier;
    for (const std::string_view word : words) bytes_ += std::ssize(word);
  }

  void Commit() {
    if (is_transaction_ && !FirstError().ok()) return;
    const Status room = is_transaction_ && tables_.size() > 1
                            ? Invalid("a transaction is one commit, so it writes one table")
                            : Reserve();
    for (size_t table = 0; table < tables_.size(); ++table) {
      std::vector<TextEdit> own;
      std::vector<TextEdit*> places;
      for (const Outcome& outcome : outcomes_) {
        const size_t earlier = own.size();
        for (PlacedEdit& placed : EditsOf(outcome)) {
          if (placed.table != table) continue;
          placed.edit.joins_previous = own.size() > (is_transaction_ ? 0 : earlier);
          own.push_back(placed.edit);
          places.push_back(&placed.edit);
        }
      }
      const Status admitted = room.ok() ? ApplyToCurrent(*tables_[table], own) : room;
      for (size_t i = 0; i < own.size(); ++i) {
        *places[i] = own[i];
        places[i]->outcome &= admitted;
      }
    }
    for (Outcome& outcome : outcomes_) {
      for (const PlacedEdit& placed : EditsOf(outcome)) {
        outcome.status &= placed.edit.outcome;
        outcome.count += placed.edit.count;
      }
    }
  }

  Status FirstError() const {
    const auto failed =
        std::ranges::find_if(outcomes_, [](const auto& it) { return !it.status.ok(); });
    return failed == outcomes_.end() ? Status::OK() : failed->status;
  }

  const Status& status(size_t command) const { return outcomes_[command].status; }
  int64_t count(size_t command) const { return outcomes_[command].count; }

 private:
  struct Outcome {
    size_t first_edit = 0;
    size_t edit_count = 0;
    Status status;
    int64_t count = 0;
  };
  struct PlacedEdit {
    size_t table = 0;
    TextEdit edit;
  };

  std::span<PlacedEdit> EditsOf(const Outcome& outcome) {
    return std::span(edits_).subspan(outcome.first_edit, outcome.edit_count);
  }

  // Several names may stand for one table, whose edits must keep their order.
  Result<size_t> TableOf(const TableKey& key) {
    if (const auto known = numbers_.find(key.prefix); known != numbers_.end()) return known->second;
    if (numbers_.size() >= kMostTablesPerRun) return Invalid("the keys name too many tables");
    const Result<size_t> number =
        session_.state_.warehouse.Reopen(session_.caller_, Right::kWrite, key.table())
            .Map([&](const ServedTablePtr& table) -> size_t {
              if (std::ranges::count(tables_, table) == 0) tables_.push_back(table);
              return std::ranges::find(tables_, table) - tables_.begin();
            });
    numbers_.emplace(key.prefix, number);
    return number;
  }

  // The rows are converted, completed from the stored ones, and sorted.
  Status Reserve() {
    constexpr int64_t kBytesPerEdit = 512;
    int64_t bytes = 4 * bytes_;
    for (const PlacedEdit& placed : edits_) {
      bytes += kBytesPerEdit + std::min(tables_[placed.table]->row_bytes(), kBytesPerEdit);
    }
    return session_.run_memory_.Add(bytes);
  }

  // Once more if the table has just been replaced.
  Status ApplyToCurrent(ServedTable& table, std::span<TextEdit> edits) const {
    ARROW_RETURN_NOT_OK(Apply(table, edits));
    if (edits.empty() || !std::ranges::all_of(edits, MayBeOfReplacedTable, &TextEdit::outcome)) {
      return Status::OK();
    }
    const Result<ServedTablePtr> current =
        session_.state_.warehouse.Open(session_.caller_, Right::kWrite, table.name());
    return current.ok() && current->get() != &table ? Apply(**current, edits) : Status::OK();
  }

  Status Apply(ServedTable& table, std::span<TextEdit> edits) const {
    if (edits.empty()) return Status::OK();
    const SteadyTime deadline = SteadyNow() + kDrainTime;
    return session_.state_.writes.Run(
        bytes_, [&] { return SteadyNow() > deadline; },
        [&] {
          return CatchExceptions([&] {
            table.edits.Apply(table, edits);
            return Status::OK();
          });
        });
  }

  RedisSession& session_;
  const bool is_transaction_;
  std::vector<Outcome> outcomes_;  // By command.
  std::vector<PlacedEdit> edits_;
  std::vector<ServedTablePtr> tables_;
  std::map<std::string_view, Result<size_t>> numbers_;  // In tables_, by prefix.
  int64_t bytes_ = 0;
};

void RedisSession::AnswerWrites(bool is_transaction) {
  Writes writes(*this, is_transaction);
  for (const Command& command : commands_) writes.Add(command);
  writes.Commit();
  if (is_transaction) {
    if (const Status error = writes.FirstError(); !error.ok()) {
      return Fail(error, RefusalOf(error) ? "" : "EXECABORT");
    }
    reply_.Array(commands_.size());
  }
  for (size_t i = 0; i < commands_.size(); ++i) {
    if (!commands_[i].spec->writes()) {
      Reply(commands_[i]);
    } else if (!writes.status(i).ok()) {
      Fail(writes.status(i));
    } else if (commands_[i].spec->verb == Verb::kHmset) {
      reply_.Simple("OK");
    } else {
      reply_.Integer(writes.count(i));
    }
  }
}

}  // namespace tarn::server

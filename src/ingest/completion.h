// Making whole rows of incomplete changes. The rules:
//
//  1. A value that an update does not bring is that of the row before it, under the old key if the
//     key changes. If there is no such row, a withheld value is refused and an omitted one is null.
//  2. An update that changes the key deletes the old one.
//  3. Where the table sums or multiplies, the old row is taken back. The stored row is then a total
//     and says nothing of one source row, so a change without its old row is refused.
//  4. An input changelog gets each update's old row, and each delete's values. A delete that is
//     ordered by `sequence.field` gets the values that it needs to win: like an update that lacks
//     them, those of the key's newest version, which may be a -U.
//  5. An old row that lacks its partition, or has a made-up one, means the only row that has the
//     rest of its key. If there are several, or the zero may be real, it is refused.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "table/schema/layout.h"
#include "tarn/writer.h"

namespace tarn::ingest {

class EarlierRows;

struct CompletionRules {
  /// The table's key is the source's. So an update without an old row has kept its key.
  bool has_the_sources_key = false;
  /// The table's name for a column of the changes, or empty to leave it out. By default the same.
  std::function<std::string(const std::string&)> column_of;
  /// Called with a change whose result cannot be known. If it returns OK, the change is left out.
  std::function<Status(const std::string& origin, int64_t line, const Status& reason)> on_refusal;
};

/// Takes the ChangeBatches of one commit twice, in order: all to ReadRowsFor(), and then all to
/// Complete(). What it is made from must outlive it. For one thread.
class Completer {
 public:
  static Result<Completer> Make(const Layout& layout, const CompletionRules& rules,
                                EarlierRows& earlier);

  Status ReadRowsFor(const arrow::RecordBatch& changes);
  Status Complete(const arrow::RecordBatch& changes, const std::string& origin, Writer& writer);

  struct Plan;

 private:
  explicit Completer(std::shared_ptr<const Plan> plan) : plan_(std::move(plan)) {}

  std::shared_ptr<const Plan> plan_;
};

}  // namespace tarn::ingest

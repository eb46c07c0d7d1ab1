// Following a table's changes.
//
//   ARROW_ASSIGN_OR_RAISE(auto stream, table->Follow({.consumer = "billing"}));
//   while (true) {
//     ARROW_ASSIGN_OR_RAISE(const tarn::ChangeBatch changes, stream->Next());
//     ARROW_RETURN_NOT_OK(Deliver(changes));
//     ARROW_RETURN_NOT_OK(stream->Acknowledge());
//   }
#pragma once

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tarn/writer.h"

namespace tarn {

enum class ChangeMode : uint8_t {
  /// What a copy needs to stay equal to a scan: +I and +U both set a key's whole row, and -D
  /// removes the key. A -D may hold only the key, and the key need not have been there.
  kUpserts,
  /// True inserts, updates as -U with the old row and +U with the new, and deletes with the old
  /// row. A write that changed nothing is left out.
  kDiff,
  /// The stream that Paimon's Java reader gives, which depends on `changelog-producer`.
  kChangelog,
};

struct FollowOptions {
  /// Where to start:
  ///   "compacted" or ""  every row of the latest snapshot as +I, then all later changes
  ///   "earliest"         the same from the oldest snapshot that is retained
  ///   "latest"           only what is committed from now on
  ///   a snapshot id      that snapshot's changes, and all later ones
  /// A consumer that has a position resumes there, and an id other than that one is refused.
  std::string from;
  /// A name under which the table stores this stream's position, from Follow() on. Expiry keeps
  /// what lies past it. One stream at a time should use a name.
  std::string consumer;
  ChangeMode mode = ChangeMode::kUpserts;
  /// End after the snapshot that is the latest when the stream is opened.
  bool until_end = false;
  /// How often to look for commits where storage cannot announce them, as on S3.
  std::chrono::milliseconds poll_interval{500};
  /// Go on when the table gains a column outside its key, and leave that column out.
  bool skip_added_columns = false;
};

/// Some of one snapshot's changes, to be applied in order.
struct ChangeBatch {
  std::shared_ptr<arrow::RecordBatch> rows;  ///< Never empty; null once the stream has ended.
  std::vector<RowKind> kinds;                ///< One per row.
  int64_t snapshot = 0;
  /// With these applied, a copy equals a scan of `snapshot`, and Acknowledge() moves past it.
  bool ends_snapshot = false;
  int64_t time_ms = 0;  ///< When `snapshot` was committed, since 1970.
};

/// "+I", "-U", "+U" or "-D".
std::string_view NameOf(RowKind kind);

/// `schema` after the columns `_op` (NameOf() the kind) and `_snapshot`; kInvalid if it has a
/// column of either name. WithChangeColumns() gives rows in that form.
arrow::Result<std::shared_ptr<arrow::Schema>> WithChangeColumns(const arrow::Schema& schema);
arrow::Result<std::shared_ptr<arrow::RecordBatch>> WithChangeColumns(const ChangeBatch& changes);

/// For one thread at a time, except for Cancel(). It reads only a few batches ahead of its
/// caller, however far behind the table that is.
class ChangeStream {
 public:
  virtual ~ChangeStream() = default;

  /// The table's columns when the stream was opened. Those outside the key may hold nulls.
  virtual const std::shared_ptr<arrow::Schema>& schema() const = 0;

  /// The next changes, waiting for a commit if need be. If none comes within `timeout` the error
  /// is kTimedOut, and Next() may be called again. Any other error is final:
  ///   kExpired    the changes are no longer retained; the message names the oldest that are
  ///   kConflict   the table was rolled back, or its columns changed; the message says how to go on
  ///   kCancelled  Cancel() was called
  virtual arrow::Result<ChangeBatch> Next(std::optional<std::chrono::milliseconds> timeout) = 0;
  arrow::Result<ChangeBatch> Next() { return Next(std::nullopt); }

  /// Declares that all that Next() has returned was delivered, and durably moves the consumer
  /// past the snapshots that this completes. After a crash, the rest comes again. It costs
  /// nothing if there is no consumer or no such snapshot, and works after an error too.
  virtual arrow::Status Acknowledge() = 0;

  /// Makes the current and every later Next() fail with kCancelled. Any thread may call it.
  virtual void Cancel() = 0;
};

struct ConsumerInfo {
  std::string name;
  int64_t next_snapshot = 0;  ///< The first that it has not acknowledged.
  bool loading = false;       ///< It has yet to finish reading that snapshot's rows in full.
  bool expired = false;       ///< That snapshot is gone, so it must be reset.
  int64_t lag_snapshots = 0;
  int64_t lag_ms = 0;  ///< The age of the oldest retained snapshot that it has not acknowledged.
  int64_t updated_ms = 0;  ///< When its position was last stored, since 1970.
};

/// A table's named consumers. Thread-safe. Stop a consumer's stream before changing it here.
class Consumers {
 public:
  virtual ~Consumers() = default;

  /// By name.
  virtual arrow::Result<std::vector<ConsumerInfo>> List() const = 0;

  /// Moves a consumer to `to`, which is like FollowOptions::from. kNotFound if there is none.
  virtual arrow::Result<ConsumerInfo> Reset(std::string_view name, std::string_view to) = 0;

  /// Forgets a consumer, so that expiry no longer waits for it. kNotFound if there is none.
  virtual arrow::Status Remove(std::string_view name) = 0;
};

}  // namespace tarn

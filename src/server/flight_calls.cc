#include "server/flight_calls.h"

#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/util/align_util.h>
#include <arrow/util/byte_size.h>

#include <algorithm>

#include "util/text.h"

namespace tarn::server {
namespace {

constexpr std::chrono::milliseconds kFollowPulse(100);  // How often to look for a client that left.
constexpr int64_t kLeastRowBytes = 8;  // Columns of nulls take no bytes, however many rows.

// The peer's next batch, once it is known to be well formed and within the limits.
Result<BatchPtr> ReceiveBatch(const ServerState& state, const FlightPeer& peer) {
  ARROW_ASSIGN_OR_RAISE(BatchPtr batch, peer.next());
  if (!batch) {
    // A client that died looks like one that has finished.
    if (peer.has_left()) return Cancelled("the client has left");
    return batch;
  }
  if (const int64_t most = state.settings.max_message_bytes / kLeastRowBytes;
      batch->num_rows() > most) {
    return Invalid("a batch may have {} rows under this --max-message", most);
  }
  Status sound = batch->Validate();
  if (sound.ok()) {
    ARROW_ASSIGN_OR_RAISE(batch, arrow::util::EnsureAlignment(batch, arrow::util::kValueAlignment,
                                                              arrow::default_memory_pool()));
    sound = batch->ValidateFull();
  }
  if (!sound.ok()) return Invalid("a batch is malformed: {}", sound.message());
  return batch;
}

Result<RowFeed> FollowFeed(ServerState& state, const Table& table, const FollowOptions& options,
                           std::function<bool()> has_left) {
  if (state.settings.read_only && !options.consumer.empty()) return ReadOnlyError();
  ARROW_ASSIGN_OR_RAISE(auto stream, table.Follow(options));
  ARROW_ASSIGN_OR_RAISE(SchemaPtr schema, WithChangeColumns(*stream->schema()));
  auto next = [&state, stream = std::move(stream),
               has_left = std::move(has_left)]() -> Result<RowFeed::Chunk> {
    while (!state.draining && !has_left()) {
      const Result<ChangeBatch> changes = stream->Next(kFollowPulse);
      if (Is(changes.status(), ErrorKind::kTimedOut)) continue;
      ARROW_RETURN_NOT_OK(changes.status());
      if (!changes->rows) return RowFeed::Chunk();
      ARROW_ASSIGN_OR_RAISE(BatchPtr rows, WithChangeColumns(*changes));
      return RowFeed::Chunk{std::move(rows), Format(R"({{"snapshot":{},"ends_snapshot":{}}})",
                                                    changes->snapshot, changes->ends_snapshot)};
    }
    return Cancelled("the server is stopping");
  };
  return RowFeed{std::move(schema), std::move(next)};
}

// Other columns than the key's are looked up through an index of their own.
Result<std::shared_ptr<Lookup>> LookupForJoin(ServedTable& table, ExchangeRequest& request) {
  ARROW_ASSIGN_OR_RAISE(const TableDefinition definition, table.table()->Definition());
  std::vector<std::string> by;
  for (const JoinOptions::Pair& pair : request.join.on) by.push_back(pair.table);
  if (by.empty() && definition.key.empty()) {
    return Invalid("the table {} has no key; name the columns with \"on\"", Quote(table.name()));
  }
  if (!std::ranges::is_permutation(by, definition.key)) request.lookup.by = std::move(by);
  return table.OpenLookup(request.lookup);
}

// Gathers a join's output until it asks for more input, and sends that as one batch.
class JoinReplies {
 public:
  JoinReplies(Traffic& traffic, const std::function<Status(const arrow::RecordBatch&)>& send)
      : traffic_(traffic), send_(send) {}

  void set_schema(SchemaPtr schema) { schema_ = std::move(schema); }
  void Asked() { asked_at_ = SteadyNow(); }
  void Add(BatchPtr rows) { pieces_.push_back(std::move(rows)); }

  Status Send() {
    if (!asked_at_) return Status::OK();
    BatchStream pieces = StreamOf(std::exchange(pieces_, {}));
    ARROW_ASSIGN_OR_RAISE(const BatchPtr reply, CollectStream(pieces, schema_));
    traffic_.Record(*std::exchange(asked_at_, std::nullopt), 1, 0);
    return send_(*reply);
  }

 private:
  Traffic& traffic_;
  const std::function<Status(const arrow::RecordBatch&)>& send_;
  SchemaPtr schema_;
  std::optional<SteadyTime> asked_at_;
  std::vector<BatchPtr> pieces_;
};

}  // namespace

Result<SchemaPtr> SchemaOfFeed(ServerState& state, const GetRequest& request) {
  ARROW_ASSIGN_OR_RAISE(const ServedTablePtr served, state.warehouse.Open(request.table));
  if (request.follow) {
    FollowOptions options = request.changes;
    options.consumer.clear();
    options.from = "latest";
    ARROW_ASSIGN_OR_RAISE(const auto stream, served->table()->Follow(options));
    return WithChangeColumns(*stream->schema());
  }
  ScanOptions options = request.scan;
  if (options.columns.empty() && options.where.empty() && options.at.empty()) {
    ARROW_ASSIGN_OR_RAISE(const TableDefinition definition, served->table()->Definition());
    return definition.schema;
  }
  options.limit = 0;
  ARROW_ASSIGN_OR_RAISE(const auto reader, served->table()->Scan(options));
  return reader->schema();
}

Result<RowFeed> OpenFeed(ServerState& state, const GetRequest& request,
                         std::function<bool()> has_left) {
  ARROW_ASSIGN_OR_RAISE(const ServedTablePtr served, state.warehouse.Open(request.table));
  if (request.follow)
    return FollowFeed(state, *served->table(), request.changes, std::move(has_left));
  ARROW_ASSIGN_OR_RAISE(const auto reader, served->table()->Scan(request.scan));
  return RowFeed{reader->schema(), [reader]() -> Result<RowFeed::Chunk> {
                   ARROW_ASSIGN_OR_RAISE(BatchPtr rows, reader->Next());
                   return RowFeed::Chunk{std::move(rows)};
                 }};
}

Status PutRows(ServerState& state, const PutRequest& request, const FlightPeer& peer,
               const std::function<Status(std::string)>& acknowledge) {
  if (state.settings.read_only) return ReadOnlyError();
  ARROW_ASSIGN_OR_RAISE(const ServedTablePtr served, state.warehouse.Open(request.table));
  Table& table = *served->table();
  const auto committed = [&](int64_t snapshot, int64_t rows) {
    served->rows_written += rows;
    return acknowledge(Format(R"({{"snapshot":{},"rows":{}}})", snapshot, rows));
  };
  std::unique_ptr<Writer> writer;
  const auto open_writer = [&](const arrow::RecordBatch& first) -> Status {
    ARROW_ASSIGN_OR_RAISE(const TableDefinition definition, table.Definition());
    const bool by_key = request.deletes && first.num_columns() == std::ssize(definition.key);
    return table.NewWriter({.delete_keys = by_key}).Value(&writer);
  };
  while (true) {
    ARROW_ASSIGN_OR_RAISE(const BatchPtr batch, ReceiveBatch(state, peer));
    if (!batch) break;
    if (served->retired()) return Conflict("the table {} was dropped", Quote(served->name()));
    if (request.atomic && !writer) ARROW_RETURN_NOT_OK(open_writer(*batch));
    const SteadyTime started = SteadyNow();
    int64_t snapshot = 0;
    ARROW_RETURN_NOT_OK(state.writes.Run(arrow::util::TotalBufferSize(*batch), peer.has_left, [&] {
      if (!writer)
        return (request.deletes ? table.Delete(batch) : table.Upsert(batch)).Value(&snapshot);
      return writer->Write(batch,
                           std::vector(request.deletes ? batch->num_rows() : 0, RowKind::kDelete));
    }));
    state.activity.traffic[Protocol::kFlight].Record(started, 1, 0);
    if (!writer) ARROW_RETURN_NOT_OK(committed(snapshot, batch->num_rows()));
  }
  if (!request.atomic) return Status::OK();
  if (!writer) {
    ARROW_ASSIGN_OR_RAISE(writer, table.NewWriter({}));
  }
  ARROW_ASSIGN_OR_RAISE(const CommitSummary summary, writer->Commit());
  return committed(summary.snapshot, summary.rows_in);
}

Status JoinRows(ServerState& state, ExchangeRequest request, const FlightPeer& peer,
                const std::function<Status(const SchemaPtr&)>& begin,
                const std::function<Status(const arrow::RecordBatch&)>& send) {
  ARROW_ASSIGN_OR_RAISE(const ServedTablePtr served, state.warehouse.Open(request.table));
  ARROW_ASSIGN_OR_RAISE(const auto lookup, LookupForJoin(*served, request));
  ARROW_ASSIGN_OR_RAISE(const SchemaPtr input_schema, peer.schema());
  Traffic& traffic = state.activity.traffic[Protocol::kFlight];
  const bool in_step = request.join.live_input;
  JoinReplies replies(traffic, send);
  const auto receive = [&]() -> Result<BatchPtr> {
    ARROW_RETURN_NOT_OK(replies.Send());
    ARROW_ASSIGN_OR_RAISE(BatchPtr batch, ReceiveBatch(state, peer));
    if (served->retired()) return Conflict("the table {} was dropped", Quote(served->name()));
    if (batch) in_step ? replies.Asked() : traffic.Record(SteadyNow(), 1, 0);
    return batch;
  };
  // Each call has a thread, and handing a warm batch to another costs more than looking it up.
  if (in_step) request.join.executor = Executor::Inline();
  ARROW_ASSIGN_OR_RAISE(const auto join,
                        Join::Make(lookup, ToReader(input_schema, receive), request.join));
  replies.set_schema(join->schema());
  ARROW_RETURN_NOT_OK(begin(join->schema()));
  while (true) {
    ARROW_ASSIGN_OR_RAISE(BatchPtr rows, join->Next());
    if (!rows) return Status::OK();
    if (in_step) {
      replies.Add(std::move(rows));
    } else {
      ARROW_RETURN_NOT_OK(send(*rows));
    }
  }
}

Result<std::string> AcknowledgeSnapshot(ServerState& state, const AcknowledgeRequest& request) {
  if (state.settings.read_only) return ReadOnlyError();
  ARROW_ASSIGN_OR_RAISE(const ServedTablePtr served, state.warehouse.Open(request.table));
  const std::shared_ptr<Consumers> consumers = served->table()->consumers();
  ARROW_ASSIGN_OR_RAISE(std::vector<ConsumerInfo> all, consumers->List());
  const auto consumer = std::ranges::find(all, request.consumer, &ConsumerInfo::name);
  if (consumer == all.end()) return NotFound("there is no consumer {}", Quote(request.consumer));
  if (request.snapshot >= consumer->next_snapshot) {
    ARROW_ASSIGN_OR_RAISE(*consumer,
                          consumers->Reset(request.consumer, std::to_string(request.snapshot + 1)));
  }
  return Format(R"({{"next_snapshot":{}}})", consumer->next_snapshot);
}

}  // namespace tarn::server

// What Flight's calls do, apart from Flight's own types.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "server/flight_request.h"
#include "server/server.h"
#include "util/batch_stream.h"

namespace tarn::server {

/// The client's side of one call.
struct FlightPeer {
  const Caller& caller;
  std::function<bool()> has_left;
  /// The batches that it sends. They are not to be trusted.
  std::function<Result<SchemaPtr>()> schema;
  std::function<Result<BatchPtr>()> next;
};

/// The answer to DoGet.
struct RowFeed {
  struct Chunk {
    BatchPtr rows;     ///< Null at the end.
    std::string note;  ///< JSON to send beside the rows, or empty.
  };
  SchemaPtr schema;
  absl::AnyInvocable<Result<Chunk>()> next;
};

/// The columns that OpenFeed() would give. It changes nothing.
Result<SchemaPtr> SchemaOfFeed(ServerState& state, const Caller& caller, const GetRequest& request);

Result<RowFeed> OpenFeed(ServerState& state, const Caller& caller, const GetRequest& request,
                         std::function<bool()> has_left);

/// Writes the peer's batches, and calls `acknowledge` with JSON after each commit.
Status PutRows(ServerState& state, const PutRequest& request, const FlightPeer& peer,
               const std::function<Status(std::string)>& acknowledge);

/// Joins the peer's batches to a table. Unless it may read ahead, each gets exactly one in reply.
Status JoinRows(ServerState& state, ExchangeRequest request, const FlightPeer& peer,
                const std::function<Status(const SchemaPtr&)>& begin,
                const std::function<Status(const arrow::RecordBatch&)>& send);

}  // namespace tarn::server

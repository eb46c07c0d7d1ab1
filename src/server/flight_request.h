// What a Flight client asks for in a ticket, a command descriptor or an action.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tarn/join.h"
#include "tarn/stream.h"
#include "tarn/table.h"
#include "util/status.h"

namespace tarn::server {

// Each Parse() takes a JSON object, or a table's bare name for the defaults. A member that it does
// not know is kInvalid, so that a misspelt filter is never ignored.

struct GetRequest {
  std::string table;
  bool follow = false;
  ScanOptions scan;
  FollowOptions changes;

  static Result<GetRequest> Parse(std::string_view text);
};

struct PutRequest {
  std::string table;
  bool deletes = false;
  bool atomic = false;  ///< One commit for the whole stream, not one for each batch.
  /// The table to make if there is none. Its columns are the stream's.
  std::optional<TableDefinition> create;

  static Result<PutRequest> Parse(std::string_view text);
};

struct ExchangeRequest {
  std::string table;
  LookupOptions lookup;
  JoinOptions join;

  static Result<ExchangeRequest> Parse(std::string_view text);
};

struct AcknowledgeRequest {
  std::string table;
  std::string consumer;
  int64_t snapshot = 0;

  static Result<AcknowledgeRequest> Parse(std::string_view text);
};

/// The request that names a table and nothing else.
std::string RequestFor(std::string_view table);

}  // namespace tarn::server

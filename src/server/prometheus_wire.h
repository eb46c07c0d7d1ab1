// The bodies of Prometheus's requests and replies.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/http_message.h"
#include "server/protobuf.h"
#include "util/byte_buffer.h"

namespace tarn::server {

inline constexpr std::string_view kMetricNameLabel = "__name__";
inline constexpr std::string_view kProtobufType = "application/x-protobuf";

/// Prometheus logs an error's body, so it is a plain line.
HttpReply PlainError(int status, std::string_view message);
HttpReply PlainError(const Status& error);

/// Checks a request's headers, and reads and decompresses its body. Returns the refusal, if any.
std::optional<HttpReply> ReadSnappyMessage(const HttpRequest& request, int64_t max_bytes,
                                           ByteBuffer& message);

}  // namespace tarn::server

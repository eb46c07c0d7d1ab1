#include "server/prometheus_wire.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <snappy.h>

#include "util/text.h"

namespace tarn::server {

HttpReply PlainError(int status, std::string_view message) {
  return {.status = status, .body = Format("{}\n", message), .cause = std::string(message)};
}

HttpReply PlainError(const Status& error) {
  return PlainError(HttpStatusOf(error), error.message());
}

std::optional<HttpReply> ReadSnappyMessage(const HttpRequest& request, int64_t max_bytes,
                                           ByteBuffer& message) {
  // Old senders leave these out.
  const std::string type = request.header("Content-Type");
  const std::string encoding = request.header("Content-Encoding");
  const std::string_view media = std::string_view(type).substr(0, type.find(';'));
  if (!type.empty() && !absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(media), kProtobufType)) {
    return PlainError(415, Format("Content-Type must be {}, not {}", kProtobufType, Quote(type)));
  }
  if (!encoding.empty() && !absl::EqualsIgnoreCase(encoding, "snappy")) {
    return PlainError(415, Format("Content-Encoding must be snappy, not {}", Quote(encoding)));
  }
  const Result<std::string> body = request.body();
  if (Is(body.status(), ErrorKind::kUnsupported)) return PlainError(413, body.status().message());
  if (!body.ok()) return PlainError(body.status());
  size_t size = 0;
  if (snappy::GetUncompressedLength(body->data(), body->size(), &size)) {
    if (std::cmp_greater(size, max_bytes)) {
      return PlainError(413, "decompressed, the body is larger than --max-message allows");
    }
    if (const Status room = request.memory.Add(size); !room.ok()) return PlainError(room);
    char* bytes = message.Room(size + 1);
    message.EndAt(bytes + size);
    if (snappy::RawUncompress(body->data(), body->size(), bytes)) return std::nullopt;
  }
  return PlainError(400, "the body is not in snappy's block format");
}

}  // namespace tarn::server

// Flight decompresses a batch before the service sees it, into as much memory as the batch claims
// to need. But first it offers each message's body to the server's memory manager, so that is where
// the claims are added up.
#include "server/flight_limits.h"

#include <arrow/buffer.h>
#include <arrow/device.h>
#include <arrow/ipc/message.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server_builder.h>

#include "format/bytes.h"
#include "server/flight_stalls.h"
#include "server/protobuf.h"

namespace tarn::server {
namespace {

using BufferPtr = std::shared_ptr<arrow::Buffer>;

thread_local const BatchAdmission* current_admission = nullptr;

// The table or vector in a field of a FlatBuffers table that Arrow has verified; null if absent.
const char* FlatChild(const char* table, int field) {
  if (table == nullptr) return nullptr;
  const char* slots = table - LoadLittle<int32_t>(table);
  const int slot = 4 + 2 * field;
  const uint16_t offset =
      slot < LoadLittle<uint16_t>(slots) ? LoadLittle<uint16_t>(slots + slot) : 0;
  return offset == 0 ? nullptr : table + offset + LoadLittle<uint32_t>(table + offset);
}

// The field numbers are those of Arrow's Message.fbs. What is malformed is left for Arrow to
// refuse. It is 0 unless the batch is compressed, and stops counting past `limit`.
int64_t DecompressedSize(const arrow::ipc::Message& message, int64_t limit) {
  constexpr int kDictionaryData = 1;
  constexpr int kBatchBuffers = 2;
  constexpr int kBatchCompression = 3;
  const auto* batch = static_cast<const char*>(message.header());
  if (message.type() == arrow::ipc::MessageType::DICTIONARY_BATCH) {
    batch = FlatChild(batch, kDictionaryData);
  } else if (message.type() != arrow::ipc::MessageType::RECORD_BATCH) {
    return 0;
  }
  // Version 4 could name a codec in the message's metadata instead.
  const bool compressed = FlatChild(batch, kBatchCompression) != nullptr ||
                          (message.metadata_version() == arrow::ipc::MetadataVersion::V4 &&
                           message.custom_metadata() != nullptr);
  const char* buffers = FlatChild(batch, kBatchBuffers);
  if (!compressed || buffers == nullptr || message.body() == nullptr) return 0;
  int64_t size = 0;
  const arrow::Buffer& body = *message.body();
  for (size_t i = 0; i < LoadLittle<uint32_t>(buffers); ++i) {
    const auto offset = LoadLittle<int64_t>(buffers + 4 + 16 * i);
    const auto length = LoadLittle<int64_t>(buffers + 12 + 16 * i);
    if (length < 8 || offset < 0 || offset > body.size() - 8) continue;
    const auto claimed =
        LoadLittle<int64_t>(body.data_as<char>() + offset);  // -1 if stored as it is.
    size += std::min(claimed < 0 ? length : claimed, limit + 1);
    if (size > limit) break;
  }
  return size;
}

// A body is a slice of the FlightData message in which it came, and the batch's header is another
// field of that. The field numbers are those of Flight.proto.
Status CheckDecompressedSize(const BufferPtr& body, int64_t limit) {
  constexpr uint32_t kHeaderField = 2;
  constexpr uint32_t kBodyField = 1000;
  if (body->size() == 0) return Status::OK();
  bool broken = body->parent() == nullptr;
  std::string_view header;
  for (ProtoReader fields(broken ? "" : std::string_view(*body->parent()), broken);
       const uint32_t field = fields.Next();) {
    const std::string_view bytes = fields.Bytes();
    if (field == kHeaderField) header = bytes;
    broken |= field > 3 && field != kBodyField;
  }
  if (broken) return Invalid("a message is not FlightData");
  ARROW_ASSIGN_OR_RAISE(
      const auto message,
      arrow::ipc::Message::Open(arrow::Buffer::FromString(std::string(header)), body));
  const int64_t size = DecompressedSize(*message, limit);
  if (size <= limit) return BatchAdmission::Admit(std::max(size, body->size()));
  return Invalid("decompressed, a batch is larger than --max-message allows");
}

// Takes a body as it is, or refuses it. Thread-safe.
class DecompressionGuard final : public arrow::CPUMemoryManager {
 public:
  explicit DecompressionGuard(int64_t limit)
      : CPUMemoryManager(arrow::CPUDevice::Instance(), arrow::default_memory_pool()),
        limit_(limit) {}

 private:
  Result<BufferPtr> ViewBufferFrom(const BufferPtr& body,
                                   const std::shared_ptr<MemoryManager>& /*from*/) override {
    ARROW_RETURN_NOT_OK(CheckDecompressedSize(body, limit_));
    return body;
  }

  // Arrow asks for a copy when it is refused a view.
  Result<BufferPtr> CopyBufferFrom(const BufferPtr& body,
                                   const std::shared_ptr<MemoryManager>& from) override {
    return ViewBufferFrom(body, from);
  }

  const int64_t limit_;
};

}  // namespace

BatchAdmission::BatchAdmission(std::function<Status(int64_t)> admit) : admit_(std::move(admit)) {
  current_admission = this;
}

BatchAdmission::~BatchAdmission() { current_admission = nullptr; }

Status BatchAdmission::Admit(int64_t bytes) {
  return current_admission == nullptr ? Status::OK() : current_admission->admit_(bytes);
}

void SetFlightLimits(ServerState& state, arrow::flight::FlightServerOptions& options) {
  const Settings& settings = state.settings;
  options.memory_manager = std::make_shared<DecompressionGuard>(settings.max_message_bytes);
  options.builder_hook = [&state, &settings](void* builder) {  // Documented to be gRPC's builder.
    auto& server = *static_cast<grpc::ServerBuilder*>(builder);
    server.SetMaxReceiveMessageSize(static_cast<int>(settings.max_message_bytes));
    server.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS,
                              static_cast<int>(settings.max_connections));
    // A message is counted only once it is whole. Until then, gRPC keeps to this by itself.
    server.SetResourceQuota(grpc::ResourceQuota().Resize(settings.max_request_bytes / 2));
    constexpr int kMinuteMs = 60'000;
    server.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS,
                              static_cast<int>(kHeaderTime / std::chrono::milliseconds(1)));
    server.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kMinuteMs);
    // It pings a silent client, whose machine may be gone, and never objects to a client's pings.
    server.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kMinuteMs);
    server.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    server.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> watches;
    watches.push_back(NewStallWatch(state));
    server.experimental().SetInterceptorCreators(std::move(watches));
  };
}

}  // namespace tarn::server

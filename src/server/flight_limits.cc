// Flight decompresses a batch before the service sees it, into as much memory as the batch claims
// to need. So an interceptor adds up those claims, and blanks a message that is over the limit.
#include "server/flight_limits.h"

#include <arrow/buffer.h>
#include <arrow/flight/transport.h>
#include <arrow/ipc/message.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/support/server_interceptor.h>

#include <algorithm>
#include <cstring>

namespace tarn::server {
namespace {

namespace hooks = grpc::experimental;

thread_local bool last_message_too_large = false;

template <typename T>
T Unaligned(const uint8_t* at) {
  T value;
  std::memcpy(&value, at, sizeof(value));
  return value;
}

// The table or vector in a field of a FlatBuffers table that Arrow has verified; null if absent.
const uint8_t* FlatChild(const uint8_t* table, int field) {
  if (table == nullptr) return nullptr;
  const uint8_t* slots = table - Unaligned<int32_t>(table);
  const int slot = 4 + 2 * field;
  const uint16_t offset = slot < Unaligned<uint16_t>(slots) ? Unaligned<uint16_t>(slots + slot) : 0;
  return offset == 0 ? nullptr : table + offset + Unaligned<uint32_t>(table + offset);
}

// The field numbers are those of Arrow's Message.fbs. What is malformed is left for Arrow to
// refuse.
bool DecompressesPast(const arrow::ipc::Message& message, int64_t limit) {
  constexpr int kDictionaryData = 1;
  constexpr int kBatchBuffers = 2;
  constexpr int kBatchCompression = 3;
  const auto* batch = static_cast<const uint8_t*>(message.header());
  if (message.type() == arrow::ipc::MessageType::DICTIONARY_BATCH) {
    batch = FlatChild(batch, kDictionaryData);
  } else if (message.type() != arrow::ipc::MessageType::RECORD_BATCH) {
    return false;
  }
  // Version 4 could name a codec in the message's metadata instead.
  const bool compressed = FlatChild(batch, kBatchCompression) != nullptr ||
                          (message.metadata_version() == arrow::ipc::MetadataVersion::V4 &&
                           message.custom_metadata() != nullptr);
  const uint8_t* buffers = FlatChild(batch, kBatchBuffers);
  if (!compressed || buffers == nullptr || message.body() == nullptr) return false;
  const arrow::Buffer& body = *message.body();
  for (size_t i = 0; i < Unaligned<uint32_t>(buffers); ++i) {
    const auto offset = Unaligned<int64_t>(buffers + 4 + 16 * i);
    const auto length = Unaligned<int64_t>(buffers + 12 + 16 * i);
    if (length < 8 || offset < 0 || offset > body.size() - 8) continue;
    const auto claimed = Unaligned<int64_t>(body.data() + offset);  // -1 if stored as it is.
    limit -= claimed < 0 ? length : claimed;
    if (limit < 0) return true;
  }
  return false;
}

class DecompressionGuard final : public hooks::Interceptor {
 public:
  explicit DecompressionGuard(int64_t limit) : limit_(limit) {}

  void Intercept(hooks::InterceptorBatchMethods* methods) override {
    if (methods->QueryInterceptionHookPoint(hooks::InterceptionHookPoints::POST_RECV_MESSAGE)) {
      // Flight has gRPC read these calls' messages into its own type, not into protobuf's.
      auto* data = static_cast<arrow::flight::internal::FlightData*>(methods->GetRecvMessage());
      last_message_too_large = data != nullptr && IsTooLarge(*data);
      if (last_message_too_large) data->metadata = arrow::Buffer::FromString("");
    }
    methods->Proceed();
  }

 private:
  bool IsTooLarge(const arrow::flight::internal::FlightData& data) const {
    if (data.metadata == nullptr) return false;
    const auto message = arrow::ipc::Message::Open(data.metadata, data.body);
    return message.ok() && DecompressesPast(**message, limit_);
  }

  const int64_t limit_;
};

class DecompressionGuards final : public hooks::ServerInterceptorFactoryInterface {
 public:
  explicit DecompressionGuards(int64_t limit) : limit_(limit) {}

  hooks::Interceptor* CreateServerInterceptor(hooks::ServerRpcInfo* call) override {
    const std::string_view method = call->method() == nullptr ? "" : call->method();
    const bool takes_batches = method == "/arrow.flight.protocol.FlightService/DoPut" ||
                               method == "/arrow.flight.protocol.FlightService/DoExchange";
    return takes_batches ? new DecompressionGuard(limit_) : nullptr;
  }

 private:
  const int64_t limit_;
};

}  // namespace

void LimitGrpcServer(void* builder, const Settings& settings) {
  auto& server = *static_cast<grpc::ServerBuilder*>(builder);
  server.SetMaxReceiveMessageSize(static_cast<int>(settings.max_message_bytes));
  server.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS,
                            static_cast<int>(settings.max_connections));
  std::vector<std::unique_ptr<hooks::ServerInterceptorFactoryInterface>> guards;
  guards.push_back(std::make_unique<DecompressionGuards>(settings.max_message_bytes));
  server.experimental().SetInterceptorCreators(std::move(guards));
}

bool LastMessageWasTooLarge() { return last_message_too_large; }

}  // namespace tarn::server

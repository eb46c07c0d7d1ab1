// Arrow Flight's calls, onto flight_calls.h. gRPC gives each call a thread.
#include <absl/strings/str_join.h>
#include <arrow/buffer.h>
#include <arrow/flight/server.h>
#include <arrow/flight/server_middleware.h>
#include <arrow/record_batch.h>

#include "server/flight_calls.h"
#include "server/flight_limits.h"
#include "server/followers.h"
#include "server/server.h"
#include "util/log.h"
#include "util/text.h"

namespace tarn::server {
namespace {

namespace flight = arrow::flight;
using flight::FlightStatusCode;
using CallContext = flight::ServerCallContext;

// As the gRPC code, and so the exception, that tells a client what it can do next.
Status ForFlight(const Status& status) {
  const ErrorKind kind = KindOf(status);
  if (const auto refusal = RefusalOf(status); refusal && refusal != Refusal::kReadOnly) {
    return flight::MakeFlightError(refusal == Refusal::kNoLogin ? FlightStatusCode::Unauthenticated
                                                                : FlightStatusCode::Unauthorized,
                                   status.message());
  }
  switch (kind) {
    case ErrorKind::kNone:
      return status;
    case ErrorKind::kInvalid:
      return Status::Invalid(status.message());
    case ErrorKind::kUnsupported:
      return Status::NotImplemented(status.message());
    case ErrorKind::kNotFound:
      return Status::KeyError(status.message());
    default:
      // Clients repeat what is unavailable, so a write that may have landed is not.
      const bool passes =
          kind == ErrorKind::kIo || kind == ErrorKind::kTimedOut || kind == ErrorKind::kCancelled;
      return flight::MakeFlightError(
          passes ? FlightStatusCode::Unavailable : FlightStatusCode::Failed, status.message(),
          std::string(NameOf(kind)));
  }
}

std::string RequestText(const flight::FlightDescriptor& descriptor) {
  if (descriptor.type == flight::FlightDescriptor::CMD) return descriptor.cmd;
  return RequestFor(absl::StrJoin(descriptor.path, "/"));
}

// One call: who makes it, and what becomes of it. gRPC gives a call one thread.
class CallRecord final : public flight::ServerMiddleware {
 public:
  static constexpr const char* kName = "tarn";

  CallRecord(EventLog& log, Caller caller, Traffic::ConnectionSlot slot)
      : log_(log), caller_(std::move(caller)), slot_(std::move(slot)) {}

  static CallRecord& Of(const CallContext& context) {
    return dynamic_cast<CallRecord&>(*context.GetMiddleware(kName));
  }

  // A stream lasts as long as its client likes, so its length says nothing of the server.
  enum class Length : bool { kShort, kStream };

  // Calls `work` with the caller, and logs the outcome.
  template <typename Work>
  Status Answer(std::string_view method, Length length, const Work& work) {
    const Status status = CatchExceptions([&]() -> Status { return work(caller_); });
    if (!Is(status, ErrorKind::kCancelled)) {
      log_.AddRequest(caller_, method,
                      length == Length::kShort ? std::optional(started_) : std::nullopt, status);
    }
    return ForFlight(status);
  }

  std::string name() const override { return kName; }
  void SendingHeaders(flight::AddCallHeaders*) override {}
  void CallCompleted(const Status& status) override {
    slot_->Record(started_, 1, status.ok() ? 0 : 1);
  }

 private:
  EventLog& log_;
  const Caller caller_;
  const Traffic::ConnectionSlot slot_;
  const SteadyTime started_ = SteadyNow();
};

template <typename Work>
Status AnswerCall(const CallContext& context, std::string_view method, const Work& work) {
  return CallRecord::Of(context).Answer(method, CallRecord::Length::kShort, work);
}

template <typename Work>
Status AnswerStream(const CallContext& context, std::string_view method, const Work& work) {
  return CallRecord::Of(context).Answer(method, CallRecord::Length::kStream, work);
}

// Every call passes here first.
class CallAdmission final : public flight::ServerMiddlewareFactory {
 public:
  explicit CallAdmission(ServerState& state) : state_(state) {}

  Status StartCall(const flight::CallInfo&, const CallContext& context,
                   std::shared_ptr<flight::ServerMiddleware>* middleware) override {
    Traffic& traffic = state_.activity.traffic[Protocol::kFlight];
    const flight::CallHeaders& headers = context.incoming_headers();
    const auto header = headers.find("authorization");
    Caller caller(state_.users, NameOf(Protocol::kFlight), context.peer());
    const Status login = caller.LogInWithHeader(header == headers.end() ? "" : header->second);
    if (!login.ok()) {
      traffic.Record(SteadyNow(), 1, 1);
      state_.log.AddRequest(caller, "", std::nullopt, login);
      return flight::MakeFlightError(FlightStatusCode::Unauthenticated,
                                     "send the header 'authorization: Bearer TOKEN'");
    }
    Traffic::ConnectionSlot slot = traffic.Admit(state_.settings.max_connections);
    if (!slot) {
      return flight::MakeFlightError(FlightStatusCode::Unavailable,
                                     "more calls are under way than --max-connections allows");
    }
    *middleware = std::make_shared<CallRecord>(state_.log, std::move(caller), std::move(slot));
    return Status::OK();
  }

 private:
  ServerState& state_;
};

// Arrow's stream of batches, with each chunk's note as its application metadata.
class FeedStream final : public flight::FlightDataStream {
 public:
  FeedStream(const CallContext& context, RowFeed feed)
      : context_(context),
        feed_(std::move(feed)),
        batches_(ToReader(feed_.schema, [this]() -> Result<BatchPtr> {
          ARROW_ASSIGN_OR_RAISE(RowFeed::Chunk chunk, feed_.next());
          note_ = std::move(chunk.note);
          return chunk.rows;
        })) {}

  SchemaPtr schema() override { return feed_.schema; }
  Result<flight::FlightPayload> GetSchemaPayload() override { return batches_.GetSchemaPayload(); }

  Result<flight::FlightPayload> Next() override {
    flight::FlightPayload payload;
    ARROW_RETURN_NOT_OK(AnswerStream(
        context_, "DoGet", [&](const Caller&) { return batches_.Next().Value(&payload); }));
    if (!note_.empty()) payload.app_metadata = arrow::Buffer::FromString(std::exchange(note_, ""));
    return payload;
  }

 private:
  const CallContext& context_;
  RowFeed feed_;
  std::string note_;
  flight::RecordBatchStream batches_;
};

FlightPeer PeerOf(const CallContext& context, const Caller& caller,
                  flight::FlightMessageReader& reader) {
  // Whatever Arrow could not read is the client's doing, and sending it again will not help.
  const auto refuse = [](const Status& status) {
    return Invalid("cannot read the batches: {}", status.message());
  };
  return {.caller = caller,
          .has_left = [&context] { return context.is_cancelled(); },
          .schema = [&reader, refuse]() -> Result<SchemaPtr> {
            Result<SchemaPtr> schema = reader.GetSchema();
            return schema.ok() ? schema : refuse(schema.status());
          },
          .next = [&reader, refuse]() -> Result<BatchPtr> {
            while (true) {
              const Result<flight::FlightStreamChunk> chunk = reader.Next();
              if (!chunk.ok()) return refuse(chunk.status());
              if (chunk->data || !chunk->app_metadata) return chunk->data;
            }
          }};
}

class FlightServer final : public ProtocolServer, public flight::FlightServerBase {
 public:
  explicit FlightServer(ServerState& state) : state_(state) {}

  ~FlightServer() override {
    if (!started_) return;
    const auto deadline = std::chrono::system_clock::now() + kDrainTime;
    if (const Status status = Shutdown(&deadline) & Wait(); !status.ok())
      LogWarning(status.message());
  }

  int port() const override { return FlightServerBase::port(); }

  Status Start(const Address& address) {
    const auto& tls = state_.settings.tls;
    ARROW_ASSIGN_OR_RAISE(
        const auto location,
        flight::Location::Parse((tls ? "grpc+tls://" : "grpc://") + address.Text()));
    flight::FlightServerOptions options(location);
    if (tls) options.tls_certificates.push_back({tls->certificates, tls->key});
    options.middleware.emplace_back(CallRecord::kName, std::make_shared<CallAdmission>(state_));
    SetFlightLimits(state_, options);
    started_ = Init(options).ok();
    return started_ ? Status::OK() : CannotListen();
  }

  // The criteria name a physical table, to list its logical tables instead of the warehouse.
  Status ListFlights(const CallContext& context, const flight::Criteria* criteria,
                     std::unique_ptr<flight::FlightListing>* listing) override {
    return AnswerCall(context, "ListFlights", [&](const Caller& caller) {
      const std::string physical = criteria == nullptr ? "" : criteria->expression;
      ARROW_ASSIGN_OR_RAISE(const auto names, physical.empty()
                                                  ? state_.warehouse.List(caller)
                                                  : state_.warehouse.ListLogical(caller, physical));
      std::vector<flight::FlightInfo> all;
      for (const std::string& name : names) {
        if (context.is_cancelled() || state_.draining) return Cancelled("the listing was stopped");
        const auto descriptor = flight::FlightDescriptor::Path({name});
        Result<flight::FlightInfo> info = InfoOf(caller, descriptor);
        if (Is(info.status(), ErrorKind::kNotFound)) continue;
        // A table that cannot be opened is listed without columns; asking for it says why.
        if (!info.ok()) info = flight::FlightInfo::Make(arrow::Schema({}), descriptor, {}, -1, -1);
        ARROW_RETURN_NOT_OK(info.status());
        all.push_back(*std::move(info));
      }
      *listing = std::make_unique<flight::SimpleFlightListing>(std::move(all));
      return Status::OK();
    });
  }

  Status GetFlightInfo(const CallContext& context, const flight::FlightDescriptor& descriptor,
                       std::unique_ptr<flight::FlightInfo>* info) override {
    return AnswerCall(context, "GetFlightInfo", [&](const Caller& caller) {
      ARROW_ASSIGN_OR_RAISE(flight::FlightInfo made, InfoOf(caller, descriptor));
      *info = std::make_unique<flight::FlightInfo>(std::move(made));
      return Status::OK();
    });
  }

  Status GetSchema(const CallContext& context, const flight::FlightDescriptor& descriptor,
                   std::unique_ptr<flight::SchemaResult>* result) override {
    return AnswerCall(context, "GetSchema", [&](const Caller& caller) {
      ARROW_ASSIGN_OR_RAISE(const auto request, GetRequest::Parse(RequestText(descriptor)));
      ARROW_ASSIGN_OR_RAISE(const SchemaPtr schema, SchemaOfFeed(state_, caller, request));
      return flight::SchemaResult::Make(*schema).Value(result);
    });
  }

  Status DoGet(const CallContext& context, const flight::Ticket& ticket,
               std::unique_ptr<flight::FlightDataStream>* stream) override {
    return AnswerCall(context, "DoGet", [&](const Caller& caller) {
      ARROW_ASSIGN_OR_RAISE(const auto request, GetRequest::Parse(ticket.ticket));
      ARROW_ASSIGN_OR_RAISE(RowFeed feed, OpenFeed(state_, caller, request,
                                                   [&context] { return context.is_cancelled(); }));
      *stream = std::make_unique<FeedStream>(context, std::move(feed));
      return Status::OK();
    });
  }

  Status DoPut(const CallContext& context, std::unique_ptr<flight::FlightMessageReader> reader,
               std::unique_ptr<flight::FlightMetadataWriter> writer) override {
    return AnswerStream(context, "DoPut", [&](const Caller& caller) {
      ARROW_ASSIGN_OR_RAISE(const auto request,
                            PutRequest::Parse(RequestText(reader->descriptor())));
      return PutRows(
          state_, request, PeerOf(context, caller, *reader),
          [&](const std::string& note) { return writer->WriteMetadata(arrow::Buffer(note)); });
    });
  }

  Status DoExchange(const CallContext& context, std::unique_ptr<flight::FlightMessageReader> reader,
                    std::unique_ptr<flight::FlightMessageWriter> writer) override {
    return AnswerStream(context, "DoExchange", [&](const Caller& caller) {
      ARROW_ASSIGN_OR_RAISE(auto request,
                            ExchangeRequest::Parse(RequestText(reader->descriptor())));
      return JoinRows(
          state_, std::move(request), PeerOf(context, caller, *reader),
          [&](const SchemaPtr& schema) { return writer->Begin(schema); },
          [&](const arrow::RecordBatch& rows) { return writer->WriteRecordBatch(rows); });
    });
  }

  Status ListActions(const CallContext&, std::vector<flight::ActionType>* actions) override {
    actions->emplace_back("acknowledge",
                          R"(Move a consumer past a snapshot: {"table", "consumer", "snapshot"})");
    return Status::OK();
  }

  Status DoAction(const CallContext& context, const flight::Action& action,
                  std::unique_ptr<flight::ResultStream>* results) override {
    return AnswerCall(context, "DoAction", [&](const Caller& caller) {
      if (action.type != "acknowledge") {
        return Unsupported("there is no action {}, only 'acknowledge'", Quote(action.type));
      }
      ARROW_ASSIGN_OR_RAISE(const auto request,
                            AcknowledgeRequest::Parse(action.body ? action.body->ToString() : ""));
      ARROW_ASSIGN_OR_RAISE(
          std::string position,
          AcknowledgeSnapshot(state_, caller, request.table, request.consumer, request.snapshot));
      std::vector<flight::Result> one = {{arrow::Buffer::FromString(std::move(position))}};
      *results = std::make_unique<flight::SimpleResultStream>(std::move(one));
      return Status::OK();
    });
  }

 private:
  // The ticket is the request itself, so any server of the warehouse takes it, and no path that a
  // client wrote is ever opened.
  Result<flight::FlightInfo> InfoOf(const Caller& caller,
                                    const flight::FlightDescriptor& descriptor) {
    const std::string text = RequestText(descriptor);
    ARROW_ASSIGN_OR_RAISE(const auto request, GetRequest::Parse(text));
    ARROW_ASSIGN_OR_RAISE(const SchemaPtr schema, SchemaOfFeed(state_, caller, request));
    flight::FlightEndpoint here;
    here.ticket = flight::Ticket(text);
    return flight::FlightInfo::Make(*schema, descriptor, {here}, -1, -1);
  }

  ServerState& state_;
  bool started_ = false;
};

}  // namespace

Result<std::unique_ptr<ProtocolServer>> StartFlightServer(ServerState& state,
                                                          const Address& address) {
  auto listener = std::make_unique<FlightServer>(state);
  ARROW_RETURN_NOT_OK(listener->Start(address));
  return std::unique_ptr<ProtocolServer>(std::move(listener));
}

}  // namespace tarn::server

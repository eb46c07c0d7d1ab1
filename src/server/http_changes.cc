// A table's changes as JSON Lines.
#include <arrow/record_batch.h>

#include <limits>

#include "server/followers.h"
#include "server/http_tables.h"
#include "server/text_rows.h"
#include "text/batch_printer.h"
#include "text/print.h"
#include "util/text.h"

namespace tarn::server {
namespace {

struct ChangeLines {
  std::shared_ptr<Follower> follower;
  bool has_consumer = false;
  bool client_acknowledges = false;
  bool with_time = false;
  bool integers_as_text = false;

  // A failure is told in a last line, since the status has been sent.
  Status operator()(const HttpStream& out) const {
    Status status = CatchExceptions([&] { return SendAll(out); });
    if (!status.ok()) out.write(JsonError(0, status.message()).body);
    return status;
  }

 private:
  static Status Sent(bool sent) { return sent ? Status::OK() : Cancelled("the client has left"); }

  Status SendAll(const HttpStream& out) const {
    SteadyTime acknowledged_at = SteadyNow();
    const auto acknowledge = [&] {
      if (!has_consumer || client_acknowledges) return Sent(out.is_open());
      ARROW_RETURN_NOT_OK(Sent(out.await_receipt()));
      acknowledged_at = SteadyNow();
      return follower->stream().Acknowledge();
    };
    BatchPrinter printer;
    while (true) {
      ARROW_ASSIGN_OR_RAISE(const ChangeBatch changes, follower->Next(acknowledge));
      if (!changes.rows) return acknowledge();
      ARROW_RETURN_NOT_OK(Send(changes, printer, out));
      if (changes.ends_snapshot && SteadyNow() - acknowledged_at > std::chrono::seconds(1)) {
        ARROW_RETURN_NOT_OK(acknowledge());
      }
    }
  }

  Status Send(const ChangeBatch& changes, BatchPrinter& printer, const HttpStream& out) const {
    constexpr size_t kChunkBytes = 32 << 10;
    ARROW_ASSIGN_OR_RAISE(BatchPtr rows, WithChangeColumns(changes));
    if (integers_as_text) ARROW_RETURN_NOT_OK(WithIntegersAsText(rows).Value(&rows));
    printer.SetRows(*rows);
    const std::string time =
        with_time ? Format(R"(,"_time":"{}")", FormatTimeMs(changes.time_ms)) : "";
    ByteBuffer text;
    for (int64_t row = 0; row < rows->num_rows(); ++row) {
      const bool is_last = row + 1 == rows->num_rows();
      printer.AppendJson(row, text);
      text.Truncate(text.size() - 1);
      text.Append(time);
      if (is_last && changes.ends_snapshot && client_acknowledges)
        text.Append(R"(,"_ends_snapshot":true)");
      text.Append("}\n");
      if (!is_last && text.size() < kChunkBytes) continue;
      ARROW_RETURN_NOT_OK(Sent(out.write(text.view())));
      text.Truncate(0);
    }
    return Status::OK();
  }
};

}  // namespace

Result<HttpReply> StreamChanges(const TableCall& call) {
  FollowOptions options{.from = call.Text("from"), .consumer = call.Text("consumer")};
  ARROW_ASSIGN_OR_RAISE(const size_t mode, call.Choice("mode", {"upserts", "diff", "changelog"}));
  options.mode = static_cast<ChangeMode>(mode);
  ARROW_ASSIGN_OR_RAISE(options.until_end, call.Flag("until_end"));
  ARROW_ASSIGN_OR_RAISE(options.skip_added_columns, call.Flag("skip_added_columns"));
  ARROW_ASSIGN_OR_RAISE(const size_t who, call.Choice("acknowledge", {"server", "client"}));
  ChangeLines lines{.has_consumer = !options.consumer.empty(), .client_acknowledges = who == 1};
  ARROW_ASSIGN_OR_RAISE(lines.with_time, call.Flag("commit_time"));
  ARROW_ASSIGN_OR_RAISE(lines.integers_as_text, call.WantsIntegersAsText());
  ARROW_ASSIGN_OR_RAISE(lines.follower,
                        Follower::Open(call.state, call.request.caller, call.table, options));
  ARROW_ASSIGN_OR_RAISE(const SchemaPtr schema,
                        WithChangeColumns(*lines.follower->stream().schema()));
  for (const auto& [name, is_added] : {std::pair("_time", lines.with_time),
                                       std::pair("_ends_snapshot", lines.client_acknowledges)}) {
    if (!is_added || !schema->GetFieldByName(name)) continue;
    return Invalid("the table has a column {}, which this stream would add", Quote(name));
  }
  return HttpReply{.type = "application/x-ndjson", .stream = std::move(lines)};
}

Result<HttpReply> AcknowledgeChanges(const TableCall& call) {
  const int64_t snapshot = ParseInt(call.Text("snapshot")).value_or(-1);
  if (snapshot < 0 || snapshot == std::numeric_limits<int64_t>::max() ||
      call.Text("consumer").empty()) {
    return Invalid("give the parameters consumer and snapshot, which is a whole number from 0 up");
  }
  ARROW_ASSIGN_OR_RAISE(const std::string position,
                        AcknowledgeSnapshot(call.state, call.request.caller, call.table,
                                            call.Text("consumer"), snapshot));
  return HttpReply{200, kJsonType, position + '\n'};
}

}  // namespace tarn::server

// A message that cannot be decoded stores nothing. Of one that can, every valid series is stored:
// a sender drops the whole request on a 400, so refusing it all would lose good samples.
#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "server/prometheus.h"
#include "server/prometheus_wire.h"
#include "tarn/logical.h"
#include "util/log.h"
#include "util/text.h"

namespace tarn::server {
namespace {

constexpr std::string_view kWriteMessage1 = "prometheus.WriteRequest";
constexpr std::string_view kWriteMessage2 = "io.prometheus.write.v2.Request";
constexpr std::chrono::seconds kQueuePatience(2);
// Each sample is stored with its labels, which a message has once. This bounds the blow-up.
constexpr int64_t kRowBytesPerMessageByte = 4;
constexpr int64_t kBytesPerItem = 32;  // A label, sample or symbol while its series is decoded.

// The message that a Content-Type names.
std::string MessageNameOf(std::string_view type) {
  for (std::string_view parameter : absl::StrSplit(type, ';')) {
    parameter = absl::StripAsciiWhitespace(parameter);
    if (!absl::ConsumePrefix(&parameter, "proto=")) continue;
    return std::string(absl::StripSuffix(absl::StripPrefix(parameter, "\""), "\""));
  }
  return std::string(kWriteMessage1);
}

struct DecodedWrite {
  SampleBatch batch;
  int64_t row_bytes = 0;
  int64_t samples = 0;  // In the message, the refused ones included.
  RefusedSamples refused;
  int64_t exemplars = 0;
  int64_t histograms = 0;
  int64_t metadata = 0;

  Status room;  // In the memory budget.

  int64_t stored() const { return samples - refused.samples; }
};

// The field numbers are those of the two specifications.
class WriteDecoder {
 public:
  WriteDecoder(bool version2, int64_t max_row_bytes, Reservation& memory, DecodedWrite& out)
      : version2_(version2), max_row_bytes_(max_row_bytes), memory_(memory), out_(out) {}

  // False if the message is malformed. It stops early once the rows are past their limit, or have
  // no room.
  bool Decode(std::string_view message) {
    if (version2_) {
      for (ProtoReader request(message, broken_); const uint32_t field = request.Next();) {
        if (field == 4 && Reserve(kBytesPerItem * std::ssize(symbols_)))
          symbols_.push_back(request.Bytes());
      }
    }
    if (!out_.room.ok()) return true;
    reserved_ = 0;
    for (ProtoReader request(message, broken_); const uint32_t field = request.Next();) {
      if (field == (version2_ ? 5 : 1)) ReadSeries(request.Message());
      if (field == 3 && !version2_) ++out_.metadata;
      // Each version's series are in fields that the other reserves.
      broken_ |= field == (version2_ ? 1 : 5);
      if (out_.row_bytes > max_row_bytes_ || !out_.room.ok()) break;
    }
    return !broken_;
  }

 private:
  struct Sample {
    int64_t time_ms = 0;
    double value = 0;
  };

  void ReadSeries(ProtoReader series) {
    labels_.clear();
    references_.clear();
    samples_.clear();
    const auto has_room = [this] {
      const int64_t items = std::ssize(labels_) + std::ssize(references_) + std::ssize(samples_);
      return Reserve(2 * out_.row_bytes + kBytesPerItem * items);
    };
    while (const uint32_t field = series.Next()) {
      if (!has_room()) return;
      if (field == 1 && version2_) {
        series.Integers([&](uint64_t symbol) {
          if (has_room()) references_.push_back(symbol);
        });
      } else if (field == 1) {
        ReadLabel(series.Message());
      } else if (field == 2) {
        ReadSample(series.Message());
      } else if (field == 3 || field == 4) {
        ++((field == 3) == version2_ ? out_.histograms : out_.exemplars);
      } else if (field == 5 && version2_ && !series.Bytes().empty()) {
        ++out_.metadata;
      }
    }
    if (!out_.room.ok()) return;
    broken_ |= references_.size() % 2 != 0 || std::ranges::any_of(references_, [this](uint64_t at) {
                 return at >= symbols_.size();
               });
    if (broken_ || samples_.empty()) return;
    for (size_t i = 0; i < references_.size(); i += 2) {
      labels_.push_back({symbols_[references_[i]], symbols_[references_[i + 1]]});
    }
    AddSeries();
  }

  void ReadLabel(ProtoReader pair) {
    Label& label = labels_.emplace_back();
    while (const uint32_t field = pair.Next()) {
      if (field == 1) label.name = pair.Bytes();
      if (field == 2) label.value = pair.Bytes();
    }
  }

  void ReadSample(ProtoReader point) {
    Sample& sample = samples_.emplace_back();
    while (const uint32_t field = point.Next()) {
      if (field == 1) sample.value = point.Real();
      if (field == 2) sample.time_ms = point.Integer();
    }
  }

  // In steps, since the budget is shared.
  bool Reserve(int64_t bytes) {
    constexpr int64_t kStep = 32 << 10;
    if (bytes <= reserved_ || !out_.room.ok()) return out_.room.ok();
    out_.room = memory_.Add(bytes + kStep - reserved_);
    reserved_ = bytes + kStep;
    return out_.room.ok();
  }

  void AddSeries() {
    std::string_view metric;
    int names = 0;
    int64_t bytes = sizeof(Sample);
    std::erase_if(labels_, [&](const Label& label) {
      // Version 2 has each name once, and the batch has it for each series.
      if (version2_) out_.row_bytes += std::ssize(label.name) + kBytesPerItem;
      bytes += std::ssize(label.value) + 1;
      if (label.name != kMetricNameLabel) return false;
      metric = label.value;
      ++names;
      return true;
    });
    out_.row_bytes += std::min(bytes, max_row_bytes_ + 1) * std::ssize(samples_);
    if (out_.row_bytes > max_row_bytes_ || !Reserve(2 * out_.row_bytes)) return;
    const Status added = names == 1 ? out_.batch.AddSeries(metric, labels_)
                                    : Invalid("it must have one label {}", kMetricNameLabel);
    if (added.ok()) {
      for (const Sample& sample : samples_) out_.batch.AddSample(sample.time_ms, sample.value);
      return;
    }
    out_.refused.samples += std::ssize(samples_);
    if (out_.refused.series++ > 0) return;
    constexpr size_t kLabelsShown = 16;
    std::string shown = Quote(metric);
    for (const Label& label : std::span(labels_).first(std::min(labels_.size(), kLabelsShown))) {
      shown += Format(" {}={}", Quote(label.name), Quote(label.value));
    }
    out_.refused.first_problem = Format("{}: {}", shown, added.message());
  }

  const bool version2_;
  const int64_t max_row_bytes_;
  Reservation& memory_;
  int64_t reserved_ = 0;
  DecodedWrite& out_;
  bool broken_ = false;
  std::vector<std::string_view> symbols_;
  std::vector<uint64_t> references_;
  std::vector<Label> labels_;
  std::vector<Sample> samples_;
};

Status CommitSamples(ServerState& state, const Caller& caller, std::string_view table,
                     DecodedWrite& decoded) {
  ARROW_ASSIGN_OR_RAISE(const ServedTablePtr served,
                        state.warehouse.OpenOrCreatePhysical(caller, table));
  ARROW_ASSIGN_OR_RAISE(const auto tables, LogicalTablesOf(*served));
  if (decoded.batch.samples() == 0) return Status::OK();
  const SteadyTime deadline = SteadyNow() + kQueuePatience;
  return state.writes.Run(
      decoded.row_bytes, [&] { return SteadyNow() > deadline; },
      [&] { return tables->WriteSamples(decoded.batch, &decoded.refused).status(); });
}

void CountWrite(const DecodedWrite& decoded, SampleCounts& counts) {
  counts.stored += decoded.stored();
  counts.invalid += decoded.refused.samples;
  counts.metadata += decoded.metadata;
  const auto count_loudly = [](std::atomic<int64_t>& total, int64_t more, std::string_view what) {
    if (more == 0 || total.fetch_add(more) > 0) return;
    LogWarning(
        Format("remote write is sent {}, which are not stored; "
               "tarn_remote_write_not_stored_total counts them",
               what));
  };
  count_loudly(counts.exemplars, decoded.exemplars, "exemplars");
  count_loudly(counts.histograms, decoded.histograms, "native histograms");
}

HttpReply StoreWrite(ServerState& state, std::string_view table, const HttpRequest& request,
                     int64_t& stored) {
  if (const Status granted = request.caller.CheckGivenName(Right::kWrite, table); !granted.ok())
    return PlainError(granted);
  const std::string name = MessageNameOf(request.header("Content-Type"));
  const bool version2 = name == kWriteMessage2;
  if (!version2 && name != kWriteMessage1) {
    return PlainError(415, Format("the message must be {} or {}, not {}", kWriteMessage1,
                                  kWriteMessage2, Quote(name)));
  }
  DecodedWrite decoded;
  const int64_t max_row_bytes = kRowBytesPerMessageByte * state.settings.max_message_bytes;
  {
    ByteBuffer message;
    if (auto refusal = ReadSnappyMessage(request, state.settings.max_message_bytes, message)) {
      return *std::move(refusal);
    }
    if (!WriteDecoder(version2, max_row_bytes, request.memory, decoded).Decode(message.view())) {
      return PlainError(400, Format("the body is not a whole {}; nothing was stored", name));
    }
  }
  if (!decoded.room.ok()) return PlainError(decoded.room);
  decoded.samples = decoded.batch.samples() + decoded.refused.samples;
  if (decoded.row_bytes > max_row_bytes) {
    return PlainError(413, "with their labels, the samples are more than --max-message allows");
  }
  if (const Status status = CommitSamples(state, request.caller, table, decoded); !status.ok())
    return PlainError(status);
  CountWrite(decoded, state.activity.samples);
  stored = decoded.stored();
  if (decoded.refused.series > 0) {
    return PlainError(
        400, Format("{} invalid series refused, and {} other samples stored; the first is {}",
                    decoded.refused.series, stored, decoded.refused.first_problem));
  }
  // Unlike 1.0, this version forbids a success that leaves something out.
  if (version2 && decoded.exemplars + decoded.histograms > 0) {
    return PlainError(400,
                      Format("{} samples stored, but no exemplar or native histogram is", stored));
  }
  return {.status = 204};
}

}  // namespace

HttpReply RemoteWrite(ServerState& state, std::string_view table, const HttpRequest& request) {
  int64_t stored = 0;
  HttpReply reply = StoreWrite(state, table, request, stored);
  reply.headers = {{"X-Prometheus-Remote-Write-Samples-Written", std::to_string(stored)},
                   {"X-Prometheus-Remote-Write-Histograms-Written", "0"},
                   {"X-Prometheus-Remote-Write-Exemplars-Written", "0"}};
  return reply;
}

}  // namespace tarn::server

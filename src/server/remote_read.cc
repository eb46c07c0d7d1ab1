// The field numbers are those of Prometheus's remote.proto and types.proto.
#include <re2/re2.h>
#include <snappy.h>

#include <algorithm>

#include "server/prometheus.h"
#include "server/prometheus_wire.h"
#include "tarn/logical.h"
#include "util/text.h"

namespace tarn::server {
namespace {

constexpr size_t kMaxMatchers = 1000;  // Both limits are for one request.
constexpr size_t kMaxQueries = 1000;
constexpr std::chrono::minutes kMostReadTime(2);  // Prometheus's own limit for a query.

struct LabelMatcher {
  enum Type : int64_t { kEqual, kNotEqual, kRegex, kNotRegex };

  int64_t type = kEqual;
  std::string_view name;
  std::string_view value;
  std::unique_ptr<RE2> regex;

  // A label that is absent counts as empty.
  bool Matches(std::string_view text) const {
    const bool same = regex ? RE2::FullMatch(text, *regex) : text == value;
    return same == (type == kEqual || type == kRegex);
  }
};

struct ReadQuery {
  int64_t first_ms = 0;
  int64_t last_ms = 0;
  std::vector<LabelMatcher> of_name;
  std::vector<LabelMatcher> of_labels;
};

Result<LabelMatcher> ReadMatcher(ProtoReader fields, Reservation& memory) {
  LabelMatcher matcher;
  while (const uint32_t field = fields.Next()) {
    if (field == 1) matcher.type = fields.Integer();
    if (field == 2) matcher.name = fields.Bytes();
    if (field == 3) matcher.value = fields.Bytes();
  }
  if (matcher.type == LabelMatcher::kEqual || matcher.type == LabelMatcher::kNotEqual)
    return matcher;
  if (matcher.type != LabelMatcher::kRegex && matcher.type != LabelMatcher::kNotRegex) {
    return Invalid("there is no matcher of type {}", matcher.type);
  }
  RE2::Options options(RE2::Quiet);
  constexpr int64_t kBytesPerPatternByte = 256;
  options.set_max_mem(std::clamp<int64_t>(kBytesPerPatternByte * std::ssize(matcher.value),
                                          512 << 10, options.max_mem()));
  ARROW_RETURN_NOT_OK(
      memory.Add(options.max_mem() + kBytesPerPatternByte / 4 * std::ssize(matcher.value)));
  options.set_dot_nl(true);  // As since Prometheus 3.
  matcher.regex = std::make_unique<RE2>(matcher.value, options);
  if (matcher.regex->ok()) return matcher;
  return Invalid("the pattern for the label {} is bad: {}", Quote(matcher.name),
                 Quote(matcher.regex->error()));
}

Result<std::vector<ReadQuery>> ReadQueries(std::string_view message, Reservation& memory) {
  constexpr uint64_t kSamplesResponse = 0;
  std::vector<ReadQuery> queries;
  bool names_types = false;
  bool accepts_samples = false;
  size_t matchers = 0;
  bool broken = false;
  for (ProtoReader request(message, broken); const uint32_t outer = request.Next();) {
    if (outer == 2)
      request.Integers([&](uint64_t type) {
        names_types = true;
        accepts_samples |= type == kSamplesResponse;
      });
    if (outer != 1) continue;
    if (queries.size() == kMaxQueries) return Invalid("a request may have {} queries", kMaxQueries);
    ReadQuery& query = queries.emplace_back();
    for (ProtoReader fields = request.Message(); const uint32_t field = fields.Next();) {
      if (field == 1) query.first_ms = fields.Integer();
      if (field == 2) query.last_ms = fields.Integer();
      if (field != 3) continue;
      if (++matchers > kMaxMatchers) return Invalid("a request may have {} matchers", kMaxMatchers);
      ARROW_ASSIGN_OR_RAISE(LabelMatcher matcher, ReadMatcher(fields.Message(), memory));
      (matcher.name == kMetricNameLabel ? query.of_name : query.of_labels)
          .push_back(std::move(matcher));
    }
  }
  if (broken) return Invalid("the body is not a whole prometheus.ReadRequest");
  if (names_types && !accepts_samples) {
    return Invalid("the request must accept the response type SAMPLES");
  }
  return queries;
}

Result<std::vector<std::string>> MetricsFor(const ReadQuery& query, LogicalTables& tables) {
  std::vector<std::string> names;
  const auto exact = std::ranges::find(query.of_name, LabelMatcher::kEqual, &LabelMatcher::type);
  if (exact != query.of_name.end()) {
    names.emplace_back(exact->value);
  } else {
    ARROW_ASSIGN_OR_RAISE(std::vector<LogicalTableInfo> all, tables.List());
    for (LogicalTableInfo& table : all) names.push_back(std::move(table.name));
  }
  for (const LabelMatcher& matcher : query.of_name) {
    std::erase_if(names, [&](const std::string& name) { return !matcher.Matches(name); });
  }
  return names;
}

bool LabelsMatch(const ReadQuery& query, std::span<const Label> labels) {
  return std::ranges::all_of(query.of_labels, [&](const LabelMatcher& matcher) {
    const auto label = std::ranges::find(labels, matcher.name, &Label::name);
    return matcher.Matches(label == labels.end() ? "" : label->value);
  });
}

void EncodeSeries(const Series& series, ProtoWriter& out) {
  ProtoWriter part;
  const auto add_labels = [&](std::span<const Label> labels) {
    for (const Label& label : labels) {
      out.Bytes(1, part.Clear().Bytes(1, label.name).Bytes(2, label.value).view());
    }
  };
  // Labels go by name, the metric's among them.
  const auto split = std::ranges::lower_bound(series.labels, kMetricNameLabel, {}, &Label::name);
  add_labels({series.labels.begin(), split});
  add_labels(std::array{Label{kMetricNameLabel, series.metric}});
  add_labels({split, series.labels.end()});
  for (size_t i = 0; i < series.values.size(); ++i) {
    out.Bytes(2, part.Clear().Real(1, series.values[i]).Integer(2, series.times_ms[i]).view());
  }
}

// Reads one request's series, for as long as its client waits and within its limits.
class SeriesReader {
 public:
  SeriesReader(ServerState& state, const HttpRequest& request)
      : state_(state), request_(request), held_before_(request.memory.bytes()) {}

  // `held` bytes of the reply are written already.
  Status Read(LogicalTables& tables, const ReadQuery& query, int64_t held, ProtoWriter& result) {
    ARROW_RETURN_NOT_OK(CheckGoesOn());
    // The one way to end the scan is to take a series and to fail on it.
    const auto is_wanted = [&](std::string_view, std::span<const Label> labels) {
      if (++series_seen_ % kSeriesPerCheck == 0) stopped_ &= CheckGoesOn();
      return !stopped_.ok() || LabelsMatch(query, labels);
    };
    SeriesQuery wanted{.first_ms = query.first_ms, .last_ms = query.last_ms, .wanted = is_wanted};
    for (const LabelMatcher& matcher : query.of_labels) {
      if (matcher.type != LabelMatcher::kEqual || matcher.value.empty()) continue;
      wanted.known_labels.push_back({matcher.name, matcher.value});
    }
    ARROW_ASSIGN_OR_RAISE(wanted.metrics, MetricsFor(query, tables));
    ARROW_RETURN_NOT_OK(tables.ReadSeries(wanted, [&](const Series& series) -> Status {
      ARROW_RETURN_NOT_OK(stopped_);
      EncodeSeries(series, one_series_.Clear());
      const int64_t size = held + std::ssize(result.view()) + std::ssize(one_series_.view());
      if (size > state_.settings.max_message_bytes) {
        return Invalid(
            "the answer is larger than --max-message allows; ask for fewer series or less time");
      }
      // It is copied into the response, and then compressed.
      ARROW_RETURN_NOT_OK(request_.memory.Resize(held_before_ + 3 * size));
      result.Bytes(1, one_series_.view());
      return Status::OK();
    }));
    return stopped_;
  }

 private:
  static constexpr int64_t kSeriesPerCheck = 64;

  Status CheckGoesOn() const {
    if (state_.draining) return Cancelled("the server is stopping");
    if (request_.has_left()) return Cancelled("the client has left");
    if (SteadyNow() < deadline_) return Status::OK();
    return Invalid("the request took over {} minutes; ask for less", kMostReadTime.count());
  }

  ServerState& state_;
  const HttpRequest& request_;
  const int64_t held_before_;  // The request's memory without its reply.
  const SteadyTime deadline_ = SteadyNow() + kMostReadTime;
  int64_t series_seen_ = 0;
  Status stopped_;
  ProtoWriter one_series_;
};

Result<HttpReply> AnswerRead(ServerState& state, std::string_view table, const HttpRequest& request,
                             std::string_view message) {
  ARROW_ASSIGN_OR_RAISE(const std::vector<ReadQuery> queries, ReadQueries(message, request.memory));
  // The first write creates the table, and Prometheus may well ask before that.
  const Result<ServedTablePtr> served = state.warehouse.Open(request.caller, Right::kRead, table);
  std::shared_ptr<LogicalTables> tables;
  if (!Is(served.status(), ErrorKind::kNotFound)) {
    ARROW_RETURN_NOT_OK(served);
    ARROW_ASSIGN_OR_RAISE(tables, LogicalTablesOf(**served));
    ARROW_RETURN_NOT_OK(request.memory.Add((*served)->ScanBytes(state.memory)));
  }
  SeriesReader reader(state, request);
  ProtoWriter response;
  for (const ReadQuery& query : queries) {
    ProtoWriter result;
    if (tables)
      ARROW_RETURN_NOT_OK(reader.Read(*tables, query, std::ssize(response.view()), result));
    response.Bytes(1, result.view());
  }
  HttpReply reply{.type = kProtobufType, .headers = {{"Content-Encoding", "snappy"}}};
  snappy::Compress(response.view().data(), response.view().size(), &reply.body);
  return reply;
}

}  // namespace

HttpReply RemoteRead(ServerState& state, std::string_view table, const HttpRequest& request) {
  if (const Status granted = request.caller.CheckGivenName(Right::kRead, table); !granted.ok()) {
    return PlainError(granted);
  }
  ByteBuffer message;
  if (auto refusal = ReadSnappyMessage(request, state.settings.max_message_bytes, message)) {
    return *std::move(refusal);
  }
  Result<HttpReply> reply = AnswerRead(state, table, request, message.view());
  return reply.ok() ? *std::move(reply) : PlainError(reply.status());
}

}  // namespace tarn::server

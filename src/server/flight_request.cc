#include "server/flight_request.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <limits>

#include "format/json.h"
#include "text/batch_printer.h"
#include "util/text.h"

namespace tarn::server {
namespace {

constexpr size_t kMaxRequestBytes = 1 << 20;

// Takes members one by one; Finish() reports the first fault, or a member that nobody took.
class RequestMembers {
 public:
  explicit RequestMembers(std::string_view text) {
    if (text.size() > kMaxRequestBytes) {
      status_ = Invalid("a request may have {} bytes", kMaxRequestBytes);
    } else if (!absl::StripLeadingAsciiWhitespace(text).starts_with('{')) {
      object_["table"] = std::string(text);
    } else if (Result<Json> json = ParseJson(text); json.ok()) {
      object_ = *std::move(json);
    } else {
      status_ = Invalid("the request {} is not valid JSON", Quote(text));
    }
  }

  // Null if it is absent or null.
  const Json* Find(const char* name) {
    known_.emplace_back(name);
    return JsonFields(object_).Find(name);
  }

  void Expect(bool holds, const char* name, std::string_view what) {
    if (!holds) status_ &= Invalid("the request's \"{}\" must be {}", name, what);
  }

  std::string Text(const char* name) {
    const Json* member = Find(name);
    Expect(member == nullptr || member->is_string(), name, "a string");
    return member != nullptr && member->is_string() ? member->get<std::string>() : "";
  }

  std::string RequiredText(const char* name) {
    std::string text = Text(name);
    Expect(!text.empty(), name, "given");
    return text;
  }

  // A snapshot may be named by a number too.
  std::string Position(const char* name) {
    const Json* member = Find(name);
    return member != nullptr && member->is_number_integer() ? member->dump() : Text(name);
  }

  bool Flag(const char* name, bool otherwise = false) {
    const Json* member = Find(name);
    Expect(member == nullptr || member->is_boolean(), name, "true or false");
    return member != nullptr && member->is_boolean() ? member->get<bool>() : otherwise;
  }

  std::optional<int64_t> Count(const char* name) {
    const Json* member = Find(name);
    if (member == nullptr) return std::nullopt;
    const bool fits = member->is_number_unsigned() &&
                      member->get<uint64_t>() < std::numeric_limits<int64_t>::max();
    Expect(fits, name, "a whole number from 0 up");
    return fits ? member->get<int64_t>() : 0;
  }

  std::vector<std::string> Names(const char* name) {
    const Json* member = Find(name);
    if (member == nullptr) return {};
    const bool fits = member->is_array() && std::ranges::all_of(*member, &Json::is_string);
    Expect(fits, name, "a list of column names");
    return fits ? member->get<std::vector<std::string>>() : std::vector<std::string>();
  }

  // The index of the word given; 0 if there is none.
  size_t Choice(const char* name, const std::vector<std::string>& words) {
    const std::string word = Text(name);
    const auto found = std::ranges::find(words, word);
    Expect(word.empty() || found != words.end(), name, "one of " + JoinNames(words));
    return found == words.end() ? 0 : found - words.begin();
  }

  template <typename Request>
  Result<Request> Finish(Request request) {
    for (const auto& member : object_.items()) {
      if (std::ranges::count(known_, member.key()) > 0) continue;
      const std::string hint = DidYouMean(member.key(), known_);
      known_.erase(std::unique(known_.begin(), known_.end()), known_.end());
      return Invalid("this request takes no {}{}", Quote(member.key()),
                     hint.empty() ? "; it takes " + JoinNames(known_) : hint);
    }
    ARROW_RETURN_NOT_OK(status_);
    return request;
  }

 private:
  Json object_ = Json::object();
  std::vector<std::string> known_;
  Status status_;
};

std::vector<JoinOptions::Pair> JoinPairsOf(RequestMembers& members) {
  std::vector<JoinOptions::Pair> pairs;
  const Json* on = members.Find("on");
  if (on == nullptr) return pairs;
  const bool fits =
      (on->is_string() || on->is_structured()) && std::ranges::all_of(*on, &Json::is_string);
  members.Expect(fits, "on", "column names, or an object from the input's names to the table's");
  if (!fits) return pairs;
  for (auto item = on->begin(); item != on->end(); ++item) {
    const auto column = item->get<std::string>();
    pairs.push_back({on->is_object() ? item.key() : column, column});
  }
  return pairs;
}

std::map<std::string, std::string> TableOptionsOf(RequestMembers& members) {
  std::map<std::string, std::string> options;
  const Json* given = members.Find("options");
  if (given == nullptr) return options;
  const bool fits = given->is_object() && std::ranges::none_of(*given, &Json::is_structured);
  members.Expect(fits, "options", "an object from options' names to their values");
  if (!fits) return options;
  for (const auto& [name, value] : given->items()) {
    options[name] = value.is_string() ? value.get<std::string>() : value.dump();
  }
  return options;
}

}  // namespace

Result<GetRequest> GetRequest::Parse(std::string_view text) {
  RequestMembers members(text);
  GetRequest request{.table = members.RequiredText("table"), .follow = members.Flag("follow")};
  if (request.follow) {
    request.changes = {
        .from = members.Position("from"),
        .consumer = members.Text("consumer"),
        .mode = static_cast<ChangeMode>(members.Choice("mode", {"upserts", "diff", "changelog"})),
        .until_end = members.Flag("until_end"),
        .skip_added_columns = members.Flag("skip_added_columns")};
  } else {
    request.scan = {.columns = members.Names("columns"),
                    .where = members.Text("where"),
                    .at = members.Position("at"),
                    .limit = members.Count("limit")};
  }
  return members.Finish(std::move(request));
}

Result<PutRequest> PutRequest::Parse(std::string_view text) {
  RequestMembers members(text);
  PutRequest request{.table = members.RequiredText("table"),
                     .deletes = members.Choice("op", {"upsert", "delete"}) == 1,
                     .atomic = members.Flag("atomic")};
  if (members.Flag("create")) {
    members.Expect(!request.deletes, "op", "upsert where \"create\" is true");
    request.create = {.key = members.Names("key"),
                      .partition_by = members.Names("partition_by"),
                      .options = TableOptionsOf(members)};
  }
  return members.Finish(std::move(request));
}

Result<ExchangeRequest> ExchangeRequest::Parse(std::string_view text) {
  RequestMembers members(text);
  ExchangeRequest request{.table = members.RequiredText("table"),
                          .lookup = {.columns = members.Names("columns"),
                                     .at = members.Position("at"),
                                     .where = members.Text("where")},
                          .join = {.on = JoinPairsOf(members),
                                   .inner = members.Flag("inner"),
                                   .ordered = members.Flag("ordered", true),
                                   .live_input = !members.Flag("read_ahead")}};
  members.Expect(request.join.ordered || !request.join.live_input, "read_ahead",
                 "true where \"ordered\" is false");
  return members.Finish(std::move(request));
}

Result<AcknowledgeRequest> AcknowledgeRequest::Parse(std::string_view text) {
  RequestMembers members(text);
  AcknowledgeRequest request{.table = members.RequiredText("table"),
                             .consumer = members.RequiredText("consumer"),
                             .snapshot = members.Count("snapshot").value_or(-1)};
  members.Expect(request.snapshot >= 0, "snapshot", "given");
  return members.Finish(std::move(request));
}

std::string RequestFor(std::string_view table) {
  return Format(R"({{"table":{}}})", JsonString(table));
}

}  // namespace tarn::server

#include "server/paimon_catalog.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>

#include "server/paimon_call.h"
#include "util/text.h"

namespace tarn::server {
namespace {

constexpr std::string_view kPaimonPrefix = "tarn";
constexpr std::string_view kPaimonPath = "/paimon/v1/";

HttpReply PaimonReply(int status, const Json& body) {
  return {status, "application/json", PrintJson(body)};
}

HttpReply PaimonError(int status, std::string message, const PaimonCall* call = nullptr) {
  Json body{{"code", status}, {"message", message}};
  if (call != nullptr && !call->resource_type.empty()) {
    body["resourceType"] = call->resource_type;
    body["resourceName"] = call->resource_name;
  }
  HttpReply reply = PaimonReply(status, body);
  reply.cause = std::move(message);
  return reply;
}

int PaimonStatusOf(const Status& status, const PaimonCall& call) {
  if (Is(status, ErrorKind::kAlreadyExists)) return 409;
  if (!Is(status, ErrorKind::kNotFound) && !Is(status, ErrorKind::kExpired)) {
    return HttpStatusOf(status);
  }
  // A client takes any 404 to mean that the table is gone. A missing file has most often expired.
  return call.resource_type.empty() ? 503 : 404;
}

// Java writes a space as a plus, in paths too.
Result<std::string> DecodePaimonText(std::string_view text) {
  return Unescape(absl::StrReplaceAll(text, {{"+", " "}}));
}

Result<Json> GetPaimonConfig(PaimonCall& call) {
  call.caller.NeedsNoGrant();
  const Json settings{{"prefix", kPaimonPrefix}};  // pypaimon reads only the defaults.
  return JsonResult({{"defaults", settings}, {"overrides", settings}});
}

// Null if the path is not the protocol's, or Tarn does not implement it.
const PaimonRoute* FindPaimonRoute(std::string_view method, std::string_view path,
                                   std::vector<std::string_view>& names) {
  static const PaimonRoute kConfig{"GET", "", GetPaimonConfig, "warehouse"};
  static const auto* const kRoutes = [] {
    auto* routes = new std::vector(PaimonTableRoutes());
    std::ranges::copy(PaimonHistoryRoutes(), std::back_inserter(*routes));
    return routes;
  }();
  if (method == "GET" && path == "config") return &kConfig;
  if (!absl::ConsumePrefix(&path, Format("{}/", kPaimonPrefix))) return nullptr;
  const std::vector<std::string_view> given = absl::StrSplit(path, '/');
  for (const PaimonRoute& route : *kRoutes) {
    names.clear();
    const auto matches = [&](std::string_view wanted, std::string_view part) {
      if (wanted == "*") names.push_back(part);
      return wanted == "*" || wanted == part;
    };
    const std::vector<std::string_view> wanted = absl::StrSplit(route.path, '/');
    if (route.method == method && std::ranges::equal(wanted, given, matches)) return &route;
  }
  return nullptr;
}

Status ReadPaimonQuery(std::string_view query, const PaimonRoute& route, PaimonCall& call) {
  const std::vector<std::string> known = SplitList(route.parameters);
  for (const std::string_view item : absl::StrSplit(query, '&', absl::SkipEmpty())) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(item, absl::MaxSplits('=', 1));
    if (std::ranges::count(known, parts.first) == 0) {
      return Invalid("this request takes no parameter {}", Quote(parts.first));
    }
    if (parts.second.empty()) continue;
    ARROW_ASSIGN_OR_RAISE(call.query[parts.first], DecodePaimonText(parts.second));
  }
  return Status::OK();
}

Result<HttpReply> AnswerPaimonCall(const HttpRequest& request, const PaimonRoute* route,
                                   std::span<const std::string_view> names, PaimonCall& call) {
  // The body comes first, so that a client that is refused has finished sending.
  const Result<std::string> body = request.method == "POST" ? request.body() : "{}";
  if (Is(body.status(), ErrorKind::kUnsupported)) return PaimonError(413, body.status().message());
  ARROW_RETURN_NOT_OK(body);
  if (!request.path.starts_with(kPaimonPath)) {
    return PaimonError(404, "this is a Paimon REST catalog; give a client /paimon as its uri");
  }
  if (route == nullptr) {
    return Unsupported("Tarn's catalog does not implement {} {}", request.method,
                       Quote(request.path.substr(kPaimonPath.size())));
  }
  if (call.state.settings.read_only && !route->only_reads) return ReadOnlyError();
  ARROW_RETURN_NOT_OK(request.memory.Add(JsonTreeBytes(*body)));
  for (const std::string_view name : names) {
    ARROW_ASSIGN_OR_RAISE(call.names.emplace_back(), DecodePaimonText(name));
  }
  ARROW_RETURN_NOT_OK(ReadPaimonQuery(request.query, *route, call));
  if (!ParseJson(*body).Value(&call.body).ok() || !call.body.is_object()) {
    return Invalid("the body is not a JSON object");
  }
  ARROW_ASSIGN_OR_RAISE(const Json reply, route->answer(call));
  return PaimonReply(200, reply);
}

}  // namespace

HttpReply PaimonCatalog::Error(int status, std::string message) {
  return PaimonError(status, std::move(message));
}

HttpReply PaimonCatalog::Answer(const HttpRequest& request) {
  std::vector<std::string_view> names;
  const PaimonRoute* route =
      FindPaimonRoute(request.method, absl::StripPrefix(request.path, kPaimonPath), names);
  const Right right = route != nullptr && route->only_reads ? Right::kDescribe : Right::kWrite;
  PaimonCall call{state_, request.caller, {databases_, request.caller, right}, commits_};
  Result<HttpReply> reply =
      CatchExceptions([&] { return AnswerPaimonCall(request, route, names, call); });
  if (reply.ok()) return *std::move(reply);
  const int status = PaimonStatusOf(reply.status(), call);
  std::string message = reply.status().message();
  // Java's client takes the message of a 400 for a format.
  if (status == 400 && request.header("User-Agent").starts_with("Apache-HttpClient")) {
    absl::StrReplaceAll({{"%", "%%"}}, &message);
  }
  return PaimonError(status, std::move(message), &call);
}

}  // namespace tarn::server

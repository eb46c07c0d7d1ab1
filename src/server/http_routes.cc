#include "server/http_routes.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include <algorithm>

#include "server/prometheus.h"
#include "server/reports.h"
#include "server/row_finder.h"
#include "status_page.h"
#include "text/batch_printer.h"
#include "util/text.h"

namespace tarn::server {
namespace {

constexpr std::string_view kJsonType = "application/json";

HttpReply JsonError(int status, std::string message) {
  if (!IsUtf8(message)) std::ranges::replace_if(message, std::not_fn(absl::ascii_isascii), '?');
  return {status, kJsonType, Format("{{\"error\":{}}}\n", JsonString(message))};
}

HttpReply OnlyMethod(std::string method) {
  HttpReply reply = JsonError(405, "this path takes " + method);
  reply.headers.emplace_back("Allow", std::move(method));
  return reply;
}

// Without a token, any web page could get at this server by pointing a name of its own at
// 127.0.0.1, or could post to it from its own origin.
bool MayBeAnotherSites(const HttpRequest& request) {
  std::string host = request.header("Host");
  const std::string origin = request.header("Origin");
  if (!origin.empty() && !origin.ends_with("//" + host)) return true;
  host =
      host.starts_with('[') ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':'));
  return !host.empty() && !IsLoopback(host);
}

}  // namespace

Result<std::string> Unescape(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    std::string byte(1, text[i]);
    if (text[i] == '%') {
      if (!absl::HexStringToBytes(text.substr(i + 1, 2), &byte) || byte.size() != 1) {
        return Invalid("{} has a broken escape; write % as %25", Quote(text));
      }
      i += 2;
    }
    plain += byte;
  }
  return plain;
}

HttpReply HttpRoutes::Answer(const HttpRequest& request) {
  const SteadyTime started = SteadyNow();
  Result<HttpReply> routed = CatchExceptions([&] { return Route(request); });
  const bool was_routed = routed.ok();
  HttpReply reply = was_routed
                        ? *std::move(routed)
                        : JsonError(HttpStatusOf(routed.status()), routed.status().message());
  if (reply.status == 503) reply.headers.emplace_back("Retry-After", "1");
  const bool failed = !was_routed || (reply.status >= 400 && reply.status != 404);
  state_.activity.traffic[Protocol::kHttp].Record(started, 1, failed ? 1 : 0);
  return reply;
}

Result<HttpReply> HttpRoutes::Route(const HttpRequest& request) {
  const bool is_for_paimon = PaimonCatalog::Serves(request.path);
  const auto refuse = is_for_paimon ? PaimonCatalog::Error : JsonError;
  if (!state_.settings.Authorizes(request.header("Authorization"))) {
    HttpReply reply = refuse(401, "send the token, as 'Authorization: Bearer' or as a password");
    reply.headers.emplace_back("WWW-Authenticate", "Basic realm=\"Tarn\"");
    return reply;
  }
  if (state_.settings.token.empty() && MayBeAnotherSites(request)) {
    return refuse(403, "without --token-file, Host and Origin must name a loopback address");
  }
  if (is_for_paimon) return paimon_.Answer(request);
  if (std::string_view rest = request.path; absl::ConsumePrefix(&rest, "/v1/prometheus/")) {
    const bool write = absl::ConsumeSuffix(&rest, "/write");
    if (write || absl::ConsumeSuffix(&rest, "/read")) {
      if (request.method != "POST") return OnlyMethod("POST");
      ARROW_ASSIGN_OR_RAISE(const std::string table, Unescape(rest));
      return write ? RemoteWrite(state_, table, request) : RemoteRead(state_, table, request);
    }
  }
  if (request.method != "GET" && request.method != "HEAD") return OnlyMethod("GET, HEAD");
  return Get(request.path);
}

Result<HttpReply> HttpRoutes::Get(std::string_view path) {
  constexpr std::string_view kRows = "/rows/";
  if (std::string_view rest = path; absl::ConsumePrefix(&rest, "/v1/tables/")) {
    if (const size_t cut = rest.find(kRows); cut != rest.npos) {
      ARROW_ASSIGN_OR_RAISE(const std::string table, Unescape(rest.substr(0, cut)));
      ARROW_ASSIGN_OR_RAISE(const std::string key, Unescape(rest.substr(cut + kRows.size())));
      return GetRow(table, key);
    }
  }
  if (path == "/health") {
    if (state_.draining) return HttpReply{503, kJsonType, "{\"status\":\"stopping\"}\n"};
    return HttpReply{200, kJsonType, "{\"status\":\"ok\"}\n"};
  }
  if (path == "/metrics") {
    return HttpReply{200, "text/plain; version=0.0.4; charset=utf-8",
                     MetricsText(state_, *status_cache_.Latest())};
  }
  if (path == "/v1/status")
    return HttpReply{200, kJsonType, StatusJson(state_, *status_cache_.Latest())};
  if (path == "/") {
    // The page starts from data in a script element, which no name must be able to end.
    const std::string data =
        absl::StrReplaceAll(StatusJson(state_, *status_cache_.Latest()), {{"<", "\\u003c"}});
    return HttpReply{200, "text/html; charset=utf-8",
                     absl::StrReplaceAll(kPageHtml, {{"{{status}}", data}})};
  }
  if (path == "/status.css")
    return HttpReply{200, "text/css; charset=utf-8", std::string(kPageCss)};
  if (path == "/status.js") {
    return HttpReply{200, "text/javascript; charset=utf-8", std::string(kPageJs)};
  }
  return NotFound("there is nothing at {}; a row is at /v1/tables/TABLE/rows/KEY", Quote(path));
}

Result<HttpReply> HttpRoutes::GetRow(std::string_view table, std::string_view key) {
  RowFinder finder(state_.warehouse, table);
  ARROW_RETURN_NOT_OK(finder.Find({&key, 1}, Lookup::Wait::kYes));
  HttpReply reply{200, kJsonType};
  if (finder.found(0)) {
    ByteBuffer json;
    finder.rows().AppendJson(0, json);
    reply.body = json.view();
  } else {
    reply = JsonError(404, Format("{} has no row with the key {}", Quote(table), Quote(key)));
  }
  reply.headers.emplace_back("Tarn-Snapshot", std::to_string(finder.snapshot()));
  return reply;
}

}  // namespace tarn::server

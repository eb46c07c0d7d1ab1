#include "catalog/rest_client.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <curl/curl.h>

#include <algorithm>
#include <cstdlib>

#include "storage/certificates.h"
#include "util/random.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr int64_t kPatienceNs = 15'000'000'000;
constexpr size_t kMostReplyBytes = size_t{256} << 20;
constexpr size_t kMostIdleConnections = 8;

std::string TokenOf(const Runtime& runtime) {
  const char* from_environment = std::getenv("TARN_CATALOG_TOKEN");
  if (!runtime.catalog_token.empty() || from_environment == nullptr) return runtime.catalog_token;
  return std::string(absl::StripAsciiWhitespace(from_environment));
}

ErrorKind KindOfHttpStatus(int64_t code) {
  switch (code) {
    case 400:
    case 401:
    case 403:
    case 413:
      return ErrorKind::kInvalid;
    case 404:
      return ErrorKind::kNotFound;
    case 409:
      return ErrorKind::kAlreadyExists;
    case 501:
      return ErrorKind::kUnsupported;
    default:
      return ErrorKind::kIo;
  }
}

}  // namespace

struct RestClient::Exchange {
  CURLcode result = CURLE_OK;
  long code = 0;  // NOLINT(google-runtime-int): curl's type.
  std::string body;
  int sendings = 0;  // curl itself sends again if a kept connection turns out to be closed.

  bool may_have_acted_unseen() const {
    const bool is_answered = result == CURLE_OK && (code < 500 || code == 501);
    return sendings > (is_answered ? 1 : 0);
  }

  bool may_pass() const {
    if (result == CURLE_OK) return code == 429 || (code >= 502 && code <= 504);
    return result == CURLE_COULDNT_CONNECT || result == CURLE_OPERATION_TIMEDOUT ||
           result == CURLE_SEND_ERROR || result == CURLE_RECV_ERROR ||
           result == CURLE_GOT_NOTHING || result == CURLE_PARTIAL_FILE;
  }
};

class RestClient::Connection {
 public:
  Exchange Perform(const char* method, const std::string& url, const std::string& token,
                   const std::string& body) {
    Exchange exchange;
    CURL* curl = handle_.get();
    curl_easy_reset(curl);
    const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
        curl_slist_append(curl_slist_append(nullptr, "Content-Type: application/json"), "Expect:"),
        curl_slist_free_all);
    if (!token.empty())
      curl_slist_append(headers.get(), ("Authorization: Bearer " + token).c_str());
    curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "tarn");
    curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 5L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, 120L);
    if (absl::StrContains(url, "://127.0.0.1") || absl::StrContains(url, "://localhost")) {
      curl_easy_setopt(curl, CURLOPT_PROXY, "");
    }
    if (const std::string authorities = TrustedCertificatesFile(); !authorities.empty()) {
      curl_easy_setopt(curl, CURLOPT_CAINFO, authorities.c_str());
    }
    if (!body.empty()) curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.c_str());
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);
    curl_easy_setopt(curl, CURLOPT_PREREQFUNCTION, &CountSending);
    curl_easy_setopt(curl, CURLOPT_PREREQDATA, &exchange);
    exchange.result = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &exchange.code);
    return exchange;
  }

 private:
  static size_t Receive(char* bytes, size_t /*one*/, size_t size, void* exchange) {
    std::string& body = static_cast<Exchange*>(exchange)->body;
    if (body.size() + size > kMostReplyBytes) return 0;
    body.append(bytes, size);
    return size;
  }

  static int CountSending(void* exchange, char* /*remote*/, char* /*local*/, int /*remote_port*/,
                          int /*local_port*/) {
    ++static_cast<Exchange*>(exchange)->sendings;
    return CURL_PREREQFUNC_OK;
  }

  static CURL* NewHandle() {
    static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
    return kStarted == CURLE_OK ? curl_easy_init() : nullptr;  // Calls on null fail.
  }

  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_{NewHandle(), curl_easy_cleanup};
};

std::string EscapeForUrl(std::string_view text) {
  const std::unique_ptr<char, decltype(&curl_free)> escaped(
      curl_easy_escape(nullptr, std::string(text).c_str(), static_cast<int>(text.size())),
      curl_free);
  return escaped ? escaped.get() : "";
}

bool RestReply::Lacks(std::string_view resource) const {
  const Json* type = JsonFields(body).Find("resourceType");
  return Is(status, ErrorKind::kNotFound) && type != nullptr && *type == resource;
}

RestClient::RestClient(std::string uri, const Runtime& runtime)
    : uri_(std::move(uri)), token_(TokenOf(runtime)), runtime_(runtime) {}

RestClient::~RestClient() = default;

RestClient::Exchange RestClient::SendOnce(const char* method, const std::string& path,
                                          const std::string& body, Repeat repeat) const {
  Pool& pool = *pool_;
  std::shared_ptr<Connection> connection;
  // Only on a new connection does curl never send a request again by itself.
  if (repeat == Repeat::kAlways) {
    const MutexLock lock(pool.mutex);
    if (!pool.idle.empty()) {
      connection = std::move(pool.idle.back());
      pool.idle.pop_back();
    }
  }
  if (!connection) connection = std::make_shared<Connection>();
  Exchange exchange = connection->Perform(method, uri_ + path, token_, body);
  const MutexLock lock(pool.mutex);
  if (pool.idle.size() < kMostIdleConnections) pool.idle.push_back(std::move(connection));
  return exchange;
}

Status RestClient::Explain(const Exchange& exchange, const Json& body) const {
  constexpr size_t kMostMessageBytes = 1000;
  if (exchange.result != CURLE_OK) {
    return IoError("cannot reach the catalog {}: {}", uri_, curl_easy_strerror(exchange.result));
  }
  if (exchange.code / 100 == 2) {
    if (exchange.body.empty() || body.is_object()) return Status::OK();
    return IoError("{} does not answer as a Paimon REST catalog", uri_);
  }
  std::string message = "no reason given";
  JsonFields(body).Optional("message", message);
  if (!token_.empty()) absl::StrReplaceAll({{token_, "[token]"}}, &message);
  message.resize(std::min(message.size(), kMostMessageBytes));
  std::ranges::replace_if(message, absl::ascii_iscntrl, ' ');
  if (!IsUtf8(message)) std::ranges::replace_if(message, std::not_fn(absl::ascii_isascii), '?');
  return MakeError(KindOfHttpStatus(exchange.code),
                   Format("the catalog {} answered {}: {}{}", uri_, exchange.code, message,
                          exchange.code == 401 ? "; check TARN_CATALOG_TOKEN" : ""));
}

RestReply RestClient::Send(const char* method, const std::string& path, const std::string& body,
                           Repeat repeat) const {
  RestReply reply;
  if (std::ranges::any_of(token_, absl::ascii_iscntrl)) {
    reply.status = Invalid("the catalog's token has a control character in it");
    return reply;
  }
  const int64_t began_ns = runtime_.timer->NowNs();
  for (int tries = 1;; ++tries) {
    const Exchange exchange = SendOnce(method, path, body, repeat);
    reply.is_in_doubt |= exchange.may_have_acted_unseen();
    if (!exchange.may_pass() || (reply.is_in_doubt && repeat == Repeat::kUnlessSent) ||
        runtime_.timer->NowNs() - began_ns > kPatienceNs) {
      reply.body = ParseJson(exchange.body).ValueOr(Json());
      reply.status = Explain(exchange, reply.body);
      break;
    }
    BackOff(runtime_, tries + 3);
  }
  if (repeat == Repeat::kUnlessSent && reply.is_in_doubt && !reply.status.ok()) {
    reply.status = OutcomeUnknown("{}; the change may have been made", reply.status.message());
  }
  return reply;
}

}  // namespace tarn

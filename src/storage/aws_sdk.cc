#include "storage/aws_sdk.h"

#include <aws/common/logging.h>
#include <aws/core/Aws.h>
#include <aws/core/http/HttpClientFactory.h>
#include <aws/core/http/curl/CurlHttpClient.h>
#include <aws/core/http/standard/StandardHttpRequest.h>
#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "storage/certificates.h"

namespace tarn {
namespace {

// Sequentially consistent: either a new user sees `exiting`, or the exit handler sees the user.
struct Gate {
  std::atomic<int> users = 0;
  std::atomic<bool> exiting = false;
};

Gate& TheGate() {
  static constinit Gate gate;
  return gate;
}

void CloseGate() {
  TheGate().exiting = true;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(3);
  while (TheGate().users > 0 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  // If Arrow has started the SDK too, event loops end later than the logger that it installed.
  aws_logger_set(nullptr);
}

// The SDK's own has a thread per core, and at exit waits for clients that are never destroyed.
std::shared_ptr<Aws::Crt::Io::ClientBootstrap> MakeBootstrap() {
  Aws::Crt::Io::EventLoopGroup loops(1);
  Aws::Crt::Io::DefaultHostResolver resolver(loops, /*maxHosts=*/8, /*maxTTL=*/30);
  static const auto* const kBootstrap =
      new std::shared_ptr(std::make_shared<Aws::Crt::Io::ClientBootstrap>(loops, resolver));
  return *kBootstrap;
}

// Gives the host's certificates to every client, those that fetch credentials included.
class TrustingClients final : public Aws::Http::HttpClientFactory {
 public:
  void InitStaticState() override { Aws::Http::CurlHttpClient::InitGlobalState(); }

  std::shared_ptr<Aws::Http::HttpClient> CreateHttpClient(
      const Aws::Client::ClientConfiguration& given) const override {
    Aws::Client::ClientConfiguration config = given;
    if (config.caFile.empty()) config.caFile = TrustedCertificatesFile();
    return std::make_shared<Aws::Http::CurlHttpClient>(config);
  }

  std::shared_ptr<Aws::Http::HttpRequest> CreateHttpRequest(
      const Aws::String& uri, Aws::Http::HttpMethod method,
      const Aws::IOStreamFactory& replies) const override {
    return CreateHttpRequest(Aws::Http::URI(uri), method, replies);
  }

  std::shared_ptr<Aws::Http::HttpRequest> CreateHttpRequest(
      const Aws::Http::URI& uri, Aws::Http::HttpMethod method,
      const Aws::IOStreamFactory& replies) const override {
    auto request = std::make_shared<Aws::Http::Standard::StandardHttpRequest>(uri, method);
    request->SetResponseStreamFactory(replies);
    return request;
  }
};

}  // namespace

void StartAwsSdk() {
  static std::once_flag once;
  std::call_once(once, [] {
    Aws::SDKOptions options;
    options.ioOptions.clientBootstrap_create_fn = MakeBootstrap;
    options.httpOptions.httpClientFactory_create_fn = std::make_shared<TrustingClients>;
    Aws::InitAPI(options);
    // Registered after the SDK's and OpenSSL's handlers, so it runs before them.
    std::atexit(CloseGate);
    pthread_atfork(nullptr, nullptr, [] { TheGate().users = 0; });
  });
}

AwsSdkUse::AwsSdkUse() { ++TheGate().users; }

AwsSdkUse::~AwsSdkUse() { --TheGate().users; }

bool AwsSdkUse::Exiting() { return TheGate().exiting; }

}  // namespace tarn

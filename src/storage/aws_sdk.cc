#include "storage/aws_sdk.h"

#include <aws/common/logging.h>
#include <aws/core/Aws.h>
#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <thread>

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

}  // namespace

void StartAwsSdk() {
  static std::once_flag once;
  std::call_once(once, [] {
    Aws::SDKOptions options;
    options.ioOptions.clientBootstrap_create_fn = MakeBootstrap;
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

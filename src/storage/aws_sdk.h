// The AWS SDK's lifetime in a process that does not know it is there.
#pragma once

namespace tarn {

/// Starts the SDK, once. It is never shut down, since other libraries may share it.
void StartAwsSdk();

/// Held around each use of the SDK. At exit, the process waits briefly for those that are held
/// and refuses new ones, so that no thread is inside the SDK while its globals are destroyed.
class AwsSdkUse {
 public:
  AwsSdkUse();
  ~AwsSdkUse();
  AwsSdkUse(const AwsSdkUse&) = delete;
  AwsSdkUse& operator=(const AwsSdkUse&) = delete;

  /// Once true, a holder must not enter the SDK, and should leave it soon.
  static bool Exiting();
};

}  // namespace tarn

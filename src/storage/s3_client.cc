#include "storage/s3_client.h"

#include <aws/core/auth/AWSCredentialsProviderChain.h>
#include <aws/core/client/DefaultRetryStrategy.h>
#include <aws/core/config/ConfigAndCredentialsCacheManager.h>
#include <aws/core/platform/Environment.h>
#include <aws/core/utils/HashingUtils.h>
#include <aws/core/utils/StringUtils.h>
#include <aws/core/utils/stream/PreallocatedStreamBuf.h>
#include <aws/s3/S3Client.h>
#include <aws/s3/model/AbortMultipartUploadRequest.h>
#include <aws/s3/model/CompleteMultipartUploadRequest.h>
#include <aws/s3/model/CreateMultipartUploadRequest.h>
#include <aws/s3/model/DeleteObjectRequest.h>
#include <aws/s3/model/DeleteObjectsRequest.h>
#include <aws/s3/model/GetObjectRequest.h>
#include <aws/s3/model/HeadObjectRequest.h>
#include <aws/s3/model/ListMultipartUploadsRequest.h>
#include <aws/s3/model/ListObjectsV2Request.h>
#include <aws/s3/model/PutObjectRequest.h>
#include <aws/s3/model/UploadPartRequest.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <sstream>
#include <thread>
#include <utility>

#include "storage/aws_sdk.h"
#include "storage/s3_errors.h"
#include "tarn/runtime.h"
#include "util/mutex.h"
#include "util/random.h"
#include "util/text.h"

namespace tarn {
namespace {

namespace model = Aws::S3::Model;
using Sdk = Aws::S3::S3Client;
using std::chrono::steady_clock;

constexpr const char* kAllocationTag = "tarn";
constexpr const char* kWriteIdKey = "tarn-write";  // In an object's metadata.

std::string BucketOf(const std::string& path) {
  return BucketUriOf(path).substr(path.find("//") + 2);
}

std::string KeyOf(const std::string& path) {
  return path.substr(std::min(BucketUriOf(path).size() + 1, path.size()));
}

// A request's body, read in place.
class BodyStream final : private Aws::Utils::Stream::PreallocatedStreamBuf, public std::iostream {
 public:
  explicit BodyStream(std::string_view bytes)
      // NOLINTNEXTLINE(*-const-cast, *-reinterpret-cast): the SDK only reads it.
      : PreallocatedStreamBuf(reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data())),
                              bytes.size()),
        std::iostream(this) {}
};

// The SDK turns off curl's own guard, so a write to a closed connection would end the process.
class SigpipeBlock {
 public:
  SigpipeBlock() {
    sigemptyset(&pipe_);
    sigaddset(&pipe_, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe_, &before_);
  }
  ~SigpipeBlock() {
    if (sigismember(&before_, SIGPIPE) != 0) return;
    const timespec no_wait{};
    sigtimedwait(&pipe_, nullptr, &no_wait);
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }
  SigpipeBlock(const SigpipeBlock&) = delete;
  SigpipeBlock& operator=(const SigpipeBlock&) = delete;

 private:
  sigset_t pipe_{};
  sigset_t before_{};
};

std::string ConfiguredEndpoint() {
  for (const char* variable : {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}) {
    if (std::string value = Aws::Environment::GetEnv(variable); !value.empty()) return value;
  }
  return Aws::Config::GetCachedConfigValue(Aws::Auth::GetConfigProfileName(), "endpoint_url");
}

Aws::S3::S3ClientConfiguration Configure(const S3Options& options) {
  // The store tells us a bucket's region, so there is no need to ask the instance for its own.
  Aws::S3::S3ClientConfiguration config(
      Aws::Client::ClientConfigurationInitValues{.shouldDisableIMDS = true});
  if (!options.region.empty()) config.region = options.region;
  config.endpointOverride = options.endpoint.empty() ? ConfiguredEndpoint() : options.endpoint;
  config.useVirtualAddressing =
      options.addressing_style.empty()
          ? config.endpointOverride.empty() ||
                Aws::Http::URI(config.endpointOverride).GetAuthority().ends_with(".aliyuncs.com")
          : options.addressing_style == "virtual";
  config.allowSystemProxy = !config.endpointOverride.starts_with("http://127.0.0.1") &&
                            !config.endpointOverride.starts_with("http://localhost");
  config.caFile = Aws::Environment::GetEnv("AWS_CA_BUNDLE");
  config.followRedirects = Aws::Client::FollowRedirectsPolicy::NEVER;
  config.retryStrategy = std::make_shared<Aws::Client::DefaultRetryStrategy>(/*maxRetries=*/0);
  config.connectTimeoutMs = 3000;
  config.requestTimeoutMs = std::chrono::milliseconds(options.stall_timeout).count();
  config.maxConnections = 256;
  config.disableExpectHeader = true;  // It costs a round trip.
  return config;
}

class ChangingCredentials final : public Aws::Auth::AWSCredentialsProvider {
 public:
  explicit ChangingCredentials(std::function<S3Credentials()> current)
      : current_(std::move(current)) {}

  Aws::Auth::AWSCredentials GetAWSCredentials() override {
    const S3Credentials now = current_();
    return {now.access_key, now.secret_key, now.session_token};
  }

 private:
  const std::function<S3Credentials()> current_;
};

std::shared_ptr<Aws::Auth::AWSCredentialsProvider> CredentialsFor(const S3Options& options) {
  if (options.current_credentials) {
    return std::make_shared<ChangingCredentials>(options.current_credentials);
  }
  if (options.access_key.empty()) {
    return std::make_shared<Aws::Auth::DefaultAWSCredentialsProviderChain>();
  }
  return std::make_shared<Aws::Auth::SimpleAWSCredentialsProvider>(options.access_key,
                                                                   options.secret_key);
}

class SdkClient final : public S3Client {
  template <typename Request>
  static Request For(const std::string& path) {
    Request request;
    request.SetBucket(BucketOf(path));
    request.SetKey(KeyOf(path));
    return request;
  }

  struct Tries {
    int most = 0;
    int failed = 0;
    steady_clock::time_point first_failure;
  };

  template <typename Request, typename Reply>
  using Call = Aws::Utils::Outcome<Reply, Aws::S3::S3Error> (Sdk::*)(const Request&) const;

  template <typename Request, typename Reply>
  Result<Reply> Send(std::string_view action, const std::string& path, Request& request,
                     Call<Request, Reply> call) {
    Tries tries{.most = options_.attempts};
    return Send(action, path, request, call, tries);
  }

  // Sends `request` until it succeeds, fails for good or runs out of tries.
  template <typename Request, typename Reply>
  Result<Reply> Send(std::string_view action, const std::string& path, Request& request,
                     Call<Request, Reply> call, Tries& tries) {
    ARROW_RETURN_NOT_OK(CheckSettings(path));
    const AwsSdkUse use;
    const SigpipeBlock block;
    request.SetContinueRequestHandler([](const auto*) { return !AwsSdkUse::Exiting(); });
    while (!AwsSdkUse::Exiting()) {
      const auto [region, sdk] = SdkFor(request.GetBucket());
      auto outcome = (sdk->*call)(request);
      if (outcome.IsSuccess()) return outcome.GetResultWithOwnership();
      const Aws::S3::S3Error& error = outcome.GetError();
      if (++tries.failed == 1) tries.first_failure = steady_clock::now();
      const bool moved = tries.failed <= 2 && LearnRegion(request.GetBucket(), region, error);
      if (!moved && !WaitToRetry(error, tries)) {
        return ExplainS3Error(error, action, path, endpoint(), tries.failed);
      }
      if constexpr (std::is_base_of_v<Aws::AmazonStreamingWebServiceRequest, Request>) {
        request.GetBody()->clear();
        request.GetBody()->seekg(0);
      }
    }
    return IoError("cannot {} {}: the process is exiting", action, path);
  }

  // The object gets an id, since another writer's may have the same bytes.
  Status SendConditional(std::string_view action, const std::string& path,
                         model::PutObjectRequest& request) {
    const std::string id = NewUuid(*random_);
    request.AddMetadata(kWriteIdKey, id);
    int64_t sent = 0;  // Curl repeats a request by itself if a connection that it reused dies.
    request.SetDataSentEventHandler([&](const auto*, int64_t bytes) { sent += bytes; });
    Tries tries{.most = options_.attempts};
    Status put = Send(action, path, request, &Sdk::PutObject, tries).status();
    const bool is_taken = Is(put, ErrorKind::kAlreadyExists);
    const int64_t size = request.GetContentLength();
    const bool was_repeated = tries.failed > 1 || size == 0 || sent > size;
    if (is_taken ? !was_repeated : !Is(put, ErrorKind::kIo)) return put;

    auto head = For<model::HeadObjectRequest>(path);
    Tries asking{.most = is_taken ? options_.attempts : 1};  // Else patience has run out already.
    const auto stored = Send("examine", path, head, &Sdk::HeadObject, asking);
    if (!stored.ok()) {
      return is_taken && Is(stored.status(), ErrorKind::kIo) ? stored.status() : put;
    }
    const auto found = stored->GetMetadata().find(kWriteIdKey);
    return found != stored->GetMetadata().end() && found->second == id ? Status::OK() : put;
  }

  // The store then rejects a body that was damaged on the way.
  bool sends_checksums() const {
    return config_.checksumConfig.requestChecksumCalculation ==
           Aws::Client::RequestChecksumCalculation::WHEN_SUPPORTED;
  }

  template <typename Request>
  Request Carrying(const std::string& path, std::string_view bytes) const {
    using Aws::Utils::HashingUtils;
    auto request = For<Request>(path);
    request.SetBody(std::make_shared<BodyStream>(bytes.empty() ? "" : bytes));
    request.SetContentLength(std::ssize(bytes));
    if (sends_checksums()) {
      BodyStream body(bytes.empty() ? "" : bytes);
      request.SetChecksumCRC32(HashingUtils::Base64Encode(HashingUtils::CalculateCRC32(body)));
    }
    return request;
  }

 public:
  explicit SdkClient(S3Options options)
      : options_(std::move(options)),
        config_(Configure(options_)),
        credentials_(CredentialsFor(options_)) {}

  std::string endpoint() const override {
    return config_.endpointOverride.empty() ? "Amazon S3" : config_.endpointOverride;
  }

  Result<Object> Head(const std::string& path) override {
    auto request = For<model::HeadObjectRequest>(path);
    ARROW_ASSIGN_OR_RAISE(const auto reply, Send("examine", path, request, &Sdk::HeadObject));
    return Object{.info = {.path = path,
                           .size = reply.GetContentLength(),
                           .modified_ms = reply.GetLastModified().Millis()},
                  .etag = reply.GetETag()};
  }

  Result<std::string> Get(const std::string& path) override {
    auto request = Download(path, 0);
    ARROW_ASSIGN_OR_RAISE(const auto reply, Send("read", path, request, &Sdk::GetObject));
    return TakeBody(reply);
  }

  Result<std::string> GetRange(const std::string& path, int64_t size, int64_t offset,
                               int64_t length) override {
    auto request = Download(path, length);
    const std::string range = Format("{}-{}", offset, offset + length - 1);
    request.SetRange("bytes=" + range);
    ARROW_ASSIGN_OR_RAISE(const auto reply, Send("read", path, request, &Sdk::GetObject));
    std::string bytes = TakeBody(reply);
    const std::string& got = reply.GetContentRange();
    const std::string total =
        got.empty() ? Format("{}", bytes.size()) : got.substr(got.find('/') + 1);
    if (total != Format("{}", size)) {
      return Corrupt("{} is damaged: it has {} bytes, not {}", path, total, size);
    }
    if (got.empty()) return bytes.substr(offset, length);  // HTTP lets a server ignore the range.
    if (!got.starts_with(Format("bytes {}/", range)) || std::ssize(bytes) != length) {
      return IoError("cannot read {}: {} sent other bytes than {}", path, endpoint(), range);
    }
    return bytes;
  }

  Status Put(const std::string& path, std::string_view bytes) override {
    auto request = Carrying<model::PutObjectRequest>(path, bytes);
    return Send("write", path, request, &Sdk::PutObject).status();
  }

  Status PutIfNoneMatch(const std::string& path, std::string_view bytes) override {
    auto request = Carrying<model::PutObjectRequest>(path, bytes);
    request.SetIfNoneMatch("*");
    return SendConditional("create", path, request);
  }

  Status PutIfHolds(const std::string& path, std::string_view expected,
                    std::string_view bytes) override {
    auto request = Download(path, 0);
    ARROW_ASSIGN_OR_RAISE(const auto reply, Send("read", path, request, &Sdk::GetObject));
    if (TakeBody(reply) == expected) {
      Status put = PutIfMatch(path, reply.GetETag(), bytes);
      if (!Is(put, ErrorKind::kAlreadyExists)) return put;
    }
    return Conflict("{} has changed", path);
  }

  Status PutIfMatch(const std::string& path, const std::string& etag,
                    std::string_view bytes) override {
    auto request = Carrying<model::PutObjectRequest>(path, bytes);
    request.SetIfMatch(etag);
    return SendConditional("replace", path, request);
  }

  Status DeleteMany(std::span<const std::string> paths) override {
    model::Delete objects;
    objects.SetQuiet(true);
    for (const std::string& path : paths) {
      objects.AddObjects(model::ObjectIdentifier().WithKey(KeyOf(path)));
    }
    model::DeleteObjectsRequest request;
    request.SetBucket(BucketOf(paths.front()));
    request.SetDelete(std::move(objects));
    ARROW_ASSIGN_OR_RAISE(const auto reply,
                          Send("delete", paths.front(), request, &Sdk::DeleteObjects));
    for (const auto& error : reply.GetErrors()) {  // One by one they are retried and explained.
      ARROW_RETURN_NOT_OK(Delete(Format("{}/{}", BucketUriOf(paths.front()), error.GetKey())));
    }
    return Status::OK();
  }

  Status Delete(const std::string& path) override {
    auto request = For<model::DeleteObjectRequest>(path);
    return UnlessMissing(Send("delete", path, request, &Sdk::DeleteObject).status());
  }

  Result<Page> List(const std::string& directory, Depth depth, const std::string& from) override {
    model::ListObjectsV2Request request;
    request.SetBucket(BucketOf(directory));
    request.SetPrefix(KeyOf(directory + '/'));
    request.SetMaxKeys(options_.page_size);
    request.SetEncodingType(model::EncodingType::url);  // XML cannot carry every key.
    if (depth == Depth::kChildren) request.SetDelimiter("/");
    if (!from.empty()) request.SetContinuationToken(from);
    ARROW_ASSIGN_OR_RAISE(const auto reply, Send("list", directory, request, &Sdk::ListObjectsV2));
    const std::string next = reply.GetIsTruncated() ? reply.GetNextContinuationToken() : "";
    // The SDK takes any XML for an empty listing, and a short listing could cost files.
    if (reply.GetName().empty() || (reply.GetIsTruncated() && (next.empty() || next == from))) {
      return IoError("cannot list {}: the reply of {} is not a whole listing", directory,
                     endpoint());
    }
    Page page = PageOf(directory, reply);
    page.next = next;
    return page;
  }

  Result<std::string> StartUpload(const std::string& path) override {
    auto request = For<model::CreateMultipartUploadRequest>(path);
    if (sends_checksums()) request.SetChecksumAlgorithm(model::ChecksumAlgorithm::CRC32);
    ARROW_ASSIGN_OR_RAISE(const auto reply,
                          Send("write", path, request, &Sdk::CreateMultipartUpload));
    return reply.GetUploadId();
  }

  Result<Part> UploadPart(const std::string& path, const std::string& upload, int number,
                          std::string_view bytes) override {
    auto request = Carrying<model::UploadPartRequest>(path, bytes);
    request.SetUploadId(upload);
    request.SetPartNumber(number);
    ARROW_ASSIGN_OR_RAISE(const auto reply, Send("write", path, request, &Sdk::UploadPart));
    return Part{.number = number, .etag = reply.GetETag(), .checksum = reply.GetChecksumCRC32()};
  }

  Status FinishUpload(const std::string& path, const std::string& upload,
                      std::span<const Part> parts) override {
    model::CompletedMultipartUpload all;
    for (const Part& part : parts) {
      model::CompletedPart completed;
      completed.SetPartNumber(part.number);
      completed.SetETag(part.etag);
      if (!part.checksum.empty()) completed.SetChecksumCRC32(part.checksum);
      all.AddParts(std::move(completed));
    }
    auto request = For<model::CompleteMultipartUploadRequest>(path);
    request.SetUploadId(upload);
    request.SetMultipartUpload(std::move(all));
    return Send("write", path, request, &Sdk::CompleteMultipartUpload).status();
  }

  Status AbortUpload(const std::string& path, const std::string& upload) override {
    auto request = For<model::AbortMultipartUploadRequest>(path);
    request.SetUploadId(upload);
    return UnlessMissing(Send("delete", path, request, &Sdk::AbortMultipartUpload).status());
  }

  Result<std::vector<std::string>> ListUploads(const std::string& path) override {
    // One page will do: a name has one writer, which starts one upload per try.
    model::ListMultipartUploadsRequest request;
    request.SetBucket(BucketOf(path));
    request.SetPrefix(KeyOf(path));
    ARROW_ASSIGN_OR_RAISE(const auto reply,
                          Send("list the uploads of", path, request, &Sdk::ListMultipartUploads));
    std::vector<std::string> uploads;
    for (const auto& upload : reply.GetUploads()) {
      if (upload.GetKey() == request.GetPrefix()) uploads.push_back(upload.GetUploadId());
    }
    return uploads;
  }

 private:
  Status CheckSettings(const std::string& path) const {
    const std::string& style = options_.addressing_style;
    if (!style.empty() && style != "path" && style != "virtual") {
      return Invalid("TARN_S3_ADDRESSING_STYLE is {}, but must be path or virtual", Quote(style));
    }
    if (path.starts_with("oss:") && config_.endpointOverride.empty()) {
      return Invalid("{} needs an endpoint; set AWS_ENDPOINT_URL to that of the bucket's region",
                     path);
    }
    return Status::OK();
  }

  static Status UnlessMissing(const Status& status) {
    return Is(status, ErrorKind::kNotFound) ? Status::OK() : status;
  }

  // The stream must be able to grow, since an error's text arrives in it too.
  static model::GetObjectRequest Download(const std::string& path, int64_t expected_bytes) {
    auto request = For<model::GetObjectRequest>(path);
    request.SetResponseStreamFactory([expected_bytes] {
      std::string room;
      room.reserve(expected_bytes);
      return Aws::New<std::stringstream>(kAllocationTag, std::move(room));
    });
    return request;
  }

  static std::string TakeBody(const model::GetObjectResult& reply) {
    return std::move(dynamic_cast<std::stringstream&>(reply.GetBody())).str();
  }

  static Page PageOf(const std::string& directory, const model::ListObjectsV2Result& reply) {
    const std::string bucket = BucketUriOf(directory) + '/';
    const auto path_of = [&](const std::string& key) {
      const bool encoded = reply.GetEncodingType() == model::EncodingType::url;
      return bucket + (encoded ? Aws::Utils::StringUtils::URLDecode(key.c_str()) : key);
    };
    Page page;
    for (const auto& object : reply.GetContents()) {
      std::string path = path_of(object.GetKey());
      page.has_marker |= path == directory + '/';
      if (path.ends_with('/')) continue;
      page.entries.push_back({.path = std::move(path),
                              .size = object.GetSize(),
                              .modified_ms = object.GetLastModified().Millis()});
    }
    for (const auto& prefix : reply.GetCommonPrefixes()) {
      std::string path = path_of(prefix.GetPrefix());
      path.pop_back();
      if (!path.ends_with('/')) page.entries.push_back({.path = path, .is_directory = true});
    }
    return page;
  }

  std::pair<std::string, const Sdk*> SdkFor(const std::string& bucket) TARN_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    const std::string& region = region_of_bucket_.try_emplace(bucket, config_.region).first->second;
    std::unique_ptr<Sdk>& sdk = sdk_of_region_[region];
    if (!sdk) {
      Aws::S3::S3ClientConfiguration config = config_;
      config.region = region;
      // Else it moves the checksum behind the body, in a framing (aws-chunked) that some stores
      // refuse and others keep as data.
      config.checksumConfig.requestChecksumCalculation =
          Aws::Client::RequestChecksumCalculation::WHEN_REQUIRED;
      sdk = std::make_unique<Sdk>(credentials_, nullptr, config);
    }
    return {region, sdk.get()};
  }

  // Whether the error says that the bucket is in another region than the one that was `used`.
  bool LearnRegion(const std::string& bucket, const std::string& used,
                   const Aws::S3::S3Error& error) TARN_EXCLUDES(mutex_) {
    const auto& headers = error.GetResponseHeaders();
    const auto region = headers.find("x-amz-bucket-region");
    if (region == headers.end() || region->second.empty() || region->second == used) return false;
    const MutexLock lock(mutex_);
    region_of_bucket_[bucket] = region->second;
    return true;
  }

  // The last try is made when patience runs out.
  bool WaitToRetry(const Aws::S3::S3Error& error, const Tries& tries) {
    const auto deadline = tries.first_failure + options_.patience;
    if (!MayPass(error) || tries.failed >= tries.most || steady_clock::now() >= deadline) {
      return false;
    }
    // A store that asks us to slow down needs seconds to add capacity.
    const int head_start = AsksToSlowDown(error) ? 2 : 0;
    const auto bound = options_.first_delay * (1 << std::min(tries.failed - 1 + head_start, 6));
    const auto jitter = std::chrono::milliseconds(random_->Next() % (bound.count() / 2 + 1));
    const auto wake = std::min(steady_clock::now() + bound - jitter, deadline);
    constexpr std::chrono::milliseconds kNap(100);  // An exit waits for this thread.
    while (steady_clock::now() < wake && !AwsSdkUse::Exiting()) {
      std::this_thread::sleep_until(std::min(wake, steady_clock::now() + kNap));
    }
    return true;
  }

  const S3Options options_;
  const Aws::S3::S3ClientConfiguration config_;
  const std::shared_ptr<Aws::Auth::AWSCredentialsProvider> credentials_;
  const std::shared_ptr<Random> random_ = Random::System();
  Mutex mutex_;
  std::map<std::string, std::string> region_of_bucket_ TARN_GUARDED_BY(mutex_);
  std::map<std::string, std::unique_ptr<Sdk>> sdk_of_region_ TARN_GUARDED_BY(mutex_);
};

}  // namespace

std::string BucketUriOf(const std::string& path) {
  return path.substr(0, path.find('/', path.find("//") + 2));
}

std::unique_ptr<S3Client> S3Client::Make(S3Options options) {
  const AwsSdkUse use;
  StartAwsSdk();
  return std::make_unique<SdkClient>(std::move(options));
}

}  // namespace tarn

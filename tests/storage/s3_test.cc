// What S3 can answer, from MinIO where it can be made to, and otherwise from a scripted server.
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <latch>
#include <thread>

#include "storage/posix.h"
#include "storage/range_cache.h"
#include "storage/s3_client.h"
#include "support/minio.h"
#include "support/testing.h"
#include "util/mutex.h"
#include "util/parallel.h"

namespace tarn {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using testing::StartsWith;

constexpr auto kLasting = Storage::Durability::kDurable;
constexpr std::string_view kHangUp;
constexpr std::string_view kStall = "stall";

std::string Reply(int code, std::string_view body = "", std::string_view headers = "") {
  return Format("HTTP/1.1 {} X\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n{}", code,
                body.size(), headers, body);
}

std::string Failure(int code, std::string_view name, std::string_view headers = "") {
  return Reply(code, Format("<Error><Code>{}</Code><Message>m</Message></Error>", name), headers);
}

// Answers requests on loopback with the given replies in turn, and repeats the last.
class ScriptedStore {
 public:
  explicit ScriptedStore(std::vector<std::string> replies) : replies_(std::move(replies)) {
    setenv("AWS_EC2_METADATA_DISABLED", "true", 1);
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    auto* const generic = reinterpret_cast<sockaddr*>(&address);  // NOLINT(*-reinterpret-cast)
    TARN_CHECK(bind(listener_.get(), generic, size) == 0 && listen(listener_.get(), 16) == 0 &&
               getsockname(listener_.get(), generic, &size) == 0);
    endpoint_ = Format("http://127.0.0.1:{}", ntohs(address.sin_port));
    server_ = std::jthread([this] { Serve(); });
  }
  ~ScriptedStore() { StopListening(); }
  ScriptedStore(const ScriptedStore&) = delete;
  ScriptedStore& operator=(const ScriptedStore&) = delete;

  void StopListening() { shutdown(listener_.get(), SHUT_RDWR); }
  const std::string& endpoint() const { return endpoint_; }

  S3Options options(int attempts = 4) const {
    return {.endpoint = endpoint_,
            .region = "us-east-1",
            .access_key = "key",
            .secret_key = "secret",
            .attempts = attempts,
            .first_delay = std::chrono::milliseconds(1),
            .stall_timeout = std::chrono::seconds(1),
            .part_bytes = 4};
  }

  std::shared_ptr<Storage> Connect(int attempts = 4) const {
    return MakeS3Storage(options(attempts));
  }

  // In lower case.
  std::vector<std::string> requests() const {
    const MutexLock lock(mutex_);
    return requests_;
  }

 private:
  static bool IsWhole(const std::string& request) {
    const size_t head = request.find("\r\n\r\n");
    if (head == std::string::npos) return false;
    if (absl::StrContains(request, "transfer-encoding: chunked")) {
      return request.ends_with("\r\n0\r\n\r\n");
    }
    const std::string_view label = "\ncontent-length: ";
    const size_t length = request.find(label);
    return length > head ||
           request.size() >= head + 4 + std::stoul(request.substr(length + label.size()));
  }

  void Serve() {
    std::vector<posix::Descriptor> stalled;
    for (size_t turn = 0;; ++turn) {
      posix::Descriptor peer(accept(listener_.get(), nullptr, nullptr));
      if (!peer.is_open()) return;
      std::string request;
      for (char byte = 0; !IsWhole(request) && read(peer.get(), &byte, 1) == 1;) {
        request += absl::ascii_tolower(byte);
      }
      const MutexLock lock(mutex_);
      requests_.push_back(request);
      const std::string& reply = replies_[std::min(turn, replies_.size() - 1)];
      if (reply == kStall) {
        stalled.push_back(std::move(peer));
      } else {
        send(peer.get(), reply.data(), reply.size(), MSG_NOSIGNAL);
      }
    }
  }

  const std::vector<std::string> replies_;
  const posix::Descriptor listener_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  std::string endpoint_;
  mutable Mutex mutex_;
  std::vector<std::string> requests_ TARN_GUARDED_BY(mutex_);
  std::jthread server_;
};

Minio& Server() { return *Must(Minio::Shared(ToolPath("minio"))); }

TEST(S3Test, RetriesWhatMayPass) {
  const std::string whole = Reply(200, "0123456789");
  const ScriptedStore store({Failure(503, "SlowDown"), Failure(500, "InternalError"),
                             std::string(kHangUp), whole.substr(0, whole.size() - 3),
                             Reply(502, "<html>"), Failure(400, "RequestTimeout"), whole});
  EXPECT_EQ(Must(store.Connect(7)->Read("s3://b/k")), "0123456789");
}

TEST(S3Test, GivesUpAndNamesTheStore) {
  ScriptedStore store({Failure(500, "InternalError")});
  EXPECT_ERROR(store.Connect()->Read("s3://b/k"), kIo, "s3://b/k at " + store.endpoint());
  EXPECT_THAT(store.requests(), SizeIs(4));
  store.StopListening();
  EXPECT_ERROR(store.Connect()->List("s3://b/t"), kIo, "s3://b/t at " + store.endpoint());
  EXPECT_ERROR(store.Connect()->Stat("s3://b/k"), kIo, "AWS_ENDPOINT_URL");

  const ScriptedStore silent({std::string(kStall)});
  EXPECT_ERROR(silent.Connect(1)->Read("s3://b/k"), kIo, silent.endpoint());
}

TEST(S3Test, RefusesToCommitWhereTheConditionIsNotHonoured) {
  for (const std::string& reply : {Reply(200), Failure(501, "NotImplemented")}) {
    const ScriptedStore store({Reply(200), reply, Reply(204)});
    EXPECT_ERROR(store.Connect()->PutIfAbsent("s3://b/t/snapshot-1", "x"), kUnsupported,
                 "does not honour conditional writes");
    EXPECT_THAT(store.requests(),
                ElementsAre(StartsWith("put /b/t/.tmp-"), HasSubstr("if-none-match: *"),
                            StartsWith("delete /b/t/.tmp-")));
  }
}

TEST(S3Test, ProbesOnceAndRepeatsAConditionalWriteThatCollided) {
  const std::string taken = Failure(412, "PreconditionFailed");
  const ScriptedStore store({Reply(200), taken, Reply(200, "1"), Reply(204),
                             Failure(409, "ConditionalRequestConflict"), Reply(200), taken});
  const auto storage = store.Connect();
  EXPECT_OK(storage->PutIfAbsent("s3://b/k", "the body"));
  EXPECT_ERROR(storage->PutIfAbsent("s3://b/k", "x"), kAlreadyExists, "s3://b/k");
  ASSERT_THAT(store.requests(), SizeIs(7));
  EXPECT_THAT(store.requests()[5], HasSubstr("the body"));
}

TEST(S3Test, RefusesToCommitWhereTheProbeComesBackChanged) {
  const auto commit = [](std::string_view kept) {
    const ScriptedStore store(
        {Reply(200), Failure(412, "PreconditionFailed"), Reply(200, kept), Reply(204)});
    return store.Connect()->PutIfAbsent("s3://b/k", "x");
  };
  EXPECT_ERROR(commit("1\r\n1\r\n0\r\n"), kUnsupported, "other bytes than it was sent");
  EXPECT_ERROR(commit("2"), kUnsupported, "does not honour conditional writes");
}

TEST(S3Test, KeepsTryingUntilItsPatienceEnds) {
  const ScriptedStore store({Reply(503)});
  S3Options options = store.options(S3Options().attempts);
  options.patience = std::chrono::milliseconds(700);
  const auto start = std::chrono::steady_clock::now();
  EXPECT_ERROR(MakeS3Storage(options)->Stat("s3://b/k"), kIo, "HTTP 503");
  EXPECT_GE(std::chrono::steady_clock::now() - start, options.patience);
}

TEST(S3Test, NamesAnArchivedObject) {
  const Status read =
      ScriptedStore({Failure(403, "InvalidObjectState")}).Connect()->Read("s3://b/k").status();
  EXPECT_ERROR(read, kIo, "is archived");
  EXPECT_THAT(read.message(), testing::Not(HasSubstr("AWS_ACCESS_KEY_ID")));
}

TEST(S3Test, SignsForTheRegionThatTheBucketIsIn) {
  const ScriptedStore store(
      {Failure(301, "PermanentRedirect", "x-amz-bucket-region: eu-west-2\r\n"), Reply(200, "x")});
  const auto storage = store.Connect();
  for (const char* path : {"s3://far/1", "s3://far/2", "s3://near/3"})
    EXPECT_OK(storage->Read(path));
  EXPECT_THAT(store.requests(), ElementsAre(HasSubstr("/us-east-1/"), HasSubstr("/eu-west-2/"),
                                            HasSubstr("/eu-west-2/"), HasSubstr("/us-east-1/")));
}

TEST(S3Test, NeverTakesAStrangeReplyForAnAnswer) {
  for (const std::string& reply :
       {Reply(200), Reply(200, "<html>Welcome</html>"), Reply(404, "Not here"),
        Reply(200,
              "<ListBucketResult><Name>b</Name><IsTruncated>true</IsTruncated>"
              "</ListBucketResult>")}) {
    EXPECT_ERROR(ScriptedStore({reply}).Connect()->List("s3://b/t"), kIo, "s3://b/t") << reply;
  }
  const auto read = [](const std::string& reply) -> Result<std::string> {
    const ScriptedStore store({reply});
    const auto storage = store.Connect();
    ARROW_ASSIGN_OR_RAISE(const auto bytes, Must(storage->Open("s3://b/k", 6))->ReadAt(2, 2));
    return bytes->ToString();
  };
  EXPECT_EQ(Must(read(Reply(200, "abcdef"))), "cd");
  EXPECT_ERROR(read(Reply(206, "ab", "Content-Range: bytes 0-1/6\r\n")), kIo, "other bytes");
  EXPECT_ERROR(read(Reply(206, "c", "Content-Range: bytes 2-3/6\r\n")), kIo, "other bytes");
  EXPECT_ERROR(read(Reply(404, "Not here")), kIo, "HTTP 404");
}

TEST(S3Test, SettlesAnUploadWhoseLastReplyWasLostOrWasAnErrorInDisguise) {
  const auto upload = [](std::vector<std::string> after_parts) {
    const std::string part = Reply(200, "", "ETag: e\r\n");
    after_parts.insert(after_parts.begin(),
                       {Reply(200, "<R><UploadId>u</UploadId></R>"), part, part});
    const ScriptedStore store(after_parts);
    const auto storage = store.Connect();
    const auto out = Must(storage->Create("s3://b/k"));
    Must(out->Write("123456"));
    return out->Close();
  };
  const std::string gone = Failure(404, "NoSuchUpload");
  EXPECT_OK(upload({std::string(kHangUp), gone, Reply(200, "123456")}));
  EXPECT_ERROR(upload({gone, Reply(404), gone}), kIo, "aborted");
  EXPECT_ERROR(upload({Failure(200, "InternalError")}), kIo, "after 4 tries");
}

TEST(S3Test, TellsAMissingBucketAndWrongKeysFromAMissingFile) {
  const auto storage = Server().NewStorage();
  EXPECT_ERROR(storage->Read("s3://no-such/k"), kIo, "create the bucket");
  EXPECT_ERROR(storage->List("s3://no-such/t"), kIo, "create the bucket");
  S3Options wrong = Server().options();
  wrong.secret_key = "mistyped";
  const std::string path = Server().NewBucket() + "/k";
  EXPECT_ERROR(MakeS3Storage(wrong)->Stat(path), kIo, "AWS_SECRET_ACCESS_KEY");
}

TEST(S3Test, CallsAnObjectOfTheWrongSizeDamaged) {
  const auto storage = Server().NewStorage();
  const std::string path = Server().NewBucket() + "/k";
  ASSERT_OK(storage->Put(path, "0123", kLasting));
  EXPECT_ERROR(Must(storage->Open(path, 10))->ReadAt(0, 2), kCorrupt, "has 4 bytes, not 10");
  EXPECT_ERROR(Must(storage->Open(path, 10))->ReadAt(8, 2), kCorrupt, path);
}

TEST(S3Test, LeavesNoPartsBehind) {
  S3Options options = Server().options();
  options.part_bytes = 4;
  const auto storage = MakeS3Storage(options);
  const auto client = S3Client::Make(options);
  const std::string path = Server().NewBucket() + "/d=a b/k";
  auto out = Must(storage->Create(path));
  ASSERT_OK(out->Write("0123456789"));
  EXPECT_THAT(Must(client->ListUploads(path)), SizeIs(1));
  out.reset();
  EXPECT_THAT(Must(client->ListUploads(path)), IsEmpty());

  ASSERT_OK(client->UploadPart(path, Must(client->StartUpload(path)), 1, "of a dead writer"));
  ASSERT_OK(storage->DeleteUnfinished(path));
  EXPECT_THAT(Must(client->ListUploads(path)), IsEmpty());
  EXPECT_ERROR(storage->Stat(path), kNotFound, path);
}

TEST(S3Test, RemovesTheMarkerOfAnEmptyDirectory) {
  const auto storage = Server().NewStorage();
  const auto client = S3Client::Make(Server().options());
  const std::string bucket = Server().NewBucket();
  ASSERT_OK(client->Put(bucket + "/t/", ""));
  EXPECT_THAT(Must(storage->List(bucket + "/t")), IsEmpty());
  EXPECT_THAT(Must(storage->List(bucket)), SizeIs(1));
  ASSERT_OK(storage->DeleteEmptyDirectory(bucket + "/t"));
  EXPECT_THAT(Must(storage->List(bucket)), IsEmpty());
}

TEST(S3DeathTest, ExitsCleanlyWithRequestsUnderWay) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_while_busy = [] {
    const ScriptedStore store({Reply(200, "x")});
    const auto storage = store.Connect();
    for (int i = 0; i < 4; ++i) {
      std::thread([storage] {
        while (storage->Read("s3://b/k").ok()) {
        }
        pause();
      }).detach();
    }
    while (store.requests().size() < 20) std::this_thread::yield();
    std::exit(7);
  };
  EXPECT_EXIT(exit_while_busy(), testing::ExitedWithCode(7), "");
}

// Over a file with a known pattern of bytes, whose downloads are recorded.
class RangeCacheTest : public testing::Test {
 protected:
  static constexpr int64_t kSize = 40 << 20;
  using Range = std::pair<int64_t, int64_t>;

  static std::string BytesAt(int64_t offset, int64_t length) {
    static const std::string kPattern = [] {
      std::string bytes;
      for (int i = 0; i < 251; ++i) bytes += static_cast<char>(i);
      while (bytes.size() < (8 << 20)) bytes += bytes;
      return bytes;
    }();
    return kPattern.substr(offset % 251, length);
  }

  std::shared_ptr<arrow::io::RandomAccessFile> Open(
      RangeCache& cache, const std::function<Status()>& before_download = Status::OK) {
    const auto download = [this, before_download](int64_t offset,
                                                  int64_t length) -> Result<std::string> {
      ARROW_RETURN_NOT_OK(before_download());
      const MutexLock lock(mutex_);
      downloads_.emplace_back(offset, length);
      return BytesAt(offset, length);
    };
    return cache.Open({.path = "s3://b/k", .size = kSize, .download = download});
  }

  std::vector<Range> downloads() {
    const MutexLock lock(mutex_);
    return downloads_;
  }

 private:
  Mutex mutex_;
  std::vector<Range> downloads_ TARN_GUARDED_BY(mutex_);
};

TEST_F(RangeCacheTest, DownloadsOnlyWhatItLacks) {
  const auto cache = std::make_shared<RangeCache>(kSize, Executor::Inline());
  ASSERT_OK(Open(*cache)->ReadAt(100, 50));
  ASSERT_OK(Open(*cache)->ReadAt(110, 10));
  EXPECT_EQ(Must(Open(*cache)->ReadAt(100, 80))->ToString(), BytesAt(100, 80));
  EXPECT_THAT(downloads(), ElementsAre(Range(100, 50), Range(150, 30)));
}

TEST_F(RangeCacheTest, ReadsAheadOfASequentialReaderInBoundedMemory) {
  const auto cache = std::make_shared<RangeCache>(0, Executor::Inline());
  const auto file = Open(*cache);
  for (int64_t at = 0; at < kSize; at += 16384) {
    ASSERT_TRUE(Must(file->Read(16384))->ToString() == BytesAt(at, 16384));
    ASSERT_LT(cache->bytes(), 21 << 20);
  }
  int64_t total = 0;
  for (const Range& range : downloads()) total += range.second;
  EXPECT_EQ(total, kSize);
  EXPECT_LT(downloads().size(), 30);
  EXPECT_EQ(cache->bytes(), 0);
}

TEST_F(RangeCacheTest, FetchesAnnouncedRangesAllAtOnce) {
  const auto cache = std::make_shared<RangeCache>(0, Executor::Pool(3));
  std::latch all_under_way(3);
  const auto file = Open(*cache, [&] {
    all_under_way.arrive_and_wait();
    return Status::OK();
  });
  ASSERT_OK(file->WillNeed({{10, 5}, {1000, 5}, {kSize - 5, 50}, {kSize, 5}}));
  for (const int64_t offset : {int64_t{10}, int64_t{1000}, kSize - 5}) {
    EXPECT_EQ(Must(file->ReadAt(offset, 5))->ToString(), BytesAt(offset, 5));
  }
  EXPECT_THAT(downloads(), SizeIs(3));
}

TEST_F(RangeCacheTest, ForgetsAFailure) {
  const auto cache = std::make_shared<RangeCache>(kSize, Executor::Inline());
  EXPECT_ERROR(Open(*cache, [] { return IoError("down"); })->ReadAt(0, 5), kIo, "down");
  EXPECT_EQ(Must(Open(*cache)->ReadAt(0, 5))->ToString(), BytesAt(0, 5));
}

TEST_F(RangeCacheTest, GivesConcurrentReadersTheRightBytes) {
  const auto cache = std::make_shared<RangeCache>(200'000, Executor::Inline());
  const auto file = Open(*cache);
  EXPECT_OK(ParallelFor(*Executor::Pool(4), 2000, [&](size_t seed) -> Status {
    const auto random = Random::Seeded(seed);
    const auto offset = static_cast<int64_t>(random->Next() % 1'000'000);
    const auto length = static_cast<int64_t>(random->Next() % 20'000);
    if (seed % 3 == 0) ARROW_RETURN_NOT_OK(file->WillNeed({{offset / 2, length}}));
    ARROW_ASSIGN_OR_RAISE(const auto bytes, file->ReadAt(offset, length));
    return bytes->ToString() == BytesAt(offset, length) ? Status::OK() : Corrupt("{}", seed);
  }));
}

}  // namespace
}  // namespace tarn

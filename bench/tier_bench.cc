// Offload and reads of the cold tier, on a MinIO on loopback. The peer is Arrow's S3 file system,
// moving the same files with all its parallelism.
#include <arrow/array/array_primitive.h>
#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/filesystem/localfs.h>
#include <arrow/filesystem/s3fs.h>
#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <thread>

#include "harness.h"
#include "storage/local_storage.h"
#include "storage/posix.h"
#include "storage/request_pool.h"
#include "storage/router.h"
#include "support/minio.h"
#include "tarn/lookup.h"
#include "tarn/maintenance.h"
#include "tarn/table.h"
#include "util/batch_stream.h"
#include "util/parallel.h"
#include "util/text.h"

namespace tarn::bench {
namespace {

namespace fs = std::filesystem;

constexpr int kRepeats = 5;
using std::chrono::milliseconds;

// Passes connections on to a server on loopback, and holds each request back. The time that a call
// takes through it, over the delay, is the number of round trips that the call made in sequence.
class DelayingProxy {
 public:
  DelayingProxy(const std::string& endpoint, milliseconds delay) {
    sockaddr_in own = Loopback(0);
    socklen_t size = sizeof(own);
    TARN_CHECK(bind(listener_.get(), Generic(own), size) == 0 &&
               listen(listener_.get(), 512) == 0 &&
               getsockname(listener_.get(), Generic(own), &size) == 0);
    endpoint_ = Format("http://127.0.0.1:{}", ntohs(own.sin_port));
    const int64_t port = ParseInt(endpoint.substr(endpoint.rfind(':') + 1)).value_or(0);
    acceptor_ = std::jthread([this, port, delay] {
      std::vector<std::jthread> relays;
      for (int client = 0; (client = accept(listener_.get(), nullptr, nullptr)) >= 0;) {
        relays.emplace_back(Relay, client, port, delay);
      }
    });
  }
  ~DelayingProxy() { shutdown(listener_.get(), SHUT_RDWR); }
  DelayingProxy(const DelayingProxy&) = delete;
  DelayingProxy& operator=(const DelayingProxy&) = delete;

  const std::string& endpoint() const { return endpoint_; }

 private:
  static sockaddr_in Loopback(int64_t port) {
    return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  }

  static sockaddr* Generic(sockaddr_in& address) {
    return reinterpret_cast<sockaddr*>(&address);  // NOLINT(*-reinterpret-cast)
  }

  static void Relay(const std::stop_token& stop, int accepted, int64_t port, milliseconds delay) {
    const posix::Descriptor client(accepted);
    const posix::Descriptor server(socket(AF_INET, SOCK_STREAM, 0));
    sockaddr_in address = Loopback(port);
    if (connect(server.get(), Generic(address), sizeof(address)) != 0) return;
    std::array<pollfd, 2> ends{{{client.get(), POLLIN}, {server.get(), POLLIN}}};
    const int on = 1;
    for (const pollfd& end : ends) setsockopt(end.fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    std::vector<char> bytes(size_t{1} << 18);
    bool in_request = false;
    while (!stop.stop_requested()) {
      if (poll(ends.data(), ends.size(), 100) <= 0) continue;
      const bool is_request = ends[0].revents != 0;
      const ssize_t count = read((is_request ? client : server).get(), bytes.data(), bytes.size());
      if (count <= 0) return;
      if (is_request && !in_request) std::this_thread::sleep_for(delay);
      in_request = is_request;
      send((is_request ? server : client).get(), bytes.data(), count, MSG_NOSIGNAL);
    }
  }

  const posix::Descriptor listener_{socket(AF_INET, SOCK_STREAM, 0)};
  std::string endpoint_;
  std::jthread acceptor_;
};

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// Rows of a key, two numbers and 64 hex digits.
Result<BatchPtr> MakeRows(int64_t begin, int64_t end, Random& random) {
  std::array<arrow::Int64Builder, 3> numbers;
  arrow::StringBuilder text;
  for (int64_t key = begin; key < end; ++key) {
    ARROW_RETURN_NOT_OK(numbers[0].Append(key));
    ARROW_RETURN_NOT_OK(numbers[1].Append(static_cast<int64_t>(random.Next() >> 1)));
    ARROW_RETURN_NOT_OK(numbers[2].Append(static_cast<int64_t>(random.Next() % 1000)));
    ARROW_RETURN_NOT_OK(text.Append(Format("{:016x}{:016x}{:016x}{:016x}", random.Next(),
                                           random.Next(), random.Next(), random.Next())));
  }
  arrow::ArrayVector columns(4);
  for (size_t i = 0; i < numbers.size(); ++i)
    ARROW_RETURN_NOT_OK(numbers.at(i).Finish(&columns[i]));
  ARROW_RETURN_NOT_OK(text.Finish(&columns[3]));
  const auto schema =
      arrow::schema({arrow::field("id", arrow::int64()), arrow::field("a", arrow::int64()),
                     arrow::field("b", arrow::int64()), arrow::field("text", arrow::utf8())});
  return arrow::RecordBatch::Make(schema, end - begin, columns);
}

// A table, and how far away its cold tier is.
struct TierShape {
  const char* suffix;  // Of its cases' names.
  int64_t rows;
  int buckets;  // Each is one file.
  milliseconds latency;
};

class TierBenchmark {
 public:
  TierBenchmark(const Context& context, Minio& minio, TierShape shape)
      : context_(context), minio_(minio), shape_(shape), server_(minio.options()) {
    if (shape.latency.count() > 0)
      server_.endpoint = proxy_.emplace(server_.endpoint, shape.latency).endpoint();
  }

  Status Run() {
    const bool looks_up = !proxy_ && (Wants("cold-lookup") || Wants("warm-lookup"));
    const bool batches = proxy_ && Wants("cold-batch");
    if (!Wants("offload") && !Wants("cold-scan") && !looks_up && !batches) return Status::OK();
    fs::remove_all(folder_);
    ARROW_RETURN_NOT_OK(ConnectPeer());
    ARROW_RETURN_NOT_OK(BuildHotTable());
    ARROW_RETURN_NOT_OK(Offload());
    if (Wants("cold-scan")) ARROW_RETURN_NOT_OK(Scans());
    if (looks_up && Wants("cold-lookup")) ARROW_RETURN_NOT_OK(ColdLookup());
    if (looks_up && Wants("warm-lookup")) ARROW_RETURN_NOT_OK(WarmLookups());
    if (batches) ARROW_RETURN_NOT_OK(ColdBatch());
    fs::remove_all(folder_);
    return Status::OK();
  }

 private:
  bool Wants(const std::string& name) const { return context_.Wants(name + shape_.suffix); }

  // With nothing cached and no connection open.
  Result<std::shared_ptr<Table>> Open(const std::string& path) const {
    return Table::Open(path, {.storage = RouteByScheme(MakeLocalStorage(), MakeS3Storage(server_)),
                              .cache_directory = folder_ + "/cache"});
  }

  void Report(const std::string& name, std::string system, double per_second,
              std::map<std::string, double> extra = {}) const {
    if (!Wants(name)) return;
    context_.report({name + shape_.suffix, std::move(system), Executor::Default()->threads(),
                     per_second, std::move(extra)});
  }

  Status ConnectPeer() {
    auto options = arrow::fs::S3Options::FromAccessKey(server_.access_key, server_.secret_key);
    options.region = server_.region;
    options.endpoint_override = server_.endpoint;
    options.scheme = "http";
    options.allow_delayed_open = true;  // A small file then takes one request.
    ARROW_ASSIGN_OR_RAISE(peer_, arrow::fs::S3FileSystem::Make(options));
    return Status::OK();
  }

  Status BuildHotTable() {
    constexpr int64_t kBatchRows = 100'000;
    const auto random = Random::Seeded(1);
    ARROW_ASSIGN_OR_RAISE(const BatchPtr empty, MakeRows(0, 0, *random));
    ARROW_ASSIGN_OR_RAISE(
        const auto table,
        Table::Create(hot_, {.schema = empty->schema(),
                             .key = {"id"},
                             .options = {{"bucket", Format("{}", shape_.buckets)}}}));
    ARROW_ASSIGN_OR_RAISE(const auto writer, table->NewWriter({}));
    for (int64_t begin = 0; begin < rows_; begin += kBatchRows) {
      ARROW_ASSIGN_OR_RAISE(const auto rows,
                            MakeRows(begin, std::min(begin + kBatchRows, rows_), *random));
      ARROW_RETURN_NOT_OK(writer->Write(rows, {}));
    }
    ARROW_RETURN_NOT_OK(writer->Commit());
    ARROW_RETURN_NOT_OK(table->maintenance()->Compact({}));
    ARROW_ASSIGN_OR_RAISE(files_, table->Files(""));
    for (const DataFileInfo& file : files_) bytes_ += file.bytes;
    return Status::OK();
  }

  std::string PeerPath(const DataFileInfo& file) const {
    return Format("{}/peer/{}", bucket_.substr(std::string_view("s3://").size()), file.name);
  }

  Status PlainUpload() const {
    const auto disk = std::make_shared<arrow::fs::LocalFileSystem>();
    std::vector<arrow::fs::FileLocator> from;
    std::vector<arrow::fs::FileLocator> to;
    for (const DataFileInfo& file : files_) {
      from.push_back({disk, file.path});
      to.push_back({peer_, PeerPath(file)});
    }
    return arrow::fs::CopyFiles(from, to);
  }

  Status PlainDownload() const {
    constexpr int64_t kRangeBytes = int64_t{8} << 20;
    const auto pool = Executor::Pool(kConcurrentRequests);
    return ParallelFor(*pool, files_.size(), [&](size_t i) -> Status {
      arrow::fs::FileInfo known(PeerPath(files_[i]), arrow::fs::FileType::File);
      known.set_size(files_[i].bytes);  // That saves a request.
      ARROW_ASSIGN_OR_RAISE(const auto file, peer_->OpenInputFile(known));
      return ParallelFor(
          *pool, (files_[i].bytes + kRangeBytes - 1) / kRangeBytes, [&](size_t range) {
            return file->ReadAt(static_cast<int64_t>(range) * kRangeBytes, kRangeBytes).status();
          });
    });
  }

  // A whole round: planning, copying, verifying and the commit.
  Result<double> TimeOffload() const {
    if (fs::exists(cold_))
      ARROW_RETURN_NOT_OK(Table::Drop(cold_, {.storage = minio_.NewStorage()}));
    fs::copy(hot_, cold_, fs::copy_options::recursive | fs::copy_options::create_hard_links);
    ARROW_ASSIGN_OR_RAISE(const auto table, Open(cold_));
    ARROW_RETURN_NOT_OK(table->Alter({.set_options = {{"tarn.offload.path", bucket_}}}));
    return Time([&]() -> Status {
      ARROW_ASSIGN_OR_RAISE(const auto reports,
                            table->maintenance()->Run({.only = {Service::kOffload}}));
      ARROW_RETURN_NOT_OK(reports.front().error);
      ARROW_ASSIGN_OR_RAISE(const TableSummary summary, table->Summarize());
      return summary.cold_bytes == bytes_ ? Status::OK()
                                          : Corrupt("files were left on the hot tier");
    });
  }

  Status Offload() const {
    std::vector<double> plain;
    std::vector<double> own;
    for (int i = 0; i < (Wants("offload") ? kRepeats : 1); ++i) {
      ARROW_ASSIGN_OR_RAISE(plain.emplace_back(), Time([&] { return PlainUpload(); }));
      ARROW_ASSIGN_OR_RAISE(own.emplace_back(), TimeOffload());
    }
    const auto bytes = static_cast<double>(bytes_);
    Report("offload", "arrow-s3", bytes / Median(plain), {{"bytes", bytes}});
    Report("offload", "tarn", bytes / Median(own),
           {{"of_plain_upload", Median(plain) / Median(own)}});
    return Status::OK();
  }

  Status Scan(const std::string& path) const {
    ARROW_ASSIGN_OR_RAISE(const auto table, Open(path));
    ARROW_ASSIGN_OR_RAISE(const auto reader, table->Scan({}));
    int64_t rows = 0;
    for (const auto& batch : *reader) {
      ARROW_RETURN_NOT_OK(batch);
      rows += (*batch)->num_rows();
    }
    return rows == rows_ ? Status::OK() : Corrupt("{} gave {} rows", path, rows);
  }

  Status Scans() const {
    ARROW_ASSIGN_OR_RAISE(const double hot, MedianTime(kRepeats, [&] { return Scan(hot_); }));
    ARROW_ASSIGN_OR_RAISE(const double download,
                          MedianTime(kRepeats, [&] { return PlainDownload(); }));
    ARROW_ASSIGN_OR_RAISE(const double cold, MedianTime(kRepeats, [&] { return Scan(cold_); }));
    Report("cold-scan", "tarn", static_cast<double>(rows_) / cold,
           {{"seconds", cold},
            {"hot_seconds", hot},
            {"download_seconds", download},
            {"of_hot_plus_download", cold / (hot + download)}});
    return Status::OK();
  }

  Status ColdLookup() const {
    constexpr milliseconds kAddedLatency{200};
    const DelayingProxy proxy(minio_.options().endpoint, kAddedLatency);
    S3Options delayed = minio_.options();
    delayed.endpoint = proxy.endpoint();
    double slowest = 0;
    for (int i = 0; i < kRepeats; ++i) {
      ARROW_ASSIGN_OR_RAISE(
          const auto table,
          Table::Open(cold_, {.storage = RouteByScheme(MakeLocalStorage(), MakeS3Storage(delayed)),
                              .cache_directory = Format("{}/empty-{}", folder_, i)}));
      ARROW_ASSIGN_OR_RAISE(const auto lookup, table->NewLookup({}));
      ARROW_ASSIGN_OR_RAISE(const double seconds, Time([&]() -> Status {
                              LookupRow row;
                              ARROW_ASSIGN_OR_RAISE(const bool found,
                                                    lookup->Get({rows_ / kRepeats * i}, row));
                              return found ? Status::OK() : Corrupt("a key is missing");
                            }));
      slowest = std::max(slowest, seconds);
    }
    const double delay = std::chrono::duration<double>(kAddedLatency).count();
    Report("cold-lookup", "tarn", 1 / slowest,
           {{"round_trips", std::floor(slowest / delay)}, {"added_latency_seconds", delay}});
    return Status::OK();
  }

  // A thousand keys that were not asked for before, with no disk cache, once footers are known.
  Status ColdBatch() const {
    constexpr int64_t kKeys = 1000;
    S3Options uncached = server_;
    uncached.cache_bytes = 0;
    ARROW_ASSIGN_OR_RAISE(
        const auto table,
        Table::Open(cold_, {.storage = RouteByScheme(MakeLocalStorage(), MakeS3Storage(uncached)),
                            .cache_directory = folder_ + "/cache"}));
    ARROW_ASSIGN_OR_RAISE(const auto lookup, table->NewLookup({.cache_bytes = 0}));
    const auto random = Random::Seeded(3);
    const auto ask = [&]() -> Status {
      arrow::Int64Builder builder;
      for (int64_t i = 0; i < kKeys; ++i) {
        ARROW_RETURN_NOT_OK(builder.Append(static_cast<int64_t>(random->Next() % rows_)));
      }
      ARROW_ASSIGN_OR_RAISE(const ArrayPtr keys, builder.Finish());
      ARROW_ASSIGN_OR_RAISE(const LookupResult result, lookup->Find({keys}));
      return result.rows->column(0)->Equals(keys) ? Status::OK() : Corrupt("keys are missing");
    };
    ARROW_ASSIGN_OR_RAISE(const double first, Time(ask));
    ARROW_ASSIGN_OR_RAISE(const double seconds, MedianTime(kRepeats, ask));
    Report("cold-batch", "tarn", kKeys / seconds, {{"seconds", seconds}, {"first_seconds", first}});
    return Status::OK();
  }

  Status WarmLookups() const {
    constexpr int64_t kKeys = 500'000;
    const auto random = Random::Seeded(2);
    arrow::Int64Builder builder;
    for (int64_t i = 0; i < kKeys; ++i) {
      ARROW_RETURN_NOT_OK(builder.Append(static_cast<int64_t>(random->Next() % rows_)));
    }
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr keys, builder.Finish());
    for (const std::string& path : {hot_, cold_}) {
      ARROW_ASSIGN_OR_RAISE(const auto table, Open(path));
      ARROW_ASSIGN_OR_RAISE(const auto lookup, table->NewLookup({}));
      ARROW_RETURN_NOT_OK(lookup->Warm());
      ARROW_ASSIGN_OR_RAISE(
          const double seconds, MedianTime(3 * kRepeats, [&]() -> Status {
            ARROW_ASSIGN_OR_RAISE(const LookupResult result, lookup->Find({keys}));
            return result.found->true_count() == kKeys ? Status::OK() : Corrupt("keys are missing");
          }));
      Report(path == hot_ ? "warm-lookup-hot" : "warm-lookup-cold", "tarn", kKeys / seconds);
    }
    return Status::OK();
  }

  const Context& context_;
  Minio& minio_;
  const TierShape shape_;
  S3Options server_;
  std::optional<DelayingProxy> proxy_;
  std::shared_ptr<arrow::fs::FileSystem> peer_;
  const int64_t rows_ = shape_.rows;
  const std::string bucket_ = minio_.NewBucket();
  const std::string folder_ = context_.directory + "/tier";
  const std::string hot_ = folder_ + "/hot";
  const std::string cold_ = folder_ + "/cold";
  std::vector<DataFileInfo> files_;  // Of the hot table.
  int64_t bytes_ = 0;
};

Status RunWith(const Context& context, Minio& minio) {
  const int64_t rows = context.rows.value_or(4'000'000);
  ARROW_RETURN_NOT_OK(arrow::io::SetIOThreadPoolCapacity(kConcurrentRequests));
  ARROW_RETURN_NOT_OK(TierBenchmark(context, minio, {"", rows, 4, milliseconds(0)}).Run());
  ARROW_RETURN_NOT_OK(
      TierBenchmark(context, minio, {"-small-far", rows / 4, 256, milliseconds(20)}).Run());
  return TierBenchmark(context, minio, {"-far", rows / 4, 100, milliseconds(20)}).Run();
}

Status RunTier(const Context& context) {
  ARROW_ASSIGN_OR_RAISE(const auto minio, Minio::Start(TARN_MINIO_PROGRAM));
  ARROW_RETURN_NOT_OK(arrow::fs::EnsureS3Initialized());
  const Status status = RunWith(context, *minio);
  return status & arrow::fs::FinalizeS3();
}

const Benchmark kTier("tier", "offload to S3, and scans and lookups of what is there", RunTier);

}  // namespace
}  // namespace tarn::bench

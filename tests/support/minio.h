// A real S3 server on loopback, for tests and benchmarks.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <string>

#include "storage/s3_storage.h"
#include "util/status.h"

namespace tarn {

/// Thread-safe. The server ends, and its data goes, with this object.
class Minio {
 public:
  /// `program` is the server's executable. Call it from a thread that outlives the server.
  static Result<std::unique_ptr<Minio>> Start(const std::string& program);

  /// One server for the whole process, started on first use.
  static Result<Minio*> Shared(const std::string& program);

  Minio() = default;
  ~Minio();
  Minio(const Minio&) = delete;
  Minio& operator=(const Minio&) = delete;

  const S3Options& options() const { return options_; }

  /// Local disk and this server together, with connections and a cache of its own.
  std::shared_ptr<Storage> NewStorage() const;

  /// Such as `s3://bucket-1`; empty.
  std::string NewBucket();

 private:
  Status Launch(const std::string& program);
  Status AwaitReady();

  std::string folder_;
  S3Options options_;
  pid_t process_ = 0;
  std::atomic<int> buckets_ = 0;
};

}  // namespace tarn

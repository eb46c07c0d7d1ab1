// S3's requests, with retries, and with none of the SDK's types showing.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "storage/s3_storage.h"
#include "tarn/storage.h"
#include "util/status.h"

namespace tarn {

/// Such as `s3://bucket`.
std::string BucketUriOf(const std::string& path);

/// Thread-safe. Paths are normal remote paths. A missing object is kNotFound; a missing bucket,
/// like every other failure, is kIo and names the path and the endpoint.
class S3Client {
 public:
  struct Object {
    FileInfo info;
    std::string etag;
  };

  struct Page {
    std::vector<FileInfo> entries;
    bool has_marker = false;  ///< The empty object by which some tools mark a directory.
    std::string next;         ///< Empty on the last page.
  };

  struct Part {
    int number = 0;  ///< From 1.
    std::string etag;
    std::string checksum;
  };

  enum class Depth : uint8_t { kChildren, kAll };

  /// The first call in a process starts the SDK. It sends no request.
  static std::unique_ptr<S3Client> Make(S3Options options);

  virtual ~S3Client() = default;

  /// For messages.
  virtual std::string endpoint() const = 0;

  virtual Result<Object> Head(const std::string& path) = 0;
  virtual Result<std::string> Get(const std::string& path) = 0;
  /// Exactly `length` bytes, which is not 0. kCorrupt unless the object has `size` in all.
  virtual Result<std::string> GetRange(const std::string& path, int64_t size, int64_t offset,
                                       int64_t length) = 0;

  virtual Status Put(const std::string& path, std::string_view bytes) = 0;

  // A conditional write that landed is a success, even if its reply was lost and the repeated
  // request was refused. That cannot be told once another write has replaced the object.

  /// kAlreadyExists if the store says so; kUnsupported if it rejects the condition.
  virtual Status PutIfNoneMatch(const std::string& path, std::string_view bytes) = 0;

  /// Replaces the object if it holds `expected`; else kConflict. kUnsupported as above.
  virtual Status PutIfHolds(const std::string& path, std::string_view expected,
                            std::string_view bytes) = 0;
  /// kAlreadyExists unless the object has this ETag.
  virtual Status PutIfMatch(const std::string& path, const std::string& etag,
                            std::string_view bytes) = 0;

  /// Succeeds if the object is already gone.
  virtual Status Delete(const std::string& path) = 0;
  /// The same in one request, for up to 1,000 objects of one bucket.
  virtual Status DeleteMany(std::span<const std::string> paths) = 0;

  /// `from` is empty, or the previous page's `next`.
  virtual Result<Page> List(const std::string& directory, Depth depth, const std::string& from) = 0;

  /// Returns the id of the upload.
  virtual Result<std::string> StartUpload(const std::string& path) = 0;
  virtual Result<Part> UploadPart(const std::string& path, const std::string& upload, int number,
                                  std::string_view bytes) = 0;
  /// kNotFound if the upload is gone, as it is when an earlier try's reply was lost.
  virtual Status FinishUpload(const std::string& path, const std::string& upload,
                              std::span<const Part> parts) = 0;
  virtual Status AbortUpload(const std::string& path, const std::string& upload) = 0;
  /// The ids of the unfinished uploads to exactly this path.
  virtual Result<std::vector<std::string>> ListUploads(const std::string& path) = 0;
};

}  // namespace tarn

// The one seam that all of a table's I/O crosses.
#pragma once

#include <arrow/io/type_fwd.h>
#include <arrow/result.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tarn {

struct FileInfo {
  std::string path;  ///< Whole, in the form that the other calls take.
  bool is_directory = false;
  int64_t size = 0;
  int64_t modified_ms = 0;
};

/// Waits for files to appear in one directory. For one waiting thread; any may call Wake().
class DirectoryWatch {
 public:
  virtual ~DirectoryWatch() = default;

  /// Returns once the directory may have changed since the last call (or since the watch was
  /// made), or after `timeout`. A store that cannot notify just waits.
  virtual void Wait(std::chrono::milliseconds timeout) = 0;

  /// Ends the current or the next Wait() early.
  virtual void Wake() = 0;
};

/// Files on a local disk or an object store. Thread-safe.
///
/// A path is an absolute local path or a URI such as `s3://bucket/key`, with no escaping.
/// Directories come into being with their files. A missing file is ErrorKind::kNotFound, any
/// other failure kIo, and every message names the path.
class Storage {
 public:
  /// Local disk and S3 together, chosen by each path's scheme.
  static std::shared_ptr<Storage> Default();

  virtual ~Storage() = default;

  /// A handle on a file that never changes; its ReadAt() is thread-safe. `size`, if known, saves a
  /// request and lets cached bytes be trusted; else pass -1.
  virtual arrow::Result<std::shared_ptr<arrow::io::RandomAccessFile>> Open(const std::string& path,
                                                                           int64_t size) = 0;

  /// The whole of a small file, in one request.
  virtual arrow::Result<std::string> Read(const std::string& path) = 0;

  /// Starts a file under a name that nobody else uses. It is complete after Close() and
  /// survives a power loss after Sync(). A stream dropped unclosed may leave a partial file.
  virtual arrow::Result<std::shared_ptr<arrow::io::OutputStream>> Create(
      const std::string& path) = 0;

  /// Makes closed files and their directory entries durable. Cheaper in one call than in many.
  /// For a folder, it makes the deletions in it durable.
  virtual arrow::Status Sync(std::span<const std::string> paths) = 0;

  /// Creates the file atomically and durably, or fails with kAlreadyExists. After kIo, or
  /// kAlreadyExists from a retried request, it may be ours: read it to find out.
  virtual arrow::Status PutIfAbsent(const std::string& path, std::string_view bytes) = 0;

  enum class Durability : uint8_t {
    kDurable,
    kHint,  ///< A power loss may undo the write or leave the file empty.
  };

  /// Creates or replaces the file atomically.
  virtual arrow::Status Put(const std::string& path, std::string_view bytes,
                            Durability durability) = 0;

  /// Replaces the file atomically and durably if it holds `expected`, or fails with kConflict. As
  /// with PutIfAbsent(), a failed call may have taken effect. Expiry's safety rests on it. The
  /// default compares and then writes, which will do only while one caller at a time expires.
  virtual arrow::Status Replace(const std::string& path, std::string_view expected,
                                std::string_view bytes);

  /// An object store has no directories to find, only files.
  virtual arrow::Result<FileInfo> Stat(const std::string& path) = 0;

  /// The files and directories directly in `directory`, in any order; none if it is missing.
  virtual arrow::Result<std::vector<FileInfo>> List(const std::string& directory) = 0;

  /// Calls `visit` for every file at any depth, until it fails. `visit` may delete that file.
  virtual arrow::Status Walk(const std::string& directory,
                             const std::function<arrow::Status(const FileInfo&)>& visit) = 0;

  /// Succeeds if the file is already gone.
  virtual arrow::Status Delete(const std::string& path) = 0;

  /// Delete() for each path, in as few requests as the store allows.
  virtual arrow::Status DeleteMany(std::span<const std::string> paths);

  /// Delete() for a file whose writer may have died: it also frees uploaded parts, which no
  /// listing shows.
  virtual arrow::Status DeleteUnfinished(const std::string& path) { return Delete(path); }

  /// Removes `directory` if it is empty; otherwise, or if it is missing, does nothing.
  virtual arrow::Status DeleteEmptyDirectory(const std::string& directory) = 0;

  virtual std::unique_ptr<DirectoryWatch> Watch(const std::string& directory) = 0;
};

}  // namespace tarn

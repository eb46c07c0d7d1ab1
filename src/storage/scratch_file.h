// Files of the cache directory. Unlike a table's, they are always local, and are mapped and locked.
#pragma once

#include <atomic>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "storage/posix.h"

namespace tarn {

/// From errno: kNotFound for a missing file, else kIo.
Status CacheError(std::string_view action, std::string_view path);

/// A read-only view of the start of a file. It outlives the file's descriptor and name.
class Mapping {
 public:
  Mapping() = default;
  Mapping(char* data, size_t size) : data_(data), size_(size) {}
  Mapping(Mapping&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(other.size_) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping();

  const char* data() const { return data_; }
  size_t size() const { return size_; }

  /// Whether all of this process's mappings can stay in the memory that it may use.
  static bool AllFitInMemory();

  /// Tells the kernel how to read back what it no longer has in memory.
  void AdviseRandomReads() const;

  /// The share of its pages that are in memory. A large mapping is sampled.
  double ShareInMemory() const;

  /// Starts reading the pages of `part`, and returns at once.
  void AskFor(std::string_view part) const;

  /// Brings all its pages into memory, as huge ones if it can. It ends early if `cancelled`.
  void ReadIn(const std::atomic<bool>& cancelled) const;

 private:
  char* data_ = nullptr;
  size_t size_ = 0;
};

/// Only its owner may read it, since it holds rows of tables. Nothing is ever written
/// through a mapping, so a full disk is an error and not a signal.
class ScratchFile {
 public:
  static Result<ScratchFile> OpenToRead(std::string path);
  /// Creates the file and its folders if need be, and keeps what it holds.
  static Result<ScratchFile> OpenToWrite(std::string path);
  /// A file with no name, which goes with its last descriptor and mapping.
  static Result<ScratchFile> Temporary(const std::string& directory);

  ScratchFile(ScratchFile&&) noexcept = default;
  ~ScratchFile();

  int descriptor() const { return file_.get(); }
  const std::string& path() const { return path_; }

  /// Excludes other ScratchFiles of this file, in any process, until this one is destroyed.
  Status Lock();
  /// The same, or false if another has the lock.
  Result<bool> TryLock();

  /// Whether `path()` still leads to this file.
  bool IsLinked() const;

  Result<size_t> Size() const;
  Status Truncate() const;
  Status WriteAt(size_t offset, std::string_view bytes) const;
  /// Fewer bytes than asked only at the end of the file.
  Result<size_t> ReadAt(size_t offset, std::span<char> out) const;
  Result<Mapping> Map(size_t size) const;

 private:
  ScratchFile(posix::Descriptor file, std::string path)
      : file_(std::move(file)), path_(std::move(path)) {}

  posix::Descriptor file_;
  bool locked_ = false;
  std::string path_;
};

}  // namespace tarn

// Thin, checked forms of the system calls behind local storage and the cache folder.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "util/status.h"

namespace tarn::posix {

/// Owns a file descriptor, or none.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  bool is_open() const { return number_ >= 0; }

  /// For a file that was written: a network file system reports a full disk only here.
  Status Close(const std::string& path);

 private:
  int number_;
};

/// "cannot `action` `path`: reason", of the kind that `errno` calls for.
Status LastError(std::string_view action, std::string_view path);

/// Whether `errno` says that there is nothing at the path.
bool LastErrorIsMissing();

Result<Descriptor> Open(const std::string& path, int flags);

enum class Readers : bool { kByUmask, kOwnerOnly };

/// Opens with O_CREAT and `flags`, and creates the directories above the file if need be.
Result<Descriptor> Create(const std::string& path, int flags, Readers readers = Readers::kByUmask);

/// Creates a file that must not exist.
Result<Descriptor> CreateNew(const std::string& path);

Result<int64_t> SizeOf(const Descriptor& file, const std::string& path);

/// How many bytes were read: fewer than asked only at the end of the file.
Result<size_t> ReadAt(const Descriptor& file, const std::string& path, int64_t offset,
                      std::span<char> out);

Status WriteAll(const Descriptor& file, const std::string& path, std::string_view bytes);
Status WriteAt(const Descriptor& file, const std::string& path, int64_t offset,
               std::string_view bytes);

}  // namespace tarn::posix

// The encoding of Tarn's own small binary records: variable-length integers and byte strings, in
// an envelope that names the format and its version and carries a checksum.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "util/status.h"

namespace tarn {

uint64_t Checksum(std::string_view bytes);

void PackInt(int64_t value, std::string& out);
void PackBytes(std::string_view bytes, std::string& out);

/// Reads what PackInt() and PackBytes() wrote. After a bad read every read gives zero or nothing,
/// so a caller may read a whole record and ask ok() once.
class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : rest_(bytes) {}

  int64_t Int();
  std::string_view Bytes();  ///< Points into the input.
  /// An Int() that counts items of at least one byte each, and so is safe to loop or reserve by.
  size_t Count();

  bool ok() const { return ok_; }
  bool more() const { return !rest_.empty(); }

 private:
  void Fail();

  std::string_view rest_;
  bool ok_ = true;
};

struct RecordFormat {
  std::string_view name;  ///< Stored, and shown in errors.
  int64_t version = 0;

  std::string Wrap(std::string_view body) const;

  /// The body. kCorrupt for damage or another format, kUnsupported for another version.
  Result<std::string_view> Unwrap(std::string_view record) const;
};

}  // namespace tarn

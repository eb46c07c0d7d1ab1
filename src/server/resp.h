// The Redis wire format, RESP2 and RESP3.
#pragma once

#include <charconv>
#include <cstdint>
#include <string_view>
#include <vector>

#include "util/byte_buffer.h"

namespace tarn::server {

struct RespLimits {
  size_t bytes = 0;  ///< Both limits are for one command.
  size_t words = 0;
};

struct RespParse {
  enum class State : uint8_t { kComplete, kIncomplete, kBroken };
  State state = State::kComplete;
  /// What the command took; or, if it is incomplete, the least that it will.
  size_t bytes = 0;
  std::string_view problem;  ///< If it is broken.
};

/// Reads the command at the start of `input`, an array of bulk strings or a line of words, and if
/// it is complete adds views of its words to `words`. It may have none.
RespParse ParseCommand(std::string_view input, const RespLimits& limits,
                       std::vector<std::string_view>& words);

/// Appends replies to a buffer.
class RespWriter {
 public:
  explicit RespWriter(ByteBuffer& out) : out_(out) {}

  int version = 2;

  void Simple(std::string_view text);
  /// `text` starts with its code, such as ERR. Line ends in it become spaces.
  void Error(std::string_view text);
  void Integer(int64_t value) { Header(':', value); }
  void Null() { out_.Append(version == 2 ? "$-1\r\n" : "_\r\n"); }
  void Array(size_t size) { Header('*', static_cast<int64_t>(size)); }
  void Map(size_t size) {
    version == 2 ? Array(2 * size) : Header('%', static_cast<int64_t>(size));
  }
  void Bulk(std::string_view text);

  /// A bulk string of what `write` appends to the buffer that it is given. The length comes first
  /// on the wire, so room is left for as many digits as the last one had.
  template <typename Write>
  void BulkOf(const Write& write) {
    const size_t start = out_.size();
    out_.EndAt(out_.Room(kMaxHeader) + digits_ + 3);
    write(out_);
    const size_t size = out_.size() - start - digits_ - 3;
    if (size < least_ || size >= beyond_) [[unlikely]]
      MoveBody(start, size);
    char* at = out_.data() + start;
    *at = '$';
    std::copy_n("\r\n", 2, std::to_chars(at + 1, at + 1 + digits_, size).ptr);
    out_.Append("\r\n");
  }

 private:
  static constexpr size_t kMaxHeader = 24;

  void Header(char type, int64_t value);
  void MoveBody(size_t start, size_t size);

  ByteBuffer& out_;
  size_t digits_ = 1;  // Of the sizes from least_ up to beyond_.
  size_t least_ = 0;
  size_t beyond_ = 10;
};

}  // namespace tarn::server

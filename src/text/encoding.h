// Turning a file's bytes into UTF-8, with iconv.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "util/status.h"

namespace tarn {

/// Decodes one text, piece by piece. For one thread at a time.
///
/// The encoding is the one that is named, else that of the byte-order mark, else UTF-16 if its
/// zeros show it, else UTF-8, or Windows-1252 if the first character outside ASCII is not UTF-8.
/// What is invalid in the encoding comes out as invalid UTF-8, so that the caller, who knows the
/// line, can report it.
class TextDecoder {
 public:
  /// `encoding` is any name that iconv knows, or empty.
  static Result<TextDecoder> Make(std::string_view encoding);

  /// Decodes, in place, the next piece, which is `text` from `start` on. Drops a byte-order mark.
  /// Holds back a character that is cut short, unless the piece is the `last`: then it fails.
  Status Decode(std::string& text, size_t start, bool last);

  /// As far as the text has shown it.
  std::string encoding() const { return encoding_.empty() ? "UTF-8" : encoding_; }

  /// For the user, what was chosen without being named; else empty.
  const std::string& notice() const { return notice_; }

 private:
  Status Use(std::string_view encoding);
  Status ReadByteOrderMark(std::string_view start);
  Status ApplyDefault(std::string& text, size_t start, bool last);
  Status Convert(std::string& text, size_t start, bool last);
  void HoldBack(std::string& text, size_t start);

  std::string encoding_;             // Empty while none is named and all has been ASCII.
  std::shared_ptr<void> converter_;  // An iconv_t; null for UTF-8.
  std::string held_back_;
  std::string notice_;
  bool at_start_ = true;
  bool is_default_ = false;
};

}  // namespace tarn

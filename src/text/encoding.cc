#include "text/encoding.h"

#include <absl/strings/ascii.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "text/unicode.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";
constexpr size_t kLongestCharacter = 4;
constexpr char kNeverUtf8 = '\xFF';

// The word around the character at `at`.
std::string_view WordAt(std::string_view text, size_t at) {
  const auto is_letter = [](char byte) {
    return absl::ascii_isalnum(byte) || (!absl::ascii_isascii(byte) && byte != kNeverUtf8);
  };
  while (at > 0 && is_letter(text[at - 1])) --at;
  return {text.begin() + at, std::find_if_not(text.begin() + at, text.end(), is_letter)};
}

}  // namespace

Result<TextDecoder> TextDecoder::Make(std::string_view encoding) {
  TextDecoder decoder;
  encoding = TrimSpaces(encoding);
  // Files that are called latin1 nearly always use the characters that Windows added to it.
  if (EqualsFoldingCase(encoding, "latin1") || EqualsFoldingCase(encoding, "cp1252")) {
    encoding = "Windows-1252";
  }
  if (!encoding.empty()) ARROW_RETURN_NOT_OK(decoder.Use(encoding));
  return decoder;
}

Status TextDecoder::Use(std::string_view encoding) {
  encoding_ = encoding;
  if (EqualsFoldingCase(encoding, "UTF-8") || EqualsFoldingCase(encoding, "UTF8")) {
    return Status::OK();
  }
  // After a slash, a name could tell iconv to drop what it cannot read.
  if (encoding.find('/') == std::string_view::npos) {
    if (iconv_t opened = iconv_open("UTF-8", encoding_.c_str());
        reinterpret_cast<intptr_t>(opened) != -1) {
      converter_.reset(opened, iconv_close);
      return Status::OK();
    }
  }
  return Invalid("--encoding takes a name that iconv knows, such as windows-1250, not {}",
                 Quote(encoding));
}

Status TextDecoder::Decode(std::string& text, size_t start, bool last) {
  text.insert(start, std::exchange(held_back_, {}));
  if (at_start_ && text.size() - start < kLongestCharacter && !last) {
    HoldBack(text, start);
    return Status::OK();
  }
  if (at_start_ && encoding_.empty()) {
    ARROW_RETURN_NOT_OK(ReadByteOrderMark(std::string_view(text).substr(start)));
  }
  ARROW_RETURN_NOT_OK(encoding_.empty() ? ApplyDefault(text, start, last)
                                        : Convert(text, start, last));
  if (std::exchange(at_start_, false) && std::string_view(text).substr(start, 3) == kUtf8Mark) {
    text.erase(start, kUtf8Mark.size());
  }
  return Status::OK();
}

Status TextDecoder::ReadByteOrderMark(std::string_view start) {
  using namespace std::string_view_literals;
  static constexpr auto kMarks =
      std::to_array<std::pair<std::string_view, std::string_view>>({{kUtf8Mark, "UTF-8"},
                                                                    {"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                                                    {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                                                    {"\xFF\xFE", "UTF-16LE"},
                                                                    {"\xFE\xFF", "UTF-16BE"}});
  for (const auto& [mark, encoding] : kMarks) {
    if (!start.starts_with(mark)) continue;
    notice_ = Format("{} with a byte-order mark", encoding);
    return Use(encoding);
  }
  if (start.substr(0, 2).find('\0') == std::string_view::npos) return Status::OK();
  // Without a mark, UTF-16 shows by the zero in each of its first two letters.
  std::string zeros;
  for (const char byte : start.substr(0, 4)) zeros += byte == '\0' ? '0' : 'x';
  if (zeros == "x0x0" || zeros == "0x0x") {
    notice_ = zeros == "x0x0" ? "UTF-16LE" : "UTF-16BE";
    return Use(notice_);
  }
  return Invalid("it starts with a zero byte; if it is text, pass --encoding utf-16le or the like");
}

Status TextDecoder::ApplyDefault(std::string& text, size_t start, bool last) {
  if (IsAsciiText(std::string_view(text).substr(start))) return Status::OK();
  const size_t first =
      std::find_if_not(text.begin() + start, text.end(), absl::ascii_isascii) - text.begin();
  const std::string_view rest = std::string_view(text).substr(first);
  if (FirstCodePoint(rest).code >= 0) return Use("UTF-8");
  if (!last && rest.size() < kLongestCharacter && !absl::ascii_isascii(rest.back())) {
    HoldBack(text, first);  // The next piece may make it UTF-8.
    return Status::OK();
  }
  is_default_ = true;
  ARROW_RETURN_NOT_OK(Use("Windows-1252"));
  ARROW_RETURN_NOT_OK(Convert(text, first, last));
  notice_ = Format("not UTF-8, so read as Windows-1252; if {} is misread, pass --encoding",
                   Quote(WordAt(text, first)));
  return Status::OK();
}

Status TextDecoder::Convert(std::string& text, size_t start, bool last) {
  if (!converter_) return Status::OK();
  HoldBack(text, start);
  char* in = held_back_.data();
  size_t in_left = held_back_.size();
  std::array<char, 16 << 10> buffer{};
  // Without input, iconv gives up a letter that it kept in case an accent follows.
  const auto convert = [&](char** input) {
    char* out = buffer.data();
    size_t out_left = buffer.size();
    const bool failed = iconv(converter_.get(), input, &in_left, &out, &out_left) == SIZE_MAX;
    const int error = failed ? errno : 0;
    text.append(buffer.data(), out);
    return error;
  };
  for (int error = 0; in_left > 0 && error != EINVAL;) {
    error = convert(&in);
    if (error != EILSEQ) continue;
    // Windows reads the five bytes that it leaves undefined as Latin-1 does. Where nobody named
    // the encoding, they show that the default is wrong.
    const bool is_latin1 = !is_default_ && EqualsFoldingCase(encoding_, "Windows-1252");
    text += is_latin1 ? std::string{'\xC2', *in} : std::string{kNeverUtf8};
    ++in;
    --in_left;
  }
  held_back_.erase(0, held_back_.size() - in_left);
  if (!last) return Status::OK();
  convert(nullptr);
  if (held_back_.empty()) return Status::OK();
  return Invalid("the {} text is cut short in a character", encoding_);
}

void TextDecoder::HoldBack(std::string& text, size_t start) {
  held_back_.assign(text, start);
  text.resize(start);
}

}  // namespace tarn

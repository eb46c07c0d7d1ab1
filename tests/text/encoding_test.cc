#include "text/encoding.h"

#include "support/testing.h"
#include "text/unicode.h"

namespace tarn {
namespace {

using namespace std::string_literals;

Result<std::string> Decode(std::string_view encoding, std::string_view bytes, size_t piece) {
  ARROW_ASSIGN_OR_RAISE(TextDecoder decoder, TextDecoder::Make(encoding));
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += piece) {
    const size_t start = text.size();
    text += bytes.substr(at, piece);
    ARROW_RETURN_NOT_OK(decoder.Decode(text, start, /*last=*/false));
  }
  ARROW_RETURN_NOT_OK(decoder.Decode(text, text.size(), /*last=*/true));
  return text;
}

TEST(EncodingTest, GivesTheSameTextHoweverTheBytesAreCut) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"windows-1250", "\xA3\xF3\x64\x9F", "Łódź"},
      {"windows-1254", "\xDEi\xFEli", "Şişli"},
      {"GB18030", "\xBA\xBC\xD6\xDD", "杭州"},
      {"Shift_JIS", "\x93\x8C\x8B\x9E", "東京"},
      {"windows-1258", "Hanoi", "Hanoi"},  // Its last letter waits for an accent.
      {"Latin1", "5 \x80", "5 €"},
      {"cp1252", "\x81\x80", "\u0081€"},
      {"utf8", "\xEF\xBB\xBFZoë", "Zoë"},
      {"", "plain 😀 é", "plain 😀 é"},
      {"", "plain caf\xE9", "plain café"},
      {"", "\xE9t\xE9 \x80\n", "été €\n"},
      {"", "\xFF\xFEz\0\x3D\xD8\0\xDE"s, "z😀"},
      {"", "i\0d\0\xE9\0"s, "idé"},
      {"", "\0i\0d\0\xE9"s, "idé"},
      {"", "\0\0\xFE\xFF\0\0\0z"s, "z"},
      {"", "", ""}};
  for (const auto& [encoding, bytes, text] : cases) {
    for (size_t piece = 1; piece <= 16; ++piece) {
      EXPECT_EQ(Must(Decode(encoding, bytes, piece)), text) << encoding << " by " << piece;
    }
  }
}

TEST(EncodingTest, DropsNothing) {
  EXPECT_EQ(Must(Decode("ascii", "caf\xE9!", 9)), "caf\xFF!");
  EXPECT_ERROR(Decode("GB18030", "\xBA\xBC\xD6", 9), kInvalid, "cut short");
  EXPECT_ERROR(Decode("ascii//IGNORE", "", 9), kInvalid, "a name that iconv knows");
}

TEST(UnicodeTest, CountsCodePointsAndFoldsCase) {
  EXPECT_EQ(CountCodePoints("aé😀\xFF"), 4);
  EXPECT_EQ(FirstCodePoints("aé😀z", 3), "aé😀");
  EXPECT_TRUE(EqualsFoldingCase("ŁÓDŹ Город", "łódź гОРОД"));
  EXPECT_TRUE(EqualsFoldingCase("Cafe\u0301", "CAFÉ"));
  EXPECT_FALSE(EqualsFoldingCase("×", "÷"));
  EXPECT_FALSE(EqualsFoldingCase("é", "e"));
}

}  // namespace
}  // namespace tarn

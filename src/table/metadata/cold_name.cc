#include "table/metadata/cold_name.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "util/status.h"

namespace tarn {
namespace {

constexpr std::string_view kMark = ".xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx-xxxxxxxx";
constexpr size_t kUuidLength = 36;

size_t FindMark(std::string_view name) {
  const auto found = std::ranges::search(name, kMark, [](char given, char wanted) {
    return wanted == 'x' ? absl::ascii_isxdigit(given) : given == wanted;
  });
  return found.empty() ? std::string_view::npos : found.begin() - name.begin();
}

}  // namespace

std::string ColdNameOf(std::string_view name, std::string_view attempt, uint32_t nonce) {
  std::string cold = HotNameOf(name);
  // The extension stays last, because it picks the file's reader.
  return cold.insert(std::min(cold.rfind('.'), cold.size()), Format(".{}-{:08x}", attempt, nonce));
}

std::string HotNameOf(std::string_view name) {
  std::string hot(name);
  if (const size_t mark = FindMark(name); mark != std::string_view::npos) {
    hot.erase(mark, kMark.size());
  }
  return hot;
}

std::string_view AttemptOf(std::string_view name) {
  const size_t mark = FindMark(name);
  return mark == std::string_view::npos ? std::string_view() : name.substr(mark + 1, kUuidLength);
}

bool IsCold(const DataFileMeta& file) {
  return file.external_path && !AttemptOf(file.name).empty();
}

}  // namespace tarn

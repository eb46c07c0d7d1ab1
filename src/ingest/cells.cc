#include "ingest/cells.h"

#include <algorithm>

namespace tarn::ingest {

std::string_view Arena::Adopt(std::string text) {
  const size_t size = text.size();
  text.append(kPadding, ' ');
  return std::string_view(chunks_.emplace_back(std::move(text))).substr(0, size);
}

std::string_view Arena::Copy(std::string_view text) {
  constexpr size_t kChunkBytes = 16 << 10;
  const size_t needed = text.size() + kPadding;
  if (chunks_.empty() || chunks_.back().capacity() - chunks_.back().size() < needed) {
    chunks_.emplace_back().reserve(std::max(kChunkBytes, needed));
  }
  std::string& chunk = chunks_.back();
  chunk.append(text);
  return std::string_view(chunk).substr(chunk.size() - text.size());
}

int64_t CountOf(char wanted, std::string_view text) {
  int64_t count = 0;
  for (size_t at = text.find(wanted); at != std::string_view::npos;
       at = text.find(wanted, at + 1)) {
    ++count;
  }
  return count;
}

}  // namespace tarn::ingest

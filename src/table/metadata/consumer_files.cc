#include "table/metadata/consumer_files.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "util/text.h"

namespace tarn {

Result<ConsumerPosition> ConsumerFiles::Read(std::string name, const FileInfo& file) const {
  ARROW_ASSIGN_OR_RAISE(const std::string text, storage_.Read(file.path));
  const auto json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  const auto next = json.find("nextSnapshot");
  if (next == json.end() || !next->is_number_integer()) {
    return Corrupt("{}: not a consumer's position; reset or remove the consumer", file.path);
  }
  return ConsumerPosition{std::move(name), next->get<int64_t>(), file.modified_ms, text,
                          json.contains("tarn")};
}

Result<std::vector<ConsumerPosition>> ConsumerFiles::List() const {
  ARROW_ASSIGN_OR_RAISE(const auto files, kConsumerFiles.List(storage_, root_));
  std::vector<ConsumerPosition> consumers;
  for (const auto& [name, file] : files) {
    Result<ConsumerPosition> consumer = Read(name, file);
    if (Is(consumer.status(), ErrorKind::kNotFound)) continue;
    ARROW_ASSIGN_OR_RAISE(consumers.emplace_back(), std::move(consumer));
  }
  std::ranges::sort(consumers, {}, &ConsumerPosition::name);
  return consumers;
}

Result<ConsumerPosition> ConsumerFiles::Get(std::string_view name) const {
  ARROW_ASSIGN_OR_RAISE(const FileInfo file, Stat(name));
  return Read(std::string(name), file);
}

Result<FileInfo> ConsumerFiles::Stat(std::string_view name) const {
  ARROW_RETURN_NOT_OK(kConsumerFiles.CheckName(name));
  Result<FileInfo> file = storage_.Stat(PathOf(name));
  if (!Is(file.status(), ErrorKind::kNotFound)) return file;
  return NotFound("{} has no consumer {}", root_, Quote(name));
}

Status ConsumerFiles::Remove(std::string_view name) const {
  ARROW_ASSIGN_OR_RAISE(const FileInfo file, Stat(name));
  return storage_.Delete(file.path);
}

}  // namespace tarn

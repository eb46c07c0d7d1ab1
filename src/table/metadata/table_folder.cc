#include "table/metadata/table_folder.h"

#include <absl/strings/strip.h>

#include <algorithm>

#include "storage/path.h"
#include "util/text.h"

namespace tarn {

std::optional<std::string> FileSeries::NameOf(const FileInfo& file) const {
  std::string_view name = BaseName(file.path);
  if (file.is_directory || !absl::ConsumePrefix(&name, kind) || !absl::ConsumePrefix(&name, "-")) {
    return std::nullopt;
  }
  return std::string(name);
}

Result<std::vector<FileSeries::Member>> FileSeries::List(Storage& storage,
                                                         std::string_view root) const {
  ARROW_ASSIGN_OR_RAISE(std::vector<FileInfo> files, storage.List(Directory(root)));
  std::vector<Member> members;
  for (FileInfo& file : files) {
    if (auto name = NameOf(file)) members.push_back({*std::move(name), std::move(file)});
  }
  return members;
}

Result<std::vector<int64_t>> FileSeries::ListNumbers(Storage& storage,
                                                     std::string_view root) const {
  ARROW_ASSIGN_OR_RAISE(const std::vector<Member> members, List(storage, root));
  std::vector<int64_t> numbers;
  for (const Member& member : members) {
    if (const auto number = ParseInt(member.name)) numbers.push_back(*number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

Status FileSeries::CheckName(std::string_view name) const {
  constexpr size_t kMostBytes = 200;
  const auto is_bad = [](unsigned char c) { return c < ' ' || c == 0x7F || c == '/' || c == '\\'; };
  if (!name.empty() && name.size() <= kMostBytes && std::ranges::none_of(name, is_bad)) {
    return Status::OK();
  }
  return Invalid("{} cannot name a {}: use 1 to {} bytes, without slashes or control characters",
                 Quote(name), kind, kMostBytes);
}

std::string DropMarkerPath(std::string_view root) {
  return kSchemaFiles.Directory(root) + "/dropping";
}

std::string CopyMarkerPath(std::string_view root) {
  return kSchemaFiles.Directory(root) + "/copying";
}

Result<TableFolder> TableFolder::Examine(Storage& storage, std::string_view root) {
  ARROW_ASSIGN_OR_RAISE(const auto files, storage.List(kSchemaFiles.Directory(root)));
  TableFolder folder;
  for (const FileInfo& file : files) {
    folder.is_being_dropped |= BaseName(file.path) == BaseName(DropMarkerPath(root));
    folder.is_unfinished_copy |= BaseName(file.path) == BaseName(CopyMarkerPath(root));
    const auto id = ParseInt(kSchemaFiles.NameOf(file).value_or(""));
    if (!id || *id < 0) continue;
    folder.created_ms =
        folder.has_schema() ? std::min(folder.created_ms, file.modified_ms) : file.modified_ms;
    folder.latest_schema = std::max(folder.latest_schema, *id);
  }
  return folder;
}

}  // namespace tarn

#include "services/cold_tier.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <filesystem>

#include "storage/path.h"
#include "table/metadata/table_folder.h"
#include "util/packed.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr RecordFormat kRootNoteFormat{"tarn-cold-root", 1};
constexpr std::string_view kInfix = ".tarn-";
constexpr size_t kHashDigits = 16;
constexpr size_t kMostNameBytes = 64;

bool IsNameCharacter(char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; }

bool IsRootName(std::string_view segment) {
  const size_t dot = segment.find(kInfix);
  if (dot == std::string_view::npos) return false;
  const std::string_view hash = segment.substr(dot + kInfix.size());
  return std::ranges::all_of(segment.substr(0, dot), IsNameCharacter) &&
         hash.size() == kHashDigits && std::ranges::all_of(hash, absl::ascii_isxdigit);
}

std::string NotesOf(const std::string& table) { return table + "/tarn/offload/roots"; }

std::string WithoutLinks(const std::string& table) {
  if (!IsLocal(table)) return table;
  std::error_code error;
  const std::string real = std::filesystem::weakly_canonical(table, error);
  return error ? table : real;
}

// The last segment of the cold roots of the table at this location; empty if none is there.
Result<std::string> FolderFor(Storage& storage, const std::string& table) {
  const Result<std::string> first_schema = storage.Read(kSchemaFiles.Path(table, 0));
  if (Is(first_schema.status(), ErrorKind::kNotFound)) return "";
  ARROW_RETURN_NOT_OK(first_schema);
  const std::string location = WithoutLinks(table);
  std::string name(BaseName(location).substr(0, kMostNameBytes));
  std::ranges::replace_if(name, std::not_fn(IsNameCharacter), '_');
  return Format("{}{}{:016x}", name, kInfix, Checksum(location + '\n' + *first_schema));
}

struct RootNote {
  std::string root;
  std::string owner;  // FolderFor() the table that wrote the note.
};

std::optional<RootNote> ParseRootNote(std::string_view bytes) {
  const Result<std::string_view> body = kRootNoteFormat.Unwrap(bytes);
  if (!body.ok()) return std::nullopt;
  Unpacker in(*body);
  const RootNote note{std::string(in.Bytes()), std::string(in.Bytes())};
  return in.ok() && IsRootName(BaseName(note.root)) ? std::optional(note) : std::nullopt;
}

}  // namespace

Result<ColdTier> ColdTier::Load(Storage& storage, const std::string& table) {
  ColdTier tier;
  tier.storage_ = &storage;
  tier.table_ = table;
  ARROW_ASSIGN_OR_RAISE(tier.folder_, FolderFor(storage, table));
  ARROW_ASSIGN_OR_RAISE(const std::vector<FileInfo> files, storage.List(NotesOf(table)));
  for (const FileInfo& file : files) {
    const Result<std::string> bytes = storage.Read(file.path);
    if (Is(bytes.status(), ErrorKind::kNotFound)) continue;
    ARROW_RETURN_NOT_OK(bytes);
    const std::optional<RootNote> note = ParseRootNote(*bytes);
    if (note && note->owner == tier.folder_) tier.noted_roots_.insert(note->root);
  }
  return tier;
}

Result<std::string> ColdTier::RootUnder(std::string_view offload_path) const {
  if (folder_.empty()) return Corrupt("{}/schema/schema-0 is missing", table_);
  ARROW_ASSIGN_OR_RAISE(const std::string base,
                        At("tarn.offload.path", NormalizeLocation(offload_path)));
  if (IsLocal(base) && !offload_path.starts_with('/') && !offload_path.starts_with("file:")) {
    return Invalid("tarn.offload.path is {}, which depends on the current folder; make it absolute",
                   Quote(offload_path));
  }
  return NormalizeLocation(base + '/' + folder_);
}

Status ColdTier::Note(const std::string& root) const {
  if (noted_roots_.contains(root)) return Status::OK();
  std::string body;
  PackBytes(root, body);
  PackBytes(folder_, body);
  return storage_->Put(Format("{}/{:016x}", NotesOf(table_), Checksum(root)),
                       kRootNoteFormat.Wrap(body), Storage::Durability::kDurable);
}

bool ColdTier::IsBorrowed(std::string_view path) const {
  const Result<std::string> normal = NormalizeLocation(path);
  if (!normal.ok()) return true;
  const std::optional<std::string_view> root = ColdRootOf(*normal);
  return root && BaseName(*root) != folder_;
}

std::optional<std::string_view> ColdRootOf(std::string_view path) {
  for (; path != ParentOf(path); path = ParentOf(path)) {
    if (IsRootName(BaseName(path))) return path;
  }
  return std::nullopt;
}

}  // namespace tarn

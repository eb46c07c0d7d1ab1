#include "services/cold_tier.h"

#include <absl/strings/ascii.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "storage/path.h"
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

// Empty for a table on S3, which is the same table from every machine.
std::string HostOf(const std::string& table) {
  std::array<char, 256> name{};
  if (IsLocal(table)) gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string WithoutLinks(const std::string& table) {
  if (!IsLocal(table)) return table;
  std::error_code error;
  const std::string real = std::filesystem::weakly_canonical(table, error);
  return error ? table : real;
}

// The last segment of the cold roots of the table at this location; empty if none is there.
Result<std::string> FolderFor(Storage& storage, const std::string& table) {
  const Result<std::string> first_schema = storage.Read(table + "/schema/schema-0");
  if (Is(first_schema.status(), ErrorKind::kNotFound)) return "";
  ARROW_RETURN_NOT_OK(first_schema);
  const std::string location = WithoutLinks(table);
  std::string name(BaseName(location).substr(0, kMostNameBytes));
  std::ranges::replace_if(name, std::not_fn(IsNameCharacter), '_');
  return Format("{}{}{:016x}", name, kInfix, Checksum(location + '\n' + *first_schema));
}

struct RootNote {
  std::string root;
  std::string owner;  // FolderFor() the table, which was then at `table` on `host`.
  std::string table;
  std::string host;
};

std::optional<RootNote> ParseRootNote(std::string_view bytes) {
  const Result<std::string_view> body = kRootNoteFormat.Unwrap(bytes);
  if (!body.ok()) return std::nullopt;
  Unpacker in(*body);
  RootNote note;
  for (std::string* part : {&note.root, &note.owner, &note.table, &note.host}) *part = in.Bytes();
  return in.ok() && IsRootName(BaseName(note.root)) ? std::optional(note) : std::nullopt;
}

// Whether the table that wrote the note is known to be gone from there. If in doubt, it is not.
bool HasMovedAway(Storage& storage, const RootNote& note) {
  if (note.host != HostOf(note.table)) return false;
  const Result<std::string> folder = FolderFor(storage, note.table);
  return folder.ok() && *folder != note.owner;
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
    if (!note) continue;
    if (note->owner != tier.folder_) {
      if (!HasMovedAway(storage, *note)) continue;
      tier.inherited_roots_.insert(note->root);
    }
    tier.noted_roots_.insert(note->root);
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
  // Or a later copy of this table would take the same roots for its own.
  for (const std::string& inherited : inherited_roots_) ARROW_RETURN_NOT_OK(WriteNote(inherited));
  return noted_roots_.contains(root) ? Status::OK() : WriteNote(root);
}

Status ColdTier::WriteNote(const std::string& root) const {
  std::string body;
  PackBytes(root, body);
  PackBytes(folder_, body);
  PackBytes(WithoutLinks(table_), body);
  PackBytes(HostOf(table_), body);
  return storage_->Put(Format("{}/{:016x}", NotesOf(table_), Checksum(root)),
                       kRootNoteFormat.Wrap(body), Storage::Durability::kDurable);
}

bool ColdTier::IsBorrowed(std::string_view path) const {
  const Result<std::string> normal = NormalizeLocation(path);
  if (!normal.ok()) return true;
  const std::optional<std::string_view> root = ColdRootOf(*normal);
  return root && BaseName(*root) != folder_ && !noted_roots_.contains(std::string(*root));
}

std::optional<std::string_view> ColdRootOf(std::string_view path) {
  for (; path != ParentOf(path); path = ParentOf(path)) {
    if (IsRootName(BaseName(path))) return path;
  }
  return std::nullopt;
}

}  // namespace tarn

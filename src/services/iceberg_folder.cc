#include "services/iceberg_folder.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <arrow/io/interfaces.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "storage/path.h"
#include "util/lru.h"
#include "util/parallel.h"
#include "util/per_process.h"
#include "util/text.h"

namespace tarn::iceberg {
namespace {

// Nothing if there is no such file.
Result<std::optional<std::string>> ReadIfThere(Storage& storage, const std::string& path) {
  Result<std::string> bytes = storage.Read(path);
  if (Is(bytes.status(), ErrorKind::kNotFound)) return std::nullopt;
  ARROW_RETURN_NOT_OK(bytes);
  return *std::move(bytes);
}

Result<VersionPtr> ParseVersion(const std::string& path, int64_t number, std::string text) {
  auto version = std::make_shared<Version>(Version{number, std::move(text)});
  Result<Metadata> metadata = At(path, DecodeMetadata(version->text));
  if (Is(metadata.status(), ErrorKind::kUnsupported)) return metadata.status();
  if (metadata.ok()) version->metadata = *std::move(metadata);
  return version;
}

template <typename Item>
std::shared_ptr<const std::vector<Item>> Keep(BoundedCache<std::vector<Item>>& cache,
                                              const std::string& path, std::vector<Item> items) {
  int64_t bytes = 0;
  for (const Item& item : items) {
    bytes += static_cast<int64_t>((2 * sizeof(Item)) + item.path.size() + item.record.size());
  }
  auto kept = std::make_shared<const std::vector<Item>>(std::move(items));
  cache.Put(path, kept, bytes);
  return kept;
}

template <typename Item>
Result<std::shared_ptr<const std::vector<Item>>> ReadThrough(
    BoundedCache<std::vector<Item>>& cache, Storage& storage, const std::string& path,
    Result<std::vector<Item>> (*decode)(std::string_view)) {
  if (auto known = cache.Get(path)) return known;
  ARROW_ASSIGN_OR_RAISE(const std::string bytes, storage.Read(path));
  ARROW_ASSIGN_OR_RAISE(std::vector<Item> items, At(path, decode(bytes)));
  return Keep(cache, path, std::move(items));
}

}  // namespace

struct Folder::Shared {
  VersionPtr LastSeen() TARN_EXCLUDES(mutex) {
    const MutexLock lock(mutex);
    return last_seen;
  }

  void See(VersionPtr version) TARN_EXCLUDES(mutex) {
    const MutexLock lock(mutex);
    last_seen = std::move(version);
  }

  Mutex turn;
  Mutex mutex;
  VersionPtr last_seen TARN_GUARDED_BY(mutex);
  BoundedCache<std::vector<ManifestFile>> lists{1 << 20};
  BoundedCache<std::vector<Entry>> manifests{8 << 20};
};

std::shared_ptr<Folder::Shared> Folder::SharedBy(const std::shared_ptr<TableStore>& store) {
  struct Registry {
    Mutex mutex;
    std::map<std::weak_ptr<TableStore>, std::shared_ptr<Shared>, std::owner_less<>> stores
        TARN_GUARDED_BY(mutex);
  };
  auto& registry = PerProcess<Registry>();
  const MutexLock lock(registry.mutex);
  std::shared_ptr<Shared>& shared = registry.stores[store];
  if (!shared) {
    shared = std::make_shared<Shared>();
    std::erase_if(registry.stores, [](const auto& entry) { return entry.first.expired(); });
  }
  return shared;
}

Folder::Folder(std::shared_ptr<TableStore> store)
    : store_(std::move(store)), path_(store_->root() + "/metadata"), shared_(SharedBy(store_)) {}

std::optional<int64_t> Folder::NumberOf(std::string_view path) {
  std::string_view name = BaseName(path);
  const bool fits = absl::ConsumePrefix(&name, "v") && absl::ConsumeSuffix(&name, ".metadata.json");
  return fits ? ParseInt(name) : std::nullopt;
}

std::optional<int64_t> Folder::WrittenFor(std::string_view path) {
  const std::vector<std::string_view> parts = absl::StrSplit(BaseName(path), '-');
  if (parts.size() < 3 || !(path.ends_with(".avro") || path.ends_with(".puffin")))
    return std::nullopt;
  for (const std::string_view kind : {"list", "data", "deletes", "vectors"}) {
    if (parts[0] == kind) return ParseInt(parts[1]);
  }
  return std::nullopt;
}

bool Folder::IsShownBy(const Version& version) const {
  if (!version.metadata) return false;
  const std::string& shown = version.metadata->location;
  const std::string& own = store_->root();
  std::error_code absent;
  return shown == own ||
         (IsLocal(shown) && IsLocal(own) && std::filesystem::equivalent(shown, own, absent));
}

Mutex& Folder::turn() const { return shared_->turn; }

Result<VersionPtr> Folder::ReadVersion(int64_t number) const {
  ARROW_ASSIGN_OR_RAISE(auto text, ReadIfThere(store_->storage(), VersionPath(number)));
  return ParseVersion(VersionPath(number), number, std::move(text).value_or(""));
}

Result<VersionPtr> Folder::HighestVersion() const {
  ARROW_ASSIGN_OR_RAISE(const std::vector<FileInfo> files, store_->storage().List(path_));
  int64_t highest = 0;
  for (const FileInfo& file : files) highest = std::max(highest, NumberOf(file.path).value_or(0));
  if (highest > 0) ARROW_RETURN_NOT_OK(ReadVersion(highest));  // It may be another program's.
  return std::make_shared<const Version>(Version{highest});
}

Result<Head> Folder::ReadHead() const {
  Storage& storage = store_->storage();
  Head head{.version = shared_->LastSeen()};
  std::optional<std::string> text;  // The folder may have been deleted and made again.
  ARROW_RETURN_NOT_OK(RunTogether(
      *store_->requests(), [&] { return ReadIfThere(storage, HintPath()).Value(&head.hint); },
      [&] {
        if (!head.version) return Status::OK();
        return ReadIfThere(storage, VersionPath(head.version->number)).Value(&text);
      }));
  const int64_t number = ParseInt(absl::StripAsciiWhitespace(head.hint.value_or(""))).value_or(0);
  if (number <= 0) {
    ARROW_ASSIGN_OR_RAISE(head.version, HighestVersion());
  } else if (!head.version || head.version->number != number || head.version->text != text) {
    ARROW_ASSIGN_OR_RAISE(head.version, ReadVersion(number));
    shared_->See(head.version);
    if (head.version->text.empty()) {  // It may have been replaced, and expired, since the hint.
      ARROW_ASSIGN_OR_RAISE(const auto hint, ReadIfThere(storage, HintPath()));
      if (hint != head.hint) return ReadHead();
    }
  }
  return head;
}

Result<bool> Folder::RaiseHint(const Head& head, int64_t number) const {
  Storage& storage = store_->storage();
  const std::string hint = std::to_string(number);
  const Status status = head.hint ? storage.Replace(HintPath(), *head.hint, hint)
                                  : storage.PutIfAbsent(HintPath(), hint);
  const ErrorKind kind = KindOf(status);
  if (kind == ErrorKind::kConflict || kind == ErrorKind::kAlreadyExists ||
      kind == ErrorKind::kNotFound) {
    return false;
  }
  ARROW_RETURN_NOT_OK(status);
  return true;
}

Result<Folder::Outcome> Folder::Publish(const Head& head, const VersionPtr& next) const {
  const std::string path = VersionPath(next->number);
  const Status created = store_->storage().PutIfAbsent(path, next->text);
  bool is_ours = created.ok();
  if (!is_ours) {
    if (!Is(created, ErrorKind::kAlreadyExists)) return created;
    ARROW_ASSIGN_OR_RAISE(const auto stored, ReadIfThere(store_->storage(), path));
    if (!stored) return Outcome::kPassed;
    is_ours = *stored == next->text;  // The request was sent twice.
  }
  ARROW_ASSIGN_OR_RAISE(const bool raised, RaiseHint(head, next->number));
  if (!is_ours && !raised) {
    // Unless the hint has yet to pass the name, ours may have had it first and been deleted since.
    ARROW_ASSIGN_OR_RAISE(const auto hint, ReadIfThere(store_->storage(), HintPath()));
    if (hint != head.hint && hint != std::to_string(next->number)) return Outcome::kPassed;
  }
  if (!is_ours) return Outcome::kLost;
  if (!raised) return Outcome::kPassed;
  shared_->See(next);
  return Outcome::kPublished;
}

Result<std::shared_ptr<const std::vector<ManifestFile>>> Folder::ReadList(
    const std::string& path) const {
  return ReadThrough(shared_->lists, store_->storage(), path, DecodeList);
}

Result<std::shared_ptr<const std::vector<Entry>>> Folder::ReadManifest(
    const std::string& path) const {
  return ReadThrough(shared_->manifests, store_->storage(), path, DecodeEntries);
}

void Folder::Remember(const std::string& path, std::vector<ManifestFile> list) const {
  Keep(shared_->lists, path, std::move(list));
}

void Folder::Remember(const std::string& path, std::vector<Entry> entries) const {
  Keep(shared_->manifests, path, std::move(entries));
}

Draft::Draft(const Folder& folder, const Version& before)
    : folder_(folder),
      version_(before.number + 1),
      location_(before.metadata && folder.IsShownBy(before) ? before.metadata->location
                                                            : folder.store().root()) {}

std::string Draft::AsShown(std::string path) const {
  const std::string& root = folder_.store().root();
  if (IsWithin(path, root)) path.replace(0, root.size(), location_);
  return path;
}

std::string Draft::NewPath(std::string_view kind, std::string_view ending) const {
  const uint64_t random = folder_.store().runtime().random->Next();
  return AsShown(folder_.PathOf(Format("{}-{}-{:016x}{}", kind, version_, random, ending)));
}

Status Draft::Write(const std::string& path, std::string_view bytes) {
  {
    const MutexLock lock(mutex_);
    written_.push_back(path);
  }
  ARROW_ASSIGN_OR_RAISE(const auto sink, folder_.store().storage().Create(path));
  ARROW_RETURN_NOT_OK(sink->Write(bytes));
  return sink->Close();
}

Status Draft::Sync() {
  const MutexLock lock(mutex_);
  return written_.empty() ? Status::OK() : folder_.store().storage().Sync(written_);
}

void Draft::Discard() {
  const MutexLock lock(mutex_);
  if (!written_.empty())
    std::ignore = folder_.store().storage().DeleteMany(std::exchange(written_, {}));
}

}  // namespace tarn::iceberg

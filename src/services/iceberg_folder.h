// The folder metadata/ of a table with `tarn.iceberg`, and how a version of it is published.
//
//  1. The current version is the one that version-hint.text names. The hint is only ever replaced
//     by a higher one, on the condition that it is still what its writer read.
//  2. Version N + 1 is made from version N, and is created only if its name is free. Whoever finds
//     the name taken while the hint is still N raises the hint to it, so a crash blocks nobody.
//  3. Names are freed only below the hint. A publisher that slept may create such a name again, but
//     by rule 1 that file never becomes current.
//  4. Every other file has in its name the version that it was written for. So once that version
//     is decided, a file that it does not use will never be used, and needs no grace period.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "format/iceberg_manifest.h"
#include "format/iceberg_metadata.h"
#include "table/metadata/store.h"

namespace tarn::iceberg {

struct Version {
  int64_t number = 0;
  std::string text;
  std::optional<Metadata> metadata;  ///< Absent if the file is damaged or missing.
};
using VersionPtr = std::shared_ptr<const Version>;

/// What a new version follows.
struct Head {
  std::optional<std::string> hint;  ///< The file's contents, if it is there.
  /// Without a valid hint it has the highest number in use, and no metadata. Never null.
  VersionPtr version;
};

/// Thread-safe, and cheap to make. The objects for one TableStore share their caches.
class Folder {
 public:
  explicit Folder(std::shared_ptr<TableStore> store);

  TableStore& store() const { return *store_; }
  const std::string& path() const { return path_; }
  std::string PathOf(std::string_view name) const { return Format("{}/{}", path_, name); }
  std::string HintPath() const { return PathOf("version-hint.text"); }
  std::string VersionPath(int64_t number) const {
    return Format("{}/v{}.metadata.json", path_, number);
  }

  /// The number of a version's own file.
  static std::optional<int64_t> NumberOf(std::string_view path);
  /// The version that one of the other files was written for. Nothing for a file that is not
  /// Tarn's.
  static std::optional<int64_t> WrittenFor(std::string_view path);

  /// Whether `version` describes this table, and not one that it was copied or moved from. It may
  /// reach the table by another path, as through a link.
  bool IsShownBy(const Version& version) const;

  /// Keeps this handle's publishers from racing each other. Safety does not rest on it.
  Mutex& turn() const;

  /// kUnsupported if the metadata is another program's.
  Result<Head> ReadHead() const;
  Result<VersionPtr> ReadVersion(int64_t number) const;

  enum class Outcome : uint8_t {
    kPublished,
    kLost,    ///< Its files will never be used.
    kPassed,  ///< Later versions exist, which may have been made from it.
  };
  /// `next` follows `head`, and its files are durable. After an error it may yet become current.
  Result<Outcome> Publish(const Head& head, const VersionPtr& next) const;

  Result<std::shared_ptr<const std::vector<ManifestFile>>> ReadList(const std::string& path) const;
  Result<std::shared_ptr<const std::vector<Entry>>> ReadManifest(const std::string& path) const;

  // For files just written.
  void Remember(const std::string& path, std::vector<ManifestFile> list) const;
  void Remember(const std::string& path, std::vector<Entry> entries) const;

 private:
  struct Shared;

  static std::shared_ptr<Shared> SharedBy(const std::shared_ptr<TableStore>& store);
  Result<VersionPtr> HighestVersion() const;
  Result<bool> RaiseHint(const Head& head, int64_t number) const;

  std::shared_ptr<TableStore> store_;
  std::string path_;
  std::shared_ptr<Shared> shared_;
};

/// The files of a version that is being made.
class Draft {
 public:
  /// Follows `before`, and keeps its path to the table if that still leads here.
  Draft(const Folder& folder, const Version& before);

  const Folder& folder() const { return folder_; }
  const std::string& location() const { return location_; }

  /// A path of this handle's as the metadata spells it.
  std::string AsShown(std::string path) const;

  /// A fresh name of the form `KIND-VERSION-RANDOM`, followed by `ending`. Thread-safe.
  std::string NewPath(std::string_view kind, std::string_view ending) const;
  /// Thread-safe.
  Status Write(const std::string& path, std::string_view bytes) TARN_EXCLUDES(mutex_);

  Status Sync() TARN_EXCLUDES(mutex_);
  /// For a version that will never be published. What it misses goes with the orphans.
  void Discard() TARN_EXCLUDES(mutex_);

 private:
  const Folder& folder_;
  const int64_t version_;
  const std::string location_;
  Mutex mutex_;
  std::vector<std::string> written_ TARN_GUARDED_BY(mutex_);
};

}  // namespace tarn::iceberg

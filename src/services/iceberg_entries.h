// Changing some of a snapshot's entries at a cost that ignores the others.
//
// Iceberg's manifests cannot cancel each other's entries, so one that loses an entry is written
// again. Tarn's therefore each hold one range of keys, and about the square root of all entries:
// that keeps both the manifest and the list small.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "services/iceberg_folder.h"

namespace tarn::iceberg {

/// The data files of a snapshot, or its deletion vectors, as a map by key. For one thread.
class EntryMap {
 public:
  /// Those manifests of `list` that have this content.
  EntryMap(Draft& draft, Content content, std::span<const ManifestFile> list);

  /// Reads, side by side, the manifests that may hold a key with one of these prefixes. The calls
  /// below take only such keys.
  Status Load(std::span<const std::string> prefixes);

  /// In order. They are valid until they are removed.
  std::vector<const Entry*> StartingWith(const std::string& prefix) const;
  const Entry* Find(const std::string& key) const;
  void Add(Entry entry);
  void Remove(const std::string& key);

  bool has_changed() const { return has_changed_; }

  /// Writes the manifests that changed, and ends the map. Adds all manifests to `list`, and the
  /// paths of those that were replaced to `retired`.
  Status Write(const ManifestEncoder& encoder, std::vector<ManifestFile>& list,
               std::vector<std::string>& retired);

 private:
  // From its manifest's first key up to the next one's.
  struct Range {
    ManifestFile manifest;  // Without a path while there is none at all.
    bool is_loaded = false;
    bool has_changed = false;
    std::map<std::string, Entry> entries;
  };

  size_t RangeOf(std::string_view key) const;
  size_t EndOfPrefix(std::string_view prefix) const;
  Status LoadRange(Range& range) const;
  Status JoinSmallRanges(int64_t most_entries);
  Status WriteRun(const ManifestEncoder& encoder, std::vector<Entry> entries, int64_t most_entries,
                  std::vector<ManifestFile>& list) const;

  Draft& draft_;
  const Content content_;
  std::vector<Range> ranges_;  // Never empty.
  int64_t size_ = 0;
  bool has_changed_ = false;
};

}  // namespace tarn::iceberg

// The files snapshot/snapshot-N, and tags, which are copies of them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "util/status.h"

namespace tarn {

enum class CommitKind : uint8_t { kAppend, kCompact, kOverwrite, kAnalyze };

/// "APPEND" and so on.
std::string_view NameOf(CommitKind kind);

/// A file under manifest/.
struct ManifestListRef {
  std::string name;
  int64_t size = -1;  ///< -1 if unknown.
};

struct Snapshot {
  int64_t id = 0;
  int64_t schema_id = 0;
  ManifestListRef base;
  /// Its name identifies the commit even after a rollback has reused the id.
  ManifestListRef delta;
  std::optional<ManifestListRef> changelog;
  std::optional<std::string> index_manifest;
  std::string commit_user;
  int64_t commit_identifier = 0;
  CommitKind kind = CommitKind::kAppend;
  int64_t time_ms = 0;
  int64_t total_records = 0;
  int64_t delta_records = 0;
  std::optional<int64_t> changelog_records;
  std::optional<int64_t> watermark;
  std::optional<std::string> statistics;
  std::optional<int64_t> next_row_id;
  std::map<std::string, std::string> properties;
  /// What a commit through a REST catalog names as its base. Older writers give none.
  std::optional<std::string> uuid;
  /// The members that Tarn has no use for, as a JSON object; empty if there are none. Those that
  /// only a tag has are not read.
  std::string other_members;
};

/// Null stands for a table before its first commit.
using SnapshotPtr = std::shared_ptr<const Snapshot>;

inline int64_t IdOf(const SnapshotPtr& snapshot) { return snapshot ? snapshot->id : 0; }

/// Marks a rollback that has put files back into lower levels, in its base and not in its delta.
inline constexpr const char* kChangesBaseProperty = "tarn.changes-base";

/// Other engines too can swap a snapshot's base for different files, and name none of them in the
/// delta.
inline bool MayHideChanges(const Snapshot& snapshot, int64_t records_before, bool delta_is_empty) {
  return snapshot.kind == CommitKind::kOverwrite &&
         (delta_is_empty || snapshot.properties.contains(kChangesBaseProperty) ||
          records_before + snapshot.delta_records != snapshot.total_records);
}

Result<Snapshot> ParseSnapshot(std::string_view json);
std::string ToJson(const Snapshot& snapshot);

}  // namespace tarn

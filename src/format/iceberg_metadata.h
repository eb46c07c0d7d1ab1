// The files metadata/vN.metadata.json, as Tarn writes them.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "format/schema.h"

namespace tarn::iceberg {

/// One of the table's snapshots. Iceberg knows it by the same id, which is also its sequence
/// number.
struct ListedSnapshot {
  int64_t id = 0;
  int64_t time_ms = 0;
  int64_t schema_id = 0;
  std::string commit;  ///< Tells it from another commit that has had this id.
  std::string list;    ///< The path of its manifest list, which its neighbours may share.
  std::string json;    ///< All of the above, and the rest.
};

struct SnapshotSummary {
  std::string_view operation;
  int64_t parent_id = 0;  ///< 0 for none.
  int64_t first_row_id = 0;
  int64_t added_rows = 0;
  int64_t data_files = 0;
  int64_t stored_rows = 0;
  int64_t vectors = 0;
  int64_t deleted_rows = 0;
};

/// The `json` of a snapshot that has the other members.
std::string SnapshotJson(const ListedSnapshot& snapshot, const SnapshotSummary& summary);

/// A file under metadata/ that the snapshots from `snapshot` on no longer use.
struct RetiredFile {
  int64_t snapshot = 0;
  std::string name;
};

struct Metadata {
  std::string uuid;
  std::string location;
  int64_t updated_ms = 0;
  int64_t schema_id = 0;
  int64_t last_sequence = 0;
  int64_t next_row_id = 0;
  /// Every snapshot from the first to the current one, without a gap. Empty before the first
  /// commit.
  std::vector<ListedSnapshot> recent;
  std::vector<ListedSnapshot> older;  ///< Those before them that have a tag, by id.
  std::map<std::string, int64_t> tags;

  // Tarn's own, among the properties.
  int64_t rebuilt_at = 0;            ///< The last version that took nothing from the one before it.
  std::string parent;                ///< The checksum of the version before this one.
  std::vector<RetiredFile> retired;  ///< By this version.

  int64_t current_id() const { return recent.empty() ? 0 : recent.back().id; }
};

/// `schemas` are all up to the current one, by id.
std::string EncodeMetadata(const Metadata& metadata, std::span<const TableSchema* const> schemas);

/// kCorrupt for damage, and kUnsupported for another program's metadata.
Result<Metadata> DecodeMetadata(std::string_view text);

}  // namespace tarn::iceberg

// The names of the files in a table's folder, and how to tell that a folder holds a table.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tarn/storage.h"
#include "util/status.h"

namespace tarn {

/// A kind of file that has a folder of its own, such as snapshot/snapshot-7. `root` is a table's
/// folder or a branch's.
struct FileSeries {
  std::string_view kind;

  struct Member {
    std::string name;  ///< What follows the kind and the hyphen.
    FileInfo file;
  };

  std::string Directory(std::string_view root) const { return Format("{}/{}", root, kind); }
  std::string Path(std::string_view root, const auto& name) const {
    return Format("{0}/{1}/{1}-{2}", root, kind, name);
  }

  /// Nothing unless the file is named as one of the series.
  std::optional<std::string> NameOf(const FileInfo& file) const;

  Result<std::vector<Member>> List(Storage& storage, std::string_view root) const;

  /// The names that are numbers, rising.
  Result<std::vector<int64_t>> ListNumbers(Storage& storage, std::string_view root) const;

  /// kInvalid unless a user may give a member this name.
  Status CheckName(std::string_view name) const;
};

inline constexpr FileSeries kSchemaFiles{"schema"};
inline constexpr FileSeries kSnapshotFiles{"snapshot"};
inline constexpr FileSeries kTagFiles{"tag"};
inline constexpr FileSeries kConsumerFiles{"consumer"};
inline constexpr FileSeries kChangelogFiles{"changelog"};
inline constexpr FileSeries kBranchFolders{"branch"};

/// The file that is there from the start of a drop to its end.
std::string DropMarkerPath(std::string_view root);

/// The file that is there from the start of a copy to its end, in the new table.
std::string CopyMarkerPath(std::string_view root);

/// What a listing of the schema folder says.
struct TableFolder {
  static Result<TableFolder> Examine(Storage& storage, std::string_view root);

  int64_t latest_schema = -1;
  int64_t created_ms = 0;  ///< It tells the table from a later one in the same place.
  bool is_being_dropped = false;
  bool is_unfinished_copy = false;

  bool has_schema() const { return latest_schema >= 0; }
  /// Also one that is damaged, partly copied or partly dropped.
  bool holds_table() const { return has_schema() || is_being_dropped || is_unfinished_copy; }
};

}  // namespace tarn

// Writes whose files one process makes and another commits.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "table/write/table_writer.h"

namespace tarn {

/// A result of Writer::Prepare(), with the snapshot and the schema that its writer saw.
struct PreparedWrite {
  static Result<PreparedWrite> Parse(std::string_view bytes);
  /// As opaque bytes. It syncs the files first.
  Result<std::string> Seal(const TableView& view) const;

  int64_t snapshot = 0;
  int64_t schema_id = 0;
  Changes changes;
};

/// Commits sealed writes as one snapshot, at most once. Where others have written to a bucket
/// since, that bucket's files are copied with higher sequence numbers, so that these rows win.
Result<Written> CommitPrepared(const TableView& view, std::span<const std::string> prepared);

}  // namespace tarn

// Opening a table's branches, which Paimon names TABLE$branch_NAME.
//
// A branch has its own snapshots, schemas, tags and consumers, in TABLE/branch/branch-NAME. Its
// manifests and data lie among the table's. Tarn only reads it: were it to clean a branch as it
// cleans a table, it would delete the files of the others.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "table/metadata/store.h"

namespace tarn {

struct BranchName {
  /// Nothing unless the last part of the name or path has the form TABLE$branch_NAME.
  static std::optional<BranchName> Parse(std::string_view name);

  std::string table;
  std::string branch;
};

/// The branch that a path names, in that form or as its folder. Nothing if no table is where the
/// branch's would be, or if a table has that very name.
Result<std::optional<BranchName>> BranchAt(Storage& storage, const std::string& path);

/// A branch of the table at `table`, which may not exist. The branch `main` is the table itself.
TableLocation LocateBranch(TableLocation table, const std::string& branch);

/// BranchIsReadOnly() if the path names a branch.
Status CheckIsNoBranch(Storage& storage, const std::string& path);

}  // namespace tarn

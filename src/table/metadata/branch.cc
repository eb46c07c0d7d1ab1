#include "table/metadata/branch.h"

#include <absl/strings/strip.h>

#include <algorithm>

#include "storage/path.h"
#include "table/metadata/file_history.h"

namespace tarn {
namespace {

constexpr std::string_view kBranchMark = "$branch_";

class BranchHistory final : public FileHistory {
 public:
  BranchHistory(std::string table_root, std::string branch, Runtime runtime)
      : FileHistory(kBranchFolders.Path(table_root, branch), std::move(runtime)),
        table_root_(std::move(table_root)),
        branch_(std::move(branch)) {}

  const std::string& table_root() const override { return table_root_; }
  std::string branch() const override { return branch_; }

  Result<bool> Publish(const Snapshot& /*snapshot*/) const override { return Refusal(); }
  Status Expire(std::span<const SnapshotPtr> /*snapshots*/) const override { return Refusal(); }
  Status DeleteExpiredFiles() const override { return Refusal(); }
  Result<bool> AddSchema(int64_t /*id*/, std::string_view /*json*/) const override {
    return Refusal();
  }
  Status AddTag(std::string_view /*name*/, const Snapshot& /*snapshot*/) const override {
    return Refusal();
  }
  Result<SnapshotPtr> RemoveTag(std::string_view /*name*/) const override { return Refusal(); }

 private:
  Status Refusal() const { return BranchIsReadOnly(branch_); }

  const std::string table_root_;
  const std::string branch_;
};

Result<bool> HoldsTable(Storage& storage, std::string_view path) {
  return TableFolder::Examine(storage, path).Map(std::mem_fn(&TableFolder::holds_table));
}

}  // namespace

std::optional<BranchName> BranchName::Parse(std::string_view name) {
  const size_t last_part = name.rfind('/') + 1;
  const size_t mark = name.find(kBranchMark, last_part + 1);
  if (mark == std::string_view::npos || mark + kBranchMark.size() == name.size()) {
    return std::nullopt;
  }
  return BranchName{std::string(name.substr(0, mark)),
                    std::string(name.substr(mark + kBranchMark.size()))};
}

Result<std::optional<BranchName>> BranchAt(Storage& storage, const std::string& path) {
  std::optional<BranchName> name = BranchName::Parse(path);
  if (name) {
    ARROW_ASSIGN_OR_RAISE(const bool is_plain, HoldsTable(storage, path));
    if (is_plain) return std::nullopt;
  } else {
    std::string_view branch = BaseName(path);
    if (!absl::ConsumePrefix(&branch, "branch-") ||
        BaseName(ParentOf(path)) != kBranchFolders.kind) {
      return std::nullopt;
    }
    name = BranchName{std::string(ParentOf(ParentOf(path))), std::string(branch)};
  }
  ARROW_ASSIGN_OR_RAISE(const bool has_table, HoldsTable(storage, name->table));
  return has_table ? name : std::nullopt;
}

TableLocation LocateBranch(TableLocation table, const std::string& branch) {
  if (branch == "main") return table;
  std::string address = table.address.empty() ? table.root() : table.address;
  const size_t query = table.address.find('?');  // A catalog's address may end in one.
  address.insert(std::min(query, address.size()), Format("{}{}", kBranchMark, branch));
  return {std::make_shared<BranchHistory>(table.root(), branch, table.runtime), table.runtime,
          std::move(address)};
}

Status CheckIsNoBranch(Storage& storage, const std::string& path) {
  ARROW_ASSIGN_OR_RAISE(const std::optional<BranchName> name, BranchAt(storage, path));
  return name ? BranchIsReadOnly(name->branch) : Status::OK();
}

}  // namespace tarn

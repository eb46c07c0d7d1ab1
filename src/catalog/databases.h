// A warehouse's folders as other engines name them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "catalog/folder_catalog.h"

namespace tarn {

/// The table `DB.NAME` is the folder `DB.db/NAME`. The database `default` always exists, and also
/// has the tables that lie directly under the warehouse. Thread-safe; every call asks storage. A
/// name that could not be one folder's is kInvalid.
class Databases {
 public:
  static constexpr std::string_view kDefault = "default";

  /// `root` is a normal location.
  explicit Databases(std::string root, const Runtime& runtime = {})
      : runtime_(WithDefaults(runtime)), tables_(std::move(root), runtime_) {}

  /// It takes the names that FolderOf() gives.
  const FolderCatalog& tables() const { return tables_; }

  Result<std::vector<std::string>> List() const;  ///< Sorted.
  Result<std::string> PathOf(std::string_view database) const;

  /// Nothing if there is no such database.
  Result<std::optional<OptionMap>> OptionsOf(std::string_view database) const;

  /// kAlreadyExists if there is one.
  Status Create(std::string_view database, const OptionMap& options) const;

  /// Calls `change` with the options, and again if another process changes them meanwhile.
  Status Alter(std::string_view database, const std::function<void(OptionMap&)>& change) const;

  /// Drops its tables too.
  Status Drop(std::string_view database) const;

  /// The names that its tables may have, sorted. Whether each is a table takes a request of its
  /// own.
  Result<std::vector<std::string>> Candidates(std::string_view database) const;

  /// The folder under the warehouse where this table is, or else where it would be created.
  Result<std::string> FolderOf(std::string_view database, std::string_view table) const;

 private:
  Result<std::vector<std::string>> FoldersIn(const std::string& path) const;
  Result<bool> IsTable(const std::string& folder) const;

  const Runtime runtime_;
  const FolderCatalog tables_;
};

}  // namespace tarn

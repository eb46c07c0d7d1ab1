// The tables under one folder.
#pragma once

#include "catalog/catalog.h"

namespace tarn {

/// A name is a table's path under the root, or `DB.NAME` for `DB.db/NAME`. No name leads out of the
/// root, by dots or by a link.
class FolderCatalog final : public Catalog {
 public:
  /// `root` is a normal location.
  explicit FolderCatalog(std::string root, const Runtime& runtime = {})
      : root_(std::move(root)), runtime_(WithDefaults(runtime)) {}

  /// Fails unless the root can be listed and is no table. A local one is created if `create` is
  /// set.
  Status Prepare(bool create) const;

  const std::string& uri() const override { return root_; }
  Result<std::vector<std::string>> List() const override;
  Result<std::optional<CatalogEntry>> Find(std::string_view name) const override;
  Result<CatalogEntry> Create(std::string_view name,
                              const TableDefinition& definition) const override;
  Result<CatalogEntry> CreatePhysical(std::string_view name) const override;
  Status Drop(std::string_view name) const override;
  Status Rename(std::string_view name, std::string_view new_name) const override;

  /// List() in fewer requests, and at the caller's pace. `is_table` is asked about each folder
  /// first, and one that it vouches for is not examined. Its error ends the listing.
  using TableTest = std::function<Result<bool>(const std::string& name)>;
  Result<std::vector<std::string>> List(const TableTest& is_table) const;

  /// Create() for a schema that another engine has defined.
  Status CreateWithSchema(std::string_view name, const TableSchema& schema) const;

  /// The folder under the root in which a new table of this name is made.
  static std::string FolderForNew(std::string_view name);

  /// The whole path of a folder under the root.
  Result<std::string> PathOf(std::string_view folder) const;

 private:
  Result<std::string> PathForNew(std::string_view name) const;
  Result<bool> HasTable(std::string_view path) const;
  Result<std::optional<CatalogEntry>> FindFolder(std::string_view folder) const;
  Result<CatalogEntry> Get(std::string_view name) const;
  Status Search(const std::string& folder, int depth, std::vector<std::string>& names,
                const TableTest& is_known = {}) const;

  const std::string root_;
  const Runtime runtime_;
};

}  // namespace tarn

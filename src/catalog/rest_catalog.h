// The tables of a Paimon REST catalog.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "catalog/catalog.h"

namespace tarn {

class RestClient;

/// Whether it starts with http:// or https://.
bool IsCatalogAddress(std::string_view address);

/// Refuses such an address if it has more than a table's may. That could be a secret, so the
/// message does not repeat it.
Status CheckCatalogAddress(std::string_view address);

/// A name is `DB.NAME`, or a bare `NAME` in the database `default`.
class RestCatalog final : public Catalog {
 public:
  /// `address` is the catalog's URI, with `?warehouse=NAME` if it needs that.
  static Result<std::shared_ptr<RestCatalog>> Connect(std::string_view address,
                                                      const Runtime& runtime);

  struct NamedTable {
    std::shared_ptr<RestCatalog> catalog;
    std::string name;
  };
  /// The same for a table's address, which has `/NAME` after the URI.
  static Result<NamedTable> ConnectForTable(std::string_view address, const Runtime& runtime);

  const std::string& uri() const override;
  Result<std::vector<std::string>> List() const override;
  Result<std::optional<CatalogEntry>> Find(std::string_view name) const override;
  /// It creates the database too, if need be.
  Result<CatalogEntry> Create(std::string_view name,
                              const TableDefinition& definition) const override;
  Result<CatalogEntry> CreatePhysical(std::string_view name) const override;
  Status Drop(std::string_view name) const override;
  Status Rename(std::string_view name, std::string_view new_name) const override;

  /// Find(), but kNotFound if there is none.
  Result<CatalogEntry> Get(std::string_view name) const;

  /// What OpenTable() takes for the table with this name.
  std::string AddressOf(std::string_view name) const {
    return Format("{}/{}{}", uri(), name, query_);
  }

 private:
  RestCatalog() = default;

  Result<std::vector<std::string>> ListNames(const std::string& path, const char* member) const;

  std::shared_ptr<const RestClient> client_;
  Runtime runtime_;
  std::string query_;  // Empty, or `?warehouse=NAME`.
  OptionMap settings_;
  std::string base_;  // What the path of each request starts with.
};

}  // namespace tarn

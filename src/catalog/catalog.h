// Names into tables.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "table/metadata/store.h"
#include "tarn/table.h"

namespace tarn {

struct CatalogEntry {
  std::string name;        ///< As List() gives it; a table may answer to other names too.
  std::string id;          ///< It tells the table from a later one of the same name.
  TableLocation location;  ///< For OpenTableAt().
};

/// The plain and physical tables of one warehouse. Thread-safe. It keeps no table open, and every
/// call asks afresh. A name that no table could have is kInvalid.
class Catalog {
 public:
  virtual ~Catalog() = default;

  /// The warehouse, for messages.
  virtual const std::string& uri() const = 0;

  /// Sorted.
  virtual Result<std::vector<std::string>> List() const = 0;

  /// Nothing if no table has this name.
  virtual Result<std::optional<CatalogEntry>> Find(std::string_view name) const = 0;

  /// kAlreadyExists if a table has this name.
  virtual Result<CatalogEntry> Create(std::string_view name,
                                      const TableDefinition& definition) const = 0;

  /// A table that holds logical tables. If there is one with this name, that is the result.
  virtual Result<CatalogEntry> CreatePhysical(std::string_view name) const = 0;

  /// Deletes the table and its files.
  virtual Status Drop(std::string_view name) const = 0;

  /// Gives the table another name in one step. kAlreadyExists if a table has that name, and
  /// kUnsupported, with the remedy, where it cannot be done safely.
  virtual Status Rename(std::string_view name, std::string_view new_name) const = 0;
};

}  // namespace tarn

// The warehouse's databases as one client may see and change them: what every REST catalog uses.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "catalog/databases.h"
#include "server/access.h"

namespace tarn::server {

/// The calls of Databases, each after its grant check. Listings have only what was granted. For one
/// request.
class GrantedDatabases {
 public:
  /// `right` is what the request does to the tables that it names.
  GrantedDatabases(const Databases& all, const Caller& caller, Right right)
      : all_(all), caller_(caller), right_(right) {}

  /// It checks nothing, so give it only the names that FolderOf() gave.
  const FolderCatalog& tables() const { return all_.tables(); }

  Result<std::string> FolderOf(std::string_view database, std::string_view table) const;
  Result<std::vector<std::string>> List() const;
  Result<std::vector<std::string>> Candidates(std::string_view database) const;
  Result<std::string> PathOf(std::string_view database) const;
  Result<std::optional<OptionMap>> OptionsOf(std::string_view database) const;

  Status Create(std::string_view database, const OptionMap& options) const;
  Status Alter(std::string_view database, const std::function<void(OptionMap&)>& change) const;
  Status Drop(std::string_view database) const;

 private:
  const Databases& all_;
  const Caller& caller_;
  const Right right_;
};

}  // namespace tarn::server

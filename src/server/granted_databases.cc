#include "server/granted_databases.h"

namespace tarn::server {

Result<std::string> GrantedDatabases::FolderOf(std::string_view database,
                                               std::string_view table) const {
  // Before storage is asked, so that a refusal does not tell whether there is such a table.
  const bool may_be_at_top = database == Databases::kDefault && caller_.May(right_, table);
  if (!may_be_at_top) {
    ARROW_RETURN_NOT_OK(caller_.Check(right_, Format("{}.db/{}", database, table)));
  }
  ARROW_ASSIGN_OR_RAISE(std::string folder, all_.FolderOf(database, table));
  ARROW_RETURN_NOT_OK(caller_.Check(right_, folder));
  return folder;
}

Result<std::vector<std::string>> GrantedDatabases::List() const {
  caller_.NeedsNoGrant();
  ARROW_ASSIGN_OR_RAISE(const std::vector<std::string> all, all_.List());
  std::vector<std::string> shown;
  for (const std::string& database : all) {
    if (!caller_.CheckDatabase(Right::kDescribe, database).ok()) continue;
    // A pattern such as `*.orders` could cover a table of any database, and does not show them all.
    if (database != Databases::kDefault && !caller_.HasGrantNaming(database)) {
      ARROW_ASSIGN_OR_RAISE(const std::vector<std::string> tables, Candidates(database));
      if (tables.empty()) continue;
    }
    shown.push_back(database);
  }
  return shown;
}

Result<std::vector<std::string>> GrantedDatabases::Candidates(std::string_view database) const {
  ARROW_RETURN_NOT_OK(caller_.CheckDatabase(Right::kDescribe, database));
  ARROW_ASSIGN_OR_RAISE(std::vector<std::string> names, all_.Candidates(database));
  if (caller_.MayAll(right_)) return names;
  std::erase_if(names, [&](const std::string& name) {
    return RefusalOf(FolderOf(database, name).status()).has_value();
  });
  return names;
}

Result<std::string> GrantedDatabases::PathOf(std::string_view database) const {
  ARROW_RETURN_NOT_OK(caller_.CheckDatabase(Right::kDescribe, database));
  return all_.PathOf(database);
}

Result<std::optional<OptionMap>> GrantedDatabases::OptionsOf(std::string_view database) const {
  ARROW_RETURN_NOT_OK(caller_.CheckDatabase(Right::kDescribe, database));
  return all_.OptionsOf(database);
}

Status GrantedDatabases::Create(std::string_view database, const OptionMap& options) const {
  ARROW_RETURN_NOT_OK(caller_.CheckDatabase(Right::kWrite, database));
  return all_.Create(database, options);
}

Status GrantedDatabases::Alter(std::string_view database,
                               const std::function<void(OptionMap&)>& change) const {
  ARROW_RETURN_NOT_OK(caller_.CheckDatabase(Right::kWrite, database));
  return all_.Alter(database, change);
}

Status GrantedDatabases::Drop(std::string_view database) const {
  ARROW_RETURN_NOT_OK(caller_.CheckDatabase(Right::kWrite, database));
  return all_.Drop(database);
}

}  // namespace tarn::server

#include "catalog/databases.h"

#include <absl/strings/strip.h>

#include <algorithm>
#include <set>

#include "format/json.h"
#include "storage/path.h"
#include "tarn/logical.h"
#include "util/text.h"

namespace tarn {
namespace {

// It holds the options, and stands for an empty database where storage has no folders.
std::string DatabaseFileIn(const std::string& path) { return path + "/.database.json"; }

std::string DatabaseJson(const OptionMap& options) { return PrintJson({{"options", options}}); }

Result<OptionMap> ParseDatabaseJson(std::string_view text) {
  ARROW_ASSIGN_OR_RAISE(const Json json, ParseJson(text));
  OptionMap options;
  JsonFields fields(json);
  fields.Required("options", options);
  ARROW_RETURN_NOT_OK(fields.status());
  return options;
}

Status CheckOneFolder(std::string_view what, std::string_view name) {
  if (!name.empty() && name.find('/') == name.npos) return Status::OK();
  return Invalid("{} cannot name a {}: it is empty or has a slash", Quote(name), what);
}

}  // namespace

Result<std::vector<std::string>> Databases::FoldersIn(const std::string& path) const {
  ARROW_ASSIGN_OR_RAISE(const std::vector<FileInfo> entries, runtime_.storage->List(path));
  std::vector<std::string> names;
  for (const FileInfo& entry : entries) {
    if (entry.is_directory) names.emplace_back(BaseName(entry.path));
  }
  return names;
}

Result<bool> Databases::IsTable(const std::string& folder) const {
  ARROW_ASSIGN_OR_RAISE(const std::string path, tables_.PathOf(folder));
  return TableFolder::Examine(*runtime_.storage, path).Map(std::mem_fn(&TableFolder::holds_table));
}

Result<std::vector<std::string>> Databases::List() const {
  ARROW_ASSIGN_OR_RAISE(const std::vector<std::string> folders, FoldersIn(tables_.uri()));
  std::set<std::string> names{std::string(kDefault)};
  for (const std::string& folder : folders) {
    std::string_view name = folder;
    if (!absl::ConsumeSuffix(&name, ".db") || !PathOf(name).ok()) continue;
    ARROW_ASSIGN_OR_RAISE(const bool is_table, IsTable(folder));
    if (!is_table) names.emplace(name);
  }
  return std::vector(names.begin(), names.end());
}

Result<std::string> Databases::PathOf(std::string_view database) const {
  ARROW_RETURN_NOT_OK(CheckOneFolder("database", database));
  return tables_.PathOf(Format("{}.db", database));
}

Result<std::optional<OptionMap>> Databases::OptionsOf(std::string_view database) const {
  ARROW_ASSIGN_OR_RAISE(const std::string path, PathOf(database));
  const Result<std::string> text = runtime_.storage->Read(DatabaseFileIn(path));
  if (text.ok()) {
    ARROW_ASSIGN_OR_RAISE(OptionMap options, At(DatabaseFileIn(path), ParseDatabaseJson(*text)));
    return std::optional(std::move(options));
  }
  if (!Is(text.status(), ErrorKind::kNotFound)) return text.status();
  ARROW_ASSIGN_OR_RAISE(const std::vector<std::string> names, List());
  return std::ranges::count(names, database) > 0 ? std::optional(OptionMap()) : std::nullopt;
}

Status Databases::Create(std::string_view database, const OptionMap& options) const {
  ARROW_ASSIGN_OR_RAISE(const std::string path, PathOf(database));
  ARROW_ASSIGN_OR_RAISE(const auto existing, OptionsOf(database));
  ARROW_ASSIGN_OR_RAISE(const bool is_table, IsTable(Format("{}.db", database)));
  if (is_table) return Invalid("the table {} is in the way", path);
  if (!existing) {
    Status put = runtime_.storage->PutIfAbsent(DatabaseFileIn(path), DatabaseJson(options));
    if (!Is(put, ErrorKind::kAlreadyExists)) return put;
  }
  return AlreadyExists("there is already a database {}", Quote(database));
}

Status Databases::Alter(std::string_view database,
                        const std::function<void(OptionMap&)>& change) const {
  constexpr int kMostTries = 16;
  ARROW_ASSIGN_OR_RAISE(const std::string path, PathOf(database).Map(DatabaseFileIn));
  Storage& storage = *runtime_.storage;
  for (int tries = 0; tries < kMostTries; ++tries) {
    const Result<std::string> text = storage.Read(path);
    if (!Is(text.status(), ErrorKind::kNotFound)) ARROW_RETURN_NOT_OK(text);
    ARROW_ASSIGN_OR_RAISE(OptionMap options,
                          At(path, ParseDatabaseJson(text.ValueOr(DatabaseJson({})))));
    change(options);
    Status put = text.ok() ? storage.Replace(path, *text, DatabaseJson(options))
                           : storage.PutIfAbsent(path, DatabaseJson(options));
    if (!Is(put, ErrorKind::kConflict) && !Is(put, ErrorKind::kAlreadyExists)) return put;
  }
  return Conflict("others keep changing the database {}", Quote(database));
}

Status Databases::Drop(std::string_view database) const {
  if (database == kDefault) return Invalid("the database 'default' cannot be dropped");
  ARROW_ASSIGN_OR_RAISE(const std::string path, PathOf(database));
  ARROW_ASSIGN_OR_RAISE(const std::vector<std::string> names, Candidates(database));
  std::vector<std::string> folders;
  for (const std::string& name : names) {
    ARROW_ASSIGN_OR_RAISE(std::string folder, FolderOf(database, name));
    ARROW_ASSIGN_OR_RAISE(const bool is_table, IsTable(folder));
    if (is_table) {
      folders.push_back(std::move(folder));
      continue;
    }
    ARROW_RETURN_NOT_OK(runtime_.storage->Walk(path + '/' + name, [&](const FileInfo& file) {
      return Invalid("database {} holds {}, which belongs to none of its tables; move it away",
                     Quote(database), file.path);
    }));
  }
  for (const std::string& folder : folders) {
    ARROW_ASSIGN_OR_RAISE(const std::string table, tables_.PathOf(folder));
    const Status dropped = DropTable(table, runtime_);
    if (!Is(dropped, ErrorKind::kNotFound)) ARROW_RETURN_NOT_OK(dropped);
  }
  for (const std::string& name : names) {
    ARROW_RETURN_NOT_OK(runtime_.storage->DeleteEmptyDirectory(path + '/' + name));
  }
  ARROW_RETURN_NOT_OK(runtime_.storage->Delete(DatabaseFileIn(path)));
  ARROW_RETURN_NOT_OK(runtime_.storage->DeleteEmptyDirectory(path));
  ARROW_ASSIGN_OR_RAISE(const auto left, OptionsOf(database));
  if (!left) return Status::OK();
  return Invalid("the tables of database {} are dropped, but {} holds other files", Quote(database),
                 path);
}

Result<std::vector<std::string>> Databases::Candidates(std::string_view database) const {
  ARROW_ASSIGN_OR_RAISE(const std::string path, PathOf(database));
  ARROW_ASSIGN_OR_RAISE(std::vector<std::string> names, FoldersIn(path));
  std::erase_if(names, [&](const std::string& name) {
    return !tables_.PathOf(Format("{}.db/{}", database, name)).ok();
  });
  if (database == kDefault) {
    ARROW_ASSIGN_OR_RAISE(const std::vector<std::string> at_top, FoldersIn(tables_.uri()));
    std::ranges::copy_if(at_top, std::back_inserter(names),
                         [&](const std::string& name) { return tables_.PathOf(name).ok(); });
  }
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  return names;
}

Result<std::string> Databases::FolderOf(std::string_view database, std::string_view table) const {
  ARROW_RETURN_NOT_OK(CheckOneFolder("database", database));
  ARROW_RETURN_NOT_OK(CheckOneFolder("table", table));
  std::string folder = Format("{}.db/{}", database, table);
  ARROW_RETURN_NOT_OK(tables_.PathOf(folder));
  if (database != kDefault) return folder;
  // Most have no namesake at the top, which one request shows.
  const Result<bool> is_at_top = IsTable(std::string(table));
  if (!IsLocal(tables_.uri())) ARROW_RETURN_NOT_OK(is_at_top);  // A folder such as lost+found.
  if (!is_at_top.ValueOr(false)) return folder;
  ARROW_ASSIGN_OR_RAISE(const bool is_in_database, IsTable(folder));
  return is_in_database ? folder : std::string(table);
}

}  // namespace tarn

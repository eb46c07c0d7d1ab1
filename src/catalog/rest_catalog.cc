#include "catalog/rest_catalog.h"

#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include <algorithm>

#include "catalog/rest_history.h"
#include "catalog/rest_schema.h"
#include "catalog/rest_storage.h"
#include "engine/background_upkeep.h"
#include "services/services.h"
#include "storage/path.h"
#include "table/metadata/branch.h"
#include "table/schema/schema_change.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr auto kSendOnce = RestClient::Repeat::kUnlessSent;

struct TableIdentifier {
  std::string database;
  std::string table;

  static Result<TableIdentifier> Parse(std::string_view name) {
    const size_t dot = name.find('.');
    TableIdentifier parts{dot == name.npos ? "default" : std::string(name.substr(0, dot)),
                          std::string(name.substr(dot + 1))};
    if (parts.database.empty() || parts.table.empty() || parts.table.starts_with('.')) {
      return Invalid("{} does not name a table in a catalog; write DB.NAME", Quote(name));
    }
    if (absl::StrContains(name, '$')) {
      return Unsupported("{} names a branch or a system table, where Tarn needs a plain table",
                         Quote(name));
    }
    return parts;
  }

  std::string TablesPath() const { return Format("/databases/{}/tables", EscapeForUrl(database)); }
  std::string Path() const { return Format("{}/{}", TablesPath(), EscapeForUrl(table)); }
  Json ToRest() const { return {{"database", database}, {"object", table}}; }
};

Status NoLogicalTables() {
  return Unsupported("logical tables cannot be reached through a REST catalog; name their folder");
}

}  // namespace

Status CheckCatalogAddress(std::string_view address) {
  const std::string_view rest = address.substr(address.find("://") + 3);
  if (absl::StrContains(rest.substr(0, rest.find('/')), '@')) {
    return Invalid("a catalog's address takes no user or password; set TARN_CATALOG_TOKEN");
  }
  const size_t mark = rest.find('?');
  if (mark != rest.npos && (!rest.substr(mark).starts_with("?warehouse=") ||
                            absl::StrContains(rest.substr(mark), '&'))) {
    return Invalid(
        "a catalog's address takes only ?warehouse=NAME; a token goes in TARN_CATALOG_TOKEN");
  }
  return absl::StrContains(rest, '#') ? NoLogicalTables() : Status::OK();
}

bool IsCatalogAddress(std::string_view address) {
  return absl::StartsWithIgnoreCase(address, "http://") ||
         absl::StartsWithIgnoreCase(address, "https://");
}

Result<std::shared_ptr<RestCatalog>> RestCatalog::Connect(std::string_view address,
                                                          const Runtime& runtime) {
  ARROW_RETURN_NOT_OK(CheckCatalogAddress(address));
  const size_t mark = std::min(address.find('?'), address.size());
  std::shared_ptr<RestCatalog> catalog(new RestCatalog);
  catalog->runtime_ = WithDefaults(runtime);
  catalog->query_ = address.substr(mark);
  catalog->client_ = std::make_shared<RestClient>(
      std::string(absl::StripSuffix(address.substr(0, mark), "/")), catalog->runtime_);

  std::string path = "/v1/config";
  if (std::string_view name = catalog->query_; absl::ConsumePrefix(&name, "?warehouse=")) {
    path += "?warehouse=" + EscapeForUrl(name);
  }
  const RestReply config = catalog->client_->Get(path);
  if (Is(config.status, ErrorKind::kNotFound)) {
    return Invalid("{}; is that the URI of a Paimon REST catalog?", config.status.message());
  }
  ARROW_RETURN_NOT_OK(config.status);
  JsonFields fields(config.body);
  fields.Optional("defaults", catalog->settings_);
  fields.Optional("overrides", catalog->settings_);
  ARROW_RETURN_NOT_OK(At(catalog->uri(), fields.status()));
  const std::string prefix = catalog->settings_["prefix"];
  catalog->base_ = prefix.empty() ? "/v1" : "/v1/" + EscapeForUrl(prefix);
  return catalog;
}

Result<RestCatalog::NamedTable> RestCatalog::ConnectForTable(std::string_view address,
                                                             const Runtime& runtime) {
  ARROW_RETURN_NOT_OK(CheckCatalogAddress(address));
  const std::string_view before_query = address.substr(0, address.find('?'));
  const size_t slash = before_query.rfind('/');
  if (slash < address.find("://") + 3) {
    return Invalid("{} names no table; write the catalog's URI and then /DB.NAME", Quote(address));
  }
  ARROW_ASSIGN_OR_RAISE(auto catalog, Connect(Format("{}{}", address.substr(0, slash),
                                                     address.substr(before_query.size())),
                                              runtime));
  return NamedTable{std::move(catalog), std::string(before_query.substr(slash + 1))};
}

const std::string& RestCatalog::uri() const { return client_->uri(); }

Result<std::vector<std::string>> RestCatalog::ListNames(const std::string& path,
                                                        const char* member) const {
  std::vector<std::string> names;
  for (std::string page;;) {
    const RestReply reply =
        client_->Get(base_ + path + (page.empty() ? "" : "?pageToken=" + EscapeForUrl(page)));
    ARROW_RETURN_NOT_OK(reply.status);
    std::string next;
    JsonFields fields(reply.body);
    fields.Optional(member, names);
    fields.Optional("nextPageToken", next);
    ARROW_RETURN_NOT_OK(At(uri(), fields.status()));
    if (next.empty()) return names;
    if (std::exchange(page, next) == next) return IoError("{} repeats a page of names", uri());
  }
}

Result<std::vector<std::string>> RestCatalog::List() const {
  ARROW_ASSIGN_OR_RAISE(const auto databases, ListNames("/databases", "databases"));
  std::vector<std::string> names;
  for (const std::string& database : databases) {
    const auto tables = ListNames(TableIdentifier{database}.TablesPath(), "tables");
    if (Is(tables.status(), ErrorKind::kNotFound)) continue;  // It was dropped meanwhile.
    ARROW_RETURN_NOT_OK(tables);
    for (const std::string& table : *tables) names.push_back(Format("{}.{}", database, table));
  }
  std::ranges::sort(names);
  return names;
}

Result<std::optional<CatalogEntry>> RestCatalog::Find(std::string_view name) const {
  if (const std::optional<BranchName> parts = BranchName::Parse(name)) {
    ARROW_ASSIGN_OR_RAISE(std::optional<CatalogEntry> entry, Find(parts->table));
    if (entry) entry->location = LocateBranch(std::move(entry->location), parts->branch);
    return entry;
  }
  ARROW_ASSIGN_OR_RAISE(const TableIdentifier identifier, TableIdentifier::Parse(name));
  RestTable table{.client = client_, .path = base_ + identifier.Path()};
  const RestReply reply = client_->Get(table.path);
  if (Is(reply.status, ErrorKind::kNotFound)) return std::nullopt;
  ARROW_RETURN_NOT_OK(reply.status);
  std::string path;
  JsonFields fields(reply.body);
  fields.Required("path", path);
  fields.Optional("id", table.id);
  ARROW_RETURN_NOT_OK(At(uri(), fields.status()));
  const Json* is_external = fields.Find("isExternal");
  table.is_external = is_external != nullptr && *is_external == true;

  ARROW_ASSIGN_OR_RAISE(const std::string root, NormalizeLocation(path));
  Runtime runtime = runtime_;
  const auto tokens = settings_.find("data-token.enabled");
  if (!IsLocal(root) && !table.is_external && tokens != settings_.end() &&
      absl::EqualsIgnoreCase(tokens->second, "true")) {
    ARROW_ASSIGN_OR_RAISE(runtime.storage, StorageWithToken(table, root, settings_, runtime_));
  }
  const std::string whole = Format("{}.{}", identifier.database, identifier.table);
  return CatalogEntry{
      whole,
      table.id,
      {std::make_shared<RestHistory>(table, root, runtime), runtime, AddressOf(whole)}};
}

Result<CatalogEntry> RestCatalog::Get(std::string_view name) const {
  ARROW_ASSIGN_OR_RAISE(std::optional<CatalogEntry> entry, Find(name));
  if (!entry) return NotFound("the catalog {} has no table {}", uri(), Quote(name));
  return *std::move(entry);
}

Result<CatalogEntry> RestCatalog::Create(std::string_view name,
                                         const TableDefinition& definition) const {
  ARROW_ASSIGN_OR_RAISE(const TableIdentifier identifier, TableIdentifier::Parse(name));
  ARROW_ASSIGN_OR_RAISE(const LayoutPtr layout, DefineTable(std::string(name), definition));
  ARROW_RETURN_NOT_OK(CheckServiceOptions(*layout));
  Json request{{"identifier", identifier.ToRest()}};
  ARROW_ASSIGN_OR_RAISE(request["schema"], RestSchemaOf(ToJson(layout->schema)));
  const auto create = [&] {
    return client_->Post(base_ + identifier.TablesPath(), request, kSendOnce).status;
  };
  Status created = create();
  if (Is(created, ErrorKind::kNotFound)) {
    const Json database{{"name", identifier.database}, {"options", Json::object()}};
    created = client_->Post(base_ + "/databases", database, kSendOnce).status;
    if (created.ok() || Is(created, ErrorKind::kAlreadyExists)) created = create();
  }
  ARROW_RETURN_NOT_OK(created);
  return Get(name);
}

Result<CatalogEntry> RestCatalog::CreatePhysical(std::string_view /*name*/) const {
  return NoLogicalTables();
}

Status RestCatalog::Drop(std::string_view name) const {
  ARROW_ASSIGN_OR_RAISE(const TableIdentifier identifier, TableIdentifier::Parse(name));
  if (const Result<CatalogEntry> entry = Get(name); entry.ok()) {
    BackgroundUpkeep::WaitForAll(entry->location.root());  // It would leave files behind.
  }
  return client_->Delete(base_ + identifier.Path()).status;
}

Status RestCatalog::Rename(std::string_view name, std::string_view new_name) const {
  ARROW_ASSIGN_OR_RAISE(const TableIdentifier from, TableIdentifier::Parse(name));
  ARROW_ASSIGN_OR_RAISE(const TableIdentifier to, TableIdentifier::Parse(new_name));
  const Json request{{"source", from.ToRest()}, {"destination", to.ToRest()}};
  return client_->Post(base_ + "/tables/rename", request, kSendOnce).status;
}

}  // namespace tarn

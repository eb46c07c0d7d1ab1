#include "server/iceberg_catalog.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>

#include "format/json.h"
#include "server/granted_databases.h"
#include "services/iceberg.h"
#include "services/iceberg_folder.h"
#include "table/schema/iceberg_rules.h"
#include "util/text.h"

namespace tarn::server {
namespace {

HttpReply IcebergReply(const Json& body) { return {200, kJsonType, CompactJson(body)}; }

// Clients choose their exception by `type`.
HttpReply IcebergFailure(int status, std::string_view type, std::string message) {
  HttpReply reply =
      IcebergReply({{"error", {{"message", message}, {"type", type}, {"code", status}}}});
  reply.status = status;
  reply.cause = std::move(message);
  return reply;
}

// Java writes a space as a plus, in paths too.
Result<std::string> DecodeIcebergText(std::string_view text) {
  return Unescape(absl::StrReplaceAll(text, {{"+", " "}}));
}

// One request.
class IcebergCall {
 public:
  IcebergCall(ServerState& state, const Databases& databases, const Caller& caller)
      : state_(state), caller_(caller), databases_(databases, caller, Right::kDescribe) {}

  Result<HttpReply> Answer(const HttpRequest& request) {
    // The body comes first, so that a client that is refused has finished sending.
    if (request.method == "POST") std::ignore = request.body();
    std::string_view path = request.path;
    if (!absl::ConsumePrefix(&path, "/iceberg/v1/")) {
      return IcebergError(404,
                          "this is an Iceberg REST catalog; give a client /iceberg as its uri");
    }
    if (request.method != "GET" && request.method != "HEAD") {
      return IcebergError(403, "this catalog is read-only; write with Tarn or a Paimon engine");
    }
    const std::vector<std::string_view> parts = absl::StrSplit(path, '/');
    for (const Route& route : kRoutes) {
      const std::vector<std::string_view> wanted = absl::StrSplit(route.path, '/');
      const auto fits = [](std::string_view one, std::string_view part) {
        return one.starts_with('{') || one == part;
      };
      if (!std::ranges::equal(wanted, parts, fits)) continue;
      for (size_t i = 1; i < parts.size(); i += 2) {
        ARROW_ASSIGN_OR_RAISE(names_.emplace_back(), DecodeIcebergText(parts[i]));
      }
      ARROW_ASSIGN_OR_RAISE(HttpParameters given, ParseQuery(request.query, route.parameters));
      if (!given["parent"].empty()) names_.push_back(given["parent"]);
      ARROW_ASSIGN_OR_RAISE(HttpReply reply, (this->*route.answer)());
      return request.method == "HEAD" && reply.status == 200 ? HttpReply{204} : reply;
    }
    return Unsupported("Tarn's Iceberg catalog does not implement {}", Quote(path));
  }

 private:
  struct Route {
    std::string_view path;
    Result<HttpReply> (IcebergCall::*answer)();
    // The protocol lets a server answer in one page, and give more snapshots than were asked for.
    std::string_view parameters;
  };
  static const std::array<Route, 5> kRoutes;

  // The server has one warehouse, whatever name a client gives it.
  Result<HttpReply> Config() {
    caller_.NeedsNoGrant();
    Json endpoints = Json::array();
    for (const Route& route : std::span(kRoutes).subspan(1)) {
      endpoints.push_back(Format("GET /v1/{{prefix}}/{}", route.path));
      if (route.path.ends_with('}'))
        endpoints.push_back(Format("HEAD /v1/{{prefix}}/{}", route.path));
    }
    return IcebergReply(
        {{"defaults", Json::object()}, {"overrides", Json::object()}, {"endpoints", endpoints}});
  }

  // A reply if the namespace in the path does not exist. None has more than one level.
  Result<std::optional<HttpReply>> RefuseNamespace() const {
    const Result<std::optional<OptionMap>> options = databases_.OptionsOf(names_[0]);
    if (!Is(options.status(), ErrorKind::kInvalid) || names_[0].find('\x1f') == std::string::npos) {
      ARROW_RETURN_NOT_OK(options);
    }
    if (options.ValueOr(std::nullopt)) return std::nullopt;
    return IcebergFailure(404, "NoSuchNamespaceException",
                          Format("there is no database {}", Quote(names_[0])));
  }

  Result<HttpReply> ListNamespaces() {
    Json namespaces = Json::array();
    if (names_.empty()) {
      ARROW_ASSIGN_OR_RAISE(const std::vector<std::string> all, databases_.List());
      for (const std::string& name : all) namespaces.push_back(Json::array({name}));
    } else {
      ARROW_ASSIGN_OR_RAISE(const auto refusal, RefuseNamespace());
      if (refusal) return *refusal;
    }
    return IcebergReply({{"namespaces", namespaces}});
  }

  Result<HttpReply> LoadNamespace() {
    ARROW_ASSIGN_OR_RAISE(const auto refusal, RefuseNamespace());
    if (refusal) return *refusal;
    return IcebergReply({{"namespace", Json::array({names_[0]})}, {"properties", Json::object()}});
  }

  // Null if the folder holds no table that Tarn can read.
  Result<std::shared_ptr<TableStore>> OpenFolder(const std::string& folder) const {
    ARROW_ASSIGN_OR_RAISE(const std::optional<CatalogEntry> entry,
                          databases_.tables().Find(folder));
    if (!entry || entry->name != folder) return nullptr;
    Result<std::shared_ptr<TableStore>> store = TableStore::Open(entry->location);
    const bool is_absent =
        Is(store.status(), ErrorKind::kNotFound) || Is(store.status(), ErrorKind::kUnsupported);
    return is_absent ? std::shared_ptr<TableStore>() : store;
  }

  Result<HttpReply> ListTables() {
    ARROW_ASSIGN_OR_RAISE(const auto refusal, RefuseNamespace());
    if (refusal) return *refusal;
    ARROW_ASSIGN_OR_RAISE(const std::vector<std::string> names, databases_.Candidates(names_[0]));
    Json identifiers = Json::array();
    for (const std::string& name : names) {
      ARROW_ASSIGN_OR_RAISE(const std::string folder, databases_.FolderOf(names_[0], name));
      const Result<std::shared_ptr<TableStore>> store = OpenFolder(folder);
      // A damaged one hides no other.
      if (Is(store.status(), ErrorKind::kIo)) return store.status();
      if (store.ValueOr(nullptr) == nullptr || !HasIceberg(*(*store)->LastSeenLayout())) continue;
      identifiers.push_back({{"namespace", Json::array({names_[0]})}, {"name", name}});
    }
    return IcebergReply({{"identifiers", identifiers}});
  }

  Result<HttpReply> LoadTable() {
    const std::string& name = names_[1];
    const auto missing = [](std::string message) {
      return IcebergFailure(404, "NoSuchTableException", std::move(message));
    };
    // A client that asks for the metadata table `t.snapshots` first tries it as a table in `db.t`.
    std::shared_ptr<TableStore> store;
    if (names_[0].find('\x1f') == std::string::npos) {
      ARROW_ASSIGN_OR_RAISE(const std::string folder, databases_.FolderOf(names_[0], name));
      ARROW_ASSIGN_OR_RAISE(store, OpenFolder(folder));
    }
    if (!store)
      return missing(Format("database {} has no table {}", Quote(names_[0]), Quote(name)));
    if (!HasIceberg(*store->LastSeenLayout())) {
      return missing(Format("table {} does not have the option tarn.iceberg=true", Quote(name)));
    }
    // Another engine may have committed since the last round of maintenance.
    if (!state_.settings.read_only) ShowInIceberg(store);
    const iceberg::Folder folder(store);
    ARROW_ASSIGN_OR_RAISE(const iceberg::Head head, folder.ReadHead());
    const iceberg::Version& version = *head.version;
    if (!folder.IsShownBy(version)) {
      return missing(Format("table {} is not published yet; run `tarn maintain`", Quote(name)));
    }
    return HttpReply{200, kJsonType,
                     Format(R"({{"metadata-location":{},"config":{{}},"metadata":{}}})",
                            CompactJson(folder.VersionPath(version.number)), version.text)};
  }

  ServerState& state_;
  const Caller& caller_;
  const GrantedDatabases databases_;
  std::vector<std::string> names_;  // The namespace, and then the table.
};

const std::array<IcebergCall::Route, 5> IcebergCall::kRoutes = {{
    {"config", &IcebergCall::Config, "warehouse"},
    {"namespaces", &IcebergCall::ListNamespaces, "parent,pageToken,pageSize"},
    {"namespaces/{namespace}", &IcebergCall::LoadNamespace, ""},
    {"namespaces/{namespace}/tables", &IcebergCall::ListTables, "pageToken,pageSize"},
    {"namespaces/{namespace}/tables/{table}", &IcebergCall::LoadTable, "snapshots"},
}};

}  // namespace

HttpReply IcebergError(int status, std::string message) {
  std::string_view type = status < 500 ? "BadRequestException" : "ServiceFailureException";
  if (status == 401) type = "NotAuthorizedException";
  if (status == 403) type = "ForbiddenException";
  if (status == 501) type = "UnsupportedOperationException";
  return IcebergFailure(status, type, std::move(message));
}

HttpReply AnswerIceberg(ServerState& state, const HttpRequest& request) {
  const Databases databases(state.settings.warehouse);
  Result<HttpReply> reply = CatchExceptions(
      [&] { return IcebergCall(state, databases, request.caller).Answer(request); });
  if (reply.ok()) return *std::move(reply);
  // A client takes any 404 to mean that the table is gone.
  const bool is_passing = Is(reply.status(), ErrorKind::kNotFound);
  return IcebergError(is_passing ? 503 : HttpStatusOf(reply.status()), reply.status().message());
}

}  // namespace tarn::server

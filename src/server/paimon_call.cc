#include "server/paimon_call.h"

#include <absl/strings/match.h>

#include <algorithm>

#include "engine/table.h"
#include "util/packed.h"
#include "util/text.h"

namespace tarn::server {
namespace {

constexpr int64_t kLongestPage = 1000;

}  // namespace

Result<std::string> PaimonTable::Id() const {
  ARROW_ASSIGN_OR_RAISE(const std::string first_schema, history().ReadSchema(0));  // It has a time.
  return Format("{:016x}", Checksum(folder + '\n' + first_schema));
}

Status PaimonTable::CheckOthersMayChange() const {
  if (!store.ok() || !(*store)->LastSeenLayout()->options.Has("tarn.logical.role")) {
    return Status::OK();
  }
  return Invalid("{} holds logical tables, and only Tarn can change it", Quote(name));
}

Status PaimonCall::About(std::string_view type, std::string_view name, Status status) {
  if (status.ok()) return status;
  resource_type = type;
  resource_name = name;
  return status;
}

Status PaimonCall::Changed(std::string_view table, std::string change, Status status) const {
  if (status.ok()) {
    state.log.Add({Event::kTableChanged, LogLevel::kInfo, std::move(change), std::string(table)},
                  &caller);
  }
  return status;
}

Result<OptionMap> PaimonCall::GetDatabase(const std::string& database) {
  ARROW_ASSIGN_OR_RAISE(std::optional<OptionMap> options, databases.OptionsOf(database));
  if (options) return *std::move(options);
  return About("DATABASE", database, NotFound("there is no database {}", Quote(database)));
}

Result<PaimonTable> PaimonCall::GetTable(const std::string& database, const std::string& name) {
  if (absl::StrContains(name, "$branch_")) return Unsupported("Tarn's catalog has no branches");
  ARROW_ASSIGN_OR_RAISE(const std::string folder, databases.FolderOf(database, name));
  // The server's own handle remembers the latest snapshot and the manifests.
  const Result<ServedTablePtr> served = state.warehouse.Open(caller, Right::kDescribe, folder);
  const auto* open = served.ok() ? dynamic_cast<StoredTable*>((*served)->table().get()) : nullptr;
  if (open != nullptr && open->uri() == open->store()->root() && (*served)->name() == folder) {
    return PaimonTable{database, name, folder, open->store()->location(), open->store()};
  }
  ARROW_ASSIGN_OR_RAISE(const std::optional<CatalogEntry> entry, databases.tables().Find(folder));
  if (entry && entry->name == folder) {
    auto store = TableStore::Open(entry->location);
    if (Is(store.status(), ErrorKind::kIo)) return store.status();
    if (!Is(store.status(), ErrorKind::kNotFound)) {  // Else it is partly dropped.
      return PaimonTable{database, name, folder, entry->location, std::move(store)};
    }
  }
  return About("TABLE", name,
               NotFound("database {} has no table {}", Quote(database), Quote(name)));
}

Status PaimonCall::Check(const JsonFields& fields) {
  return fields.status().ok() ? Status::OK() : Invalid("{}", fields.status().message());
}

Status PaimonCall::KeepMatching(const char* parameter, std::vector<std::string>& candidates) const {
  const auto given = query.find(parameter);
  if (given == query.end()) return Status::OK();
  // Clients take `_` for itself, since most names have one.
  std::string_view rest = given->second;
  std::string start;
  for (; !rest.empty() && rest.front() != '%'; rest.remove_prefix(1)) {
    if (rest.front() == '\\' && rest.size() > 1) rest.remove_prefix(1);
    start += rest.front();
  }
  if (rest.find_first_not_of('%') != rest.npos) {
    return Invalid("{} is {}, but may have % only at its end", parameter, Quote(given->second));
  }
  std::erase_if(candidates, [&](const std::string& name) {
    return rest.empty() ? name != start : !name.starts_with(start);
  });
  return Status::OK();
}

Result<Json> PaimonCall::Page(const char* member, const std::vector<std::string>& keys,
                              absl::FunctionRef<Result<Json>(const std::string&)> describe,
                              bool falling) const {
  int64_t most = kLongestPage;
  if (const auto given = query.find("maxResults"); given != query.end()) {
    const int64_t asked = ParseInt(given->second).value_or(-1);
    if (asked < 0) return Invalid("maxResults is {}, but must be a count", Quote(given->second));
    if (asked > 0) most = std::min(most, asked);
  }
  auto next = keys.begin();
  if (const auto token = query.find("pageToken"); token != query.end()) {
    next = falling ? std::ranges::upper_bound(keys, token->second, std::greater())
                   : std::ranges::upper_bound(keys, token->second);
  }
  Json items = Json::array();
  for (; next != keys.end() && std::ssize(items) < most; ++next) {
    ARROW_ASSIGN_OR_RAISE(Json item, describe(*next));
    if (!item.is_null()) items.push_back(std::move(item));
  }
  Json reply{{member, std::move(items)}};
  reply["nextPageToken"] = next != keys.end() ? Json(*std::prev(next)) : Json();
  return JsonResult(std::move(reply));
}

Result<Json> PaimonCall::Page(const char* member, const std::vector<std::string>& keys) const {
  return Page(member, keys, [](const std::string& key) { return JsonResult(key); });
}

}  // namespace tarn::server

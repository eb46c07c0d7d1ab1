#include "server/warehouse.h"

#include <algorithm>
#include <tuple>

#include "catalog/address.h"
#include "tarn/logical.h"
#include "util/log.h"
#include "util/text.h"

namespace tarn::server {
namespace {

constexpr size_t kMaxOtherLookups = 8;

auto IdentityOf(const LookupOptions& options) {
  return std::tie(options.columns, options.at, options.where, options.by);
}

}  // namespace

std::shared_ptr<Lookup> ServedTable::lookup() const {
  const MutexLock lock(mutex_);
  return lookup_;
}

Result<std::shared_ptr<Lookup>> ServedTable::OpenLookup(const LookupOptions& options) {
  // A tag or a time may come to mean another snapshot.
  if (!options.at.empty()) return table_->NewLookup(options);
  const bool plain = IdentityOf(options) == IdentityOf({});
  {
    const MutexLock lock(mutex_);
    if (plain && lookup_) return lookup_;
    for (const OtherLookup& other : others_) {
      if (IdentityOf(other.options) == IdentityOf(options)) return other.lookup;
    }
  }
  ARROW_ASSIGN_OR_RAISE(auto made, table_->NewLookup(options));
  OtherLookup evicted;  // Destroyed without the lock: that waits for its work.
  const MutexLock lock(mutex_);
  if (plain) {
    if (!lookup_) lookup_ = made;
    return lookup_;
  }
  others_.push_back({options, made});
  if (others_.size() > kMaxOtherLookups) {
    evicted = std::move(others_.front());
    others_.pop_front();
  }
  return made;
}

ServedTablePtr Warehouse::Known(std::string_view name) const {
  const MutexLock lock(mutex_);
  const auto found = tables_.find(name);
  return found == tables_.end() ? nullptr : found->second;
}

Result<ServedTablePtr> Warehouse::Open(std::string_view name) {
  ARROW_ASSIGN_OR_RAISE(ServedTablePtr table, Resolve(name));
  if (!table) return NotFound("the warehouse has no table {}", Quote(name));
  if (table->name() != name) {
    const MutexLock lock(mutex_);
    if (!table->retired()) tables_.insert_or_assign(std::string(name), table);
  }
  return table;
}

Result<ServedTablePtr> Warehouse::OpenOrCreatePhysical(std::string_view name) {
  Result<ServedTablePtr> existing = Open(name);
  if (!Is(existing.status(), ErrorKind::kNotFound)) return existing;
  if (name.find('#') != name.npos) return Invalid("name a physical table, without '#'");
  ARROW_RETURN_NOT_OK(catalog_->CreatePhysical(name));
  return Open(name);
}

void Warehouse::RetireStale() {
  for (const ServedTablePtr& table : OpenTables()) {
    // After a failure of storage the table stays, and its lookups answer what they can.
    const Status status = Resolve(table->name()).status();
    if (!status.ok()) LogDebug(status.message());
  }
}

std::vector<ServedTablePtr> Warehouse::OpenTables() const {
  std::vector<ServedTablePtr> tables;
  const MutexLock lock(mutex_);
  for (const auto& [name, table] : tables_) {
    if (name == table->name()) tables.push_back(table);
  }
  return tables;
}

// Null if there is no such table, as in OpenWhole() and OpenLogical().
Result<ServedTablePtr> Warehouse::Resolve(std::string_view name) {
  const size_t mark = name.find('#');
  Result<ServedTablePtr> whole = OpenWhole(name);
  // A logical name need not be fit for a table.
  const bool is_absent = whole.ok() ? !*whole : Is(whole.status(), ErrorKind::kInvalid);
  if (mark == name.npos || !is_absent) return whole;
  ARROW_ASSIGN_OR_RAISE(const ServedTablePtr physical, Resolve(name.substr(0, mark)));
  if (physical) return OpenLogical(*physical, name.substr(mark + 1));
  Retire(Known(name));
  return nullptr;
}

Result<ServedTablePtr> Warehouse::OpenWhole(std::string_view name) {
  ServedTablePtr known = Known(name);
  ARROW_ASSIGN_OR_RAISE(std::optional<CatalogEntry> entry, catalog_->Find(name));
  if (!entry) {
    if (known && !known->logical_) Retire(known);
    return nullptr;
  }
  if (entry->name != name) known = Known(entry->name);
  if (known && known->name() == entry->name) {
    if (!known->logical_ && known->id_ == entry->id) return known;
    Retire(known);
  }
  ARROW_ASSIGN_OR_RAISE(auto table, OpenTableAt(std::move(entry->location)));
  return Keep(
      std::make_shared<ServedTable>(entry->name, std::move(table), entry->id, /*logical=*/false));
}

Result<ServedTablePtr> Warehouse::OpenLogical(const ServedTable& physical, std::string_view name) {
  const std::string whole = Format("{}#{}", physical.name(), name);
  if (ServedTablePtr known = Known(whole)) {
    if (known->id_ == physical.id_) {
      const Status status = known->table()->Definition().status();
      if (status.ok()) return known;
      if (!Is(status, ErrorKind::kNotFound)) return status;
    }
    Retire(known);
  }
  ARROW_ASSIGN_OR_RAISE(const auto tables, LogicalTablesOf(physical));
  Result<std::shared_ptr<Table>> table = tables->OpenLogical(name);
  if (Is(table.status(), ErrorKind::kNotFound)) return nullptr;
  ARROW_RETURN_NOT_OK(table.status());
  return Keep(
      std::make_shared<ServedTable>(whole, *std::move(table), physical.id_, /*logical=*/true));
}

// Of several that were opened at once the first stays, so that all writes share its commits.
ServedTablePtr Warehouse::Keep(ServedTablePtr table) {
  const MutexLock lock(mutex_);
  ServedTablePtr& kept = tables_[table->name()];
  if (!kept || kept->name() != table->name()) kept = table;
  return kept;
}

void Warehouse::Retire(const ServedTablePtr& table) {
  if (!table) return;
  const MutexLock lock(mutex_);
  table->retired_ = true;
  std::erase_if(tables_, [&](const auto& entry) { return entry.second == table; });
}

Result<std::shared_ptr<LogicalTables>> LogicalTablesOf(const ServedTable& table) {
  if (auto tables = LogicalTables::Of(table.table())) return tables;
  return Invalid("{} is not a physical table, so it holds no logical tables or metrics",
                 Quote(table.name()));
}

}  // namespace tarn::server

#include "logical/metadata_store.h"

#include <absl/container/flat_hash_map.h>
#include <arrow/array/builder_binary.h>
#include <arrow/record_batch.h>

#include <algorithm>

#include "engine/table.h"
#include "format/column_view.h"
#include "logical/metadata_keys.h"
#include "table/read/scan.h"
#include "tarn/stream.h"
#include "util/random.h"
#include "util/text.h"

namespace tarn::logical {
namespace {

constexpr int kMaxLostRaces = 100;
// Past this, reading what changed would cost more than filling the cache again.
constexpr int64_t kMaxSnapshotsFollowed = 64;

bool IsSameCommit(const SnapshotPtr& left, const SnapshotPtr& right) {
  return IdOf(left) == IdOf(right) && (!left || left->delta.name == right->delta.name);
}

Result<BatchPtr> BatchOfEntries(std::span<const Entry> entries) {
  arrow::StringBuilder keys;
  arrow::StringBuilder values;
  for (const Entry& entry : entries) {
    ARROW_RETURN_NOT_OK(keys.Append(entry.key));
    ARROW_RETURN_NOT_OK(entry.value.empty() ? values.AppendNull() : values.Append(entry.value));
  }
  arrow::ArrayVector columns(2);
  ARROW_RETURN_NOT_OK(keys.Finish(columns.data()));
  ARROW_RETURN_NOT_OK(values.Finish(&columns[1]));
  return arrow::RecordBatch::Make(MetadataStore::Definition().schema, std::ssize(entries), columns);
}

}  // namespace

Result<DescriptorPtr> MetadataStore::Transaction::Put(const DescriptorPtr& before,
                                                      Descriptor after) {
  std::vector<Entry> old;
  if (before) {
    changed_ids_.push_back(before->id);
    old = EntriesOf(*before);
    if (before->name == after.name) {
      old.erase(old.begin());  // So that the name is put again.
    } else {
      former_names_.push_back(before->name);
    }
  } else {
    if (next_id_ == 0) {
      ARROW_ASSIGN_OR_RAISE(next_id_, store_.NextId(snapshot_));
    }
    after.id = next_id_++;
  }
  for (Entry& entry : EntriesOf(after)) {
    const auto same_key = std::ranges::find(old, entry.key, &Entry::key);
    const bool unchanged = same_key != old.end() && *same_key == entry;
    if (same_key != old.end()) old.erase(same_key);
    if (!unchanged) PutEntry(std::move(entry));
  }
  for (Entry& entry : old) DeleteEntry(std::move(entry.key));
  return put_.emplace_back(std::make_shared<const Descriptor>(std::move(after)));
}

void MetadataStore::Transaction::Remove(const Descriptor& table) {
  for (Entry& entry : EntriesOf(table)) DeleteEntry(std::move(entry.key));
  PutEntry({IdKey(kDroppedPrefix, table.id), ""});
  changed_ids_.push_back(table.id);
  removed_.push_back({table.name, table.id});
}

void MetadataStore::Transaction::PutEntry(Entry entry) {
  entries_.push_back(std::move(entry));
  kinds_.push_back(RowKind::kInsert);
}

void MetadataStore::Transaction::DeleteEntry(std::string key) {
  entries_.push_back({std::move(key), ""});
  kinds_.push_back(RowKind::kDelete);
}

TableDefinition MetadataStore::Definition() {
  return {.schema = arrow::schema(
              {arrow::field("key", arrow::utf8(), false), arrow::field("value", arrow::utf8())}),
          .key = {"key"},
          .options = {{"fields.key.stats-mode", "full"}}};
}

MetadataStore::MetadataStore(std::shared_ptr<TableStore> store,
                             std::shared_ptr<MetadataCache> cache)
    : store_(std::move(store)),
      table_(std::make_shared<StoredTable>(store_, Access::kOwner)),
      cache_(std::move(cache)) {}

MetadataStore::~MetadataStore() { cache_->Clear(this); }

Result<SnapshotPtr> MetadataStore::Latest() {
  ARROW_ASSIGN_OR_RAISE(SnapshotPtr latest, store_->history().Latest());
  const MutexLock lock(mutex_);
  if (IdOf(latest) < IdOf(snapshot_)) {  // Another thread was faster, or history went back.
    ARROW_ASSIGN_OR_RAISE(latest, store_->history().Latest());
  }
  if (IsSameCommit(latest, snapshot_)) return snapshot_;
  if (snapshot_ && !EvictChangedSince(latest).ok()) cache_->Clear(this);
  snapshot_ = latest;
  return latest;
}

Status MetadataStore::EvictChangedSince(const SnapshotPtr& latest) {
  const int64_t steps = IdOf(latest) - snapshot_->id;
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr stored, store_->history().Find(snapshot_->id));
  if (steps <= 0 || steps > kMaxSnapshotsFollowed || !IsSameCommit(stored, snapshot_)) {
    return Expired("the changes since snapshot {} are out of reach", snapshot_->id);
  }
  ARROW_ASSIGN_OR_RAISE(
      const auto changes,
      table_->Follow({.from = std::to_string(snapshot_->id + 1), .until_end = true}));
  while (true) {
    ARROW_ASSIGN_OR_RAISE(const ChangeBatch batch, changes->Next());
    if (!batch.rows) return Status::OK();
    const ColumnView<std::string_view> keys(*batch.rows->column_data(0));
    for (int64_t row = 0; row < batch.rows->num_rows(); ++row) {
      if (const auto name = ParseNameKey(keys[row])) cache_->Erase(this, *name);
    }
  }
}

Result<std::vector<DescriptorPtr>> MetadataStore::Find(const SnapshotPtr& snapshot,
                                                       std::span<const std::string_view> names) {
  std::vector<DescriptorPtr> tables = cache_->Find(this, names);
  std::vector<std::string_view> missing;
  for (size_t i = 0; i < names.size(); ++i) {
    if (!tables[i]) missing.push_back(names[i]);
  }
  if (missing.empty() || !snapshot) return tables;

  ARROW_ASSIGN_OR_RAISE(const std::vector<DescriptorPtr> loaded, Load(snapshot, missing));
  absl::flat_hash_map<std::string_view, DescriptorPtr> by_name;
  const MutexLock lock(mutex_);
  for (const DescriptorPtr& table : loaded) {
    locks_.Register(table->id);
    if (snapshot == snapshot_) cache_->Put(this, table);
    by_name[table->name] = table;
  }
  for (size_t i = 0; i < names.size(); ++i) {
    if (const auto found = by_name.find(names[i]); found != by_name.end())
      tables[i] = found->second;
  }
  return tables;
}

Result<std::vector<DescriptorPtr>> MetadataStore::Load(
    const SnapshotPtr& snapshot, std::span<const std::string_view> names) const {
  std::vector<Range> ranges;
  for (const std::string_view name : names) ranges.push_back(Exactly(NameKey(name)));
  ARROW_ASSIGN_OR_RAISE(std::vector<Entry> entries,
                        Read(snapshot, std::exchange(ranges, {}), Values::kWith));
  absl::flat_hash_map<int64_t, Descriptor> tables;
  for (const Entry& entry : entries) {
    ARROW_ASSIGN_OR_RAISE(LogicalTableInfo info, ParseName(entry));
    tables[info.id] = {.id = info.id, .name = std::move(info.name)};
    ranges.push_back(StartingWith(ColumnKey::Prefix(info.id)));
    ranges.push_back(Exactly(IdKey(kOptionsPrefix, info.id)));
  }
  ARROW_ASSIGN_OR_RAISE(entries, Read(snapshot, std::move(ranges), Values::kWith));
  for (const Entry& entry : entries) {
    const std::optional<ColumnKey> column = ColumnKey::Parse(entry.key);
    const std::optional<int64_t> id =
        column ? column->table : ParseIdKey(kOptionsPrefix, entry.key);
    if (!id) return Corrupt("{}: {} is not a column's key", store_->root(), Quote(entry.key));
    ARROW_RETURN_NOT_OK(At(store_->root(), ReadEntry(entry, tables[*id])));
  }
  std::vector<DescriptorPtr> loaded;
  for (auto& [id, table] : tables) {
    ARROW_RETURN_NOT_OK(At(store_->root(), FinishReading(table)));
    loaded.push_back(std::make_shared<const Descriptor>(std::move(table)));
  }
  return loaded;
}

Result<LogicalTableInfo> MetadataStore::ParseName(const Entry& entry) const {
  std::optional<std::string> name = ParseNameKey(entry.key);
  const std::optional<int64_t> id = ParseInt(entry.value);
  if (name && id) return LogicalTableInfo{*std::move(name), *id};
  return Corrupt("{}: entry {} is not a name and its id", store_->root(), Quote(entry.key));
}

Result<std::vector<LogicalTableInfo>> MetadataStore::List(const SnapshotPtr& snapshot) const {
  ARROW_ASSIGN_OR_RAISE(const auto entries,
                        Read(snapshot, {StartingWith(kNamePrefix)}, Values::kWith));
  std::vector<LogicalTableInfo> tables;
  for (const Entry& entry : entries) {
    ARROW_ASSIGN_OR_RAISE(tables.emplace_back(), ParseName(entry));
  }
  std::ranges::sort(tables, {}, &LogicalTableInfo::name);
  return tables;
}

Result<std::vector<int64_t>> MetadataStore::ListIds(const SnapshotPtr& snapshot,
                                                    std::string_view prefix) const {
  ARROW_ASSIGN_OR_RAISE(const auto entries,
                        Read(snapshot, {StartingWith(prefix)}, Values::kWithout));
  std::vector<int64_t> ids;
  for (const Entry& entry : entries) {
    const std::optional<int64_t> id = ParseIdKey(prefix, entry.key);
    if (!id) return Corrupt("{}: key {} holds no id", store_->root(), Quote(entry.key));
    ids.push_back(*id);
  }
  std::ranges::sort(ids);
  return ids;
}

Result<int64_t> MetadataStore::NextId(const SnapshotPtr& snapshot) const {
  ARROW_ASSIGN_OR_RAISE(const auto entries,
                        Read(snapshot, {Exactly(std::string(kNextIdKey))}, Values::kWith));
  const int64_t id = entries.empty() ? 1 : ParseInt(entries[0].value).value_or(0);
  if (id < 1) return Corrupt("{}: entry {} holds no id", store_->root(), kNextIdKey);
  return id;
}

Result<OptionMap> MetadataStore::Defaults(const SnapshotPtr& snapshot) const {
  ARROW_ASSIGN_OR_RAISE(const auto entries,
                        Read(snapshot, {Exactly(IdKey(kOptionsPrefix, 0))}, Values::kWith));
  Descriptor defaults;
  if (!entries.empty()) ARROW_RETURN_NOT_OK(At(store_->root(), ReadEntry(entries[0], defaults)));
  return std::move(defaults.options);
}

Status MetadataStore::SetDefaults(OptionMap options) {
  const Entry entry = OptionsEntry({.options = std::move(options)});
  return Change([&](Transaction& transaction) {
    transaction.PutEntry(entry);
    return Status::OK();
  });
}

MetadataStore::Range MetadataStore::Exactly(std::string key) {
  std::string end = key + '\0';
  return {std::move(key), std::move(end)};
}

MetadataStore::Range MetadataStore::StartingWith(std::string_view prefix) {
  return {std::string(prefix), std::string(prefix) + '\x7f'};  // Keys are printable ASCII.
}

Result<std::vector<Entry>> MetadataStore::Read(const SnapshotPtr& snapshot,
                                               std::vector<Range> ranges, Values values) const {
  std::vector<Entry> entries;
  if (!snapshot || ranges.empty()) return entries;
  ARROW_ASSIGN_OR_RAISE(LayoutPtr layout, store_->LayoutOf(snapshot->schema_id));
  const TableView view{store_, std::move(layout)};
  const Filter filter =
      Filter::InRanges(0, {std::move_iterator(ranges.begin()), std::move_iterator(ranges.end())});
  ARROW_ASSIGN_OR_RAISE(std::vector<Bucket> pieces,
                        PlanScan(view, snapshot, filter, int64_t{1} << 30));
  const Columns columns = values == Values::kWith ? Columns{0, 1} : Columns{0};
  BatchStream rows = ReadPieces(view, std::move(pieces), columns, filter, std::nullopt);
  ARROW_RETURN_NOT_OK(ForEachBatch(rows, [&](const BatchPtr& batch) {
    const ArrayPtr last = batch->columns().back();
    const ColumnView<std::string_view> keys(*batch->column_data(0));
    const ColumnView<std::string_view> texts(*last->data());
    for (int64_t row = 0; row < batch->num_rows(); ++row) {
      const bool has_value = values == Values::kWith && last->IsValid(row);
      entries.push_back({std::string(keys[row]), std::string(has_value ? texts[row] : "")});
    }
    return Status::OK();
  }));
  return entries;
}

Status MetadataStore::Change(absl::FunctionRef<Status(Transaction&)> work) {
  const MutexLock lock(change_mutex_);
  for (int lost = 0;; ++lost) {
    ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot, Latest());
    Transaction transaction(*this, std::move(snapshot));
    Status status = work(transaction);
    if (status.ok() && !transaction.entries_.empty()) status = Commit(transaction);
    if (!Is(status, ErrorKind::kConflict) || lost == kMaxLostRaces) return status;
    BackOff(store_->runtime(), lost / 2 + 1);
  }
}

Status MetadataStore::Commit(Transaction& transaction) {
  if (transaction.next_id_ != 0) {
    transaction.PutEntry({std::string(kNextIdKey), std::to_string(transaction.next_id_)});
  }
  ARROW_ASSIGN_OR_RAISE(const BatchPtr rows, BatchOfEntries(transaction.entries_));
  ARROW_ASSIGN_OR_RAISE(const auto writer,
                        table_->NewWriter({.if_unchanged_since = IdOf(transaction.snapshot_)}));
  ARROW_RETURN_NOT_OK(writer->Write(rows, transaction.kinds_));
  const auto guard = locks_.Lock(transaction.changed_ids_, TableLocks::Mode::kExclusive);
  // A lock goes once another process's drop is noticed, so the metadata has moved on.
  if (!guard.ok()) return Conflict("{}", guard.status().message());
  ARROW_ASSIGN_OR_RAISE(const CommitSummary commit, writer->Commit());
  for (const DescriptorPtr& table : transaction.put_) locks_.Register(table->id);
  for (const LogicalTableInfo& table : transaction.removed_) locks_.Remove(table.id);

  // By rule 1, these are the only changes since `snapshot_`. Otherwise Latest() finds them.
  const SnapshotPtr committed = store_->history().Find(commit.snapshot).ValueOr(nullptr);
  const MutexLock lock(mutex_);
  if (!committed || IdOf(snapshot_) >= committed->id) return Status::OK();
  for (const LogicalTableInfo& table : transaction.removed_) cache_->Erase(this, table.name);
  for (const std::string& name : transaction.former_names_) cache_->Erase(this, name);
  for (const DescriptorPtr& table : transaction.put_) cache_->Put(this, table);
  snapshot_ = committed;
  return Status::OK();
}

}  // namespace tarn::logical

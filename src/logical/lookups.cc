// Lookups in one logical table, as lookups in the physical table by (id, packed tags, time).
#include <arrow/array/array_primitive.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <atomic>
#include <ctime>
#include <numeric>

#include "format/cast.h"
#include "format/cast_text.h"
#include "logical/rows.h"
#include "logical/tables.h"
#include "logical/tag_key.h"
#include "lookup/cells.h"
#include "lookup/epoch.h"
#include "lookup/open.h"
#include "storage/path.h"
#include "util/text.h"

namespace tarn::logical {
namespace {

int64_t CoarseNowMs() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

Result<ArrayPtr> WithNullsAt(const ArrayPtr& array, absl::FunctionRef<bool(int64_t row)> is_null) {
  std::vector<RowRef> rows(array->length());
  for (uint32_t row = 0; row < rows.size(); ++row) {
    if (!is_null(row)) rows[row] = {0, row};
  }
  return Gather({&array, 1}, rows);
}

// Leaves the `kept` rows that were found, and a row of nulls for each key that then has none.
Status KeepMatches(std::span<const uint32_t> kept, LookupResult& result) {
  std::vector<bool> matches(result.rows->num_rows());
  for (const uint32_t row : kept) matches[row] = result.found->Value(row);
  const std::vector<uint32_t> old_keys = std::exchange(result.key_of_row, {});
  const auto key_of = [&](uint32_t row) { return old_keys.empty() ? row : old_keys[row]; };
  std::vector<RowRef> rows;
  std::vector<Cell> found;
  for (uint32_t row = 0; row < matches.size(); ++row) {
    const bool ends_key = row + 1 == matches.size() || key_of(row + 1) != key_of(row);
    const bool answered = !result.key_of_row.empty() && result.key_of_row.back() == key_of(row);
    if (!matches[row] && (answered || !ends_key)) continue;
    rows.push_back(matches[row] ? RowRef{0, row} : RowRef{});
    found.emplace_back(int64_t{matches[row] ? 1 : 0});
    result.key_of_row.push_back(key_of(row));
  }
  if (old_keys.empty()) result.key_of_row.clear();
  ARROW_ASSIGN_OR_RAISE(result.rows, GatherRows({&result.rows, 1}, rows));
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr flags, ArrayOfCells(arrow::boolean(), found));
  result.found = std::static_pointer_cast<arrow::BooleanArray>(flags);
  return Status::OK();
}

// How to look up under one descriptor. Immutable.
class LookupRoute : public std::enable_shared_from_this<LookupRoute> {
 public:
  static Result<std::shared_ptr<const LookupRoute>> Make(Physical& physical,
                                                         const DescriptorPtr& table,
                                                         const LookupOptions& options,
                                                         const LookupRoute* previous) {
    ARROW_ASSIGN_OR_RAISE(const Columns columns, table->Resolve(options.columns));
    ARROW_ASSIGN_OR_RAISE(Columns by,
                          options.by.empty() ? table->Key() : table->Resolve(options.by));
    ARROW_ASSIGN_OR_RAISE(Filter filter, Filter::Parse(options.where, table->fields));
    auto route = std::make_shared<LookupRoute>(table, columns, std::move(by), std::move(filter));
    ARROW_RETURN_NOT_OK(route->Connect(physical, options, previous));
    return route;
  }

  LookupRoute(DescriptorPtr table, const Columns& columns, Columns by, Filter filter)
      : table_(std::move(table)),
        by_(std::move(by)),
        by_key_(std::ranges::is_permutation(by_, table_->Key())),
        filter_(std::move(filter)),
        needed_(Union(columns, filter_.Columns())),
        decoder_(table_, needed_, /*all_nullable=*/true),
        schema_(table_->SchemaOf(columns, /*all_nullable=*/true)),
        key_schema_(table_->SchemaOf(by_)),
        key_in_order_(table_->Key()) {}

  const Descriptor& table() const { return *table_; }
  const SchemaPtr& schema() const { return schema_; }
  const SchemaPtr& key_schema() const { return key_schema_; }
  const std::shared_ptr<Lookup>& stored() const { return stored_; }

  Status CheckKeySize(size_t size) const {
    if (size == by_.size()) return Status::OK();
    return Invalid("a key has {} columns ({}), not {}", by_.size(),
                   JoinNames(key_schema_->field_names()), size);
  }

  Result<LookupResult> Probe(const arrow::ArrayVector& keys, Lookup::Wait wait) const {
    std::vector<ArrayPtr> given(table_->fields.size());
    ARROW_ASSIGN_OR_RAISE(const arrow::ArrayVector stored_keys, StoredKeys(keys, given));
    ARROW_ASSIGN_OR_RAISE(LookupResult result, stored_->Probe(stored_keys, wait));
    // A row's key is the one that was asked for, so it is neither fetched nor decoded.
    if (!by_key_) given.clear();
    const bool all_found = result.found->true_count() == result.found->length();
    for (const int column : needed_) {
      if (all_found || given.empty() || !given[column]) continue;
      ARROW_ASSIGN_OR_RAISE(given[column], WithNullsAt(given[column], [&](int64_t row) {
                              return !result.found->Value(row);
                            }));
    }
    ARROW_ASSIGN_OR_RAISE(result.rows, decoder_.Decode(*result.rows, given));
    if (filter_.keeps_all()) return result;
    ARROW_ASSIGN_OR_RAISE(const auto kept, filter_.Select(*result.rows, needed_));
    arrow::ArrayVector shown = result.rows->columns();
    shown.resize(schema_->num_fields());
    result.rows = arrow::RecordBatch::Make(schema_, result.rows->num_rows(), std::move(shown));
    ARROW_RETURN_NOT_OK(KeepMatches(kept, result));
    return result;
  }

  Result<Lookup::Outcome> ProbeOne(std::span<const Cell> key, LookupRow& row,
                                   Lookup::Wait wait) const {
    ARROW_RETURN_NOT_OK(CheckKeySize(key.size()));
    thread_local Scratch scratch;
    if (!by_key_ || !filter_.keeps_all() || !Pack(key, scratch))
      return ProbeAsBatch(key, row, wait);
    const std::array<Cell, 3> stored_key{
        table_->id, std::string_view(scratch.packed),
        table_->time < 0 ? int64_t{0} : scratch.key[key_position_[table_->time]]};
    ARROW_ASSIGN_OR_RAISE(const Lookup::Outcome outcome,
                          stored_->ProbeOne(stored_key, scratch.row, wait));
    row.snapshot = scratch.row.snapshot;
    if (outcome != Lookup::Outcome::kFound) return outcome;
    row.cells.resize(needed_.size());
    for (size_t i = 0; i < needed_.size(); ++i) {
      const int in_key = key_position_[needed_[i]];
      const int source = source_position_[i];
      row.cells[i] = in_key >= 0   ? scratch.key[in_key]
                     : source >= 0 ? scratch.row.cells[source]
                                   : Cell();
    }
    OwnCells(row.cells, scratch.bytes);  // The key may view the row's old bytes.
    row.bytes.swap(scratch.bytes);
    if (row.schema != schema_) row.schema = schema_;
    return outcome;
  }

 private:
  struct Scratch {
    std::vector<Cell> key;
    std::string packed;
    LookupRow row;
    std::vector<char> bytes;
  };

  Status Connect(Physical& physical, const LookupOptions& options, const LookupRoute* previous) {
    key_position_.assign(table_->fields.size(), -1);
    for (int i = 0; i < std::ssize(by_); ++i) key_position_[by_[i]] = i;
    const auto tags =
        std::ranges::count_if(table_->tags, [&](int tag) { return key_position_[tag] >= 0; });
    if (tags > 0 && tags < std::ssize(table_->tags)) {
      return Unsupported(
          "a logical table is looked up by all of its tags or by none; "
          "scan it with a condition instead");
    }
    stored_options_ = options;
    stored_options_.where = by_key_ ? "" : Format("{} = {}", kIdColumn, table_->id);
    stored_options_.by.clear();
    if (!by_key_) {
      stored_options_.by = RowDecoder(table_, by_, false).Sources();
      stored_options_.by.insert(stored_options_.by.begin(), kIdColumn);
    }

    // The past may lack slots that were added since.
    ARROW_ASSIGN_OR_RAISE(const PinnedView pinned, ViewAt(physical.store(), options.at));
    std::vector<std::string>& sources = stored_options_.columns = decoder_.Sources(!by_key_);
    std::erase_if(sources,
                  [&](const auto& name) { return pinned.view.layout->schema.Find(name) < 0; });
    if (sources.empty()) sources = {kIdColumn};
    for (const int column : needed_) {
      const auto source = std::ranges::find(sources, table_->StoredIn(column));
      source_position_.push_back(
          source == sources.end() ? -1 : static_cast<int>(source - sources.begin()));
    }
    if (previous != nullptr && previous->stored_options_.columns == sources &&
        previous->stored_options_.by == stored_options_.by) {
      stored_ = previous->stored_;
      return Status::OK();
    }
    return OpenLookup(physical.store(), stored_options_).Value(&stored_);
  }

  // Also sets `given`, by column, to the keys in the table's types.
  Result<arrow::ArrayVector> StoredKeys(const arrow::ArrayVector& keys,
                                        std::vector<ArrayPtr>& given) const {
    ARROW_RETURN_NOT_OK(CheckKeySize(keys.size()));
    if (std::ranges::any_of(
            keys, [&](const ArrayPtr& it) { return !it || it->length() != keys[0]->length(); })) {
      return Invalid("the key columns must be arrays of one length");
    }
    const int64_t rows = keys[0]->length();
    ArrayPtr ids = Int64ArrayOf(std::vector<int64_t>(rows, table_->id));
    for (size_t i = 0; i < keys.size(); ++i) {
      const Field& field = table_->fields[by_[i]];
      Result<ArrayPtr> cast = CastProbe(keys[i], field.type);
      if (!cast.ok()) return At("column " + Quote(field.name), cast.status());
      const arrow::Array& values = *(given[by_[i]] = *std::move(cast));
      if (values.null_count() == 0) continue;
      // A value that does not fit must not pass for a tag that is null. No row has a null id.
      const auto misfits = [&](int64_t row) { return values.IsNull(row) && keys[i]->IsValid(row); };
      ARROW_ASSIGN_OR_RAISE(ids, WithNullsAt(ids, misfits));
    }

    arrow::ArrayVector stored = {std::move(ids)};
    const auto add = [&](std::string_view name) -> Result<ArrayPtr> {
      if (name == kKeyColumn) {
        std::vector<ArrayPtr> tags;
        for (const int tag : table_->tags) tags.push_back(given[tag]);
        return EncodeTags(tags, rows);
      }
      if (name == kTimeColumn) {
        return table_->time >= 0 ? StoredTimes(given[table_->time])
                                 : Int64ArrayOf(std::vector<int64_t>(rows));
      }
      return given[*std::ranges::find(by_, name,
                                      [&](int column) { return table_->StoredIn(column); })];
    };
    static const auto* const kStoredKey =
        new std::vector<std::string>{kIdColumn, kKeyColumn, kTimeColumn};
    for (const std::string& name :
         std::span(by_key_ ? *kStoredKey : stored_options_.by).subspan(1)) {
      ARROW_ASSIGN_OR_RAISE(stored.emplace_back(), add(name));
    }
    return stored;
  }

  // False for a key that takes Arrow's casts to make sense of.
  bool Pack(std::span<const Cell> key, Scratch& scratch) const {
    scratch.key.assign(key.begin(), key.end());
    scratch.packed.clear();
    for (const int column : key_in_order_) {
      const Type& type = table_->fields[column].type;
      const int number = table_->places[column].tag;
      Cell& cell = scratch.key[key_position_[column]];
      const auto* text = std::get_if<std::string_view>(&cell);
      if (text != nullptr && (IsText(type) || IsBinary(type))) {
        AppendTag(number, *text, scratch.packed);
        continue;
      }
      if (text != nullptr && IsInteger(type)) {
        const std::optional<int64_t> parsed = ParseInt(*text);
        if (!parsed) return false;
        cell = *parsed;
      }
      if (std::holds_alternative<std::monostate>(cell)) continue;
      const auto* integer = std::get_if<int64_t>(&cell);
      if (integer == nullptr || !(IsInteger(type) || column == table_->time)) return false;
      if (number >= 0) AppendTag(number, *integer, scratch.packed);
    }
    return true;
  }

  Result<Lookup::Outcome> ProbeAsBatch(std::span<const Cell> key, LookupRow& row,
                                       Lookup::Wait wait) const {
    arrow::ArrayVector keys(key.size());
    bool parsed = true;
    for (int i = 0; i < std::ssize(key); ++i) {
      ARROW_ASSIGN_OR_RAISE(keys[i], KeyArrayOf(key[i], key_schema_->field(i)->type()));
      parsed &= keys[i]->IsValid(0) || std::holds_alternative<std::monostate>(key[i]);
    }
    ARROW_ASSIGN_OR_RAISE(const LookupResult result, Probe(keys, wait));
    if (!result.pending.empty()) return Lookup::Outcome::kPending;
    row.snapshot = result.snapshot;
    if (!parsed || result.found->true_count() == 0) return Lookup::Outcome::kAbsent;
    FillRow(*result.rows, 0, row);
    return Lookup::Outcome::kFound;
  }

  const DescriptorPtr table_;
  const Columns by_;
  const bool by_key_;
  const Filter filter_;
  const Columns needed_;  // Those to return, then those that only the filter needs.
  const RowDecoder decoder_;
  const SchemaPtr schema_;
  const SchemaPtr key_schema_;
  const Columns key_in_order_;
  std::vector<int> key_position_;     // By column: where it is in a key, or -1.
  std::vector<int> source_position_;  // For each of needed_: where it is in a stored row, or -1.
  LookupOptions stored_options_;
  std::shared_ptr<Lookup> stored_;
};

// Follows the metadata by the rule that the physical lookup follows the rows by: at once after a
// commit of this process, and within the refresh interval after another's.
class LogicalLookup final : public Lookup {
 public:
  LogicalLookup(std::shared_ptr<Physical> physical, LogicalTableInfo table,
                const LookupOptions& options)
      : physical_(std::move(physical)),
        table_(std::move(table)),
        options_(options),
        interval_ms_(options.refresh_interval              ? options.refresh_interval->count()
                     : IsLocal(physical_->store()->root()) ? 100
                                                           : 5000),
        commits_(physical_->metadata().store()->commit_count()) {}

  SchemaPtr schema() const override { return Share()->schema(); }
  SchemaPtr key_schema() const override { return Share()->key_schema(); }

  Result<LookupResult> Probe(const arrow::ArrayVector& keys, Wait wait) override {
    const bool fresh = IsFresh();
    if (!fresh && wait == Wait::kYes) ARROW_RETURN_NOT_OK(CatchUp());
    const ReadPin pin;
    ARROW_ASSIGN_OR_RAISE(LookupResult result,
                          route_.load(std::memory_order_acquire)->Probe(keys, wait));
    if (fresh || wait == Wait::kYes) return result;
    ARROW_RETURN_NOT_OK(KeepMatches({}, result));
    result.pending.resize(keys[0]->length());
    std::iota(result.pending.begin(), result.pending.end(), 0);
    return result;
  }

  Result<Outcome> ProbeOne(std::span<const Cell> key, LookupRow& row, Wait wait) override {
    if (!IsFresh()) {
      if (wait != Wait::kYes) return Outcome::kPending;
      ARROW_RETURN_NOT_OK(CatchUp());
    }
    const ReadPin pin;
    return route_.load(std::memory_order_acquire)->ProbeOne(key, row, wait);
  }

  Result<int64_t> Refresh() override {
    ARROW_RETURN_NOT_OK(Update());
    return Share()->stored()->Refresh();
  }

  Status Warm() override { return Share()->stored()->Warm(); }
  LookupStats stats() const override { return Share()->stored()->stats(); }

  Status Update() TARN_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    return UpdateLocked();
  }

 private:
  // Acquire: whoever sees these values also sees the route that was published before them.
  bool IsFresh() const {
    return commits_.load(std::memory_order_acquire) ==
               seen_commits_.load(std::memory_order_acquire) &&
           CoarseNowMs() - checked_ms_.load(std::memory_order_acquire) < interval_ms_;
  }

  Status CatchUp() TARN_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    if (IsFresh()) return Status::OK();
    Status status = UpdateLocked();
    if (!Is(status, ErrorKind::kIo) || commits_ != seen_commits_) return status;
    checked_ms_ = CoarseNowMs();  // In an outage, the physical lookup decides what is answered.
    return Status::OK();
  }

  Status UpdateLocked() TARN_REQUIRES(mutex_) {
    const uint64_t commits = commits_;
    const int64_t now_ms = CoarseNowMs();
    ARROW_ASSIGN_OR_RAISE(const DescriptorPtr table, physical_->Current(table_));
    if (!owner_ || !owner_->table().SameColumns(*table)) {
      ARROW_ASSIGN_OR_RAISE(auto next,
                            LookupRoute::Make(*physical_, table, options_, owner_.get()));
      route_ = next.get();
      if (auto old = std::exchange(owner_, std::move(next))) Retire(std::move(old));
    }
    seen_commits_ = commits;
    checked_ms_ = now_ms;
    return Status::OK();
  }

  std::shared_ptr<const LookupRoute> Share() const {
    const ReadPin pin;
    return route_.load(std::memory_order_acquire)->shared_from_this();
  }

  const std::shared_ptr<Physical> physical_;
  const LogicalTableInfo table_;
  const LookupOptions options_;
  const int64_t interval_ms_;
  const std::atomic<uint64_t>& commits_;
  std::atomic<uint64_t> seen_commits_{0};
  std::atomic<int64_t> checked_ms_{0};
  std::atomic<const LookupRoute*> route_{nullptr};
  Mutex mutex_;
  std::shared_ptr<const LookupRoute> owner_ TARN_GUARDED_BY(mutex_);  // Of route_.
};

}  // namespace

Result<std::shared_ptr<Lookup>> OpenLogicalLookup(std::shared_ptr<Physical> physical,
                                                  LogicalTableInfo table,
                                                  const LookupOptions& options) {
  auto lookup = std::make_shared<LogicalLookup>(std::move(physical), std::move(table), options);
  ARROW_RETURN_NOT_OK(lookup->Update());
  return lookup;
}

}  // namespace tarn::logical

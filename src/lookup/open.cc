#include "lookup/open.h"

#include <arrow/array/array_primitive.h>
#include <arrow/array/util.h>
#include <arrow/record_batch.h>

#include <array>
#include <limits>
#include <numeric>

#include "format/binary_row.h"
#include "lookup/batch_probe.h"
#include "lookup/given_keys.h"
#include "lookup/prefix_probe.h"
#include "lookup/refresher.h"
#include "lookup/secondary_index.h"
#include "lookup/single_probe.h"
#include "table/read/scan.h"
#include "table/read/stored_column.h"
#include "util/text.h"

namespace tarn {
namespace {

// Each thread has a cache line of its own to count in.
class KeyCounts {
 public:
  void Add(const ReadPin& pin, int64_t hits, int64_t misses) {
    if (pin.thread_index() >= kThreads) [[unlikely]] {
      lines_.back().hits += hits;
      lines_.back().misses += misses;
      return;
    }
    Line& line = lines_[pin.thread_index()];
    // Not an atomic addition, which would wait for the lookup's cache misses.
    constexpr auto kRelaxed = std::memory_order_relaxed;
    line.hits.store(line.hits.load(kRelaxed) + hits, kRelaxed);
    line.misses.store(line.misses.load(kRelaxed) + misses, kRelaxed);
  }

  void AddTo(LookupStats& stats) const {
    for (const Line& line : lines_) {
      stats.hits += line.hits;
      stats.misses += line.misses;
    }
  }

 private:
  static constexpr size_t kThreads = 255;
  struct alignas(64) Line {
    std::atomic<int64_t> hits{0};
    std::atomic<int64_t> misses{0};
  };
  std::array<Line, kThreads + 1> lines_;  // The last is for all further threads.
};

// The result for no keys, or for keys that all have to wait.
Result<LookupResult> AllPending(const Version& version, const SchemaPtr& schema, int64_t keys) {
  LookupResult result{.pending = std::vector<uint32_t>(keys), .snapshot = version.snapshot_id()};
  std::iota(result.pending.begin(), result.pending.end(), 0);
  arrow::ArrayVector columns;
  for (const auto& field : schema->fields()) {
    ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), arrow::MakeArrayOfNull(field->type(), keys));
  }
  result.rows = arrow::RecordBatch::Make(schema, keys, std::move(columns));
  ARROW_ASSIGN_OR_RAISE(const auto none, arrow::AllocateEmptyBitmap(keys));
  result.found = std::make_shared<arrow::BooleanArray>(keys, none);
  return result;
}

// The table's number of buckets, if a key tells which of them it is in.
Result<int32_t> BucketsToShare(const LookupPlan& plan, int32_t shares) {
  const Layout& layout = plan.layout();
  if (shares < 1) return Invalid("a table has at least one share, not {}", shares);
  if (!layout.keyed() || layout.buckets < 0) {
    return Unsupported("a key does not tell its share of {}, which has no fixed buckets by key",
                       layout.root);
  }
  for (const int column : layout.bucket_key) {
    if (std::ranges::count(plan.key, column) > 0) continue;
    return Unsupported("a key without {} does not tell its share of {}",
                       Quote(layout.schema.fields[column].name), layout.root);
  }
  return layout.buckets;
}

// The columns that a Lookup takes from a shared Refresher, whose own plan returns them all.
// Thread-safe. Its results are valid while the caller's ReadPin lives.
class OwnOutput {
 public:
  ~OwnOutput() { delete current_.load(); }

  // Null unless the last Make() was for the plan of `version`.
  const LookupPlan::Projection* Find(const Version& version) const {
    const ForPlan* current = current_.load(std::memory_order_acquire);
    return current && current->plan == version.shared_plan() ? &current->projection : nullptr;
  }

  Result<const LookupPlan::Projection*> Make(const Version& version,
                                             std::span<const std::string> names) {
    ARROW_ASSIGN_OR_RAISE(Columns columns, version.plan().layout().Resolve(names));
    const auto* made =
        new ForPlan{version.shared_plan(), version.plan().Project(std::move(columns))};
    Retire(std::unique_ptr<const ForPlan>(current_.exchange(made)), version.plan().view.runtime());
    return &made->projection;
  }

 private:
  struct ForPlan {
    PlanPtr plan;
    LookupPlan::Projection projection;
  };
  std::atomic<const ForPlan*> current_{nullptr};  // Owning.
};

class TableLookup final : public ScopedLookup {
 public:
  TableLookup(const TableStore& store, LookupOptions options, LookupScope scope, bool shares)
      : shares_refresher_(shares),
        most_single_bytes_(options.answer_memory ? ProbeMemory::kFreeBytes
                                                 : std::numeric_limits<uint32_t>::max()),
        location_(store.location()),
        options_(std::move(options)),
        scope_(std::move(scope)) {}

  ~TableLookup() override {
    if (State* state = state_.load(); state != nullptr && !state->IsInherited()) delete state;
  }

  Status Start(std::shared_ptr<TableStore> store, const Refresher* earlier) {
    State* inherited = state_.load();
    if (inherited != nullptr && !inherited->IsInherited()) return Status::OK();
    auto state = std::make_unique<State>();
    ARROW_ASSIGN_OR_RAISE(
        state->refresher,
        shares_refresher_ ? Refresher::OpenShared(store, options_, scope_.metadata)
                          : Refresher::Open(std::move(store), options_, scope_.metadata, earlier));
    if (state_.compare_exchange_strong(inherited, state.get())) std::ignore = state.release();
    return Status::OK();
  }

  const Refresher& refresher() const override { return *state_.load()->refresher; }

  SchemaPtr schema() const override {
    const ReadPin pin;
    const Version& version = refresher().Current(pin);
    return OutputFor(version).ValueOr(&version.plan().output)->schema;
  }

  SchemaPtr key_schema() const override {
    const ReadPin pin;
    return refresher().Current(pin).plan().key_schema;
  }

  Result<bool> CatchUp(Wait wait) override {
    if (state_.load()->IsInherited()) [[unlikely]] {
      if (wait != Wait::kYes) return false;
      ARROW_RETURN_NOT_OK(ReopenAfterFork());
    }
    Refresher& refresher = *state_.load()->refresher;
    if (refresher.IsFresh()) return true;
    return refresher.CatchUp(wait);
  }

  Result<LookupResult> Probe(const arrow::ArrayVector& keys, Wait wait) override {
    ARROW_ASSIGN_OR_RAISE(const bool ready, CatchUp(wait));
    return ready ? ProbeCurrent(keys, wait) : LeavePending(keys);
  }

  Result<LookupResult> LeavePending(const arrow::ArrayVector& keys) const override {
    const ReadPin pin;
    const Version& version = refresher().Current(pin);
    const LookupPlan& plan = version.plan();
    ARROW_RETURN_NOT_OK(CastKeys(plan.layout().schema.fields, plan.key, keys));
    return AllPending(version, schema(), keys.front()->length());
  }

  Result<LookupResult> ProbeCurrent(const arrow::ArrayVector& keys, Wait wait) override {
    State& state = *state_.load();
    // With short retention, the files of the version in use may be deleted under it.
    constexpr int kAttempts = 8;
    for (int attempt = 1;; ++attempt) {
      // Read first, since a refresh that ends meanwhile does not vouch for this version.
      const bool doubted = state.refresher->doubts_misses();
      const ReadPin pin;
      const Version& version = state.refresher->Current(pin);
      const LookupPlan& plan = version.plan();
      ARROW_ASSIGN_OR_RAISE(const auto cast, CastKeys(plan.layout().schema.fields, plan.key, keys));
      ARROW_ASSIGN_OR_RAISE(const LookupPlan::Projection* output, OutputFor(version));
      const int64_t size = cast.front()->length();
      if (size == 0) return AllPending(version, output->schema, size);

      ProbeMemory memory(options_.answer_memory, wait == Wait::kYes);
      const ProbeContext context{version, state.refresher->loader(), wait, attempt == 1, memory};
      Result<LookupResult> result = plan.secondary   ? version.index->Probe(context, cast)
                                    : plan.by_prefix ? ProbePrefixes(context, cast)
                                                     : ProbeBatch(context, cast, *output);
      if (result.ok()) {
        if (wait == Wait::kAllOrNone && !result->pending.empty()) {
          return AllPending(version, output->schema, size);
        }
        const int64_t unanswered = result->found->false_count();
        const int64_t misses = unanswered - std::ssize(result->pending);
        if (misses > 0 && doubted) {
          ARROW_ASSIGN_OR_RAISE(const bool settled, state.refresher->SettleDoubt(wait));
          if (!settled) return AllPending(version, output->schema, size);
          if (&state.refresher->Current(pin) != &version && attempt < kAttempts) continue;
        }
        state.counts.Add(pin, size - unanswered, misses);
        result->memory = memory.Take();
        return result;
      }
      if (memory.must_wait()) return AllPending(version, output->schema, size);
      if (wait != Wait::kYes || !Is(result.status(), ErrorKind::kNotFound)) return result;
      if (!plan.follows) return BlameExpiry(plan.view, version.snapshot(), result.status());
      if (attempt == kAttempts || !state.refresher->Refresh().ok()) return result;
    }
  }

  Result<Outcome> ProbeOne(std::span<const Cell> key, LookupRow& row, Wait wait) override {
    State& state = *state_.load(std::memory_order_acquire);
    if (state.IsInherited() || !state.refresher->IsFresh()) [[unlikely]] {
      return CatchUpAndProbeOne(key, row, wait);
    }
    return ProbeOneIn(state, key, row, wait);
  }

  Result<Outcome> ProbeOneCurrent(std::span<const Cell> key, LookupRow& row, Wait wait) override {
    return ProbeOneIn(*state_.load(std::memory_order_acquire), key, row, wait);
  }

  Result<int64_t> Refresh() override {
    ARROW_RETURN_NOT_OK(ReopenAfterFork());
    ARROW_RETURN_NOT_OK(state_.load()->refresher->Refresh());
    const ReadPin pin;
    return refresher().Current(pin).snapshot_id();
  }

  Status Warm() override {
    ARROW_RETURN_NOT_OK(Refresh());
    Refresher& refresher = *state_.load()->refresher;
    const std::shared_ptr<const Version> version = refresher.SharedVersion();
    const LookupPlan& plan = version->plan();
    if (!plan.layout().keyed()) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(const Filter scope,
                          Filter::Bind(scope_.keys, plan.layout().schema.fields));
    const int64_t since_ms = plan.directory->NowMs();
    ARROW_RETURN_NOT_OK(version->LoadAll([&](std::span<const NamedPartition> partitions) -> Status {
      std::vector<ServedFile> files;
      for (const auto& [name, partition] : partitions) {
        for (const ServedFile* file : partition->Files()) {
          ARROW_ASSIGN_OR_RAISE(const bool in_scope, FileMayMatch(plan.view, *file->meta, scope));
          if (in_scope) files.push_back(*file);
        }
      }
      ARROW_RETURN_NOT_OK(refresher.loader().BuildAll(plan, files, since_ms));
      for (const auto& [name, partition] : partitions)
        partition->probe_sets[0]->LearnAllHints(plan);
      return Status::OK();
    }));
    if (plan.layout().cross_partition && plan.all_partitions)
      version->partition_index().LearnAllHints(plan);
    return Status::OK();
  }

  std::shared_ptr<Executor> io_executor() const override { return location_.runtime.io_executor; }

  Result<int32_t> ShareOf(std::span<const Cell> key, int32_t count) const override {
    const ReadPin pin;
    const LookupPlan& plan = refresher().Current(pin).plan();
    ARROW_ASSIGN_OR_RAISE(const int32_t buckets, BucketsToShare(plan, count));
    if (const auto bucket = BucketOfPlainKey(plan, key, buckets)) return *bucket % count;
    ARROW_ASSIGN_OR_RAISE(const auto batch, BatchOfKey(*plan.key_schema, key));
    return ShareOfBatch(batch, count);
  }

  Result<int32_t> ShareOfBatch(const arrow::ArrayVector& key, int32_t count) const override {
    const ReadPin pin;
    const LookupPlan& plan = refresher().Current(pin).plan();
    const Layout& layout = plan.layout();
    ARROW_ASSIGN_OR_RAISE(const int32_t buckets, BucketsToShare(plan, count));
    ARROW_ASSIGN_OR_RAISE(const auto cast, CastKeys(layout.schema.fields, plan.key, key));
    int32_t hash = 0;
    HashRows(plan.bucket_key.types,
             LookupPlan::KeyParts{PositionsIn(plan.key, layout.bucket_key)}.Of(cast), {&hash, 1});
    return BucketOfHash(hash, buckets) % count;
  }

  LookupStats stats() const override {
    LookupStats stats;
    const State& state = *state_.load();
    if (state.IsInherited()) return stats;
    state.counts.AddTo(stats);
    state.refresher->AddTo(stats);
    return stats;
  }

 private:
  // What a forked child must make again.
  struct State {
    // If so, its locks may be held by threads that are gone, so it is only read, and never freed.
    bool IsInherited() const { return forks != fork_count.load(std::memory_order_relaxed); }

    const uint32_t forks = fork_count;
    std::shared_ptr<Refresher> refresher;
    OwnOutput own_output;
    KeyCounts counts;
  };

  Status ReopenAfterFork() {
    if (!state_.load()->IsInherited()) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(auto store, TableStore::Open(location_));
    return Start(std::move(store), &refresher());
  }

  // The columns to return, or null if OutputFor() has yet to work them out.
  const LookupPlan::Projection* KnownOutput(const State& state, const Version& version) const {
    return shares_refresher_ ? state.own_output.Find(version) : &version.plan().output;
  }

  Result<const LookupPlan::Projection*> OutputFor(const Version& version) const {
    State& state = *state_.load();
    if (const auto* known = KnownOutput(state, version)) return known;
    return state.own_output.Make(version, options_.columns);
  }

  // kPending if the key needs the batch path.
  [[gnu::always_inline]] Outcome TryWarm(State& state, std::span<const Cell> key, LookupRow& row,
                                         Wait wait) const {
    const bool doubted = state.refresher->doubts_misses();
    const ReadPin pin;
    const Version& version = state.refresher->Current(pin);
    const LookupPlan::Projection* output = KnownOutput(state, version);
    if (output == nullptr) return Outcome::kPending;
    const Outcome outcome =
        ProbeSingle(version, *output, key, row, wait == Wait::kYes, most_single_bytes_);
    if (outcome == Outcome::kFound) {
      state.counts.Add(pin, 1, 0);
    } else if (outcome == Outcome::kAbsent) {
      if (doubted) return Outcome::kPending;
      state.counts.Add(pin, 0, 1);
    }
    return outcome;
  }

  [[gnu::always_inline]] Result<Outcome> ProbeOneIn(State& state, std::span<const Cell> key,
                                                    LookupRow& row, Wait wait) {
    const Outcome outcome = TryWarm(state, key, row, wait);
    if (outcome != Outcome::kPending) [[likely]]
      return outcome;
    return ProbeOneSlowly(key, row, wait);
  }

  [[gnu::noinline]] Result<Outcome> CatchUpAndProbeOne(std::span<const Cell> key, LookupRow& row,
                                                       Wait wait) {
    ARROW_ASSIGN_OR_RAISE(const bool ready, CatchUp(wait));
    return ready ? ProbeOneCurrent(key, row, wait) : Outcome::kPending;
  }

  [[gnu::noinline]] Result<Outcome> ProbeOneSlowly(std::span<const Cell> key, LookupRow& row,
                                                   Wait wait) {
    return ProbeOneAsBatch(*key_schema(), key, row,
                           [&](const auto& keys) { return ProbeCurrent(keys, wait); });
  }

  std::atomic<State*> state_{nullptr};  // Owning.
  const bool shares_refresher_;
  const uint32_t most_single_bytes_;  // A wider row takes the batch path, which counts its memory.
  const TableLocation location_;
  const LookupOptions options_;
  const LookupScope scope_;
};

}  // namespace

Result<std::shared_ptr<Lookup>> OpenLookup(std::shared_ptr<TableStore> store,
                                           const LookupOptions& options) {
  auto lookup = std::make_shared<TableLookup>(*store, options, LookupScope(), /*shares=*/false);
  ARROW_RETURN_NOT_OK(lookup->Start(std::move(store), nullptr));
  return lookup;
}

Result<std::shared_ptr<ScopedLookup>> OpenScopedLookup(std::shared_ptr<TableStore> store,
                                                       LookupOptions options, LookupScope scope,
                                                       const Refresher* earlier) {
  TARN_CHECK(options.where.empty() && options.predicate == Predicate());
  const bool shares = options.at.empty() && options.by.empty();
  if (!options.by.empty()) options.predicate = scope.keys;  // Its index holds only those rows.
  auto lookup = std::make_shared<TableLookup>(*store, std::move(options), std::move(scope), shares);
  ARROW_RETURN_NOT_OK(lookup->Start(std::move(store), earlier));
  return lookup;
}

}  // namespace tarn

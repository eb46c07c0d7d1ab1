#include "lookup/lookup_plan.h"

#include <arrow/type.h>
#include <arrow/type_traits.h>

#include <algorithm>

#include "table/schema/foreign_options.h"
#include "util/text.h"

namespace tarn {
namespace {

// The budget that the caller has given, else the table's `option`, else the default.
Result<int64_t> BudgetOf(const TableView& view, std::optional<int64_t> given,
                         std::string_view option,
                         const std::function<Result<int64_t>()>& find_default) {
  if (given && *given < 0) return Invalid("the cache's budget cannot be negative");
  if (given) return *given;
  return view.options().Has(option) ? view.options().Number(option) : find_default();
}

// Floats are left to the index, in which -0.0 equals 0.0.
void ChooseMethod(LookupPlan& plan, CacheMode mode) {
  const Layout& layout = plan.layout();
  const auto in_key = [&](int column) { return std::ranges::count(plan.key, column) > 0; };
  const auto is_float = [&](const auto& field) { return arrow::is_floating(field->type()->id()); };
  const bool whole = std::ranges::is_permutation(plan.key, layout.primary_key);
  const bool names_partition = std::ranges::all_of(layout.partition_key, in_key);
  const size_t leading =
      std::ranges::find_if_not(layout.sort_key, in_key) - layout.sort_key.begin();
  const auto starts_primary_key = [&] {
    return std::ranges::all_of(std::span(layout.primary_key).first(plan.key.size()), in_key);
  };
  plan.by_prefix =
      !whole && layout.keyed() &&
      plan.key.size() == leading + (names_partition ? layout.partition_key.size() : 0) &&
      std::ranges::none_of(plan.key_schema->fields(), is_float) &&
      (names_partition || (mode != CacheMode::kFull && starts_primary_key()));
  plan.secondary = !whole && !plan.by_prefix;
  plan.full_cache = plan.secondary || mode == CacheMode::kFull;
  plan.all_partitions = plan.full_cache || !names_partition;
}

Result<Columns> KeyOf(const Layout& layout, const LookupOptions& options) {
  if (options.by.empty()) {
    if (layout.keyed()) return layout.primary_key;
    return Invalid("{} has no primary key; name the columns to look its rows up by", layout.root);
  }
  ARROW_ASSIGN_OR_RAISE(Columns key, layout.Resolve(options.by));
  for (const int column : key) {
    const Field& field = layout.schema.fields[column];
    if (std::ranges::count(key, column) > 1) {
      return Invalid("the columns to look up by name {} twice", Quote(field.name));
    }
    if (field.type.is_nested()) {
      return Invalid("cannot look up by {}, which is of the nested type {}", Quote(field.name),
                     ToString(field.type));
    }
  }
  return key;
}

Status CheckShare(const LookupPlan& plan) {
  const auto [index, count] = plan.share;
  if (index < 0 || index >= count) {
    return Invalid("there is no share {} of {}: they are numbered from 0", index, count);
  }
  if (count == 1 || !plan.secondary) return Status::OK();
  return Unsupported("a share of {} can be looked up only by its key, or the first columns of that",
                     plan.layout().root);
}

LookupPlan::KeyParts PartsOf(const LookupPlan& plan, const Columns& columns) {
  return {PositionsIn(plan.primary_key, columns), plan.layout().TypesOf(columns)};
}

std::vector<int> PlainWidths(const LookupPlan& plan) {
  std::vector<int> widths;
  for (const auto& field : plan.key_schema->fields()) {
    const arrow::Type::type id = field->type()->id();
    if (!arrow::is_binary_like(id) && !arrow::is_integer(id) && !arrow::is_temporal(id)) return {};
    widths.push_back(arrow::is_binary_like(id) ? 0 : field->type()->byte_width());
  }
  return widths;
}

Status PlanLookupFiles(LookupPlan& plan, const Columns& needed) {
  const Layout& layout = plan.layout();
  const bool whole = !plan.secondary && !plan.by_prefix;
  plan.primary_key = whole ? plan.key : layout.primary_key;
  plan.sort_key = PartsOf(plan, layout.sort_key);
  plan.partition_key = layout.cross_partition
                           ? LookupPlan::KeyParts{.types = layout.TypesOf(layout.partition_key)}
                           : PartsOf(plan, layout.partition_key);
  plan.bucket_key = PartsOf(plan, layout.bucket_key);
  plan.folds = !layout.newest_version_wins && !layout.hides_level0;
  // A partial cache stores every column, so that all who look at the table share its files.
  Columns stored = plan.full_cache || !layout.mergeable.ok() ? needed : layout.all_columns;
  std::ranges::sort(stored);
  ARROW_ASSIGN_OR_RAISE(plan.merger, Merger::Make(plan.view.layout, std::move(stored)));
  plan.format = RowFormat(layout, plan.merger->columns());
  plan.merger_input = plan.Project(plan.merger->columns());
  plan.both_keys = plan.Project(Union(plan.primary_key, plan.key));
  if (whole && plan.filter.keeps_all() && !layout.cross_partition) {
    plan.plain_key_widths = PlainWidths(plan);
  }
  return Status::OK();
}

}  // namespace

arrow::ArrayVector LookupPlan::KeyParts::Of(const arrow::ArrayVector& key) const {
  arrow::ArrayVector parts;
  parts.reserve(positions.size());
  for (const int position : positions) parts.push_back(key[position]);
  return parts;
}

Result<PlanPtr> LookupPlan::Make(TableView view, const LookupOptions& options) {
  auto plan = std::make_shared<LookupPlan>();
  plan->view = std::move(view);
  const Layout& layout = plan->layout();
  ARROW_ASSIGN_OR_RAISE(const int64_t budget,
                        BudgetOf(plan->view, options.cache_bytes, "lookup.cache-max-disk-size",
                                 [&] { return DefaultCacheBudget(plan->view.runtime()); }));
  plan->directory = std::make_shared<CacheDirectory>(plan->view.runtime(), layout.root, budget);
  ARROW_ASSIGN_OR_RAISE(const int64_t memory,
                        BudgetOf(plan->view, options.memory_bytes, "lookup.cache-max-memory-size",
                                 MemoryBudget::DefaultBytes));
  plan->memory = MemoryBudget(memory);
  plan->follows = options.at.empty();
  if (plan->follows) ARROW_RETURN_NOT_OK(CheckOptionsAllow(layout, Operation::kReadLatest));
  if (layout.keyed()) ARROW_RETURN_NOT_OK(CheckOptionsAllow(layout, Operation::kHashKeys));

  ARROW_ASSIGN_OR_RAISE(plan->key, KeyOf(layout, options));
  plan->key_schema = layout.SchemaOf(plan->key);
  ChooseMethod(*plan, options.cache);
  plan->share = options.share;
  ARROW_RETURN_NOT_OK(CheckShare(*plan));
  ARROW_ASSIGN_OR_RAISE(const Columns output, layout.Resolve(options.columns));
  ARROW_ASSIGN_OR_RAISE(plan->filter,
                        Filter::Parse(options.where, layout.schema.fields, options.predicate));

  if (layout.keyed()) {
    const Columns needed = Union(Union(Union({}, output), plan->key), plan->filter.Columns());
    ARROW_RETURN_NOT_OK(PlanLookupFiles(*plan, needed));
  }
  plan->output = plan->Project(output);
  plan->output_and_key = plan->Project(Union(output, plan->key));
  plan->filter_input = plan->Project(plan->filter.Columns());
  return plan;
}

LookupPlan::Projection LookupPlan::Project(Columns columns) const {
  Projection projection{.columns = std::move(columns)};
  arrow::FieldVector fields;
  for (const int column : projection.columns) {
    fields.push_back(layout().arrow_schema->field(column)->WithNullable(true));
    const auto part = std::ranges::find(primary_key, column) - primary_key.begin();
    projection.sources.push_back({format.SlotOf(column), static_cast<int>(part)});
  }
  projection.schema = arrow::schema(std::move(fields));
  return projection;
}

bool LookupPlan::MayMatchPartition(std::span<const ColumnStats> stats) const {
  constexpr int64_t kManyRows = int64_t{1} << 62;
  const Columns& columns = layout().partition_key;
  return filter.MayMatch(kManyRows, [&](int column) {
    const auto found = std::ranges::find(columns, column);
    return found == columns.end() ? ColumnStats{} : stats[found - columns.begin()];
  });
}

}  // namespace tarn

#include "table/filter/filter.h"

#include <arrow/array/array_base.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "format/column_view.h"
#include "table/filter/node.h"
#include "table/filter/predicate.h"

namespace tarn {
namespace {

using Node = Filter::Node;
using Mask = std::vector<uint8_t>;

bool IsBefore(const Value& left, const Value& right) { return Compare(left, right) < 0; }

// The least value that SQL finds equal to `value`.
Value LeastEqual(const Value& value) { return value == Value(0.0) ? Value(-0.0) : value; }

// The least value that SQL finds greater than `value`.
std::optional<Value> Successor(const Value& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return *text + '\0';
  if (const auto* decimal = std::get_if<Int128>(&value)) return *decimal + 1;
  if (const auto* number = std::get_if<double>(&value)) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    if (std::isnan(*number)) return std::nullopt;
    return *number == kInfinity ? std::nan("") : LeastEqual(std::nextafter(*number, kInfinity));
  }
  const int64_t integer = std::get<int64_t>(value);
  if (integer == std::numeric_limits<int64_t>::max()) return std::nullopt;
  return integer + 1;
}

void CollectColumns(const Node& node, std::vector<int>& columns) {
  if (node.column >= 0) columns.push_back(node.column);
  if (node.other_column >= 0) columns.push_back(node.other_column);
  for (const Node& child : node.children) CollectColumns(child, columns);
}

void RenumberColumns(Node& node, std::span<const int> positions) {
  if (node.column >= 0) node.column = positions[node.column];
  if (node.other_column >= 0) node.other_column = positions[node.other_column];
  for (Node& child : node.children) RenumberColumns(child, positions);
}

// `node` without its tests of other columns. Nothing if what is left is always true.
std::optional<Node> Restricted(const Node& node, std::span<const int> columns) {
  if (node.kind != Node::kAll && node.kind != Node::kAny) {
    const auto is_known = [&](int it) { return it < 0 || std::ranges::count(columns, it) > 0; };
    if (is_known(node.column) && is_known(node.other_column)) return node;
    return std::nullopt;
  }
  Node result = {.kind = node.kind};
  for (const Node& child : node.children) {
    std::optional<Node> restricted = Restricted(child, columns);
    if (!restricted && node.kind == Node::kAny) return std::nullopt;
    if (restricted) result.children.push_back(*std::move(restricted));
  }
  if (node.kind == Node::kAll && result.children.empty()) return std::nullopt;
  return result;
}

// See Filter::ValuesOf().
std::optional<std::vector<Value>> ListedValues(const Node& node, int column) {
  if (node.kind != Node::kAll && node.kind != Node::kAny) {
    return node.column == column ? node.listed : std::nullopt;
  }
  std::optional<std::vector<Value>> values;
  if (node.kind == Node::kAny) values.emplace();
  for (const Node& child : node.children) {
    std::optional<std::vector<Value>> listed = ListedValues(child, column);
    if (node.kind == Node::kAny) {
      if (!listed) return std::nullopt;
      values->insert(values->end(), listed->begin(), listed->end());
    } else if (listed && (!values || listed->size() < values->size())) {
      values = std::move(listed);
    }
  }
  return values;
}

bool MayBeTrue(const Node& node, int64_t rows, absl::FunctionRef<ColumnStats(int)> stats_of) {
  const auto may_be_true = [&](const Node& child) { return MayBeTrue(child, rows, stats_of); };
  if (node.kind == Node::kAll) return std::ranges::all_of(node.children, may_be_true);
  if (node.kind == Node::kAny) return std::ranges::any_of(node.children, may_be_true);
  const ColumnStats stats = stats_of(node.column);
  if (node.kind == Node::kIsNull && !node.negated) return stats.null_count != 0;
  if (stats.null_count == rows) return false;
  return node.kind != Node::kIn || node.set.Overlaps(stats.min, stats.max);
}

// A stand-in for a value, which the plain operators order as Compare() orders the values.
int64_t SortKeyOf(std::integral auto value) { return value; }
Int128 SortKeyOf(Int128 value) { return value; }
std::string_view SortKeyOf(std::string_view value) { return value; }
int64_t SortKeyOf(double value) {
  if (std::isnan(value)) return std::numeric_limits<int64_t>::max();
  const auto bits = std::bit_cast<int64_t>(value);
  return bits < 0 ? bits ^ std::numeric_limits<int64_t>::max() : bits;
}

template <typename T>
auto SortKeyOfEdge(const Value& edge) {
  if constexpr (std::is_same_v<T, std::string_view>) {
    return std::string_view(std::get<std::string>(edge));
  } else if constexpr (std::is_same_v<T, Int128>) {
    return std::get<Int128>(edge);
  } else {
    return SortKeyOf(
        std::get<std::conditional_t<std::is_floating_point_v<T>, double, int64_t>>(edge));
  }
}

template <typename T>
void MarkMembers(const ColumnView<T>& column, const ValueSet& set, std::span<uint8_t> mask) {
  std::vector<decltype(SortKeyOf(column[0]))> edges;
  edges.reserve(set.edges.size());
  for (const Value& edge : set.edges) edges.push_back(SortKeyOfEdge<T>(edge));
  const auto mark = [&, column, inside = set.starts_inside ? 1 : 0](const auto& edges_passed) {
    for (size_t row = 0; row < mask.size(); ++row) {
      mask[row] = (inside + edges_passed(SortKeyOf(column[row]))) & 1;
    }
  };
  if (edges.size() == 1) {
    mark([edge = edges[0]](const auto& key) { return int{edge <= key}; });
  } else if (edges.size() == 2) {
    mark([low = edges[0], high = edges[1]](const auto& key) {
      return int{low <= key} + int{high <= key};
    });
  } else {
    mark([&](const auto& key) { return std::ranges::upper_bound(edges, key) - edges.begin(); });
  }
}

// On a mismatch only the last `%` takes more text, which keeps the work quadratic at worst.
bool MatchesPattern(std::string_view text, std::u16string_view pattern) {
  const auto after_character = [&](size_t at) {
    for (++at; at < text.size() && (text[at] & 0xC0) == 0x80;) ++at;
    return at;
  };
  size_t at = 0;
  size_t next = 0;
  std::optional<std::pair<size_t, size_t>> retry;
  while (at < text.size()) {
    const bool has_next = next < pattern.size();
    if (has_next && pattern[next] == Node::kAnyText) {
      retry = {at, ++next};
    } else if (has_next && pattern[next] == Node::kAnyCharacter) {
      at = after_character(at);
      ++next;
    } else if (has_next && pattern[next] == static_cast<uint8_t>(text[at])) {
      ++at;
      ++next;
    } else if (retry) {
      retry->first = after_character(retry->first);
      std::tie(at, next) = *retry;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of(Node::kAnyText, next) == std::u16string_view::npos;
}

bool MustBeTrue(const Node& node, int64_t rows, absl::FunctionRef<ColumnStats(int)> stats_of) {
  const auto must_be_true = [&](const Node& child) { return MustBeTrue(child, rows, stats_of); };
  if (node.kind == Node::kAll) return std::ranges::all_of(node.children, must_be_true);
  if (node.kind == Node::kAny) return std::ranges::any_of(node.children, must_be_true);
  const ColumnStats stats = stats_of(node.column);
  if (node.kind == Node::kIsNull) return stats.null_count == (node.negated ? 0 : rows);
  if (stats.null_count != 0 || IsNull(stats.min) || IsNull(stats.max)) return false;
  if (node.kind == Node::kLike) {
    return stats.min == stats.max &&
           MatchesPattern(std::get<std::string>(stats.min), node.pattern) != node.negated;
  }
  return node.kind == Node::kIn && node.set.Covers(stats.min, stats.max);
}

void ClearNulls(const arrow::Array& array, Mask& mask) {
  if (array.null_count() == 0) return;
  const uint8_t* valid = array.null_bitmap_data();
  const int64_t offset = array.offset();
  for (size_t row = 0; row < mask.size(); ++row) {
    mask[row] &= static_cast<uint8_t>(arrow::bit_util::GetBit(valid, offset + row));
  }
}

void MarkComparison(const arrow::Array& left, const arrow::Array& right, int orders, Mask& mask) {
  for (int64_t row = 0; row < left.length(); ++row) {
    const int order = Compare(LeastEqual(ValueAt(left, row)), LeastEqual(ValueAt(right, row)));
    mask[row] = (orders >> (order + 1)) & 1;
  }
  ClearNulls(right, mask);
}

// One byte per row, which is 1 where `node` is true.
Mask Evaluate(const Node& node, int64_t rows,
              absl::FunctionRef<const arrow::Array&(int)> array_of) {
  Mask mask(rows, node.kind == Node::kAny ? 0 : 1);
  for (const Node& child : node.children) {
    const Mask other = Evaluate(child, rows, array_of);
    if (node.kind == Node::kAll) {
      std::ranges::transform(mask, other, mask.begin(), std::bit_and<>());
    } else {
      std::ranges::transform(mask, other, mask.begin(), std::bit_or<>());
    }
  }
  if (node.column < 0) return mask;
  const arrow::Array& array = array_of(node.column);
  if (node.kind == Node::kIn) {
    VisitColumn(*array.data(), [&](const auto& column) { MarkMembers(column, node.set, mask); });
  } else if (node.kind == Node::kLike) {
    const ColumnView<std::string_view> column(*array.data());
    for (int64_t row = 0; row < rows; ++row) {
      mask[row] = MatchesPattern(column[row], node.pattern) == node.negated ? 0 : 1;
    }
  } else if (node.kind == Node::kOrdered) {
    MarkComparison(array, array_of(node.other_column), node.orders, mask);
  }
  ClearNulls(array, mask);
  if (node.kind == Node::kIsNull && !node.negated) {
    for (uint8_t& kept : mask) kept ^= 1;
  }
  return mask;
}

}  // namespace

ValueSet ValueSet::AtLeast(const ParsedValue& bound) {
  if (bound.fit != ParsedValue::kExact) return Above(bound);
  return {.edges = {LeastEqual(bound.value)}};
}

ValueSet ValueSet::Above(const ParsedValue& bound) {
  ValueSet set = {.starts_inside = bound.fit == ParsedValue::kBelowAll};
  const std::optional<Value> edge = Successor(bound.value);
  if (edge && !set.starts_inside) set.edges = {*edge};
  return set;
}

ValueSet ValueSet::Of(std::vector<Value> values) {
  for (Value& value : values) value = LeastEqual(value);
  std::ranges::sort(values, IsBefore);
  ValueSet set;
  for (size_t i = 0; i < values.size(); ++i) {
    if (i > 0 && !IsBefore(values[i - 1], values[i])) continue;
    if (!set.edges.empty() && !IsBefore(set.edges.back(), values[i])) {
      set.edges.pop_back();  // The run goes on.
    } else {
      set.edges.push_back(values[i]);
    }
    if (std::optional<Value> end = Successor(values[i])) set.edges.push_back(*std::move(end));
  }
  return set;
}

ValueSet ValueSet::StartingWith(const std::string& prefix) {
  ValueSet set = {.edges = {prefix}};
  std::string end = prefix.substr(0, prefix.find_last_not_of('\xff') + 1);
  if (!end.empty()) {
    end.back() = static_cast<char>(end.back() + 1);
    set.edges.emplace_back(std::move(end));
  }
  return set;
}

bool ValueSet::Overlaps(const Value& min, const Value& max) const {
  const auto next = std::ranges::upper_bound(edges, min, IsBefore);
  if (((next - edges.begin()) % 2 == 0) == starts_inside) return true;
  return next != edges.end() && (IsNull(max) || !IsBefore(max, *next));
}

bool ValueSet::Covers(const Value& min, const Value& max) const {
  const auto next = std::ranges::upper_bound(edges, min, IsBefore);
  return ((next - edges.begin()) % 2 == 0) == starts_inside &&
         (next == edges.end() || IsBefore(max, *next));
}

Result<Filter> Filter::Parse(std::string_view where, std::span<const Field> fields,
                             const Predicate& also) {
  ARROW_ASSIGN_OR_RAISE(const Predicate predicate, ParseCondition(where, fields, also));
  return Bind(predicate, fields);
}

Filter Filter::InRanges(int column, std::vector<std::pair<Value, Value>> ranges) {
  std::ranges::sort(ranges, IsBefore, &std::pair<Value, Value>::first);
  Node node = {.kind = Node::kIn, .column = column};
  std::vector<Value>& edges = node.set.edges;
  for (auto& [low, high] : ranges) {
    if (!IsBefore(low, high)) continue;
    if (edges.empty() || IsBefore(edges.back(), low)) {
      edges.push_back(std::move(low));
      edges.push_back(std::move(high));
    } else if (IsBefore(edges.back(), high)) {
      edges.back() = std::move(high);
    }
  }
  return Filter(std::make_shared<Node>(std::move(node)));
}

Filter Filter::And(const Filter& other) const {
  if (!root_ || !other.root_) return root_ ? *this : other;
  return Filter(std::make_shared<Node>(Node{.children = {*root_, *other.root_}}));
}

Filter Filter::Renumber(std::span<const int> positions) const {
  if (!root_) return *this;
  auto root = std::make_shared<Node>(*root_);
  RenumberColumns(*root, positions);
  return Filter(std::move(root));
}

std::vector<int> Filter::Columns() const {
  std::vector<int> columns;
  if (root_) CollectColumns(*root_, columns);
  std::ranges::sort(columns);
  columns.erase(std::ranges::unique(columns).begin(), columns.end());
  return columns;
}

Filter Filter::Restrict(std::span<const int> columns) const {
  std::optional<Node> root = root_ ? Restricted(*root_, columns) : std::nullopt;
  return root ? Filter(std::make_shared<Node>(*std::move(root))) : Filter();
}

std::optional<std::vector<Value>> Filter::ValuesOf(int column) const {
  std::optional<std::vector<Value>> values = root_ ? ListedValues(*root_, column) : std::nullopt;
  if (!values) return values;
  if (std::ranges::count(*values, Value(0.0)) > 0) values->insert(values->end(), {-0.0, 0.0});
  std::ranges::sort(*values, IsBefore);
  values->erase(std::ranges::unique(*values, std::not_fn(IsBefore)).begin(), values->end());
  return values;
}

bool Filter::MayMatch(int64_t rows, absl::FunctionRef<ColumnStats(int column)> stats) const {
  return !root_ || MayBeTrue(*root_, rows, stats);
}

bool Filter::MustMatch(int64_t rows, absl::FunctionRef<ColumnStats(int column)> stats) const {
  return !root_ || MustBeTrue(*root_, rows, stats);
}

Result<std::vector<uint32_t>> Filter::Select(const arrow::RecordBatch& batch,
                                             std::span<const int> columns) const {
  std::vector<uint32_t> rows(batch.num_rows());
  if (!root_ || rows.empty()) {
    std::iota(rows.begin(), rows.end(), 0);
    return rows;
  }
  const Mask mask = Evaluate(*root_, batch.num_rows(), [&](int column) -> const arrow::Array& {
    const auto found = std::ranges::find(columns, column);
    TARN_CHECK(found != columns.end());
    return *batch.columns()[found - columns.begin()];
  });
  size_t kept = 0;
  for (size_t row = 0; row < mask.size(); ++row) {
    rows[kept] = row;
    kept += mask[row];
  }
  rows.resize(kept);
  return rows;
}

}  // namespace tarn

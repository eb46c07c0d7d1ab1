#include "table/merge/element_fold.h"

#include <arrow/array/array_nested.h>
#include <arrow/array/util.h>
#include <arrow/buffer.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "format/value.h"
#include "table/merge/sequence_order.h"
#include "util/packed.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

// A map, too, is a list: of its entries.
const arrow::ListArray& AsList(const arrow::Array& array) {
  return static_cast<const arrow::ListArray&>(array);
}

const arrow::Array& MemberOf(const arrow::Array& rows, int position) {
  return *static_cast<const arrow::StructArray&>(rows).field(position);
}

void PackScalar(const Value& value, std::string& out) {
  if (const auto* text = std::get_if<std::string>(&value)) {
    PackBytes(*text, out);
  } else if (const auto* number = std::get_if<double>(&value)) {
    PackInt(std::isnan(*number) ? -1 : std::bit_cast<int64_t>(*number), out);
  } else if (const auto* decimal = std::get_if<Int128>(&value)) {
    PackInt(static_cast<int64_t>(*decimal >> 64), out);
    PackInt(static_cast<int64_t>(*decimal), out);
  } else {
    PackInt(std::get<int64_t>(value), out);
  }
}

// Two values of one type give the same bytes exactly if Java finds them equal: all NaNs are, 0.0
// and -0.0 are not, and the order of a map's entries does not count.
void PackIdentity(const arrow::Array& array, int64_t row, std::string& out) {
  out.push_back(array.IsValid(row) ? '1' : '0');
  if (array.IsNull(row)) return;
  if (array.type_id() == arrow::Type::STRUCT) {
    for (int i = 0; i < array.num_fields(); ++i) PackIdentity(MemberOf(array, i), row, out);
  } else if (array.num_fields() > 0) {
    const arrow::ListArray& list = AsList(array);
    std::vector<std::string> items(list.value_length(row));
    for (int64_t next = list.value_offset(row); std::string& item : items) {
      PackIdentity(*list.values(), next++, item);
    }
    if (array.type_id() == arrow::Type::MAP) std::ranges::sort(items);
    PackInt(std::ssize(items), out);
    for (const std::string& item : items) out += item;
  } else {
    PackScalar(ValueAt(array, row), out);
  }
}

}  // namespace

ElementFold::ElementFold(const Field& field, const ColumnRule& rule,
                         std::span<const ArrayPtr> sources)
    : field_(&field),
      rule_(&rule),
      nested_(&rule.nested),
      is_unique_(rule.function == Aggregate::kMergeMap || !rule.nested.key.empty() ||
                 (rule.function == Aggregate::kCollect && rule.distinct)),
      lists_(sources.begin(), sources.end()) {
  for (const ArrayPtr& list : lists_) elements_.push_back(AsList(*list).values());
}

Result<RowRef> ElementFold::Add(RowRef first, RowRef second) {
  const bool is_table = rule_->function == Aggregate::kNestedUpdate;
  const bool deduplicates = rule_->function == Aggregate::kCollect && rule_->distinct;
  if (second.is_null() && (first.is_null() || !deduplicates)) return first;
  if (first.is_null() && !deduplicates && !is_table) return second;

  const int64_t limit = nested_->count_limit.value_or(kNoLimit);
  const int64_t room = limit - SizeOf(first);  // Java counts null elements here.
  if (!is_unique_ && !first.is_null() && room <= 0) return first;
  const Elements more = ElementsOf(second);
  ARROW_RETURN_NOT_OK(Open(first));
  ARROW_RETURN_NOT_OK(Insert(more, is_unique_ ? limit : std::ssize(open_) + room));
  return open_cell();
}

Result<RowRef> ElementFold::Retract(RowRef from, RowRef retracted) {
  if (from.is_null() || retracted.is_null()) return from;
  absl::flat_hash_map<std::string, int64_t> owed;
  for (const RowRef element : ElementsOf(retracted)) {
    ARROW_ASSIGN_OR_RAISE(const bool is_left_out, IsLeftOut(element));
    if (!is_left_out) ++owed[IdentityOf(element)];
  }
  ARROW_RETURN_NOT_OK(Open(from));
  Elements rest;
  for (const RowRef element : std::exchange(open_, {})) {
    const auto debt = owed.find(IdentityOf(element));
    if (debt == owed.end() || debt->second == 0) {
      rest.push_back(element);
    } else if (rule_->function == Aggregate::kCollect) {
      --debt->second;  // It takes back one of several equal elements, and the others all.
    }
  }
  places_.clear();
  ARROW_RETURN_NOT_OK(Insert(rest, kNoLimit));
  return open_cell();
}

void ElementFold::Keep() {
  kept_.insert(kept_.end(), open_.begin(), open_.end());
  kept_offsets_.push_back(static_cast<int32_t>(kept_.size()));
}

Result<ArrayPtr> ElementFold::Finish() const {
  if (std::ssize(kept_) > std::numeric_limits<int32_t>::max()) {
    return Invalid("column {} has more than 2^31 elements in one batch", Quote(field_->name));
  }
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr elements, Gather(elements_, kept_));
  return arrow::MakeArray(arrow::ArrayData::Make(
      lists_[0]->type(), std::ssize(kept_offsets_) - 1,
      {nullptr, arrow::Buffer::FromVector(kept_offsets_)}, {elements->data()}, /*null_count=*/0));
}

RowRef ElementFold::open_cell() const {
  return {static_cast<uint32_t>(lists_.size()), static_cast<uint32_t>(kept_offsets_.size() - 1)};
}

int64_t ElementFold::SizeOf(RowRef cell) const {
  if (cell.is_null()) return 0;
  return IsOpen(cell) ? std::ssize(open_) : AsList(*lists_[cell.source]).value_length(cell.row);
}

ElementFold::Elements ElementFold::ElementsOf(RowRef cell) const {
  if (cell.is_null()) return {};
  if (IsOpen(cell)) return open_;
  Elements elements(SizeOf(cell));
  uint32_t next = AsList(*lists_[cell.source]).value_offset(cell.row);
  for (RowRef& element : elements) element = {cell.source, next++};
  return elements;
}

// By its key, or if it has none by all of it.
std::string ElementFold::IdentityOf(RowRef element) const {
  const arrow::Array& all = *elements_[element.source];
  std::string identity;
  if (rule_->function == Aggregate::kMergeMap) {
    PackIdentity(MemberOf(all, 0), element.row, identity);
  } else if (nested_->key.empty()) {
    PackIdentity(all, element.row, identity);
  }
  for (const int member : nested_->key) PackIdentity(MemberOf(all, member), element.row, identity);
  return identity;
}

Result<bool> ElementFold::IsLeftOut(RowRef element) const {
  if (rule_->function != Aggregate::kNestedUpdate) return false;
  const arrow::Array& rows = *elements_[element.source];
  if (rows.IsNull(element.row)) return true;
  const auto is_null = [&](int member) { return MemberOf(rows, member).IsNull(element.row); };
  if (nested_->null_keys == NestedRule::NullKeys::kMerge ||
      std::ranges::none_of(nested_->key, is_null)) {
    return false;
  }
  if (nested_->null_keys == NestedRule::NullKeys::kIgnore) return true;
  return Invalid("a nested key is null, and fields.{}.nested-key-null-strategy is 'error'",
                 field_->name);
}

bool ElementFold::IsOlder(RowRef element, RowRef other) const {
  const Columns& order = nested_->order;
  const auto values_of = [&](RowRef one) {
    return
        [&, one](size_t i) { return ValueAt(MemberOf(*elements_[one.source], order[i]), one.row); };
  };
  return CompareSequences(order.size(), /*descending=*/false, values_of(element),
                          values_of(other)) < 0;
}

Status ElementFold::Open(RowRef cell) {
  if (IsOpen(cell)) return Status::OK();
  open_.clear();
  places_.clear();
  return Insert(ElementsOf(cell), kNoLimit);
}

// Once the open result has `most` elements, new ones can only replace old ones.
Status ElementFold::Insert(std::span<const RowRef> elements, int64_t most) {
  for (const RowRef element : elements) {
    ARROW_ASSIGN_OR_RAISE(const bool is_left_out, IsLeftOut(element));
    if (is_left_out) continue;
    const bool has_room = std::ssize(open_) < most;
    if (is_unique_) {
      std::string identity = IdentityOf(element);
      if (const auto place = places_.find(identity); place != places_.end()) {
        if (!IsOlder(element, open_[place->second])) open_[place->second] = element;
        continue;
      }
      if (has_room) places_.emplace(std::move(identity), open_.size());
    }
    if (has_room) open_.push_back(element);
  }
  return Status::OK();
}

Status CheckNestedKeys(const Field& field, const ColumnRule& rule, const ArrayPtr& values) {
  if (rule.nested.null_keys != NestedRule::NullKeys::kError) return Status::OK();
  ElementFold fold(field, rule, {&values, 1});
  for (uint32_t row = 0; row < values->length(); ++row) {
    if (values->IsNull(row)) continue;
    const Status status = fold.Add({}, {0, row}).status();
    if (!status.ok()) return At(Format("column {}, row {}", Quote(field.name), row + 1), status);
  }
  return Status::OK();
}

}  // namespace tarn

#include "logical/slots.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <arrow/type.h>

#include <algorithm>

#include "table/schema/schema_change.h"

namespace tarn::logical {

SlotAssigner::SlotAssigner(TableView physical) : view_(std::move(physical)) {
  for (const Field& slot : std::span(view_.layout->schema.fields).subspan(kTimePosition + 1)) {
    by_type_[ToString(slot.type)].push_back(slot.name);
  }
}

Status SlotAssigner::Assign(Descriptor& table) {
  absl::flat_hash_set<std::string_view> used(table.retired_slots.begin(),
                                             table.retired_slots.end());
  for (const Place& place : table.places) {
    if (!place.slot.empty()) used.insert(place.slot);
    used.insert(place.earlier_slots.begin(), place.earlier_slots.end());
  }
  for (int column = 0; column < std::ssize(table.fields); ++column) {
    std::string& slot = table.places[column].slot;
    if (table.InKey(column) || !slot.empty()) continue;
    const Type type = SlotType(table.fields[column].type);
    std::vector<std::string>& slots = by_type_[ToString(type)];
    const auto free =
        std::ranges::find_if(slots, [&](const auto& it) { return !used.contains(it); });
    if (free != slots.end()) {
      slot = *free;
    } else {
      ARROW_ASSIGN_OR_RAISE(slot, NewSlot(type));
      slots.push_back(slot);
    }
    used.insert(slot);
  }
  return Status::OK();
}

Result<std::string> SlotAssigner::NewSlot(const Type& type) {
  const size_t count = view_.layout->schema.fields.size() + change_.add.size();
  if (count >= kMaxColumns) {
    return Invalid("{} would need more than {} physical columns; use another physical table",
                   view_.store->root(), kMaxColumns);
  }
  std::string word = absl::AsciiStrToLower(ToString(type));
  word.erase(std::ranges::find_if_not(word, absl::ascii_isalpha), word.end());
  word += '_';
  const auto is_alike = [&](const std::string& name) { return name.starts_with(word); };
  std::string name =
      word +
      std::to_string(std::ranges::count_if(view_.layout->schema.fields, is_alike, &Field::name) +
                     std::ranges::count_if(change_.add, is_alike, &arrow::Field::name));
  change_.add.push_back(ToArrow(Field{.name = name, .type = type}));
  return name;
}

Status SlotAssigner::Store() const {
  if (change_.add.empty()) return Status::OK();
  ARROW_ASSIGN_OR_RAISE(const LayoutPtr next,
                        ChangeTable(*view_.layout, change_, /*has_data=*/true));
  return view_.store->AddSchema(next->schema);
}

}  // namespace tarn::logical

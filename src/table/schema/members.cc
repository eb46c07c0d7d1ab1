#include "table/schema/members.h"

#include <arrow/type.h>

#include <algorithm>
#include <set>

#include "format/cast.h"
#include "util/text.h"

namespace tarn {
namespace {

// What stands in `stored` where `changed` has its child `i`; null if nothing does.
const Field* CounterpartIn(const Type& stored, const Type& changed, size_t i) {
  if (stored.id != changed.id) return nullptr;
  if (stored.id != TypeId::kRow) return &stored.children[i];
  const auto found = std::ranges::find(stored.children, changed.children[i].name, &Field::name);
  return found == stored.children.end() ? nullptr : &*found;
}

bool KeepsMapKeys(const Type& from, const Type& to) {
  for (size_t i = 0; i < to.children.size(); ++i) {
    const Field* old = CounterpartIn(from, to, i);
    if (old == nullptr) continue;
    const bool is_key = i == 0 && (to.id == TypeId::kMap || to.id == TypeId::kMultiset);
    if (is_key ? ToString(old->type) != ToString(to.children[i].type)
               : !KeepsMapKeys(old->type, to.children[i].type)) {
      return false;
    }
  }
  return true;
}

// The nested field among these whose name, and a dot, start `path`.
Field* StartOfPath(std::vector<Field>& fields, std::string_view path) {
  const auto found = std::ranges::find_if(fields, [&](const Field& field) {
    return field.type.is_nested() && path.starts_with(field.name + '.');
  });
  return found == fields.end() ? nullptr : &*found;
}

// `path` starts with the name of `parent`.
Status SetMember(Field& parent, std::string_view path, Type type, bool is_new) {
  path.remove_prefix(parent.name.size() + 1);
  Type* row = &parent.type;
  while (row->id == TypeId::kArray || row->id == TypeId::kMap) row = &row->children.back().type;
  if (row->id != TypeId::kRow) {
    return Invalid("{} is {}, which has no members", Quote(parent.name), ToString(parent.type));
  }
  const auto member = std::ranges::find(row->children, path, &Field::name);
  if (member != row->children.end()) {
    if (is_new) return Invalid("there is already such a member");
    member->type = std::move(type);
    return Status::OK();
  }
  if (Field* inner = StartOfPath(row->children, path)) {
    return SetMember(*inner, path, std::move(type), is_new);
  }
  if (!is_new || path.empty() || path.find('.') != std::string_view::npos) {
    return Invalid("{} has no {}member {}", Quote(parent.name), is_new ? "nested " : "",
                   Quote(path.substr(0, path.find('.'))));
  }
  if (!type.nullable) return Invalid("a new member cannot be NOT NULL: stored rows lack it");
  row->children.push_back({.name = std::string(path), .type = std::move(type)});
  return Status::OK();
}

// The columns as `change` finds them once it has dropped and renamed.
Result<std::vector<Field>> ColumnsToWiden(const arrow::Schema& columns,
                                          const SchemaChange& change) {
  std::vector<Field> fields;
  for (const auto& column : columns.fields()) {
    if (std::ranges::count(change.drop, column->name()) > 0) continue;
    Field& field = fields.emplace_back(Field{.name = column->name()});
    ARROW_ASSIGN_OR_RAISE(field.type, FromArrow(*column));
    for (const auto& [from, to] : change.rename) {
      if (field.name == from) field.name = to;
    }
  }
  return fields;
}

}  // namespace

Type WithMembersOf(const Type& stored, Type changed, int32_t& highest_id) {
  for (size_t i = 0; i < changed.children.size(); ++i) {
    const Field* old = CounterpartIn(stored, changed, i);
    Field& child = changed.children[i];
    Type type = std::move(child.type);
    if (old != nullptr) {
      child = *old;
    } else {
      child.id = changed.id == TypeId::kRow ? ++highest_id : -1;
    }
    child.type = WithMembersOf(old != nullptr ? old->type : Type(), std::move(type), highest_id);
  }
  return changed;
}

bool WidensByName(const Type& from, const Type& to) {
  int32_t highest_id = 0;
  const Type numbered = WithMembersOf({}, from, highest_id);
  return KeepsMapKeys(from, to) && Widens(numbered, WithMembersOf(numbered, to, highest_id));
}

Result<SchemaChange> ResolveMemberPaths(const arrow::Schema& columns, SchemaChange change) {
  ARROW_ASSIGN_OR_RAISE(std::vector<Field> fields, ColumnsToWiden(columns, change));
  std::set<const Field*> changed;
  for (arrow::FieldVector* list : {&change.widen, &change.add}) {
    for (const auto& given : std::exchange(*list, {})) {
      const std::string& path = given->name();
      Field* column = StartOfPath(fields, path);
      if (column == nullptr || std::ranges::count(fields, path, &Field::name) > 0) {
        list->push_back(given);
        continue;
      }
      ARROW_ASSIGN_OR_RAISE(Type type, At(Quote(path), FromArrow(*given)));
      ARROW_RETURN_NOT_OK(
          At(Quote(path), SetMember(*column, path, std::move(type), list == &change.add)));
      changed.insert(column);
    }
  }
  for (const Field* column : changed) change.widen.push_back(ToArrow(*column));
  return change;
}

}  // namespace tarn

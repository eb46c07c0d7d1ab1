#include "ingest/common_type.h"

#include <algorithm>

namespace tarn::ingest {
namespace {

// `narrow` comes no later than `wide` in the order of TypeId.
Type CommonNumber(const Type& narrow, const Type& wide) {
  if (IsInteger(wide)) {
    return {.id = wide.id, .precision = std::max(narrow.precision, wide.precision)};
  }
  const bool narrow_is_exact = IsInteger(narrow) || narrow.id == TypeId::kDecimal;
  if (wide.id == TypeId::kDecimal && narrow_is_exact) {
    const int32_t scale = std::max(narrow.scale, wide.scale);
    const int32_t whole = IsInteger(narrow) ? 19 : narrow.precision - narrow.scale;
    const int32_t digits = std::max(whole, wide.precision - wide.scale) + scale;
    return {
        .id = TypeId::kDecimal, .precision = std::min(digits, kMaxDecimalDigits), .scale = scale};
  }
  // Inference gives more than 18 digits only to numbers that a double would round.
  if (narrow.precision > 18 || wide.precision > 18) return TextType();
  return {.id = narrow.id == wide.id ? wide.id : TypeId::kDouble};
}

Type CommonNested(Type left, const Type& right) {
  left.nullable = true;
  for (size_t i = 0; i < right.children.size(); ++i) {
    const Field& member = right.children[i];
    const auto found = left.id == TypeId::kRow
                           ? std::ranges::find(left.children, member.name, &Field::name)
                           : left.children.begin() + i;
    if (found == left.children.end()) {
      left.children.push_back(member);
    } else if (found->type != member.type) {
      found->type = CommonType(found->type, member.type);
    }
  }
  return left;
}

}  // namespace

Type CommonType(const Type& left, const Type& right) {
  const auto [narrow, wide] = std::minmax(
      left, right, [](const Type& first, const Type& second) { return first.id < second.id; });
  Type common = TextType();
  if (IsUndecided(left) || IsUndecided(right)) {
    common = IsUndecided(left) ? right : left;
  } else if (IsNumeric(left) && IsNumeric(right)) {
    common = CommonNumber(narrow, wide);
  } else if (left.id == right.id && left.is_nested()) {
    common = CommonNested(left, right);
  } else if (left.id == right.id || (narrow.id == TypeId::kDate && wide.id == TypeId::kTimestamp) ||
             (narrow.id == TypeId::kBinary && wide.id == TypeId::kVarBinary)) {
    common = {.id = wide.id, .precision = std::max(left.precision, right.precision)};
  }
  common.nullable = true;
  return common;
}

Type StoredType(Type type) {
  if (IsUndecided(type)) return TextType();
  if (type.id == TypeId::kBigInt) type.precision = 0;
  for (Field& child : type.children) child.type = StoredType(std::move(child.type));
  return type;
}

}  // namespace tarn::ingest

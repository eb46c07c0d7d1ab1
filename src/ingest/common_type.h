// One type for a column that several files, or several events, type differently.
#pragma once

#include "format/cast_text.h"

namespace tarn::ingest {

inline Type TextType() { return {.id = TypeId::kVarChar, .precision = Type::kUnbounded}; }

// Two types exist only between inference and StoredType().

/// Of a column that has shown no value yet.
inline Type UndecidedType() { return {.id = TypeId::kVarChar}; }
inline bool IsUndecided(const Type& type) {
  return type.id == TypeId::kVarChar && type.precision == 0;
}

/// A BIGINT with values that a DOUBLE would round.
inline Type LongIntegerType() { return {.id = TypeId::kBigInt, .precision = 19}; }

inline bool HasDate(const Type& type) { return type.id == TypeId::kDate || IsTimestamp(type); }

/// A nullable type that holds the values of both; text if no other does.
Type CommonType(const Type& left, const Type& right);

/// The type to store.
Type StoredType(Type type);

}  // namespace tarn::ingest

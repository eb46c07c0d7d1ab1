// Converting columns to a table's types.
#pragma once

#include "format/types.h"
#include "util/batch_stream.h"

namespace tarn {

/// Users' data as ToArrow(`type`), without a copy if it has that type. Any layout is taken
/// (dictionary, view, large, all-null), and any number or time that fits exactly, also as text.
/// Otherwise kInvalid, naming the first row (from 1) and value that would change or break the
/// type's length or precision. Nullability is not checked.
Result<ArrayPtr> CastInput(const ArrayPtr& array, const Type& type);

/// Why a time with more than three decimals fits no TIME, and what to do.
std::string TimeMisfitRemedy();

/// Like CastInput() for keys that are looked up: a value that does not fit becomes null, since
/// it can match nothing. A type that could never match, such as a list, is kInvalid.
Result<ArrayPtr> CastProbe(const ArrayPtr& array, const Type& type);

/// A column stored as `from`, as Java reads it after its type was changed to `to`. ROW members
/// match by field id.
Result<ArrayPtr> CastStored(const ArrayPtr& array, const Type& from, const Type& to);

/// Whether every value of `from` is also one of `to`.
bool Widens(const Type& from, const Type& to);

}  // namespace tarn

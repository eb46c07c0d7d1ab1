// From a column's profile to its type and notation. Where the whole column leaves two readings,
// these fail and name the flag that settles it.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "ingest/convert.h"
#include "ingest/profile.h"

namespace tarn::ingest {

/// What bears on a column besides its own values.
struct Context {
  /// Notes the decimal marks that a file's columns prove.
  void NoteDecimalMarks(std::span<const Profile> columns);

  const Settings* settings = nullptr;
  char separator = 0;  ///< 0 for JSON.
  bool is_key = false;
  bool wants_exact = false;          ///< A DECIMAL rather than a DOUBLE.
  bool quoted_empty_is_text = true;  ///< Else `""` is null among values of another type.
  bool file_has_points = false;
  bool file_has_commas = false;
};

/// The narrowest usual type that keeps every value. It may need to go through StoredType().
Result<Type> InferType(const Profile& profile, const Context& context);

/// How to read the column as `type`.
Result<Notation> ChooseNotation(const Profile& profile, const Type& type, const Context& context);

/// For a column inferred as text, what the user may not expect: that a few odd values made it so.
std::optional<std::string> ExplainText(const Profile& profile, const Context& context);

/// What is unusual in a notation, such as "decimal commas"; else empty.
std::string_view Describe(const Profile& profile, const Type& type, const Notation& notation);

}  // namespace tarn::ingest

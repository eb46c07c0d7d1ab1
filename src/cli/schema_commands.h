// What `alter` and `drop` share with their forms for logical tables.
#pragma once

#include <arrow/type_fwd.h>

#include <array>

#include "cli/command.h"
#include "cli/inputs.h"

namespace tarn::cli {

inline constexpr auto kAlterFlags = std::to_array<Flag>({
    {"--drop", "COL", "Remove a column", true},
    {"--rename", "OLD=NEW", "Rename a column", true},
    {"--widen", "COL:TYPE", "Give a column a type that holds all its old values", true},
    {"--add", "COL:TYPE", "Add a column, null in the rows already stored", true},
    {"--reset", "KEY", "Give a table option its default again", true},
    kOptionFlag,
    kStoppedJobFlag,
});

inline constexpr Flag kYesFlag = {
    "--yes", "", "Do not ask. A script needs it to drop a whole table", false, "-y"};

/// The values of a flag that takes COL:TYPE.
Result<arrow::FieldVector> FieldsOf(const Invocation& call, std::string_view flag);

Status RunAlter(Invocation& call);
Status RunDrop(Invocation& call);

}  // namespace tarn::cli

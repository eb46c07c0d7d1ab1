// Walking several key-ordered streams in step.
#pragma once

#include <absl/functional/any_invocable.h>

#include <vector>

#include "table/merge/merger.h"

namespace tarn {

struct SortedInput {
  BatchStream stream;
  int32_t level = kUnstoredLevel;  ///< Passed on in VersionGroups::levels.
};

/// Each call gives the rows of some more keys, grouped by key; no groups at the end. A key's rows
/// come in the order of the inputs and are never split between calls.
using GroupStream = absl::AnyInvocable<Result<VersionGroups>()>;

/// `key` holds the positions of the key columns. An input may repeat a key.
GroupStream MergeRuns(std::vector<SortedInput> inputs, std::vector<int> key);

/// One batch for each call of `groups`.
BatchStream MapGroups(GroupStream groups, absl::AnyInvocable<Result<BatchPtr>(VersionGroups)> make);

/// Folds each key's versions.
BatchStream FoldGroups(GroupStream groups, Merger merger, Merger::Retractions retractions);

std::span<const RowRef> VersionsOf(const VersionGroups& groups, size_t key);

/// The columns at positions `key` of some of the groups' rows.
Result<BatchPtr> KeyColumns(const VersionGroups& groups, std::span<const RowRef> rows,
                            const std::vector<int>& key);

}  // namespace tarn

// Commits that state anew what the table holds: parts that rollback, rescale, purge and copy share.
#pragma once

#include <absl/functional/function_ref.h>

#include <span>
#include <stop_token>
#include <vector>

#include "table/write/commit.h"

namespace tarn {

/// Fills in a commit for the latest snapshot, `head`. False if there is nothing to commit.
using DraftCommit = absl::FunctionRef<Result<bool>(const PinnedView& head, Changes& changes,
                                                   CommitRequest& request)>;

/// Drafts and commits until a draft wins, and returns its snapshot; null if there was nothing to
/// commit. After a few losses, writers wait for it. It deletes the files of drafts that lose.
Result<SnapshotPtr> CommitDraft(const TableView& view, DraftCommit draft);

/// Makes the commit follow `head` directly, or fail with kConflict.
void RequireHead(const SnapshotPtr& head, CommitRequest& request);

/// Makes the commit follow `head` directly, with these manifests in place of all of its own.
Status ReplaceAllManifests(const PinnedView& head, std::vector<ManifestMeta> manifests,
                           CommitRequest& request);

/// The changes that turn one set of index files into another.
Result<std::vector<IndexChange>> IndexChangesBetween(std::span<const IndexFilePtr> before,
                                                     std::span<const IndexFilePtr> after);

Result<std::vector<ManifestEntry>> AllLiveFiles(TableStore& store, const Snapshot& snapshot);

/// For work that deletes rows because the options say so: kConflict if those may since have
/// changed.
Status CheckNotAltered(const TableView& view);

Status CheckNotStopped(const std::stop_token& stop);

}  // namespace tarn

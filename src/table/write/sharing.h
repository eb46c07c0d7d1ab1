// What Tarn may do to a table beside another engine's streaming job.
//
// Such a job reads a bucket's files, its highest sequence number and its keys once, and then goes
// by its memory. So while it is at work:
//
//  1. Rows are added only where their place and their order do not rest on that memory.
//  2. No file is replaced if the job compacts, since its next compaction would fail on that.
//  3. Tarn's commits pause now and then, since the job gives up after ten lost races.
//
// All of these are thread-safe.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "table/metadata/ancestry.h"
#include "table/write/commit.h"

namespace tarn {

/// Whether it has committed within `tarn.other-job.timeout`, and has not stopped since.
bool IsAtWork(const TableView& view, const OtherJob& job);

/// Until then, expiry and the removal of orphans keep what the job needs to be restored.
int64_t RestorableUntilMs(const TableView& view, const OtherJob& job);

/// The jobs for which that time has not passed, or that are at work.
std::vector<OtherJob> RestorableJobs(const TableView& view, const Ancestry& ancestry);

// Each of these gives OK, or kUnsupported with the job's name and the remedies.

/// Rule 1.
Status CheckMayAddRows(const TableView& view, const Ancestry& ancestry);
/// Rule 2, for compaction, clustering, offload and cleaning alike.
Status CheckMayMaintain(const TableView& view, const Ancestry& ancestry);
Status CheckMayChangeBuckets(const TableView& view, const Ancestry& ancestry);
Status CheckMayGainDeletionVectors(const TableView& view, const Ancestry& ancestry);
/// All three, as far as they concern these changes.
Status CheckMayCommit(const TableView& view, const Ancestry& ancestry, const Changes& changes,
                      CommitKind kind);

/// Whether new rows need sequence numbers above all in their bucket. Beside a job that would starve
/// any write that takes longer than a checkpoint, and `sequence.field` decides anyway.
bool NeedsHighestSequence(const TableView& view, const Ancestry& ancestry);

/// Rule 3: how long to wait before a commit that follows `ancestry`.
int64_t PauseBeforeCommitMs(const TableView& view, const Ancestry& ancestry);
/// Counts a commit that is about to be made.
void ExtendBurst(const TableView& view, Ancestry& ancestry);

/// Warns, once for each open table, if a job commits in a way that can overwrite a snapshot.
void WarnOfOverwrites(const TableView& view, const Ancestry& ancestry);

/// Commits a note that the job has stopped, which holds until its next commit. kNotFound if the
/// table knows no such job.
Status MarkJobStopped(const TableView& view, std::string_view user);

}  // namespace tarn

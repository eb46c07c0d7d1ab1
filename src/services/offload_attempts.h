// What makes an offload count, and what undoes one that did not. These rules keep data safe:
//
//  1. A cold file is written once, under a name that holds its attempt's UUID.
//  2. Only a snapshot that names the file makes it count. It carries the UUID in the property
//     `tarn.offload.attempt`, and comes after the snapshot that the attempt was planned on.
//  3. An attempt never commits past a snapshot that lists it in `tarn.offload.abandoned`, nor
//     past expired history, which may have held such a snapshot.
//  4. A file that might yet be committed is deleted only after its attempt is abandoned, and only
//     if the history up to then shows that it never was.
//
// The records under tarn/offload/attempts/ say which files to look at. Without them, orphan
// cleaning finds the same files later.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "services/strategy.h"

namespace tarn {

/// The files that one run of one task is about to write.
struct AttemptRecord {
  std::string path;  ///< Of the record itself.
  int64_t modified_ms = 0;
  Attempt attempt;
  std::vector<std::string> files;
};

/// Returns the record's path.
Result<std::string> WriteAttemptRecord(const TableView& view, const Attempt& attempt,
                                       uint32_t nonce, std::span<const std::string> files);

/// The records of one attempt, or of all if `id` is empty. A damaged one has no files.
Result<std::vector<AttemptRecord>> ReadAttemptRecords(Storage& storage, const std::string& table,
                                                      std::string_view id);

/// A request that holds to rules 2 and 3. For one thread; `view` must outlive it.
CommitRequest CommitRequestFor(const TableView& view, const Attempt& attempt);

/// Deletes those of the cold `files` that no snapshot after `since` added, by rule 4, and returns
/// how many. No snapshot up to `since` may need them. Where history cannot tell, it deletes none.
Result<int64_t> AbandonAndDelete(const TableView& view, int64_t since,
                                 std::vector<std::string> files);

/// Ends the attempts of these records: deletes what they did not commit, and then the records.
Result<int64_t> EndAttempts(const TableView& view, std::span<const AttemptRecord> records);

}  // namespace tarn

// Small things that the services share.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "table/metadata/store.h"
#include "tarn/maintenance.h"

namespace tarn {

inline constexpr std::array kServices = {Service::kCompact, Service::kCluster, Service::kOffload,
                                         Service::kClean};

/// Stores the partition indexes that the snapshot's manifests lack. A failure costs only time, and
/// is logged.
void StoreManifestIndexes(TableStore& store, const SnapshotPtr& snapshot);

/// Merges the manifests that are due in the last snapshot seen, in snapshots that change no file.
/// Returns how many.
Result<int64_t> MergeDueManifests(const TableView& view, bool dry_run);

/// Readers hold no lease, so a file may expire under one that reads the latest snapshot. Calls
/// `read` again if it missed a file while the table moved on.
template <typename Read>
auto RetryPastExpiry(const TableStore& store, const Read& read) {
  constexpr int kMaxReads = 8;
  int64_t seen = -1;
  for (int reads = 1;; ++reads) {
    auto result = read();
    const Status status = arrow::ToStatus(result);
    const bool missed = Is(status, ErrorKind::kNotFound) || Is(status, ErrorKind::kExpired);
    if (!missed || reads == kMaxReads) return result;
    const int64_t latest = IdOf(store.history().Latest().ValueOr(nullptr));
    if (latest == seen) return result;
    seen = latest;
  }
}

}  // namespace tarn

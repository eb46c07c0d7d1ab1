#include "services/services.h"

#include "services/cluster.h"
#include "services/expiry.h"
#include "services/partition_expiry.h"
#include "services/round.h"
#include "services/row_expiry.h"
#include "services/tags.h"
#include "services/upkeep.h"
#include "table/write/sharing.h"
#include "util/text.h"

namespace tarn {

Status CompactAfterWrites(const TableView& view, std::span<const BucketId> written) {
  const SnapshotPtr latest = view.store->history().LastSeen().ValueOr(nullptr);
  ARROW_ASSIGN_OR_RAISE(const Ancestry ancestry, AncestryOf(view, latest));
  if (!CheckMayMaintain(view, ancestry).ok()) return Status::OK();
  StoreManifestIndexes(*view.store, latest);
  const Status compacted = CompactWritten(view, written);
  return compacted & MergeDueManifests(view, /*dry_run=*/false).status();
}

Status ExpireAfterWrites(const TableView& view, int64_t commits) {
  ARROW_ASSIGN_OR_RAISE(const TableView now, CurrentView(view.store));  // For today's retention.
  const int64_t each = std::min<int64_t>(now.options().Number("snapshot.expire.limit"), INT32_MAX);
  ServiceReport unused;
  ARROW_RETURN_NOT_OK(MaintainTags(now, {}, unused));
  const Status expired = ExpireSnapshots(now, each * commits, /*dry_run=*/false, unused);
  return Is(expired, ErrorKind::kExpired) ? Status::OK() : expired;  // Another is ahead.
}

Status CheckServiceOptions(const Layout& layout) {
  const Options& options = layout.options;
  if (options.Has("snapshot.num-retained.max") && options.Has("snapshot.num-retained.min") &&
      options.Number("snapshot.num-retained.max") < options.Number("snapshot.num-retained.min")) {
    return Invalid("snapshot.num-retained.max must be at least snapshot.num-retained.min");
  }
  if (options.Has("full-compaction.delta-commits") && !layout.keyed()) {
    return Invalid("full-compaction.delta-commits needs a table with a key");
  }
  ARROW_RETURN_NOT_OK(CheckClusteringOptions(layout));
  ARROW_RETURN_NOT_OK(CheckTagOptions(options));
  ARROW_RETURN_NOT_OK(CheckRowExpiryOptions(layout));
  return CheckPartitionExpiryOptions(layout);
}

}  // namespace tarn

#include "logical/dropped.h"

#include <algorithm>

#include "logical/metadata_keys.h"
#include "logical/tables.h"
#include "util/text.h"

namespace tarn::logical {
namespace {

// The inverse of ConsumerPrefix(). Nothing for a consumer of the physical table itself.
std::optional<int64_t> TableOfConsumer(std::string_view name) {
  const size_t start = name.find('-') + 1;
  const std::optional<int64_t> id = ParseInt(name.substr(start, name.find('-', start) - start));
  return id && *id > 0 && name.starts_with(ConsumerPrefix(*id)) ? id : std::nullopt;
}

}  // namespace

Result<LiveTables> LiveTables::Load(const MetadataStore& metadata, const SnapshotPtr& snapshot) {
  LiveTables live;
  ARROW_ASSIGN_OR_RAISE(live.ids_, metadata.ListIds(snapshot, kRegionPrefix));
  ARROW_ASSIGN_OR_RAISE(live.next_id_, metadata.NextId(snapshot));
  return live;
}

bool LiveTables::Has(int64_t id) const {
  return id >= next_id_ || std::ranges::binary_search(ids_, id);
}

Status RemoveConsumersOfDropped(Physical& physical) {
  const auto& consumers = physical.store()->consumers();
  ARROW_ASSIGN_OR_RAISE(const auto all, consumers.List());
  if (all.empty()) return Status::OK();
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, physical.metadata().Latest());
  ARROW_ASSIGN_OR_RAISE(const LiveTables live, LiveTables::Load(physical.metadata(), snapshot));
  for (const ConsumerPosition& consumer : all) {
    const std::optional<int64_t> id = TableOfConsumer(consumer.name);
    if (!id || live.Has(*id)) continue;
    const Status removed = consumers.Remove(consumer.name);
    if (!Is(removed, ErrorKind::kNotFound)) ARROW_RETURN_NOT_OK(removed);
  }
  return Status::OK();
}

}  // namespace tarn::logical

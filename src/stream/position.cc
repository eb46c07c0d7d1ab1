#include "stream/position.h"

#include <nlohmann/json.hpp>

#include <array>

#include "table/metadata/half_expired.h"
#include "table/metadata/lineage.h"
#include "util/log.h"
#include "util/text.h"

namespace tarn {
namespace {

// Tarn's part of a position is one more key in Paimon's consumer file, which Java ignores. So the
// two are replaced together.
constexpr const char* kOwnKey = "tarn";
constexpr int kPositionVersion = 1;

StreamPosition Loading(const SnapshotPtr& snapshot) {
  if (!snapshot) return {};
  return {.next_snapshot = snapshot->id, .loading = true, .anchor = snapshot->delta.name};
}

Result<SnapshotPtr> EarliestWhole(TableStore& store) {
  ARROW_ASSIGN_OR_RAISE(const HalfExpired half, FindHalfExpired(store));
  if (half.empty()) return store.history().Earliest();
  LogWarning(Format("{}: {}; starting with the rows of that one", store.root(), half.ToString()));
  return store.history().Get(half.end);
}

Result<StreamPosition> PositionBefore(const History& history, int64_t id) {
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, history.Latest());
  if (id != IdOf(latest) + 1) ARROW_RETURN_NOT_OK(history.Get(id));
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr previous, history.Find(id - 1));
  return previous ? StreamPosition::After(*previous) : StreamPosition{.next_snapshot = id};
}

}  // namespace

Result<StreamPosition> ResolvePosition(TableStore& store, std::string_view from) {
  const History& history = store.history();
  if (from.empty() || from == "compacted") return history.Latest().Map(Loading);
  if (from == "earliest") return EarliestWhole(store).Map(Loading);
  if (from == "latest") {
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, history.Latest());
    return latest ? StreamPosition::After(*latest) : StreamPosition();
  }
  if (const auto id = ParseInt(from)) return PositionBefore(history, *id);
  const std::array<std::string, 3> words{"earliest", "latest", "compacted"};
  return Invalid("{} is not a place to start: give {} or a snapshot id{}", Quote(from),
                 JoinNames(words), DidYouMean(from, words));
}

Result<StreamPosition> SkipPurged(const History& history, const StreamPosition& position) {
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr earliest, history.Earliest());
  if (!earliest || position.anchor_id() >= earliest->id ||
      position.anchor_id() < RowsUnchangedSince(*earliest).value_or(earliest->id)) {
    return position;
  }
  return position.loading ? Loading(earliest) : StreamPosition::After(*earliest);
}

Result<StreamPosition> LoadConsumer(const TableStore& store, std::string_view name) {
  ARROW_ASSIGN_OR_RAISE(const ConsumerPosition stored, store.consumers().Get(name));
  const std::string path = store.consumers().PathOf(name);
  try {
    const auto json = nlohmann::json::parse(stored.json);
    StreamPosition position{.next_snapshot = stored.next_snapshot};
    if (position.next_snapshot < 1) {
      return Corrupt("{}: there is no snapshot {}; reset or remove the consumer", path,
                     stored.next_snapshot);
    }
    const auto own = json.find(kOwnKey);
    if (own == json.end()) return position;
    if (own->at("version") != kPositionVersion) {
      return Unsupported("{}: written by another version of Tarn", path);
    }
    position.loading = own->at("loading").get<bool>();
    position.anchor = own->at("anchor").get<std::string>();
    return position;
  } catch (const nlohmann::json::exception&) {
    return Corrupt("{}: not a consumer's position; reset or remove the consumer", path);
  }
}

Status StoreConsumer(const TableStore& store, std::string_view name,
                     const StreamPosition& position) {
  const nlohmann::json json = {{"nextSnapshot", position.next_snapshot},
                               {kOwnKey,
                                {{"version", kPositionVersion},
                                 {"loading", position.loading},
                                 {"anchor", position.anchor}}}};
  return store.storage().Put(store.consumers().PathOf(name), json.dump(),
                             Storage::Durability::kDurable);
}

}  // namespace tarn

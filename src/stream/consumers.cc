#include <algorithm>

#include "stream/follow.h"
#include "stream/position.h"

namespace tarn {
namespace {

class StoredConsumers final : public Consumers {
 public:
  explicit StoredConsumers(std::shared_ptr<TableStore> store) : store_(std::move(store)) {}

  Result<std::vector<ConsumerInfo>> List() const override {
    ARROW_ASSIGN_OR_RAISE(const auto consumers, store_->consumers().List());
    std::vector<ConsumerInfo> all;
    for (const ConsumerPosition& consumer : consumers) {
      Result<ConsumerInfo> info = Describe(consumer);
      if (Is(info.status(), ErrorKind::kNotFound)) continue;  // Removed meanwhile.
      ARROW_ASSIGN_OR_RAISE(all.emplace_back(), std::move(info));
    }
    return all;
  }

  Result<ConsumerInfo> Reset(std::string_view name, std::string_view to) override {
    const Status found = store_->consumers().Get(name).status();
    if (!Is(found, ErrorKind::kCorrupt)) ARROW_RETURN_NOT_OK(found);
    ARROW_ASSIGN_OR_RAISE(const StreamPosition position, ResolvePosition(*store_, to));
    ARROW_RETURN_NOT_OK(StoreConsumer(*store_, name, position));
    ARROW_ASSIGN_OR_RAISE(const ConsumerPosition stored, store_->consumers().Get(name));
    return Describe(stored);
  }

  Status Remove(std::string_view name) override { return store_->consumers().Remove(name); }

 private:
  Result<ConsumerInfo> Describe(const ConsumerPosition& consumer) const {
    const History& history = store_->history();
    ARROW_ASSIGN_OR_RAISE(const StreamPosition stored, LoadConsumer(*store_, consumer.name));
    ARROW_ASSIGN_OR_RAISE(const StreamPosition position, SkipPurged(history, stored));
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, history.Latest());
    ConsumerInfo info{
        .name = consumer.name,
        .next_snapshot = position.next_snapshot,
        .loading = position.loading,
        .lag_snapshots = std::max<int64_t>(0, IdOf(latest) - position.next_snapshot + 1),
        .updated_ms = consumer.modified_ms};
    if (info.lag_snapshots == 0) return info;
    ARROW_ASSIGN_OR_RAISE(SnapshotPtr oldest, history.Find(position.next_snapshot));
    if (!oldest) {
      info.expired = true;
      ARROW_ASSIGN_OR_RAISE(oldest, history.Earliest());
    }
    if (oldest)
      info.lag_ms = std::max<int64_t>(0, store_->runtime().clock->NowMs() - oldest->time_ms);
    return info;
  }

  std::shared_ptr<TableStore> store_;
};

}  // namespace

std::shared_ptr<Consumers> ConsumersOf(std::shared_ptr<TableStore> store) {
  return std::make_shared<StoredConsumers>(std::move(store));
}

}  // namespace tarn

// Following one logical table.
#include <arrow/record_batch.h>

#include <algorithm>

#include "logical/rows.h"
#include "logical/tables.h"
#include "tarn/stream.h"
#include "util/text.h"

namespace tarn::logical {
namespace {

class LogicalStream final : public ChangeStream {
 public:
  LogicalStream(std::shared_ptr<Physical> physical, const DescriptorPtr& table,
                std::unique_ptr<ChangeStream> stored, bool skips_added_columns)
      : physical_(std::move(physical)),
        table_(table),
        decoder_(table, *table->Resolve({}), /*all_nullable=*/true),
        stored_(std::move(stored)),
        skips_added_columns_(skips_added_columns) {}

  const SchemaPtr& schema() const override { return decoder_.schema(); }

  Result<ChangeBatch> Next(std::optional<std::chrono::milliseconds> timeout) override {
    ARROW_RETURN_NOT_OK(failure_);
    ARROW_ASSIGN_OR_RAISE(ChangeBatch changes, NextWhileTableLasts(timeout));
    if (!changes.rows) return changes;
    const Result<BatchPtr> rows = Decode(changes);
    failure_ = rows.status();
    ARROW_ASSIGN_OR_RAISE(changes.rows, rows);
    return changes;
  }

  // After a failure here, the physical stream has returned a batch that was never delivered.
  Status Acknowledge() override { return failure_.ok() ? stored_->Acknowledge() : Status::OK(); }

  void Cancel() override { stored_->Cancel(); }

 private:
  // A drop or a rename gives the physical stream nothing, which would wait on for ever.
  Result<ChangeBatch> NextWhileTableLasts(std::optional<std::chrono::milliseconds> timeout) {
    constexpr std::chrono::milliseconds kCheckPause(1000);
    while (true) {
      const std::chrono::milliseconds wait = std::min(timeout.value_or(kCheckPause), kCheckPause);
      Result<ChangeBatch> changes = stored_->Next(wait);
      if (!Is(changes.status(), ErrorKind::kTimedOut)) return changes;
      if (const auto now = std::chrono::steady_clock::now(); now - checked_at_ >= kCheckPause) {
        checked_at_ = now;
        const Status status = physical_->Current({table_->name, table_->id}).status();
        if (Is(status, ErrorKind::kNotFound)) return failure_ = status;
      }
      if (timeout == wait) return changes;
      if (timeout) *timeout -= wait;
    }
  }

  bool OnlyGainedFields(const Descriptor& now) const {
    return now.Key() == table_->Key() &&
           std::ranges::mismatch(table_->fields, now.fields).in1 == table_->fields.end() &&
           std::ranges::mismatch(table_->places, now.places).in1 == table_->places.end();
  }

  Result<BatchPtr> Decode(const ChangeBatch& changes) const {
    ARROW_ASSIGN_OR_RAISE(const DescriptorPtr now, physical_->Current({table_->name, table_->id}));
    if (now->SameColumns(*table_) || (skips_added_columns_ && OnlyGainedFields(*now))) {
      return decoder_.Decode(*changes.rows);
    }
    return Conflict(
        "the columns of logical table {} have changed; follow it again from snapshot {}, "
        "or as the same consumer",
        Quote(table_->name), changes.snapshot);
  }

  const std::shared_ptr<Physical> physical_;
  const DescriptorPtr table_;
  const RowDecoder decoder_;
  const std::unique_ptr<ChangeStream> stored_;
  const bool skips_added_columns_;
  Status failure_;
  std::chrono::steady_clock::time_point checked_at_ = std::chrono::steady_clock::now();
};

class LogicalConsumers final : public Consumers {
 public:
  LogicalConsumers(std::shared_ptr<Consumers> all, int64_t id)
      : all_(std::move(all)), prefix_(ConsumerPrefix(id)) {}

  Result<std::vector<ConsumerInfo>> List() const override {
    ARROW_ASSIGN_OR_RAISE(std::vector<ConsumerInfo> consumers, all_->List());
    std::erase_if(consumers, [&](const ConsumerInfo& it) { return !it.name.starts_with(prefix_); });
    for (ConsumerInfo& consumer : consumers) consumer.name.erase(0, prefix_.size());
    return consumers;
  }

  Result<ConsumerInfo> Reset(std::string_view name, std::string_view to) override {
    ARROW_ASSIGN_OR_RAISE(ConsumerInfo consumer, all_->Reset(prefix_ + std::string(name), to));
    consumer.name = name;
    return consumer;
  }

  Status Remove(std::string_view name) override {
    return all_->Remove(prefix_ + std::string(name));
  }

 private:
  const std::shared_ptr<Consumers> all_;
  const std::string prefix_;
};

}  // namespace

std::unique_ptr<ChangeStream> DecodeStream(std::shared_ptr<Physical> physical,
                                           const DescriptorPtr& table,
                                           std::unique_ptr<ChangeStream> stored,
                                           bool skips_added_columns) {
  return std::make_unique<LogicalStream>(std::move(physical), table, std::move(stored),
                                         skips_added_columns);
}

std::string ConsumerPrefix(int64_t id) { return Format("logical-{}-", id); }

std::shared_ptr<Consumers> LogicalConsumersOf(Physical& physical, int64_t id) {
  return std::make_shared<LogicalConsumers>(physical.rows().consumers(), id);
}

}  // namespace tarn::logical

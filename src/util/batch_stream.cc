#include "util/batch_stream.h"

#include <arrow/record_batch.h>

#include <deque>

#include "util/parallel.h"

namespace tarn {
namespace {

Result<BatchPtr> NextWithRows(BatchStream& stream) {
  while (true) {
    ARROW_ASSIGN_OR_RAISE(BatchPtr batch, stream());
    if (!batch || batch->num_rows() > 0) return batch;
  }
}

class Prefetcher {
 public:
  Prefetcher(BatchStream input, std::shared_ptr<Executor> executor)
      : input_(std::move(input)), executor_(std::move(executor)) {
    Fetch();
  }

  Result<BatchPtr> Next() {
    ARROW_RETURN_NOT_OK(fetch_.Wait());
    BatchPtr batch = std::move(next_);
    if (batch) Fetch();
    return batch;
  }

 private:
  void Fetch() {
    fetch_ = Task(*executor_, [this] { return NextWithRows(input_).Value(&next_); });
  }

  BatchStream input_;
  std::shared_ptr<Executor> executor_;
  BatchPtr next_;
  Task fetch_;  // Last, so that it ends before what it uses.
};

class StreamReader final : public arrow::RecordBatchReader {
 public:
  StreamReader(SchemaPtr schema, BatchStream stream)
      : schema_(std::move(schema)), stream_(std::move(stream)) {}

  SchemaPtr schema() const override { return schema_; }

  Status ReadNext(BatchPtr* batch) override {
    batch->reset();
    if (stream_) status_ = NextWithRows(stream_).Value(batch);
    if (!*batch) stream_ = nullptr;
    return status_;
  }

  Status Close() override {
    stream_ = nullptr;
    return Status::OK();
  }

 private:
  SchemaPtr schema_;
  BatchStream stream_;
  Status status_;
};

}  // namespace

BatchStream StreamOf(std::vector<BatchPtr> batches) {
  return [batches = std::move(batches), next = size_t{0}]() mutable -> Result<BatchPtr> {
    return next < batches.size() ? std::move(batches[next++]) : nullptr;
  };
}

BatchStream MapStream(BatchStream input, absl::AnyInvocable<Result<BatchPtr>(BatchPtr)> change) {
  return [input = std::move(input), change = std::move(change)]() mutable -> Result<BatchPtr> {
    ARROW_ASSIGN_OR_RAISE(BatchPtr batch, NextWithRows(input));
    if (!batch) return batch;
    return change(std::move(batch));
  };
}

BatchStream ReadAhead(BatchStream input, std::shared_ptr<Executor> executor) {
  if (executor->threads() == 1) return input;
  return [prefetcher = std::make_unique<Prefetcher>(std::move(input), std::move(executor))] {
    return prefetcher->Next();
  };
}

BatchStream ConcatStreams(size_t count, absl::AnyInvocable<Result<BatchStream>(size_t)> open) {
  return [count, open = std::move(open), next = size_t{0},
          current = BatchStream()]() mutable -> Result<BatchPtr> {
    while (current || next < count) {
      if (!current) {
        ARROW_ASSIGN_OR_RAISE(current, open(next++));
      }
      ARROW_ASSIGN_OR_RAISE(BatchPtr batch, current());
      if (batch) return batch;
      current = nullptr;
    }
    return nullptr;
  };
}

BatchStream ConcatStreamsInParallel(size_t count, std::function<Result<BatchStream>(size_t)> open,
                                    std::shared_ptr<Executor> executor) {
  auto shared_open = std::make_shared<decltype(open)>(std::move(open));
  return ConcatStreams(
      count,
      [count, shared_open, executor = std::move(executor),
       window = std::deque<BatchStream>()](size_t current) mutable -> Result<BatchStream> {
        const size_t end = std::min(count, current + executor->threads());
        for (size_t i = current + window.size(); i < end; ++i) {
          auto lazy = ConcatStreams(1, [shared_open, i](size_t) { return (*shared_open)(i); });
          window.push_back(ReadAhead(std::move(lazy), executor));
        }
        BatchStream stream = std::move(window.front());
        window.pop_front();
        return stream;
      });
}

Status ForEachBatch(BatchStream& stream, const std::function<Status(const BatchPtr&)>& visit) {
  while (true) {
    ARROW_ASSIGN_OR_RAISE(const BatchPtr batch, NextWithRows(stream));
    if (!batch) return Status::OK();
    ARROW_RETURN_NOT_OK(visit(batch));
  }
}

Result<BatchPtr> CollectStream(BatchStream& stream, const SchemaPtr& schema) {
  std::vector<BatchPtr> batches;
  ARROW_RETURN_NOT_OK(ForEachBatch(stream, [&](const BatchPtr& batch) {
    batches.push_back(batch);
    return Status::OK();
  }));
  if (batches.empty()) return arrow::RecordBatch::MakeEmpty(schema);
  if (batches.size() == 1) return batches.front();
  return arrow::ConcatenateRecordBatches(batches);
}

std::shared_ptr<arrow::RecordBatchReader> ToReader(SchemaPtr schema, BatchStream stream) {
  return std::make_shared<StreamReader>(std::move(schema), std::move(stream));
}

}  // namespace tarn

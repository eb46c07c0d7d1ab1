// ScanQuery, and the scanning calls of StoredTable.
#include "engine/scans.h"

#include <arrow/record_batch.h>

#include <algorithm>

#include "engine/table.h"
#include "engine/writes.h"
#include "table/filter/predicate.h"
#include "table/metadata/past_view.h"
#include "table/schema/foreign_options.h"

namespace tarn {
namespace {

constexpr RecordFormat kSplitFormat{"tarn split", 2};

template <typename T>
Result<T> BlamingExpiry(const PinnedView& source, Result<T> result) {
  if (result.ok()) return result;
  return BlameExpiry(source.view, source.snapshot, result.status());
}

Result<PinnedView> SourceOf(const std::shared_ptr<TableStore>& store, Writes& writes,
                            const ScanOptions& options) {
  // With so few snapshots kept, the upkeep of an earlier write could expire the one being read.
  constexpr int64_t kFewSnapshots = 4;
  if (store->LastSeenLayout()->options.Number("snapshot.num-retained.min") < kFewSnapshots) {
    writes.WaitForUpkeep();
  }
  ARROW_ASSIGN_OR_RAISE(PinnedView source, ViewAt(store, options.at));
  if (options.at.empty()) {
    ARROW_RETURN_NOT_OK(CheckOptionsAllow(*source.view.layout, Operation::kReadLatest));
  }
  if (options.current_schema) {
    ARROW_ASSIGN_OR_RAISE(source.view, CurrentView(store));
    ARROW_ASSIGN_OR_RAISE(source.view, ViewForPast(source.view, source.snapshot));
  }
  return source;
}

// Small enough to share among threads, and large enough to be worth a task.
constexpr int64_t kScanPieceBytes = 1 << 20;

// Where reads skip level 0, merging files only puts their rows in key order. Read on its own, each
// is spared its keys, and any column may prune it.
void GiveUpKeyOrder(const ScanQuery& query, std::vector<Bucket>& pieces) {
  constexpr int64_t kRowsWorthAPiece = 1 << 16;
  if (!query.source.view.layout->hides_level0 || query.convert) return;
  const auto is_large = [](const FilePtr& file) { return file->rows >= kRowsWorthAPiece; };
  for (Bucket& piece : std::exchange(pieces, {})) {
    for (const FilePtr& file : piece.files) {
      if (is_large(file)) pieces.push_back(PartOf(piece, {file}));
    }
    std::erase_if(piece.files, is_large);
    if (!piece.files.empty()) pieces.push_back(std::move(piece));
  }
}

}  // namespace

Result<std::vector<Bucket>> ScanQuery::Plan(int64_t piece_bytes) const {
  return BlamingExpiry(source, PlanScan(source.view, source.snapshot, filter, piece_bytes));
}

BatchStream ScanQuery::Read(std::vector<Bucket> pieces) const {
  BatchStream rows = ReadPieces(source.view, std::move(pieces), columns, filter, limit, convert);
  return [from = source, rows = std::move(rows)]() mutable { return BlamingExpiry(from, rows()); };
}

Result<BatchStream> ScanQuery::PlanAndRead() const {
  ARROW_ASSIGN_OR_RAISE(std::vector<Bucket> pieces, Plan(kScanPieceBytes));
  return Read(std::move(pieces));
}

Result<ScanQuery> StoredTable::TranslateScan(PinnedView source, const ScanOptions& options,
                                             ScanOutput /*output*/) const {
  ScanQuery query{std::move(source)};
  const Layout& layout = *query.source.view.layout;
  ARROW_ASSIGN_OR_RAISE(query.columns, layout.Resolve(options.columns));
  ARROW_ASSIGN_OR_RAISE(query.condition,
                        ParseCondition(options.where, layout.schema.fields, options.predicate,
                                       store_->runtime().clock->NowMs()));
  ARROW_ASSIGN_OR_RAISE(query.filter, Filter::Bind(query.condition, layout.schema.fields));
  query.schema = layout.SchemaOf(query.columns);
  return query;
}

Result<ScanQuery> StoredTable::MakeQuery(Result<PinnedView> source, const ScanOptions& options,
                                         ScanOutput output) const {
  ARROW_RETURN_NOT_OK(source);
  if (options.limit.value_or(0) < 0) return Invalid("the limit cannot be negative");
  ARROW_ASSIGN_OR_RAISE(ScanQuery query, TranslateScan(*std::move(source), options, output));
  ARROW_ASSIGN_OR_RAISE(const Filter in_scope, BindKeyScope(query.source.view));
  query.filter = in_scope.And(query.filter);
  query.limit = options.limit;
  return query;
}

Result<std::shared_ptr<arrow::RecordBatchReader>> StoredTable::Scan(
    const ScanOptions& options) const {
  ARROW_ASSIGN_OR_RAISE(const ScanQuery query,
                        MakeQuery(SourceOf(store_, *writes_, options), options));
  ARROW_ASSIGN_OR_RAISE(std::vector<Bucket> pieces, query.Plan(kScanPieceBytes));
  // No order is promised, but people like it. A tree comes from a program.
  if (options.predicate != Predicate()) GiveUpKeyOrder(query, pieces);
  return ToReader(query.schema, query.Read(std::move(pieces)));
}

Result<int64_t> StoredTable::Count(const ScanOptions& options) const {
  ARROW_ASSIGN_OR_RAISE(
      ScanQuery query, MakeQuery(SourceOf(store_, *writes_, options), options, ScanOutput::kCount));
  ARROW_ASSIGN_OR_RAISE(std::vector<Bucket> pieces, query.Plan(0));
  GiveUpKeyOrder(query, pieces);
  int64_t count = 0;
  if (!query.convert) {
    query.columns.clear();
    if (query.filter.keeps_all()) count = TakeCountedPieces(*query.source.view.layout, pieces);
  }
  BatchStream rest = query.Read(std::move(pieces));
  ARROW_RETURN_NOT_OK(ForEachBatch(rest, [&](const BatchPtr& batch) {
    count += batch->num_rows();
    return Status::OK();
  }));
  return std::min(count, options.limit.value_or(count));
}

Result<std::vector<std::string>> StoredTable::PlanSplits(const ScanOptions& options) const {
  if (options.limit) return Invalid("a scan in splits cannot have a limit");
  ARROW_ASSIGN_OR_RAISE(const ScanQuery query,
                        MakeQuery(SourceOf(store_, *writes_, options), options));
  const auto& [view, snapshot] = query.source;
  ARROW_ASSIGN_OR_RAISE(const std::vector<Bucket> pieces,
                        query.Plan(view.options().Number("source.split.target-size")));
  std::string head;
  PackPredicate(key_scope_, head);
  PackInt(IdOf(snapshot), head);
  PackInt(view.layout->schema.id, head);
  PackPredicate(query.condition, head);
  PackInt(query.schema->num_fields(), head);
  for (const auto& column : query.schema->fields()) PackBytes(column->name(), head);

  std::vector<std::string> splits;
  for (const Bucket& piece : pieces) {
    ARROW_ASSIGN_OR_RAISE(const std::string files, SerializeBuckets({&piece, 1}));
    std::string body = head;
    PackBytes(files, body);
    splits.push_back(kSplitFormat.Wrap(body));
  }
  return splits;
}

Result<std::shared_ptr<arrow::RecordBatchReader>> StoredTable::ScanSplit(
    std::string_view split) const {
  const Result<std::string_view> body = kSplitFormat.Unwrap(split);
  if (!body.ok()) return Invalid("not a split from PlanSplits(): {}", body.status().message());
  Unpacker parts(*body);
  ARROW_ASSIGN_OR_RAISE(const Predicate key_scope, UnpackPredicate(parts));
  if (key_scope != key_scope_) return Invalid("not a split from this table's PlanSplits()");
  const auto snapshot = std::make_shared<const Snapshot>(Snapshot{.id = parts.Int()});
  const int64_t schema_id = parts.Int();
  ScanOptions options;
  ARROW_ASSIGN_OR_RAISE(options.predicate, UnpackPredicate(parts));
  options.columns.resize(parts.Count());
  for (std::string& column : options.columns) column = parts.Bytes();
  const std::string_view files = parts.Bytes();
  if (!parts.ok()) return Invalid("the split is cut short");

  ARROW_ASSIGN_OR_RAISE(const LayoutPtr layout, store_->LayoutOf(schema_id));
  ARROW_ASSIGN_OR_RAISE(std::vector<Bucket> pieces, ParseBuckets(*layout, files));
  ARROW_ASSIGN_OR_RAISE(const ScanQuery query,
                        MakeQuery(PinnedView{{store_, layout}, snapshot}, options));
  return ToReader(query.schema, query.Read(std::move(pieces)));
}

}  // namespace tarn

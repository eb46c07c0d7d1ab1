#include "logical/scans.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <numeric>

#include "logical/rows.h"
#include "logical/tag_key.h"
#include "table/scan.h"
#include "util/packed.h"

namespace tarn::logical {
namespace {

constexpr RecordFormat kLogicalSplitFormat{"tarn logical split", 1};
constexpr int64_t kPieceBytes = 1 << 20;

Result<std::vector<Bucket>> PlanPieces(const TableView& view, const SnapshotPtr& snapshot,
                                       const Filter& filter, int64_t piece_bytes) {
  Result<std::vector<Bucket>> pieces = PlanScan(view, snapshot, filter, piece_bytes);
  return pieces.ok() ? std::move(pieces) : BlameExpiry(view, snapshot, pieces.status());
}

BatchStream ReadPhysical(const TableView& view, const SnapshotPtr& snapshot,
                         std::vector<Bucket> pieces, const Columns& columns, const Filter& filter) {
  BatchStream rows = ReadPieces(view, std::move(pieces), columns, filter, std::nullopt);
  return [view, snapshot, rows = std::move(rows)]() mutable {
    Result<BatchPtr> batch = rows();
    return batch.ok() ? std::move(batch) : BlameExpiry(view, snapshot, batch.status());
  };
}

// The keys that start with the leading tags, as far as `filter` gives each one value.
Filter LeadingTagsOf(const Descriptor& table, const Filter& filter) {
  std::string prefix;
  for (int number = 0; number < std::ssize(table.tags); ++number) {
    const auto values = filter.ValuesOf(table.tags[number]);
    if (!values || values->size() != 1) break;
    AppendTagValue(number, values->front(), prefix);
  }
  if (prefix.empty()) return {};
  // What follows is a tag's number, which is below 0xFFFF.
  return Filter::InRanges(kKeyPosition, {{prefix, prefix + "\xff\xff"}});
}

struct LogicalQuery {
  TableView view;
  SnapshotPtr snapshot;
  DescriptorPtr table;
  Columns columns;
  Filter stored;   // On physical columns.
  Filter on_tags;  // On logical columns: the whole condition, if `stored` is only a part of it.
  std::optional<int64_t> limit;

  static Result<LogicalQuery> Make(Physical& physical, const LogicalTableInfo& info,
                                   SnapshotPtr snapshot, const ScanOptions& options) {
    if (options.limit.value_or(0) < 0) return Invalid("the limit cannot be negative");
    LogicalQuery query{.snapshot = std::move(snapshot), .limit = options.limit};
    ARROW_ASSIGN_OR_RAISE(const Physical::Held held, physical.Hold(info));
    ARROW_ASSIGN_OR_RAISE(query.view, CurrentView(physical.store()));
    query.table = held.table;
    const Descriptor& table = *held.table;
    ARROW_ASSIGN_OR_RAISE(query.columns, table.Resolve(options.columns));
    ARROW_ASSIGN_OR_RAISE(const Filter filter, Filter::Parse(options.where, table.fields));

    Columns untagged;
    std::vector<int> positions(table.fields.size());
    for (const int column : filter.Columns()) {
      if (table.places[column].semantic_type == SemanticType::kTag) {
        query.on_tags = filter;
        continue;
      }
      const std::string name(table.StoredIn(column));
      ARROW_ASSIGN_OR_RAISE(const Columns position, query.view.layout->Resolve({&name, 1}));
      positions[column] = position[0];
      untagged.push_back(column);
    }
    ARROW_ASSIGN_OR_RAISE(const Filter rows, Physical::RowsOf({&table.id, 1}));
    query.stored =
        rows.And(LeadingTagsOf(table, filter)).And(filter.Restrict(untagged).Renumber(positions));
    return query;
  }

  static Result<LogicalQuery> Make(Physical& physical, const LogicalTableInfo& info,
                                   const ScanOptions& options) {
    ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot, physical.store()->timeline().Resolve(options.at));
    return Make(physical, info, std::move(snapshot), options);
  }

  Result<BatchStream> Read(std::vector<Bucket> pieces) const {
    const Columns needed = Union(columns, on_tags.Columns());
    RowDecoder decoder(table, needed, /*all_nullable=*/false);
    const std::vector<std::string> names = decoder.Sources();
    ARROW_ASSIGN_OR_RAISE(const Columns sources,
                          names.empty() ? Columns() : view.layout->Resolve(names));
    std::vector<int> shown(columns.size());
    std::iota(shown.begin(), shown.end(), 0);
    return
        [rows = ReadPhysical(view, snapshot, std::move(pieces), sources, stored), needed, shown,
         decoder = std::move(decoder), filter = on_tags,
         left = limit.value_or(std::numeric_limits<int64_t>::max())]() mutable -> Result<BatchPtr> {
          if (left == 0) return nullptr;
          ARROW_ASSIGN_OR_RAISE(BatchPtr batch, rows());
          if (!batch) return batch;
          ARROW_ASSIGN_OR_RAISE(batch, decoder.Decode(*batch));
          if (!filter.keeps_all()) {
            ARROW_ASSIGN_OR_RAISE(const auto kept, filter.Select(*batch, needed));
            ARROW_ASSIGN_OR_RAISE(batch, batch->SelectColumns(shown));
            ARROW_ASSIGN_OR_RAISE(
                batch, shown.empty() ? batch->Slice(0, std::ssize(kept)) : KeepRows(batch, kept));
          }
          if (batch->num_rows() > left) batch = batch->Slice(0, left);
          left -= batch->num_rows();
          return batch;
        };
  }

  Result<BatchStream> ReadAll() const {
    ARROW_ASSIGN_OR_RAISE(auto pieces, PlanPieces(view, snapshot, stored, kPieceBytes));
    return Read(std::move(pieces));
  }
};

}  // namespace

Result<BatchStream> ScanPhysical(const TableView& view, const SnapshotPtr& snapshot,
                                 const Columns& columns, const Filter& filter) {
  ARROW_ASSIGN_OR_RAISE(auto pieces, PlanPieces(view, snapshot, filter, kPieceBytes));
  return ReadPhysical(view, snapshot, std::move(pieces), columns, filter);
}

Result<std::shared_ptr<arrow::RecordBatchReader>> ScanLogical(Physical& physical,
                                                              const LogicalTableInfo& table,
                                                              const ScanOptions& options) {
  ARROW_ASSIGN_OR_RAISE(const auto query, LogicalQuery::Make(physical, table, options));
  ARROW_ASSIGN_OR_RAISE(BatchStream rows, query.ReadAll());
  return ToReader(query.table->SchemaOf(query.columns), std::move(rows));
}

Result<int64_t> CountLogical(Physical& physical, const LogicalTableInfo& table,
                             const ScanOptions& options) {
  ARROW_ASSIGN_OR_RAISE(auto query, LogicalQuery::Make(physical, table, options));
  query.columns.clear();
  ARROW_ASSIGN_OR_RAISE(BatchStream rows, query.ReadAll());
  int64_t count = 0;
  ARROW_RETURN_NOT_OK(ForEachBatch(rows, [&](const BatchPtr& batch) {
    count += batch->num_rows();
    return Status::OK();
  }));
  return count;
}

Result<std::vector<std::string>> SplitLogicalScan(Physical& physical, const LogicalTableInfo& table,
                                                  const ScanOptions& options) {
  if (options.limit) return Invalid("a scan in splits cannot have a limit");
  ARROW_ASSIGN_OR_RAISE(const auto query, LogicalQuery::Make(physical, table, options));
  ARROW_ASSIGN_OR_RAISE(const auto pieces,
                        PlanPieces(query.view, query.snapshot, query.stored,
                                   query.view.options().Number("source.split.target-size")));
  std::string head;
  PackInt(table.id, head);
  PackInt(IdOf(query.snapshot), head);
  PackBytes(options.where, head);
  PackInt(std::ssize(query.columns), head);
  for (const int column : query.columns) PackBytes(query.table->fields[column].name, head);
  std::vector<std::string> splits;
  for (const Bucket& piece : pieces) {
    ARROW_ASSIGN_OR_RAISE(const std::string files, SerializeBuckets({&piece, 1}));
    std::string body = head;
    PackBytes(files, body);
    splits.push_back(kLogicalSplitFormat.Wrap(body));
  }
  return splits;
}

Result<std::shared_ptr<arrow::RecordBatchReader>> ScanLogicalSplit(Physical& physical,
                                                                   const LogicalTableInfo& table,
                                                                   std::string_view split) {
  const Result<std::string_view> body = kLogicalSplitFormat.Unwrap(split);
  Unpacker parts(body.ValueOr(""));
  const int64_t id = parts.Int();
  auto snapshot = std::make_shared<const Snapshot>(Snapshot{.id = parts.Int()});
  ScanOptions options{.where = std::string(parts.Bytes())};
  options.columns.resize(parts.Count());
  for (std::string& column : options.columns) column = parts.Bytes();
  const std::string_view files = parts.Bytes();
  if (!parts.ok() || id != table.id) return Invalid("not a split from this table's PlanSplits()");

  ARROW_ASSIGN_OR_RAISE(const auto query,
                        LogicalQuery::Make(physical, table, std::move(snapshot), options));
  ARROW_ASSIGN_OR_RAISE(std::vector<Bucket> pieces, ParseBuckets(*query.view.layout, files));
  ARROW_ASSIGN_OR_RAISE(BatchStream rows, query.Read(std::move(pieces)));
  return ToReader(query.table->SchemaOf(query.columns), std::move(rows));
}

}  // namespace tarn::logical

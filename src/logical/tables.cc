#include "logical/tables.h"

#include <arrow/array/array_base.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>

#include "engine/table.h"
#include "logical/rows.h"
#include "logical/scans.h"
#include "tarn/stream.h"
#include "util/text.h"

namespace tarn {
namespace logical {
namespace {

// The physical table. It is also the base of a logical one, whose history and files are these.
class PhysicalTable : public Table {
 public:
  explicit PhysicalTable(std::shared_ptr<Physical> physical)
      : physical_(std::move(physical)), plain_(TableOn(physical_->store(), Access::kUser)) {}

  const std::shared_ptr<Physical>& physical() const { return physical_; }

  const std::string& uri() const override { return plain_->uri(); }
  Result<int64_t> LatestSnapshot() const override { return plain_->LatestSnapshot(); }

  Result<TableDefinition> Definition() const override {
    ARROW_ASSIGN_OR_RAISE(TableDefinition definition, plain_->Definition());
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, physical_->metadata().Latest());
    ARROW_ASSIGN_OR_RAISE(OptionMap defaults, physical_->metadata().Defaults(snapshot));
    definition.options.merge(defaults);
    return definition;
  }

  Status Alter(const SchemaChange& change) override {
    SchemaChange rest = change;
    Descriptor defaults;
    if (auto retention = rest.set_options.extract(std::string(kRetentionOption))) {
      defaults.options.insert(std::move(retention));
    }
    const bool resets = std::erase(rest.reset_options, kRetentionOption) > 0;
    ARROW_RETURN_NOT_OK(RetentionOf(defaults.options));
    for (const auto& [name, value] : rest.set_options)
      ARROW_RETURN_NOT_OK(CheckPhysicalOption(name));
    for (const auto& name : rest.reset_options) ARROW_RETURN_NOT_OK(CheckPhysicalOption(name));
    ARROW_RETURN_NOT_OK(plain_->Alter(rest));
    if (!resets && defaults.options.empty()) return Status::OK();
    return physical_->metadata().Change([&](MetadataStore::Transaction& transaction) {
      transaction.PutEntry(OptionsEntry(defaults));
      return Status::OK();
    });
  }

  Result<int64_t> Write(const BatchPtr& rows, std::span<const RowKind> kinds) override {
    return plain_->Write(rows, kinds);
  }
  Result<std::unique_ptr<Writer>> NewWriter(const WriteOptions& options) override {
    return plain_->NewWriter(options);
  }
  Result<CommitSummary> CommitPrepared(std::span<const std::string> prepared) override {
    return plain_->CommitPrepared(prepared);
  }
  Result<std::shared_ptr<arrow::Int64Array>> Route(const BatchPtr& rows) const override {
    return plain_->Route(rows);
  }
  Result<std::shared_ptr<arrow::RecordBatchReader>> Scan(
      const ScanOptions& options) const override {
    return plain_->Scan(options);
  }
  Result<int64_t> Count(const ScanOptions& options) const override {
    return plain_->Count(options);
  }
  Result<std::vector<std::string>> PlanSplits(const ScanOptions& options) const override {
    return plain_->PlanSplits(options);
  }
  Result<std::shared_ptr<arrow::RecordBatchReader>> ScanSplit(
      std::string_view split) const override {
    return plain_->ScanSplit(split);
  }
  Result<std::shared_ptr<Lookup>> NewLookup(const LookupOptions& options) const override {
    return plain_->NewLookup(options);
  }
  Result<std::unique_ptr<ChangeStream>> Follow(const FollowOptions& options) const override {
    return plain_->Follow(options);
  }
  std::shared_ptr<Consumers> consumers() const override { return plain_->consumers(); }
  void WaitForUpkeep() override { physical_->writes().WaitForUpkeep(); }
  std::shared_ptr<Maintenance> maintenance() const override {
    physical_->writes().WaitForUpkeep();
    return MaintenanceOfAll(physical_);
  }
  Result<TagInfo> AddTag(std::string_view name, std::string_view at) override {
    return plain_->AddTag(name, at);
  }
  Status RemoveTag(std::string_view name) override { return plain_->RemoveTag(name); }
  Result<std::vector<TagInfo>> Tags() const override { return plain_->Tags(); }
  Result<std::vector<SnapshotInfo>> Log() const override { return plain_->Log(); }
  Result<std::vector<DataFileInfo>> Files(std::string_view at) const override {
    return plain_->Files(at);
  }
  Result<TableSummary> Summarize() const override { return plain_->Summarize(); }

  Result<CheckReport> Check() const override {
    ARROW_ASSIGN_OR_RAISE(CheckReport report, plain_->Check());
    ARROW_ASSIGN_OR_RAISE(CheckReport of_metadata, physical_->metadata().table().Check());
    std::ranges::move(of_metadata.damage, std::back_inserter(report.damage));
    report.files += of_metadata.files;
    if (!of_metadata.damage.empty()) return report;
    const Status status = CheckDescriptors();
    if (!Is(status, ErrorKind::kCorrupt)) ARROW_RETURN_NOT_OK(status);
    if (!status.ok()) report.damage.push_back({MetadataRoot(plain_->uri()), status.message()});
    return report;
  }

 private:
  Status CheckDescriptors() const {
    MetadataStore& metadata = physical_->metadata();
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, metadata.Latest());
    ARROW_ASSIGN_OR_RAISE(const auto listed, metadata.List(snapshot));
    std::vector<std::string_view> names;
    for (const LogicalTableInfo& table : listed) names.push_back(table.name);
    ARROW_ASSIGN_OR_RAISE(const auto tables, metadata.Find(snapshot, names));
    ARROW_ASSIGN_OR_RAISE(const LayoutPtr layout, physical_->store()->LatestLayout());
    for (const DescriptorPtr& table : tables) {
      for (int column = 0; column < std::ssize(table->fields); ++column) {
        if (layout->schema.Find(table->StoredIn(column)) >= 0) continue;
        return Corrupt("logical table {} needs the physical column {}, which is gone",
                       Quote(table->name), Quote(table->StoredIn(column)));
      }
    }
    return Status::OK();
  }

  const std::shared_ptr<Physical> physical_;
  const std::shared_ptr<Table> plain_;
};

Result<BatchPtr> Encode(const Descriptor& table, const BatchPtr& rows,
                        std::span<const RowKind> kinds) {
  ARROW_ASSIGN_OR_RAISE(const CheckedRows checked, CheckedRows::Make(table, rows, kinds));
  return ToPhysical(table, checked);
}

class LogicalWriter final : public Writer {
 public:
  LogicalWriter(std::shared_ptr<Physical> physical, DescriptorPtr table,
                std::unique_ptr<Writer> writer)
      : physical_(std::move(physical)), table_(std::move(table)), writer_(std::move(writer)) {}

  Status Write(const BatchPtr& rows, std::span<const RowKind> kinds) override {
    ARROW_ASSIGN_OR_RAISE(const BatchPtr encoded, Encode(*table_, rows, kinds));
    return writer_->Write(encoded, kinds);
  }

  Result<CommitSummary> Commit() override {
    ARROW_RETURN_NOT_OK(physical_->Current({table_->name, table_->id}));
    return writer_->Commit();
  }

  Result<std::string> Prepare() override { return writer_->Prepare(); }

 private:
  const std::shared_ptr<Physical> physical_;
  const DescriptorPtr table_;
  const std::unique_ptr<Writer> writer_;
};

class LogicalTable final : public PhysicalTable {
 public:
  LogicalTable(std::shared_ptr<Physical> physical, LogicalTableInfo info)
      : PhysicalTable(std::move(physical)),
        info_(std::move(info)),
        uri_(Format("{}#{}", PhysicalTable::uri(), info_.name)) {}

  const std::string& uri() const override { return uri_; }

  Result<TableDefinition> Definition() const override {
    ARROW_ASSIGN_OR_RAISE(const DescriptorPtr table, physical()->Current(info_));
    return table->Definition();
  }

  Status Alter(const SchemaChange& change) override { return physical()->Alter(info_, change); }

  Result<int64_t> Write(const BatchPtr& rows, std::span<const RowKind> kinds) override {
    BatchPtr encoded;
    {  // The rows suit every later descriptor, so the commit needs no lock.
      ARROW_ASSIGN_OR_RAISE(const Physical::Held held, physical()->Hold(info_));
      ARROW_ASSIGN_OR_RAISE(encoded, Encode(*held.table, rows, kinds));
    }
    return physical()->Commit(encoded, kinds);
  }

  Result<std::unique_ptr<Writer>> NewWriter(const WriteOptions& options) override {
    ARROW_ASSIGN_OR_RAISE(DescriptorPtr table, physical()->Current(info_));
    ARROW_ASSIGN_OR_RAISE(TableView view, CurrentView(physical()->store()));
    ARROW_ASSIGN_OR_RAISE(Filter own_rows, Physical::RowsOf({&info_.id, 1}));
    ARROW_ASSIGN_OR_RAISE(
        auto writer, physical()->writes().NewWriter(std::move(view), options, std::move(own_rows)));
    return std::make_unique<LogicalWriter>(physical(), std::move(table), std::move(writer));
  }

  Result<CommitSummary> CommitPrepared(std::span<const std::string> prepared) override {
    ARROW_RETURN_NOT_OK(physical()->Current(info_));
    return TableOn(physical()->store(), Access::kOwner)->CommitPrepared(prepared);
  }

  // All of a logical table's rows are in one bucket.
  Result<std::shared_ptr<arrow::Int64Array>> Route(const BatchPtr& rows) const override {
    if (!rows) return Invalid("the rows are a null pointer");
    const ArrayPtr ids = Int64ArrayOf(std::vector<int64_t>(rows->num_rows(), info_.id));
    const SchemaPtr schema = arrow::schema({arrow::field(kIdColumn, ids->type())});
    return PhysicalTable::Route(arrow::RecordBatch::Make(schema, ids->length(), {ids}));
  }

  Result<std::shared_ptr<arrow::RecordBatchReader>> Scan(
      const ScanOptions& options) const override {
    return ScanLogical(*physical(), info_, options);
  }
  Result<int64_t> Count(const ScanOptions& options) const override {
    return CountLogical(*physical(), info_, options);
  }
  Result<std::vector<std::string>> PlanSplits(const ScanOptions& options) const override {
    return SplitLogicalScan(*physical(), info_, options);
  }
  Result<std::shared_ptr<arrow::RecordBatchReader>> ScanSplit(
      std::string_view split) const override {
    return ScanLogicalSplit(*physical(), info_, split);
  }
  Result<std::shared_ptr<Lookup>> NewLookup(const LookupOptions& options) const override {
    return OpenLogicalLookup(physical(), info_, options);
  }
  Result<std::unique_ptr<ChangeStream>> Follow(const FollowOptions& options) const override {
    return FollowLogical(physical(), info_, options);
  }
  std::shared_ptr<Consumers> consumers() const override {
    return LogicalConsumersOf(*physical(), info_.id);
  }

 private:
  const LogicalTableInfo info_;
  const std::string uri_;
};

}  // namespace

std::shared_ptr<Table> LogicalTableOf(std::shared_ptr<Physical> physical, LogicalTableInfo table) {
  return std::make_shared<LogicalTable>(std::move(physical), std::move(table));
}

std::shared_ptr<Table> PhysicalTableOf(std::shared_ptr<Physical> physical) {
  return std::make_shared<PhysicalTable>(std::move(physical));
}

}  // namespace logical

std::shared_ptr<LogicalTables> LogicalTables::Of(const std::shared_ptr<Table>& table) {
  const auto* physical = dynamic_cast<const logical::PhysicalTable*>(table.get());
  const bool is_logical = dynamic_cast<const logical::LogicalTable*>(physical) != nullptr;
  return physical == nullptr || is_logical ? nullptr : physical->physical();
}

}  // namespace tarn

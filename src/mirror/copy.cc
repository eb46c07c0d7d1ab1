#include "mirror/copy.h"

#include <absl/strings/str_join.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include "mirror/values.h"
#include "util/text.h"

namespace tarn::mirror {
namespace {

// Undoes the escapes of COPY's text format.
std::string_view Unescaped(std::string_view field, std::string& buffer) {
  constexpr std::string_view kLetters = "bfnrtv";
  constexpr std::string_view kControls = "\b\f\n\r\t\v";
  size_t slash = field.find('\\');
  if (slash == std::string_view::npos) return field;
  for (buffer.clear(); slash < field.size() - 1 && !field.empty(); slash = field.find('\\')) {
    const size_t letter = kLetters.find(field[slash + 1]);
    buffer.append(field.substr(0, slash));
    buffer += letter == std::string_view::npos ? field[slash + 1] : kControls[letter];
    field.remove_prefix(slash + 2);
  }
  return buffer.append(field);
}

// The rows of a running COPY. A column with a value that does not fit spoils them all: the rest
// are then read only to find every such column.
class CopiedRows {
 public:
  static Result<CopiedRows> Start(Connection& connection, const Replica& replica) {
    const SourceTable& source = replica.latest();
    CopiedRows rows(connection);
    arrow::FieldVector fields;
    std::vector<std::string> names;
    for (const SourceColumn& column : source.columns) {
      const Type& type = *replica.TypeOf(column.number);
      ARROW_ASSIGN_OR_RAISE(ColumnBuilder builder, ColumnBuilder::Make(type));
      rows.columns_.push_back(std::move(builder));
      fields.push_back(arrow::field(column.name, ToArrow(type)));
      names.push_back(SqlName(column.name));
    }
    rows.misfits_.resize(fields.size());
    rows.schema_ = arrow::schema(std::move(fields));
    ARROW_RETURN_NOT_OK(
        connection.Run(Format("COPY (SELECT {} FROM {}{}) TO STDOUT", absl::StrJoin(names, ", "),
                              source.is_partitioned ? "" : "ONLY ", replica.name().sql())));
    return rows;
  }

  Result<BatchPtr> Next() {
    constexpr size_t kBatchBytes = 2 << 20;
    int64_t count = 0;
    for (size_t bytes = 0; bytes < kBatchBytes && !connection_->has_ended();) {
      ARROW_ASSIGN_OR_RAISE(const std::string_view line,
                            connection_->Receive(std::chrono::milliseconds(100)));
      if (line.empty()) continue;
      ARROW_RETURN_NOT_OK(AddLine(line.substr(0, line.size() - 1)));
      bytes += line.size() + (sizeof(int64_t) * columns_.size());
      ++count;
    }
    if (count == 0) return nullptr;
    arrow::ArrayVector arrays;
    for (ColumnBuilder& column : columns_) {
      ARROW_ASSIGN_OR_RAISE(arrays.emplace_back(), column.Finish());
    }
    if (is_spoilt_) return arrow::RecordBatch::MakeEmpty(schema_);
    return arrow::RecordBatch::Make(schema_, count, std::move(arrays));
  }

  bool is_spoilt() const { return is_spoilt_; }
  const Status& misfit(size_t column) const { return misfits_[column]; }

 private:
  explicit CopiedRows(Connection& connection) : connection_(&connection) {}

  Status AddLine(std::string_view line) {
    for (size_t i = 0; i < columns_.size(); ++i) {
      const size_t tab = line.find('\t');
      if ((tab == std::string_view::npos) != (i + 1 == columns_.size())) {
        return Corrupt("PostgreSQL sent a row with the wrong number of columns");
      }
      const std::string_view field = line.substr(0, tab);
      line.remove_prefix(tab + 1);
      if (!misfits_[i].ok()) continue;
      Status status =
          field == "\\N" ? columns_[i].AppendNull() : columns_[i].Append(Unescaped(field, buffer_));
      if (status.ok()) continue;
      if (!Is(status, ErrorKind::kInvalid)) return status;
      misfits_[i] = std::move(status);
      is_spoilt_ = true;
    }
    return Status::OK();
  }

  Connection* connection_;
  SchemaPtr schema_;
  std::vector<ColumnBuilder> columns_;
  std::vector<Status> misfits_;
  bool is_spoilt_ = false;
  std::string buffer_;
};

// The snapshot shows an old catalog, while COPY goes by the latest, and a table that was rewritten
// since looks empty. The lock keeps it from changing further.
Status LockUnaltered(Connection& snapshot, Slot& slot, const TableName& name,
                     const SourceTable& before) {
  ARROW_RETURN_NOT_OK(snapshot.Run(Format("LOCK TABLE {} IN ACCESS SHARE MODE", name.sql())));
  ARROW_ASSIGN_OR_RAISE(Description now, Describe(slot.connection(), name, slot.name()));
  now.table.SetEdits(before.edits);
  const auto is_same = [](const SourceColumn& left, const SourceColumn& right) {
    return left.number == right.number && left.version == right.version;
  };
  if (!WhyCopyAgain(before, now.table) && before.file == now.table.file &&
      std::ranges::equal(before.columns, now.table.columns, is_same)) {
    return Status::OK();
  }
  return Conflict("{} was altered just as its copy began", name.text());
}

}  // namespace

Status CopyTable(const SourceSnapshot& snapshot, Slot& slot, const SourceTable& before,
                 Replica& replica, const Replica::Setup& setup) {
  const MirrorOptions& options = setup.options;
  const std::string name = replica.name().text();
  ARROW_RETURN_NOT_OK(LockUnaltered(snapshot.connection, slot, replica.name(), before));
  while (true) {
    ARROW_ASSIGN_OR_RAISE(const auto writer,
                          replica.BeginCopy(before, snapshot.lsn, snapshot.time_ms));
    ARROW_ASSIGN_OR_RAISE(CopiedRows rows, CopiedRows::Start(snapshot.connection, replica));
    BatchStream batches = ReadAhead([&] { return rows.Next(); }, setup.runtime.io_executor);
    int64_t count = 0;
    ARROW_RETURN_NOT_OK(ForEachBatch(batches, [&](const BatchPtr& batch) {
      options.on_progress(
          Format("Copying {}: {}", name, Counted(count += batch->num_rows(), "row")));
      return writer->Write(batch, {});
    }));
    if (!rows.is_spoilt()) {
      ARROW_RETURN_NOT_OK(writer->Commit());
      options.on_notice(Format("Copied {}: {}.", name, Counted(count, "row")));
      return Status::OK();
    }
    for (size_t i = 0; i < before.columns.size(); ++i) {
      if (rows.misfit(i).ok()) continue;
      options.on_notice(Format("{}: column {} is kept as STRING, since {}.", name,
                               Quote(before.columns[i].name), rows.misfit(i).message()));
      replica.KeepAsText(before.columns[i].number);
    }
  }
}

}  // namespace tarn::mirror

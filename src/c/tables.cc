// Opening, writing, scanning and following.
#include <arrow/c/bridge.h>

#include <cerrno>

#include "c/calls.h"
#include "tarn/logical.h"
#include "tarn/stream.h"
#include "util/text.h"

struct tarn_follower {
  std::unique_ptr<tarn::ChangeStream> stream;
};

namespace tarn::c {
namespace {

static_assert(TARN_DELETE == static_cast<int>(RowKind::kDelete));
static_assert(TARN_CHANGELOG == static_cast<int>(ChangeMode::kChangelog));

Runtime RuntimeOf(const tarn_open_options& options) {
  return {.cache_directory = TextOf(options.cache_directory),
          .catalog_token = TextOf(options.catalog_token)};
}

Status Report(const Result<int64_t>& written, int64_t* snapshot) {
  if (written.ok() && snapshot != nullptr) *snapshot = *written;
  return written.status();
}

// The private data of a scan's stream. Arrow's own export would lose a failure's kind.
struct ScanStream {
  std::shared_ptr<arrow::RecordBatchReader> reader;
  Status failure;

  static ScanStream& Of(const ArrowArrayStream* stream) {
    return *static_cast<ScanStream*>(stream->private_data);
  }

  // After a failure, every step fails alike.
  template <typename Work>
  int Step(const char* call, const void* out, const Work& work) {
    if (failure.ok()) failure = Guarded(call, {out}, work);
    if (failure.ok()) return 0;
    return Is(failure, ErrorKind::kInvalid) ? EINVAL : EIO;
  }

  static int GetSchema(ArrowArrayStream* stream, ArrowSchema* out) {
    ScanStream& scan = Of(stream);
    return scan.Step("get_schema", out,
                     [&] { return arrow::ExportSchema(*scan.reader->schema(), out); });
  }

  static int GetNext(ArrowArrayStream* stream, ArrowArray* out) {
    ScanStream& scan = Of(stream);
    return scan.Step("get_next", out, [&]() -> Status {
      ARROW_ASSIGN_OR_RAISE(const BatchPtr batch, scan.reader->Next());
      *out = {};
      return batch ? arrow::ExportRecordBatch(*batch, out) : Status::OK();
    });
  }

  static const char* GetLastError(ArrowArrayStream* stream) {
    return Of(stream).failure.ok() ? nullptr : Of(stream).failure.message().c_str();
  }

  static void Release(ArrowArrayStream* stream) {
    delete &Of(stream);
    stream->release = nullptr;
  }
};

}  // namespace

extern "C" {

tarn_error* tarn_table_open(const char* address, const tarn_open_options* options,
                            tarn_table** out) {
  return Call(__func__, {address, out}, [&]() -> Status {
    ARROW_ASSIGN_OR_RAISE(auto table, OpenTable(address, RuntimeOf(OrDefault(options))));
    *out = new tarn_table{std::move(table)};
    return Status::OK();
  });
}

tarn_error* tarn_table_create(const char* address, ArrowSchema* columns,
                              const tarn_create_options* options, tarn_table** out) {
  const Given given(columns);
  return Call(__func__, {address, columns, out}, [&]() -> Status {
    const tarn_create_options chosen = OrDefault(options);
    TableDefinition definition;
    ARROW_ASSIGN_OR_RAISE(definition.schema, arrow::ImportSchema(columns));
    ARROW_ASSIGN_OR_RAISE(definition.key, StringsOf(chosen.key));
    ARROW_ASSIGN_OR_RAISE(definition.partition_by, StringsOf(chosen.partition_by));
    ARROW_ASSIGN_OR_RAISE(const auto settings, StringsOf(chosen.table_options));
    for (const std::string& setting : settings) {
      const size_t sign = setting.find('=');
      if (sign == std::string::npos) return Invalid("option {} is not name=value", Quote(setting));
      definition.options[setting.substr(0, sign)] = setting.substr(sign + 1);
    }
    ARROW_ASSIGN_OR_RAISE(auto table, CreateTable(address, definition, RuntimeOf(chosen.open)));
    *out = new tarn_table{std::move(table)};
    return Status::OK();
  });
}

void tarn_table_close(tarn_table* table) { delete table; }

tarn_error* tarn_table_schema(const tarn_table* table, ArrowSchema* columns, ArrowSchema* key) {
  return Call(__func__, {table}, [&]() -> Status {
    ARROW_ASSIGN_OR_RAISE(const TableDefinition now, table->table->Definition());
    arrow::FieldVector key_fields;
    for (const std::string& name : now.key) key_fields.push_back(now.schema->GetFieldByName(name));
    return ExportSchemas(*now.schema, columns, arrow::Schema(std::move(key_fields)), key);
  });
}

tarn_error* tarn_table_write(tarn_table* table, ArrowSchema* schema, ArrowArray* rows,
                             const int8_t* kinds, int64_t* snapshot) {
  const Given given_schema(schema);
  const Given given_rows(rows);
  return Call(__func__, {table, schema, rows}, [&]() -> Status {
    ARROW_ASSIGN_OR_RAISE(const BatchPtr batch, ImportBatch(schema, rows));
    ARROW_RETURN_NOT_OK(batch->ValidateFull());  // C builds it by hand, and a bad row would last.
    std::vector<RowKind> checked;
    for (int64_t row = 0; kinds != nullptr && row < batch->num_rows(); ++row) {
      if (kinds[row] < TARN_INSERT || kinds[row] > TARN_DELETE) {
        return Invalid("row {} has the kind {}; use 0 to 3", row + 1, int{kinds[row]});
      }
      checked.push_back(static_cast<RowKind>(kinds[row]));
    }
    return Report(table->table->Write(batch, checked), snapshot);
  });
}

tarn_error* tarn_table_write_stream(tarn_table* table, ArrowArrayStream* rows, int64_t* snapshot) {
  const Given given(rows);
  return Call(__func__, {table, rows}, [&]() -> Status {
    ARROW_ASSIGN_OR_RAISE(const auto reader, arrow::ImportRecordBatchReader(rows));
    ARROW_ASSIGN_OR_RAISE(const auto writer, table->table->NewWriter({}));
    for (const Result<BatchPtr>& batch : *reader) {
      ARROW_RETURN_NOT_OK(batch.status());
      ARROW_RETURN_NOT_OK((*batch)->ValidateFull());
      ARROW_RETURN_NOT_OK(writer->Write(*batch, {}));
    }
    ARROW_ASSIGN_OR_RAISE(const CommitSummary summary, writer->Commit());
    return Report(summary.snapshot, snapshot);
  });
}

tarn_error* tarn_table_delete(tarn_table* table, ArrowSchema* schema, ArrowArray* keys,
                              int64_t* snapshot) {
  const Given given_schema(schema);
  const Given given_keys(keys);
  return Call(__func__, {table, schema, keys}, [&]() -> Status {
    ARROW_ASSIGN_OR_RAISE(const BatchPtr batch, ImportBatch(schema, keys));
    ARROW_RETURN_NOT_OK(batch->ValidateFull());  // A delete is stored as a row too.
    return Report(table->table->Delete(batch), snapshot);
  });
}

tarn_error* tarn_table_scan(const tarn_table* table, const tarn_scan_options* options,
                            ArrowArrayStream* out) {
  return Call(__func__, {table, out}, [&]() -> Status {
    const tarn_scan_options chosen = OrDefault(options);
    ScanOptions scan{.where = TextOf(chosen.where), .at = TextOf(chosen.at)};
    ARROW_ASSIGN_OR_RAISE(scan.columns, StringsOf(chosen.columns));
    ARROW_ASSIGN_OR_RAISE(auto reader, table->table->Scan(scan));
    *out = {.get_schema = ScanStream::GetSchema,
            .get_next = ScanStream::GetNext,
            .get_last_error = ScanStream::GetLastError,
            .release = ScanStream::Release,
            .private_data = new ScanStream{std::move(reader)}};
    return Status::OK();
  });
}

tarn_error* tarn_scan_error(const ArrowArrayStream* scan) {
  return Call(__func__, {scan}, [&] {
    if (scan->release != ScanStream::Release) return Invalid("the stream is not an open scan");
    return ScanStream::Of(scan).failure;
  });
}

tarn_error* tarn_follower_open(const tarn_table* table, const tarn_follow_options* options,
                               tarn_follower** out) {
  return Call(__func__, {table, out}, [&]() -> Status {
    const tarn_follow_options chosen = OrDefault(options);
    const auto mode = static_cast<unsigned>(chosen.mode);
    if (mode > TARN_CHANGELOG) return Invalid("there is no change mode {}", mode);
    ARROW_ASSIGN_OR_RAISE(auto stream, table->table->Follow({.from = TextOf(chosen.from),
                                                             .consumer = TextOf(chosen.consumer),
                                                             .mode = static_cast<ChangeMode>(mode),
                                                             .until_end = chosen.until_end}));
    ARROW_RETURN_NOT_OK(WithChangeColumns(*stream->schema()).status());
    *out = new tarn_follower{std::move(stream)};
    return Status::OK();
  });
}

void tarn_follower_close(tarn_follower* follower) { delete follower; }

tarn_error* tarn_follower_schema(const tarn_follower* follower, ArrowSchema* out) {
  return Call(__func__, {follower, out}, [&]() -> Status {
    ARROW_ASSIGN_OR_RAISE(const SchemaPtr schema, WithChangeColumns(*follower->stream->schema()));
    return arrow::ExportSchema(*schema, out);
  });
}

tarn_error* tarn_follower_next(tarn_follower* follower, int64_t timeout_ms, ArrowArray* out,
                               bool* ends_snapshot) {
  return Call(__func__, {follower, out}, [&]() -> Status {
    // A longer time would overflow a clock that counts nanoseconds.
    constexpr int64_t kCenturyMs = int64_t{36'500} * 86'400'000;
    std::optional<std::chrono::milliseconds> timeout;
    if (timeout_ms >= 0 && timeout_ms < kCenturyMs) timeout.emplace(timeout_ms);
    ARROW_ASSIGN_OR_RAISE(const ChangeBatch changes, follower->stream->Next(timeout));
    if (changes.rows) {
      ARROW_ASSIGN_OR_RAISE(const BatchPtr rows, WithChangeColumns(changes));
      ARROW_RETURN_NOT_OK(arrow::ExportRecordBatch(*rows, out));
    } else {
      *out = {};
    }
    if (ends_snapshot != nullptr) *ends_snapshot = changes.ends_snapshot;
    return Status::OK();
  });
}

tarn_error* tarn_follower_acknowledge(tarn_follower* follower) {
  return Call(__func__, {follower}, [&] { return follower->stream->Acknowledge(); });
}

void tarn_follower_cancel(tarn_follower* follower) {
  if (follower != nullptr) follower->stream->Cancel();
}

}  // extern "C"
}  // namespace tarn::c

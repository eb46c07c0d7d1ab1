#include "c/calls.h"

#include <absl/strings/str_replace.h>
#include <arrow/c/bridge.h>

#include <cstdlib>
#include <cstring>

#include "format/types.h"

struct tarn_error {
  tarn::ErrorKind kind;
  std::string kind_name;
  std::string message;
};

namespace tarn::c {
namespace {

static_assert(TARN_IO == static_cast<int>(ErrorKind::kIo) &&
              TARN_ALREADY_COMMITTED == static_cast<int>(ErrorKind::kAlreadyCommitted));

// ToString() with every member's name quoted, since it may be a keyword to the reader.
std::string SqlOf(const Type& type) {
  if (!type.is_nested()) return ToString(type);
  const std::string plain = ToString(type);
  std::string text = plain.substr(0, plain.find('<') + 1);
  for (const Field& child : type.children) {
    if (&child != type.children.data()) text += ", ";
    if (type.id == TypeId::kRow) {
      text += Format("`{}` ", absl::StrReplaceAll(child.name, {{"`", "``"}}));
    }
    text += SqlOf(child.type);
  }
  return text + (type.nullable ? ">" : "> NOT NULL");
}

}  // namespace

tarn_error* ErrorOf(const Status& status) {
  if (status.ok()) return nullptr;
  return new tarn_error{KindOf(status), std::string(NameOf(KindOf(status))), status.message()};
}

Result<std::vector<std::string>> StringsOf(const tarn_strings& strings) {
  std::vector<std::string> copies;
  for (size_t i = 0; i < strings.count; ++i) {
    if (strings.items == nullptr || strings.items[i] == nullptr) {
      return Invalid("string {} of a list of {} is NULL", i + 1, strings.count);
    }
    copies.emplace_back(strings.items[i]);
  }
  return copies;
}

Result<BatchPtr> ImportBatch(ArrowSchema* schema, ArrowArray* rows) {
  ARROW_ASSIGN_OR_RAISE(BatchPtr batch, arrow::ImportRecordBatch(rows, schema));
  ARROW_RETURN_NOT_OK(batch->Validate());
  return batch;
}

Status ExportSchemas(const arrow::Schema& columns, ArrowSchema* columns_out,
                     const arrow::Schema& key, ArrowSchema* key_out) {
  ArrowSchema first{};
  const Given unless_moved(&first);
  if (columns_out != nullptr) ARROW_RETURN_NOT_OK(arrow::ExportSchema(columns, &first));
  if (key_out != nullptr) ARROW_RETURN_NOT_OK(arrow::ExportSchema(key, key_out));
  if (columns_out != nullptr) *columns_out = std::exchange(first, {});
  return Status::OK();
}

extern "C" {

const char* tarn_version() { return TARN_VERSION; }

tarn_kind tarn_error_kind(const tarn_error* error) {
  return error != nullptr ? static_cast<tarn_kind>(error->kind) : TARN_OK;
}

const char* tarn_error_kind_name(const tarn_error* error) {
  return error != nullptr ? error->kind_name.c_str() : "";
}

const char* tarn_error_message(const tarn_error* error) {
  return error != nullptr ? error->message.c_str() : "";
}

void tarn_error_free(tarn_error* error) { delete error; }

tarn_error* tarn_schema_to_sql(ArrowSchema* schema, char** out) {
  const Given given(schema);
  return Call(__func__, {schema, out}, [&]() -> Status {
    ARROW_ASSIGN_OR_RAISE(const SchemaPtr imported, arrow::ImportSchema(schema));
    Type row{.id = TypeId::kRow};
    for (const auto& field : imported->fields()) {
      ARROW_ASSIGN_OR_RAISE(Type type, FromArrow(*field));
      row.children.push_back({.name = field->name(), .type = std::move(type)});
    }
    char* text = strdup(SqlOf(row).c_str());
    if (text == nullptr) throw std::bad_alloc();
    *out = text;
    return Status::OK();
  });
}

void tarn_string_free(char* text) { std::free(text); }

}  // extern "C"
}  // namespace tarn::c

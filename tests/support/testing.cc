#include "support/testing.h"

#include <arrow/array/array_base.h>
#include <arrow/json/from_string.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/type.h>

#include <cstdlib>
#include <filesystem>
#include <stdexcept>

namespace tarn {

testing::AssertionResult IsError(const Status& status, ErrorKind kind, std::string_view text) {
  if (Is(status, kind) && status.message().find(text) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "expected " << NameOf(kind) << " with \"" << text << "\", got " << status.ToString();
}

void Must(const Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

std::string SharedPath(std::string_view relative) {
  return std::filesystem::weakly_canonical(SourcePath("../shared/") + std::string(relative));
}

bool HasShared(std::string_view relative) { return std::filesystem::exists(SharedPath(relative)); }

TempDir::TempDir() : path_(std::filesystem::temp_directory_path() / "tarn-test-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot create " + path_);
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

ArrayPtr ArrayOf(const std::shared_ptr<arrow::DataType>& type, std::string_view json) {
  return Must(arrow::json::ArrayFromJSONString(type, json));
}

BatchPtr BatchOf(const SchemaPtr& schema, std::string_view json) {
  return Must(arrow::RecordBatch::FromStructArray(ArrayOf(arrow::struct_(schema->fields()), json)));
}

std::vector<std::string> Lines(const BatchPtr& batch) {
  Must(batch->ValidateFull());
  std::vector<std::string> lines(batch->num_rows());
  for (int column = 0; column < batch->num_columns(); ++column) {
    for (int64_t row = 0; row < batch->num_rows(); ++row) {
      if (column > 0) lines[row] += '|';
      lines[row] += Must(batch->column(column)->GetScalar(row))->ToString();
    }
  }
  return lines;
}

std::vector<std::string> Lines(BatchStream stream) {
  std::vector<std::string> lines;
  while (const BatchPtr batch = Must(stream())) {
    for (std::string& line : Lines(batch)) lines.push_back(std::move(line));
  }
  return lines;
}

std::vector<std::string> Lines(const std::shared_ptr<arrow::RecordBatchReader>& reader) {
  return Lines(BatchStream([&] { return reader->Next(); }));
}

}  // namespace tarn

// Abseil's headers poison memory that its compiled library then reuses without saying so.
extern "C" const char* __asan_default_options() {  // NOLINT(readability-identifier-naming)
  return "allow_user_poisoning=0";
}

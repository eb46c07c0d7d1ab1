#include "table/merge/spill_file.h"

#include <arrow/buffer.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/dictionary.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>

namespace tarn {

Result<std::unique_ptr<SpillFile>> SpillFile::Create(const std::string& directory,
                                                     SchemaPtr schema) {
  ARROW_ASSIGN_OR_RAISE(ScratchFile file, ScratchFile::Temporary(directory));
  return std::make_unique<SpillFile>(std::move(file), std::move(schema));
}

Result<SpillFile::Extent> SpillFile::Append(const arrow::RecordBatch& batch) {
  ARROW_ASSIGN_OR_RAISE(const auto bytes, arrow::ipc::SerializeRecordBatch(
                                              batch, arrow::ipc::IpcWriteOptions::Defaults()));
  const Extent extent{size_.fetch_add(bytes->size()), bytes->size()};
  ARROW_RETURN_NOT_OK(file_.WriteAt(extent.offset, std::string_view(*bytes)));
  return extent;
}

Result<BatchPtr> SpillFile::Read(Extent extent) const {
  ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> bytes, arrow::AllocateBuffer(extent.size));
  ARROW_RETURN_NOT_OK(file_.ReadAt(
      extent.offset, {bytes->mutable_data_as<char>(), static_cast<size_t>(extent.size)}));
  arrow::io::BufferReader input(std::move(bytes));
  const arrow::ipc::DictionaryMemo none;
  arrow::ipc::IpcReadOptions options;
  options.use_threads = false;
  return arrow::ipc::ReadRecordBatch(schema_, &none, options, &input);
}

}  // namespace tarn

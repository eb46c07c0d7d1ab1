#include "table/spill_file.h"

#include <arrow/buffer.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/dictionary.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

namespace tarn {
namespace {

Status SpillFailure(const char* verb, const std::string& directory) {
  return IoError(
      "cannot {} a spill file in {}: {}; set TARN_CACHE_DIR to a writable folder with room", verb,
      directory, std::generic_category().message(errno));
}

}  // namespace

Result<std::unique_ptr<SpillFile>> SpillFile::Create(const std::string& directory,
                                                     SchemaPtr schema) {
  std::error_code ignored;  // Creating the file says more.
  std::filesystem::create_directories(directory, ignored);
  std::string path = directory + "/.spill-XXXXXX";
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) return SpillFailure("create", directory);
  unlink(path.c_str());
  return std::make_unique<SpillFile>(descriptor, directory, std::move(schema));
}

SpillFile::SpillFile(int descriptor, std::string directory, SchemaPtr schema)
    : descriptor_(descriptor), directory_(std::move(directory)), schema_(std::move(schema)) {}

SpillFile::~SpillFile() { close(descriptor_); }

Result<SpillFile::Extent> SpillFile::Append(const arrow::RecordBatch& batch) {
  ARROW_ASSIGN_OR_RAISE(const auto bytes, arrow::ipc::SerializeRecordBatch(
                                              batch, arrow::ipc::IpcWriteOptions::Defaults()));
  const Extent extent{size_.fetch_add(bytes->size()), bytes->size()};
  for (int64_t done = 0; done < extent.size;) {
    const ssize_t count =
        pwrite(descriptor_, bytes->data() + done, extent.size - done, extent.offset + done);
    if (count < 0 && errno != EINTR) return SpillFailure("write", directory_);
    done += std::max<ssize_t>(count, 0);
  }
  return extent;
}

Result<BatchPtr> SpillFile::Read(Extent extent) const {
  ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> bytes, arrow::AllocateBuffer(extent.size));
  for (int64_t done = 0; done < extent.size;) {
    const ssize_t count =
        pread(descriptor_, bytes->mutable_data() + done, extent.size - done, extent.offset + done);
    if (count == 0 || (count < 0 && errno != EINTR)) return SpillFailure("read", directory_);
    done += std::max<ssize_t>(count, 0);
  }
  arrow::io::BufferReader input(std::move(bytes));
  const arrow::ipc::DictionaryMemo none;
  arrow::ipc::IpcReadOptions options;
  options.use_threads = false;
  return arrow::ipc::ReadRecordBatch(schema_, &none, options, &input);
}

}  // namespace tarn

// Avro container files, whole in memory.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "format/avro_schema.h"
#include "util/fork.h"

namespace tarn {

/// The files of one kind of record. Thread-safe, and meant to last: it keeps what it worked out
/// about each schema that it met, so that a small file costs little.
class AvroFileFormat {
 public:
  explicit AvroFileFormat(const AvroType& record);

  /// The record, matched to itself.
  const AvroType& record() const { return record_; }

  /// Reads one record of the given stored type.
  using RecordReader = absl::FunctionRef<Status(AvroReader&, const AvroType&)>;

  /// Calls `read` for each record of a file with any schema that matches. ORC is taken too.
  Status Read(std::string_view file, RecordReader read) const;

  /// A file of `count` records, each of which `append` encodes. Every block has a checksum.
  Result<std::string> Write(size_t count,
                            absl::FunctionRef<void(size_t, std::string&)> append) const;

 private:
  Result<std::shared_ptr<const AvroType>> Match(std::string_view json) const;
  Status ReadOrc(std::string_view file, RecordReader read) const;

  AvroType record_;
  std::string json_;
  std::string header_;

  mutable ForkSafeMutex mutex_;
  mutable std::map<std::string, std::shared_ptr<const AvroType>, std::less<>> matched_
      TARN_GUARDED_BY(mutex_);
};

/// A file whose records are encoded already, in one block at most.
struct AvroBlockFile {
  std::map<std::string, std::string> metadata;  ///< With `avro.schema`, and without the codec.
  int64_t count = 0;
  std::string records;
};

/// With deflate, the one codec that every reader has.
Result<std::string> EncodeAvroBlockFile(const AvroBlockFile& file);
Result<AvroBlockFile> DecodeAvroBlockFile(std::string_view bytes);

}  // namespace tarn

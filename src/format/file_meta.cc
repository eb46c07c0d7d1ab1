#include "format/file_meta.h"

#include "format/avro.h"

namespace tarn {

std::string IdentityOf(const BucketId& bucket, const DataFileMeta& file) {
  std::string identity;
  identity.reserve(bucket.partition.size() + file.name.size() + 16);
  AppendAvroBytes(bucket.partition, identity);
  AppendAvroLong(bucket.bucket, identity);
  AppendAvroLong(file.level, identity);
  AppendAvroBytes(file.name, identity);
  AppendAvroLong(std::ssize(file.extra_files), identity);
  for (const std::string& name : file.extra_files) AppendAvroBytes(name, identity);
  for (const auto* part : {&file.embedded_index, &file.external_path}) {
    AppendAvroLong(part->has_value() ? 1 : 0, identity);
    if (part->has_value()) AppendAvroBytes(**part, identity);
  }
  return identity;
}

}  // namespace tarn

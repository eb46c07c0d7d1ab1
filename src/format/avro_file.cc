#include "format/avro_file.h"

#include <arrow/util/compression.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <algorithm>

#include "format/avro_orc.h"
#include "format/bytes.h"
#include "format/zstd_context.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr std::string_view kMagic = "Obj\x01";

// Nobody splits a manifest by searching for the marker, so it need not differ between files.
constexpr std::string_view kSyncMarker =
    "\x9d\x54\xe1\x72\x6e\xc3\x0b\x87\xf2\x1a\x66\xd8\x35\xb9\x4c\xa0";

// One flipped bit in the name of an optional field would otherwise read as that field's absence.
constexpr std::string_view kSchemaChecksumKey = "tarn.schema-crc32";

constexpr size_t kBlockBytes = size_t{64} << 10;
constexpr size_t kMaxBlockBytes = size_t{256} << 20;
constexpr size_t kMaxSchemas = 16;
constexpr int kZstdLevel = 1;

struct Header {
  std::string_view schema;
  std::string_view schema_checksum;
  std::string_view codec = "null";
  std::string_view sync_marker;
  std::vector<std::pair<std::string_view, std::string_view>> metadata;  // All of it.
};

Result<Header> ReadHeader(AvroReader& reader) {
  if (reader.Fixed(kMagic.size()) != kMagic) return Corrupt("neither an Avro nor an ORC file");
  Header header;
  for (int64_t count = reader.ItemCount(); count > 0; count = reader.ItemCount()) {
    for (; count > 0 && reader.ok(); --count) {
      const std::string_view key = reader.Bytes();
      const std::string_view value = reader.Bytes();
      header.metadata.emplace_back(key, value);
      if (key == "avro.schema") header.schema = value;
      if (key == "avro.codec") header.codec = value;
      if (key == kSchemaChecksumKey) header.schema_checksum = value;
    }
  }
  header.sync_marker = reader.Fixed(kSyncMarker.size());
  if (!reader.ok()) return Corrupt("the Avro header is damaged: {}", reader.problem());
  return header;
}

// Makes room after the first `used` bytes.
Status Grow(std::string& buffer, size_t used, size_t compressed_bytes) {
  if (used < buffer.size()) return Status::OK();
  if (used >= kMaxBlockBytes) {
    return Corrupt("an Avro block holds more than {} MiB", kMaxBlockBytes >> 20);
  }
  buffer.resize(std::min(std::max(2 * used, 8 * compressed_bytes + 256), kMaxBlockBytes));
  return Status::OK();
}

// Java's frames do not say how much they hold, so this streams.
Result<std::string_view> InflateZstd(std::string_view block, std::string& buffer) {
  ZSTD_DCtx_reset(DecompressionContext(), ZSTD_reset_session_only);
  ZSTD_inBuffer input{block.data(), block.size(), 0};
  for (size_t used = 0;;) {
    ARROW_RETURN_NOT_OK(Grow(buffer, used, block.size()));
    ZSTD_outBuffer output{buffer.data(), buffer.size(), used};
    const size_t pending = ZSTD_decompressStream(DecompressionContext(), &output, &input);
    if (ZSTD_isError(pending) != 0) {
      return Corrupt("a zstd block is damaged: {}", ZSTD_getErrorName(pending));
    }
    used = output.pos;
    if (input.pos < input.size) continue;
    if (pending == 0) return std::string_view(buffer.data(), used);
    if (used < buffer.size()) return Corrupt("a zstd block is cut short");
  }
}

Result<std::string_view> InflateDeflate(std::string_view block, std::string& buffer) {
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) return Status::OutOfMemory("cannot start zlib");
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> end(&stream, inflateEnd);
  stream.next_in = reinterpret_cast<const Bytef*>(block.data());
  stream.avail_in = static_cast<uInt>(block.size());
  while (true) {
    ARROW_RETURN_NOT_OK(Grow(buffer, stream.total_out, block.size()));
    stream.next_out = reinterpret_cast<Bytef*>(buffer.data()) + stream.total_out;
    stream.avail_out = static_cast<uInt>(buffer.size() - stream.total_out);
    const int code = inflate(&stream, Z_NO_FLUSH);
    if (code == Z_STREAM_END) return std::string_view(buffer.data(), stream.total_out);
    if (code != Z_OK) return Corrupt("a deflate block is damaged");
  }
}

Result<std::string_view> InflateSnappy(std::string_view block, std::string& buffer) {
  const auto damaged = [] { return Corrupt("a snappy block is damaged"); };
  if (block.size() < 5) return damaged();
  const auto checksum = LoadBig<uint32_t>(block.data() + block.size() - 4);
  block.remove_suffix(4);
  // Snappy's densest element makes 64 bytes of 3.
  buffer.resize(std::min(22 * block.size(), kMaxBlockBytes));
  ARROW_ASSIGN_OR_RAISE(const auto codec, arrow::util::Codec::Create(arrow::Compression::SNAPPY));
  const Result<int64_t> size =
      codec->Decompress(std::ssize(block), reinterpret_cast<const uint8_t*>(block.data()),
                        std::ssize(buffer), reinterpret_cast<uint8_t*>(buffer.data()));
  if (!size.ok()) return damaged();
  const std::string_view bytes(buffer.data(), *size);
  if (Crc32(bytes) != checksum) return damaged();
  return bytes;
}

// The result borrows from `block` or from `buffer`.
Result<std::string_view> Inflate(std::string_view codec, std::string_view block,
                                 std::string& buffer) {
  if (codec == "zstandard") return InflateZstd(block, buffer);
  if (codec == "deflate") return InflateDeflate(block, buffer);
  if (codec == "snappy") return InflateSnappy(block, buffer);
  if (codec == "null") return block;
  if (codec == "bzip2" || codec == "xz") {
    return Unsupported("manifests compressed with {} are not supported", codec);
  }
  return Corrupt("unknown Avro codec {}", Quote(codec));
}

Status ReadRecords(std::string_view bytes, int64_t count, const AvroType& type,
                   AvroFileFormat::RecordReader read) {
  AvroReader reader(bytes);
  for (; count > 0 && !reader.rest().empty(); --count) ARROW_RETURN_NOT_OK(read(reader, type));
  if (count != 0 || !reader.rest().empty()) return Corrupt("an Avro block has the wrong count");
  return Status::OK();
}

Status AppendBlock(std::string_view records, int64_t count, std::string& file) {
  if (records.size() >= kMaxBlockBytes) {
    return Invalid("a manifest entry takes more than {} MiB", kMaxBlockBytes >> 20);
  }
  ZSTD_CCtx* context = CompressionContext(kZstdLevel);
  ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
  std::string frame(ZSTD_compressBound(records.size()), '\0');
  const size_t size =
      ZSTD_compress2(context, frame.data(), frame.size(), records.data(), records.size());
  if (ZSTD_isError(size) != 0) return IoError("zstd failed: {}", ZSTD_getErrorName(size));
  AppendAvroLong(count, file);
  AppendAvroBytes({frame.data(), size}, file);
  file += kSyncMarker;
  return Status::OK();
}

Result<std::string> Deflate(std::string_view bytes) {
  constexpr int kMemoryLevel = 8;
  z_stream stream{};
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, -MAX_WBITS, kMemoryLevel,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    return Status::OutOfMemory("cannot start zlib");
  }
  const std::unique_ptr<z_stream, decltype(&deflateEnd)> end(&stream, deflateEnd);
  std::string block(deflateBound(&stream, bytes.size()), '\0');
  stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
  stream.avail_in = static_cast<uInt>(bytes.size());
  stream.next_out = reinterpret_cast<Bytef*>(block.data());
  stream.avail_out = static_cast<uInt>(block.size());
  if (deflate(&stream, Z_FINISH) != Z_STREAM_END) return IoError("zlib failed");
  block.resize(stream.total_out);
  return block;
}

}  // namespace

Result<std::string> EncodeAvroBlockFile(const AvroBlockFile& file) {
  if (file.records.size() >= kMaxBlockBytes) {
    return Invalid("a manifest takes more than {} MiB", kMaxBlockBytes >> 20);
  }
  std::string bytes(kMagic);
  AppendAvroLong(std::ssize(file.metadata) + 1, bytes);
  AppendAvroBytes("avro.codec", bytes);
  AppendAvroBytes("deflate", bytes);
  for (const auto& [key, value] : file.metadata) {
    AppendAvroBytes(key, bytes);
    AppendAvroBytes(value, bytes);
  }
  AppendAvroLong(0, bytes);
  bytes += kSyncMarker;
  if (file.count == 0) return bytes;
  ARROW_ASSIGN_OR_RAISE(const std::string block, Deflate(file.records));
  AppendAvroLong(file.count, bytes);
  AppendAvroBytes(block, bytes);
  bytes += kSyncMarker;
  return bytes;
}

Result<AvroBlockFile> DecodeAvroBlockFile(std::string_view bytes) {
  AvroReader reader(bytes);
  ARROW_ASSIGN_OR_RAISE(const Header header, ReadHeader(reader));
  AvroBlockFile file;
  for (const auto& [key, value] : header.metadata) {
    if (key != "avro.codec") file.metadata.emplace(key, value);
  }
  if (reader.rest().empty()) return file;
  file.count = reader.Long();
  const std::string_view block = reader.Bytes();
  if (reader.rest() != header.sync_marker) return Corrupt("an Avro block is cut short or damaged");
  std::string buffer;
  ARROW_ASSIGN_OR_RAISE(file.records, Inflate(header.codec, block, buffer));
  return file;
}

AvroFileFormat::AvroFileFormat(const AvroType& record)
    : record_(record), json_(ToJson(record)), header_(kMagic) {
  TARN_CHECK(MatchAvroSchema(record, record_).ok());
  AppendAvroLong(3, header_);
  AppendAvroBytes("avro.schema", header_);
  AppendAvroBytes(json_, header_);
  AppendAvroBytes("avro.codec", header_);
  AppendAvroBytes("zstandard", header_);
  AppendAvroBytes(kSchemaChecksumKey, header_);
  AppendAvroBytes(std::to_string(Crc32(json_)), header_);
  AppendAvroLong(0, header_);
  header_ += kSyncMarker;
}

Status AvroFileFormat::Read(std::string_view file, RecordReader read) const {
  if (file.starts_with("ORC")) return ReadOrc(file, read);
  AvroReader reader(file);
  ARROW_ASSIGN_OR_RAISE(const Header header, ReadHeader(reader));
  std::shared_ptr<const AvroType> foreign;
  if (header.schema != json_) {
    if (!header.schema_checksum.empty() &&
        header.schema_checksum != std::to_string(Crc32(header.schema))) {
      return Corrupt("the Avro schema fails its checksum");
    }
    ARROW_ASSIGN_OR_RAISE(foreign, At("the Avro schema", Match(header.schema)));
  }
  std::string buffer;
  while (!reader.rest().empty()) {
    const int64_t count = reader.Long();
    const std::string_view block = reader.Bytes();
    if (reader.Fixed(kSyncMarker.size()) != header.sync_marker) {
      return Corrupt("an Avro block is cut short or damaged");
    }
    ARROW_ASSIGN_OR_RAISE(const std::string_view records, Inflate(header.codec, block, buffer));
    ARROW_RETURN_NOT_OK(ReadRecords(records, count, foreign ? *foreign : record_, read));
  }
  return Status::OK();
}

Status AvroFileFormat::ReadOrc(std::string_view file, RecordReader read) const {
  return OrcToAvro(file, record_, [&](std::string_view records, int64_t count) {
    return ReadRecords(records, count, record_, read);
  });
}

Result<std::string> AvroFileFormat::Write(
    size_t count, absl::FunctionRef<void(size_t, std::string&)> append) const {
  std::string file = header_;
  std::string records;
  int64_t pending = 0;
  for (size_t i = 0; i < count; ++i) {
    append(i, records);
    ++pending;
    if (records.size() < kBlockBytes && i + 1 < count) continue;
    ARROW_RETURN_NOT_OK(AppendBlock(records, pending, file));
    records.clear();
    pending = 0;
  }
  return file;
}

Result<std::shared_ptr<const AvroType>> AvroFileFormat::Match(std::string_view json) const {
  const MutexLock lock(mutex_);
  if (const auto known = matched_.find(json); known != matched_.end()) return known->second;
  ARROW_ASSIGN_OR_RAISE(AvroType stored, ParseAvroSchema(json));
  ARROW_RETURN_NOT_OK(MatchAvroSchema(record_, stored));
  if (matched_.size() == kMaxSchemas) matched_.clear();
  return matched_.emplace(json, std::make_shared<const AvroType>(std::move(stored))).first->second;
}

}  // namespace tarn

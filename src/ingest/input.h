// The bytes of a user's file, wherever it is and however it is packed.
#pragma once

#include <arrow/io/type_fwd.h>

#include <memory>
#include <optional>
#include <string>

#include "ingest/settings.h"
#include "storage/posix.h"
#include "text/encoding.h"

namespace tarn::ingest {

/// How much of its start shows a file's format.
inline constexpr size_t kSignatureBytes = 16;

/// A text from its start, unpacked and decoded.
class TextStream {
 public:
  TextStream(std::shared_ptr<arrow::io::InputStream> stored,
             std::shared_ptr<arrow::io::InputStream> unpacked, TextDecoder decoder)
      : stored_(std::move(stored)), unpacked_(std::move(unpacked)), decoder_(std::move(decoder)) {}

  /// Adds the text of the next `bytes` to `out`. False at the end, when it may still add some.
  Result<bool> ReadMore(size_t bytes, std::string& out);

  const TextDecoder& decoder() const { return decoder_; }
  int64_t stored_bytes_read() const;

 private:
  std::shared_ptr<arrow::io::InputStream> stored_;
  std::shared_ptr<arrow::io::InputStream> unpacked_;
  TextDecoder decoder_;
};

/// Bytes that can be read any number of times. Only what came from a pipe holds a descriptor
/// between readings, so an import may have any number of files.
class Input {
 public:
  /// Reads a pipe to its end first. `size` is that of a file which the caller has just seen.
  static Result<Input> Open(const std::string& file, const Settings& settings,
                            std::optional<int64_t> size = std::nullopt);
  /// For text that has been decoded already.
  static Input FromText(std::string name, std::string text);

  /// For messages.
  const std::string& name() const { return name_; }
  int64_t size() const { return size_; }
  Compression compression() const { return compression_; }

  /// Up to `bytes` from the start, unpacked.
  Result<std::string> Peek(size_t bytes) const;
  Result<TextStream> OpenText() const;
  /// Unpacks into a temporary file first if need be.
  Result<std::shared_ptr<arrow::io::RandomAccessFile>> OpenUnpacked(const Settings& settings) const;

 private:
  Result<std::shared_ptr<arrow::io::RandomAccessFile>> OpenStored() const;
  Result<std::shared_ptr<arrow::io::InputStream>> Unpack(
      std::shared_ptr<arrow::io::InputStream> stored) const;

  std::string name_;
  std::string path_;
  std::shared_ptr<Storage> storage_;
  std::shared_ptr<arrow::io::RandomAccessFile> held_;  // Instead of the two above.
  int64_t size_ = 0;
  std::optional<std::string> signature_;  // The first kSignatureBytes, as they are stored.
  Compression compression_ = Compression::kNone;
  std::string encoding_;  // Empty unless it was named.
};

/// Standard input, or a named pipe: bytes that come once, when they come.
class Pipe {
 public:
  /// Nothing if `file` is an ordinary file.
  static Result<std::optional<Pipe>> Open(const std::string& file);

  const std::string& name() const { return name_; }

  /// Adds what has arrived to `out`, waiting a tenth of a second at most. False at the end.
  Result<bool> ReadMore(std::string& out);

 private:
  std::string name_;
  posix::Descriptor descriptor_;
};

Compression DetectCompression(std::string_view start);

}  // namespace tarn::ingest

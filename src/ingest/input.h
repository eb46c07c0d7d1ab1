// The bytes of a user's file, wherever it is and however it is packed.
#pragma once

#include <arrow/io/type_fwd.h>

#include <memory>
#include <string>

#include "ingest/settings.h"
#include "storage/posix.h"

namespace tarn::ingest {

/// A text from its start: unpacked, without a byte-order mark, and with UTF-16 turned into UTF-8.
class TextStream {
 public:
  TextStream(std::shared_ptr<arrow::io::InputStream> stored,
             std::shared_ptr<arrow::io::InputStream> unpacked)
      : stored_(std::move(stored)), unpacked_(std::move(unpacked)) {}

  /// Must come first.
  Status Start(Encoding given);

  /// Adds about `bytes` to `out`. False at the end.
  Result<bool> ReadMore(size_t bytes, std::string& out);

  /// Of what ReadMore() gives: kDetect, kUtf8 or kWindows1252.
  Encoding encoding() const;
  /// Such as "UTF-16"; empty if there is nothing to say.
  std::string_view description() const;
  int64_t stored_bytes_read() const;

 private:
  Result<bool> ReadRaw(size_t bytes, std::string& out);
  bool is_utf16() const;

  std::shared_ptr<arrow::io::InputStream> stored_;
  std::shared_ptr<arrow::io::InputStream> unpacked_;
  Encoding encoding_ = Encoding::kDetect;
  bool has_mark_ = false;
  std::string pending_;
};

/// Bytes that can be read any number of times. Only what came from a pipe holds a descriptor
/// between readings, so an import may have any number of files.
class Input {
 public:
  /// Reads a pipe to its end first.
  static Result<Input> Open(const std::string& file, const Settings& settings);
  static Input FromText(std::string name, std::string text);

  /// For messages.
  const std::string& name() const { return name_; }
  int64_t size() const { return size_; }
  Packing packing() const { return packing_; }

  /// Up to `bytes` from the start, unpacked.
  Result<std::string> Peek(size_t bytes) const;
  Result<TextStream> OpenText(Encoding given) const;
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
  Packing packing_ = Packing::kNone;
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

Packing DetectPacking(std::string_view start);

}  // namespace tarn::ingest

// Iceberg's manifests, manifest lists and Puffin files, whole in memory.
//
// Tarn reads only those that it wrote. A header that other readers ignore gives each record's
// extent and its key, so a record is carried into the next file without being decoded.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "format/iceberg_schema.h"

namespace tarn {
struct DeletionVector;
}

namespace tarn::iceberg {

enum class Content : uint8_t { kData, kDeletes };

/// A live data file, or the deletion vector of one.
struct Entry {
  std::string key;        ///< Its place in the order of all entries. The caller chooses it.
  std::string partition;  ///< A serialized BinaryRow.
  std::string path;
  int64_t rows = 0;      ///< Of a vector, the deleted ones.
  int64_t snapshot = 0;  ///< That added it. The id is its sequence number too.
  std::string record;    ///< Its `data_file`, in Avro.
};

/// A row of a manifest list.
struct ManifestFile {
  std::string first_key;  ///< Of its entries.
  std::string path;
  Content content = Content::kData;
  int64_t files = 0;
  int64_t rows = 0;
  std::string record;  ///< In Avro.
};

struct DataFileFacts {
  int64_t bytes = 0;
  int64_t first_row_id = 0;
  std::span<const Field> columns;  ///< As the file was written.
  std::span<const ColumnStats> stats;
};

/// Where a deletion vector lies in a Puffin file.
struct Blob {
  std::string data_path;
  int64_t offset = 0;
  int64_t length = 0;
  int64_t deleted_rows = 0;
};

struct PuffinFile {
  std::string bytes;
  Blob blob;
};

/// A file for the vector of one data file. The format allows several, but DuckDB 1.5 may then apply
/// one in place of another.
Result<PuffinFile> EncodePuffin(const std::string& data_path, const DeletionVector& vector);

/// Writes the entries and manifests of one snapshot. Thread-safe.
class ManifestEncoder {
 public:
  ManifestEncoder(const TableSchema& schema, int64_t snapshot, int64_t first_row_id);

  // These fill in the `record` of an entry that has the rest.
  Status DescribeDataFile(const DataFileFacts& file, Entry& entry) const;
  Status DescribeVector(const Blob& blob, int64_t file_bytes, Entry& entry) const;

  /// The bytes of a manifest with at least one entry. It fills in a `file` that has its path and
  /// content.
  Result<std::string> EncodeManifest(std::span<const Entry> entries, ManifestFile& file) const;

  Result<std::string> EncodeList(std::span<const ManifestFile> manifests) const;

 private:
  Status AppendFileHead(Content content, const Entry& entry, int64_t bytes, std::string& out) const;
  Status AppendPartitionSummaries(std::span<const Entry> entries, std::string& out) const;

  int64_t snapshot_;
  int64_t first_row_id_;
  int64_t schema_id_;
  std::vector<Type> partition_types_;
  std::vector<PartitionField> partition_fields_;
  std::string table_schema_;  // JSON, like the next.
  std::string entry_schema_;
};

// kCorrupt for a damaged file, or one that Tarn did not write.
Result<std::vector<Entry>> DecodeEntries(std::string_view manifest);
Result<std::vector<ManifestFile>> DecodeList(std::string_view list);

}  // namespace tarn::iceberg

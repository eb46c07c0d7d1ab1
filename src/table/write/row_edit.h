// What a write that depends on the stored rows does to them, and its work on one bucket.
//
// It changes rows in one of two ways, and a commit never mixes them:
//  - It adds versions at level 0, as any write does, in an APPEND snapshot.
//  - It replaces files, in an OVERWRITE snapshot. That needs nothing of the merge engine, and
//    costs nothing for a file that goes whole.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "table/filter/filter.h"
#include "table/write/write_buffer.h"

namespace tarn {

/// Which stored rows are meant. Thread-safe.
struct RowCondition {
  Filter filter;
  /// If set, rows must pass it too. It gives their rising positions, and takes `tested` by name.
  std::function<Result<std::vector<uint32_t>>(const arrow::RecordBatch&)> test;
  Columns tested;

  Columns columns() const { return Union(filter.Columns(), tested); }

  /// As Filter::Select().
  Result<std::vector<uint32_t>> Select(const arrow::RecordBatch& batch,
                                       std::span<const int> columns) const;
  /// `rows` without those that are not meant. Its batches start with `columns`.
  BatchStream Apply(BatchStream rows, Columns columns) const;
};

struct RowEdit {
  enum Kind : uint8_t {
    kDelete,  ///< The rows that meet the condition go.
    kUpdate,  ///< They take `values`.
    // These are given rows.
    kSync,        ///< The rows that meet the condition become the given ones.
    kOverwrite,   ///< The given rows replace their partitions.
    kPatch,       ///< They are completed from the stored rows, and written.
    kDeleteKeys,  ///< The rows with their keys go.
  };

  Kind kind = kDelete;
  RowCondition condition;
  std::map<int, ArrayPtr> values;  ///< By column, each one value of its type.
  /// If not empty, a kDelete looks at these buckets alone. Sorted.
  std::vector<BucketId> buckets;
  /// The columns that a patch must leave with a value, under the names that its user knows.
  std::map<int, std::string> required;
  bool needs_rows = false;  ///< Without given rows it changes nothing.
  bool truncates = false;   ///< A kOverwrite replaces the other partitions too.
  bool dry_run = false;
  /// If set, it is asked once each attempt has its snapshot, and again just before the commit. A
  /// failure ends the edit. It must not commit to the same table.
  std::function<Status()> precondition;

  bool takes_rows() const { return kind >= kSync; }
  bool by_key() const { return kind >= kPatch; }
};

/// Whether a -D that has a row's key and sequence fields removes that row.
bool DeleteRemovesRow(const Layout& layout);

/// Whether a row may show lower sequence fields than its newest version has, as it does after a -U.
/// A -D must then take that version's.
bool RowMayHideItsOrder(const Layout& layout);

/// What does not change from one attempt to the next.
struct EditInput {
  const TableView& view;
  const RowEdit& edit;
  /// In a patch its rows have one more column, an int32 that says which of `omitted` they lack.
  const WriteBuffer& given;
  const std::vector<Columns>& omitted;
};

/// A bucket that an edit may change, at one snapshot.
struct EditedBucket {
  Bucket stored;  ///< Every file, at level 0 too. There may be none.
  /// Those that may hold a row that is meant: sets of overlapping files, or an append table's
  /// files.
  std::vector<Bucket> sections;
  std::optional<uint32_t> number;  ///< In the buffer, if rows were given for it.

  int64_t HighestSequence() const;
};

/// The result of one piece of work.
struct EditPart {
  Changes changes;
  CommitSummary counts;
  int64_t sequence = 0;  ///< Of the versions that it adds.
};

// The calls below are thread-safe. They add to `part` also when they fail.

/// Adds a bucket's new versions, numbered `part.sequence`. If the caller knows that only the keys
/// in some files can need one, it passes those as `suspects`, and no other row is read.
Status AddVersions(const EditInput& input, const EditedBucket& bucket,
                   const std::vector<FilePtr>* suspects, EditPart& part);

/// Whether the manifests alone show that the edit deletes every row of the section.
Result<bool> DeletesWhole(const EditInput& input, const Bucket& section);

/// Drops the section, or rewrites it if it has a row that is meant. Deletion vectors stay.
Status ReplaceSection(const EditInput& input, const EditedBucket& bucket, const Bucket& section,
                      EditPart& part);

/// For kOverwrite: writes a bucket's given rows, and its changelog.
Status WriteReplacement(const EditInput& input, const EditedBucket& bucket, EditPart& part);

/// For kPatch: one version for each given key, completed from the stored row.
Result<BatchStream> PatchedVersions(const EditInput& input, const EditedBucket& bucket,
                                    EditPart& part);

/// `batch`, which starts with all columns, with the edit's values in the rows at `positions`.
Result<BatchPtr> WithValues(const RowEdit& edit, const BatchPtr& batch,
                            std::span<const uint32_t> positions);

}  // namespace tarn

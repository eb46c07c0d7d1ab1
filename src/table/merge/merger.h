// Folding a key's versions into its row: the one mechanism behind scan, lookup, write and
// compaction.
//
// Versions are ordered by `sequence.field`, then by sequence number. Two writers can give out the
// same number. Then a row is newer than a retraction, as in Java, and after that the files decide,
// in the order of Bucket::files. Rows that are not stored yet stay in the order that they came.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "table/schema/layout.h"
#include "util/gather.h"

namespace tarn {

/// The level of rows that are in no file yet.
inline constexpr int32_t kUnstoredLevel = -1;

/// The versions of some keys, in version batches (see file_reader.h) of one schema.
struct VersionGroups {
  std::vector<BatchPtr> sources;
  std::vector<int32_t> levels;   ///< For each source, the level of the file that it came from.
  std::vector<RowRef> versions;  ///< Key by key; of equal versions, the later is newer.
  std::vector<uint32_t> ends;    ///< For each key, where its versions end. It may have none.
};

struct Merged {
  BatchPtr rows;               ///< A version batch, in the order of the keys.
  std::vector<uint32_t> keys;  ///< For each row, which key it is.
};

/// Immutable and thread-safe.
class Merger {
 public:
  enum class Retractions : uint8_t {
    kDrop,  ///< For reading, and for compaction when nothing older remains.
    kKeep,
  };

  /// To produce at least `wanted`. Fails, by name, on a merge option that Tarn lacks.
  static Result<Merger> Make(LayoutPtr layout, Columns wanted);

  /// What sources must hold and results do hold: `wanted`, then the sort key and whatever else
  /// the merge needs.
  const Columns& columns() const;

  /// At most one row for each key.
  Result<Merged> Fold(VersionGroups groups, Retractions retractions) const;

 private:
  struct Plan;
  explicit Merger(std::shared_ptr<const Plan> plan) : plan_(std::move(plan)) {}

  std::shared_ptr<const Plan> plan_;
};

}  // namespace tarn

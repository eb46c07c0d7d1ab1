// What the timestamps in an ORC file mean. Private to src/format.
//
//  1. A TIMESTAMP counts seconds from 2015 in the zone of the writer, which each stripe names. The
//     library lacks zones such as GMT+08:00, and differs from Java before 1900 and around 1970. So
//     it is told that every column holds instants, and the zone is applied here.
//  2. Under `orc.timestamp-ltz.legacy.type`, Java stores a zoned timestamp less the offset of its
//     zone, and names that zone only if the file also has a TIMESTAMP. But the manifest has each
//     column's true bounds, which give the offset at two instants. A value is read only if all the
//     zones that fit those agree on it.
#pragma once

#include <cstdint>
#include <optional>
#include <orc/Reader.hh>
#include <set>
#include <span>
#include <string>

#include "format/data_file.h"
#include "format/java_zones.h"

namespace tarn {

/// For one thread at a time; a copy is independent.
class OrcTimes {
 public:
  /// Reads nothing.
  OrcTimes(const orc::Type& stored, ZonedTimestamps zoned);

  /// Whether the library must be given WithInstants() of the file's tail.
  bool has_local_times() const { return !local_columns_.empty(); }
  static Result<std::string> WithInstants(std::string tail);

  /// Call it before Decode() of this column or one inside it. It may read the stripes' footers.
  Status Prepare(const orc::Reader& file, const orc::Type& column);

  /// The value that the writer was given, from what the library read.
  Result<int64_t> Decode(const orc::Type& column, const Type& type, int64_t seconds,
                         int64_t nanoseconds);

 private:
  bool NeedsZone(const orc::Type& column) const;
  Result<JavaZones> FindZone(const orc::Reader& file) const;

  ZonedTimestamps zoned_;
  std::set<uint64_t> local_columns_;  // The ids of those that are stored as TIMESTAMP.
  std::optional<JavaZones> zone_;
  int64_t offset_in_2015_ = 0;
};

}  // namespace tarn

#include "table/metadata/history.h"

#include "table/metadata/table_folder.h"
#include "text/parse.h"
#include "text/print.h"
#include "util/text.h"

namespace tarn {

Result<SnapshotPtr> History::Get(int64_t id) const {
  if (id < 1) return Invalid("there is no snapshot {}: ids start at 1", id);
  ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot, Find(id));
  if (snapshot) return snapshot;

  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, Latest());
  if (!latest) return NotFound("there is no snapshot {}: {} has no commits yet", id, root());
  if (id > latest->id) return NotFound("there is no snapshot {}: the latest is {}", id, latest->id);
  ARROW_ASSIGN_OR_RAISE(snapshot, Find(id));  // It may have been committed just now.
  if (snapshot) return snapshot;

  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr earliest, Earliest());
  if (id < IdOf(earliest)) {
    return Expired("snapshot {} has expired: the oldest available is {}", id, earliest->id);
  }
  return Corrupt("{}: missing, though older and newer snapshots are there",
                 kSnapshotFiles.Path(root(), id));
}

Result<SnapshotPtr> History::AtTime(int64_t time_ms) const {
  ARROW_ASSIGN_OR_RAISE(SnapshotPtr found, Earliest());
  if (!found) return NotFound("{} has no commits yet", root());
  if (found->time_ms > time_ms) {
    return MakeError(found->id > 1 ? ErrorKind::kExpired : ErrorKind::kNotFound,
                     Format("there is no snapshot as old as {}: the oldest available is {}, of {}",
                            FormatTimeMs(time_ms), found->id, FormatTimeMs(found->time_ms)));
  }
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, Latest());
  for (int64_t last = IdOf(latest); found->id < last;) {
    ARROW_ASSIGN_OR_RAISE(SnapshotPtr middle, Get(found->id + (last - found->id + 1) / 2));
    if (middle->time_ms <= time_ms) {
      found = std::move(middle);
    } else {
      last = middle->id - 1;
    }
  }
  return found;
}

Result<SnapshotPtr> History::Resolve(std::string_view when) const {
  if (when.empty()) return Latest();
  ARROW_ASSIGN_OR_RAISE(SnapshotPtr tagged, FindTag(when));
  // Other engines name tags after dates and numbers. A tag wins over a time, but not over an id.
  if (const auto id = ParseInt(when)) {
    Result<SnapshotPtr> snapshot = Get(*id);
    if (!tagged || !Is(snapshot.status(), ErrorKind::kNotFound)) return snapshot;
  }
  if (tagged) return tagged;
  if (const auto time_ms = ParseTimeMs(when)) return AtTime(*time_ms);

  ARROW_ASSIGN_OR_RAISE(const auto tags, Tags());
  std::vector<std::string> names;
  names.reserve(tags.size());
  for (const Tag& tag : tags) names.push_back(tag.name);
  return NotFound("{} is not a snapshot id, a tag, or a time such as 2024-05-14T10:00:00Z{}",
                  Quote(when), DidYouMean(when, names));
}

}  // namespace tarn

#include "table/metadata/lineage.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <vector>

#include "table/metadata/boundary.h"
#include "util/text.h"

namespace tarn {
namespace {

// It ends `commitUser`, followed by the parent's fingerprint.
constexpr std::string_view kParentPrefix = ".after-";

constexpr const char* kOtherWriter = "tarn.other-writer";                 // Its commit user.
constexpr const char* kLiftedThrough = "tarn.lifted-through";             // A snapshot id.
constexpr const char* kLastOverwrite = "tarn.last-overwrite";             // A snapshot id.
constexpr const char* kOrphanFence = "tarn.orphan-fence";                 // The time, then the id.
constexpr const char* kReplacedAt = "tarn.replaced-at";                   // A snapshot id.
constexpr const char* kRowsUnchangedSince = "tarn.rows-unchanged-since";  // A snapshot id.
// The id after which the list is whole, then a write and its snapshot's id, oldest first.
constexpr const char* kPreparedWrites = "tarn.prepared-writes";
constexpr size_t kMostPreparedWrites = 32;

// For a snapshot whose commit user is not Tarn's to change: its own id, then the parent's mark. The
// id shows if an engine has copied the property into a later snapshot.
constexpr const char* kParent = "tarn.parent";

using Numbers = std::vector<int64_t>;

Numbers NumbersIn(const Snapshot& snapshot, const char* property) {
  Numbers numbers;
  const auto found = snapshot.properties.find(property);
  if (found == snapshot.properties.end()) return numbers;
  for (const std::string_view word : absl::StrSplit(found->second, ' ')) {
    const std::optional<int64_t> number = ParseInt(word);
    if (!number) return {};
    numbers.push_back(*number);
  }
  return numbers;
}

std::string MarkOfParent(uint64_t fingerprint) {
  return Format("{}{:016x}", kParentPrefix, fingerprint);
}

// Tarn 0.1 left no mark on a table's first snapshot.
bool IsOthers(const Snapshot& snapshot) {
  return !IsTarns(snapshot) && (snapshot.id > 1 || snapshot.commit_identifier != INT64_MAX);
}

// The list starts again after a snapshot that did not pass it on.
Numbers PreparedWritesAfter(const SnapshotPtr& previous, const Snapshot& next) {
  Numbers list = previous ? NumbersIn(*previous, kPreparedWrites) : Numbers{0};
  if (list.empty()) list = {IdOf(previous)};
  for (const int64_t write : NumbersIn(next, kPreparedWrites)) {
    list.insert(list.end(), {write, next.id});
  }
  if (list.size() > 1 + (2 * kMostPreparedWrites)) list.erase(list.begin(), list.begin() + 2);
  return list;
}

}  // namespace

int64_t LastOverwrite(const SnapshotPtr& snapshot) {
  if (!snapshot) return 0;
  if (snapshot->kind == CommitKind::kOverwrite || IsOthers(*snapshot)) return snapshot->id;
  const Numbers numbers = NumbersIn(*snapshot, kLastOverwrite);
  return numbers.empty() ? 0 : numbers.front();
}

void Inherit(const SnapshotPtr& previous, Snapshot& next) {
  next.commit_user += MarkOfParent(previous ? FingerprintOf(*previous) : 0);
  next.properties[kPreparedWrites] = absl::StrJoin(PreparedWritesAfter(previous, next), " ");
  if (const Numbers fence = NumbersIn(next, kOrphanFence); !fence.empty()) {
    next.properties[kOrphanFence] =
        Format("{} {}", std::max(fence.front(), OrphanFenceOf(previous).modified_ms), next.id);
  }
  if (!previous) return;
  if (const int64_t id = LastOverwrite(previous); id > 0) {
    next.properties[kLastOverwrite] = std::to_string(id);
  }
  if (IsOthers(*previous)) next.properties[kOtherWriter] = previous->commit_user;
  for (const char* name : {kOtherWriter, kLiftedThrough, kOrphanFence, kReplacedAt}) {
    const auto found = previous->properties.find(name);
    if (found != previous->properties.end()) next.properties.insert(*found);
  }
  if (next.kind == CommitKind::kCompact && LiftedThrough(next) == previous->id) {
    next.properties[kLiftedThrough] = std::to_string(next.id);
  }
}

void InheritThroughCatalog(const SnapshotPtr& previous, Snapshot& next) {
  if (IsTarns(next)) return;
  // Some of Java's commits copy the properties of the snapshot before.
  std::erase_if(next.properties, [](const auto& it) { return it.first.starts_with("tarn."); });
  Snapshot heir = next;
  Inherit(previous, heir);
  next.properties = std::move(heir.properties);
  // Only Tarn's own compactions are known to put nothing in level 0.
  if (LiftedThrough(next) == next.id) next.properties[kLiftedThrough] = std::to_string(next.id - 1);
  next.properties[kParent] =
      Format("{}{}", next.id, MarkOfParent(previous ? FingerprintOf(*previous) : 0));
  next.properties["tarn.through-catalog"] = "true";
}

std::optional<bool> Follows(const Snapshot& child, const Snapshot& parent) {
  const std::string mark = MarkOfParent(FingerprintOf(parent));
  if (IsTarns(child)) return child.commit_user.ends_with(mark);
  const auto noted = child.properties.find(kParent);
  if (noted == child.properties.end() || !noted->second.starts_with(Format("{}.", child.id))) {
    return std::nullopt;
  }
  return noted->second.ends_with(mark);
}

Result<bool> IsStillLatest(const History& history, const SnapshotPtr& snapshot) {
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, history.Latest());
  return latest && snapshot ? latest->delta.name == snapshot->delta.name : latest == snapshot;
}

bool IsTarns(const Snapshot& snapshot) {
  return snapshot.commit_user.find(kParentPrefix) != std::string::npos;
}

bool HasOtherWriter(const SnapshotPtr& snapshot) {
  return snapshot && (IsOthers(*snapshot) || FollowsOtherWriter(*snapshot));
}

bool FollowsOtherWriter(const Snapshot& snapshot) {
  return snapshot.properties.contains(kOtherWriter);
}

SnapshotProperty LiftedThroughProperty(int64_t id) { return {kLiftedThrough, std::to_string(id)}; }

std::optional<int64_t> LiftedThrough(const Snapshot& snapshot) {
  const Numbers numbers = NumbersIn(snapshot, kLiftedThrough);
  if (numbers.empty()) return std::nullopt;
  return numbers.front();
}

SnapshotProperty OrphanFenceProperty(int64_t modified_ms) {
  return {kOrphanFence, std::to_string(modified_ms)};
}

OrphanFence OrphanFenceOf(const SnapshotPtr& snapshot) {
  const Numbers numbers = snapshot ? NumbersIn(*snapshot, kOrphanFence) : Numbers();
  if (numbers.size() != 2) return {};
  return {.id = numbers[1], .modified_ms = numbers[0]};
}

void CarryOrphanFence(const OrphanFence& earlier, Snapshot& next) {
  if (earlier.id == 0) return;
  Numbers fence = NumbersIn(next, kOrphanFence);
  fence.resize(2);
  next.properties[kOrphanFence] =
      Format("{} {}", std::max(fence[0], earlier.modified_ms), std::max(fence[1], earlier.id));
}

SnapshotProperty ReplacementProperty(int64_t id) { return {kReplacedAt, std::to_string(id)}; }

int64_t LastReplacement(const SnapshotPtr& snapshot) {
  const Numbers numbers = snapshot ? NumbersIn(*snapshot, kReplacedAt) : Numbers();
  return numbers.empty() ? 0 : numbers.front();
}

SnapshotProperty RowsUnchangedSinceProperty(int64_t id) {
  return {kRowsUnchangedSince, std::to_string(id)};
}

std::optional<int64_t> RowsUnchangedSince(const Snapshot& snapshot) {
  const Numbers numbers = NumbersIn(snapshot, kRowsUnchangedSince);
  if (numbers.empty() || numbers.front() >= snapshot.id) return std::nullopt;
  return numbers.front();
}

SnapshotProperty PreparedWriteProperty(uint64_t write) {
  return {kPreparedWrites, std::to_string(static_cast<int64_t>(write))};
}

PreparedHistory FindPreparedWrite(const Snapshot& snapshot, uint64_t write) {
  const Numbers list = NumbersIn(snapshot, kPreparedWrites);
  PreparedHistory history{.unknown_through = list.empty() ? snapshot.id - 1 : list.front()};
  for (size_t i = 1; i < list.size(); i += 2) {
    history.has_write |= list[i] == static_cast<int64_t>(write);
  }
  return history;
}

}  // namespace tarn

#include "table/metadata/source_positions.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "util/text.h"

namespace tarn {
namespace {

// Followed by the name. The value has the time and the offset on a line each, and then the state.
constexpr std::string_view kPositionPrefix = "tarn.position.";
constexpr const char* kDropsPositions = "tarn.drops-positions";

SnapshotProperty PropertyOfPosition(const SourcePosition& position) {
  return {Format("{}{}", kPositionPrefix, position.name),
          Format("{}\n{}\n{}", position.time_ms, position.offset, position.state)};
}

bool IsPositionName(std::string_view name) {
  constexpr size_t kLongestName = 100;
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-'; };
  return !name.empty() && name.size() <= kLongestName && std::ranges::all_of(name, is_plain);
}

std::string CaughtUpPath(const TableStore& store, const SourcePosition& position) {
  return Format("{}/tarn/sources/{}", store.root(), position.name);
}

}  // namespace

Status CheckIsValidPosition(const SourcePosition& position) {
  if (!IsPositionName(position.name)) {
    return Invalid("a position's name is up to 100 letters, digits, _ and -, not {}",
                   Quote(position.name));
  }
  if (position.offset.empty() || position.offset.find('\n') != std::string::npos ||
      !IsUtf8(position.offset) || !IsUtf8(position.state)) {
    return Invalid("a position needs an offset of one line, and its texts must be UTF-8");
  }
  return Status::OK();
}

std::map<std::string, std::string> PositionProperties(
    const std::optional<SourcePosition>& position) {
  if (!position) return {};
  return {PropertyOfPosition(*position)};
}

SnapshotProperty DropsPositionsProperty() { return {kDropsPositions, "true"}; }

Result<std::vector<SourcePosition>> PositionsStoredIn(const Snapshot& snapshot) {
  std::vector<SourcePosition> positions;
  for (const auto& [property, value] : snapshot.properties) {
    if (!property.starts_with(kPositionPrefix)) continue;
    const std::string name = property.substr(kPositionPrefix.size());
    const std::vector<std::string> lines = absl::StrSplit(value, absl::MaxSplits('\n', 2));
    const std::optional<int64_t> time_ms = ParseInt(lines[0]);
    if (lines.size() != 3 || !time_ms || !IsPositionName(name)) {
      return Corrupt("snapshot {}: its property {} cannot be read", snapshot.id, Quote(property));
    }
    positions.push_back({name, lines[1], *time_ms, lines[2]});
  }
  return positions;
}

void CarryPositions(std::span<const SourcePosition> earlier, Snapshot& next) {
  if (next.properties.contains(kDropsPositions)) return;
  for (const SourcePosition& position : earlier) {
    next.properties.insert(PropertyOfPosition(position));
  }
}

Status NoteCaughtUp(const TableStore& store, const SourcePosition& position, const CaughtUp& to) {
  return store.storage().Put(CaughtUpPath(store, position),
                             Format("{}\n{}\n{}", position.offset, to.offset, to.time_ms),
                             Storage::Durability::kDurable);
}

Result<CaughtUp> CaughtUpFrom(const TableStore& store, const SourcePosition& position) {
  const Result<std::string> note = store.storage().Read(CaughtUpPath(store, position));
  if (!Is(note.status(), ErrorKind::kNotFound)) ARROW_RETURN_NOT_OK(note);
  const std::vector<std::string> lines = absl::StrSplit(note.ValueOr(""), '\n');
  if (lines.size() != 3 || lines[0] != position.offset) {
    return CaughtUp{position.offset, position.time_ms};
  }
  return CaughtUp{lines[1], std::max(position.time_ms, ParseInt(lines[2]).value_or(0))};
}

SourceLag LagBehind(const TableStore& store, const SourcePosition& position) {
  const CaughtUp to =
      CaughtUpFrom(store, position).ValueOr(CaughtUp{position.offset, position.time_ms});
  return {position.name, to.offset,
          std::max<int64_t>(store.runtime().clock->NowMs() - to.time_ms, 0)};
}

}  // namespace tarn

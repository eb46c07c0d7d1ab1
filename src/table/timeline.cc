#include "table/timeline.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

#include "storage/request_pool.h"
#include "table/lineage.h"
#include "text/parse.h"
#include "text/print.h"
#include "util/log.h"
#include "util/random.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr std::string_view kSnapshotPrefix = "snapshot-";
constexpr std::string_view kTagPrefix = "tag-";
constexpr std::string_view kConsumerPrefix = "consumer-";
constexpr size_t kMaxNameBytes = 200;

// How often a search starts over because expiry removed what it had just found.
constexpr int kMaxSearches = 32;

// What follows `prefix` in the file's name, if the name starts so.
std::optional<std::string> NameAfter(std::string_view prefix, const FileInfo& file) {
  const std::string_view name = std::string_view(file.path).substr(file.path.rfind('/') + 1);
  if (file.is_directory || !name.starts_with(prefix)) return std::nullopt;
  return std::string(name.substr(prefix.size()));
}

bool IsFileName(std::string_view name) {
  const auto is_bad = [](unsigned char c) { return c < ' ' || c == 0x7F || c == '/' || c == '\\'; };
  return !name.empty() && name.size() <= kMaxNameBytes && std::ranges::none_of(name, is_bad);
}

Status CheckName(std::string_view what, std::string_view name) {
  if (IsFileName(name)) return Status::OK();
  return Invalid("{} cannot name a {}: use 1 to {} bytes, without slashes or control characters",
                 Quote(name), what, kMaxNameBytes);
}

bool IsSameCommit(const SnapshotPtr& left, const SnapshotPtr& right) {
  return left && right ? left->delta.name == right->delta.name : left == right;
}

Result<bool> Exists(Storage& storage, const std::string& path) {
  const Status status = storage.Stat(path).status();
  if (Is(status, ErrorKind::kNotFound)) return false;
  ARROW_RETURN_NOT_OK(status);
  return true;
}

// Null if the file is missing.
Result<SnapshotPtr> ReadSnapshotFile(Storage& storage, const std::string& path) {
  Result<std::string> json = storage.Read(path);
  if (Is(json.status(), ErrorKind::kNotFound)) return SnapshotPtr();
  ARROW_RETURN_NOT_OK(json);
  ARROW_ASSIGN_OR_RAISE(Snapshot snapshot, At(path, ParseSnapshot(*json)));
  return std::make_shared<const Snapshot>(std::move(snapshot));
}

// The id in a hint file; 1 if it has none to offer.
int64_t ReadHint(Storage& storage, const std::string& path) {
  constexpr int64_t kMaxId = int64_t{1} << 60;
  const int64_t id = ParseInt(storage.Read(path).ValueOr("")).value_or(1);
  return id < 1 || id > kMaxId ? 1 : id;
}

}  // namespace

Timeline::Timeline(std::string root, Runtime runtime)
    : root_(std::move(root)),
      runtime_(std::move(runtime)),
      requests_(RequestPool(runtime_, root_)) {}

std::string Timeline::SnapshotDirectory() const { return root_ + "/snapshot"; }

std::string Timeline::SnapshotPath(int64_t id) const {
  return Format("{}/snapshot/{}{}", root_, kSnapshotPrefix, id);
}

std::string Timeline::TagPath(std::string_view name) const {
  return Format("{}/tag/{}{}", root_, kTagPrefix, name);
}

std::string Timeline::ConsumerPath(std::string_view name) const {
  return Format("{}/consumer/{}{}", root_, kConsumerPrefix, name);
}

Result<bool> Timeline::HasFile(int64_t id) const {
  return Exists(*runtime_.storage, SnapshotPath(id));
}

Result<SnapshotPtr> Timeline::ReadFile(int64_t id) const {
  ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot,
                        ReadSnapshotFile(*runtime_.storage, SnapshotPath(id)));
  if (snapshot && snapshot->id != id) {
    return Corrupt("{}: holds snapshot {}", SnapshotPath(id), snapshot->id);
  }
  return snapshot;
}

Result<std::vector<int64_t>> Timeline::ListFiles() const {
  ARROW_ASSIGN_OR_RAISE(const auto files, runtime_.storage->List(SnapshotDirectory()));
  std::vector<int64_t> ids;
  for (const FileInfo& file : files) {
    const auto id = ParseInt(NameAfter(kSnapshotPrefix, file).value_or(""));
    if (id && *id > 0) ids.push_back(*id);
  }
  std::ranges::sort(ids);
  return ids;
}

Result<Boundary> Timeline::ReadBoundary() const {
  return Boundary::Read(*runtime_.storage, root_ + "/tarn/boundary");
}

// The boundary, for judging snapshot `id`. Another engine may have rolled the table back to below
// it, and then it says nothing about the history that there is now.
Result<Boundary> Timeline::BoundaryFor(int64_t id) const {
  ARROW_ASSIGN_OR_RAISE(Boundary boundary, ReadBoundary());
  if (id >= boundary.oldest_id()) return boundary;
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr oldest, ReadFile(boundary.oldest_id()));
  if (oldest && boundary.Recorded(*oldest) == true) return boundary;
  if (!oldest) {
    ARROW_ASSIGN_OR_RAISE(const auto ids, ListFiles());
    if (!ids.empty() && ids.back() > boundary.oldest_id()) return boundary;
  }
  ARROW_ASSIGN_OR_RAISE(Boundary again, ReadBoundary());
  return again == boundary ? std::move(again).Disregarded() : again;
}

Result<SnapshotPtr> Timeline::Find(int64_t id) const {
  ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot, ReadFile(id));
  if (!snapshot) return snapshot;
  ARROW_ASSIGN_OR_RAISE(const Boundary boundary, BoundaryFor(id));
  return id >= boundary.oldest_id() ? snapshot : nullptr;
}

Result<std::vector<SnapshotPtr>> Timeline::GetRange(int64_t first, int64_t last) const {
  std::vector<SnapshotPtr> snapshots(std::max<int64_t>(last - first + 1, 0));
  ARROW_RETURN_NOT_OK(ParallelFor(*requests_, snapshots.size(), [&](size_t i) {
    return ReadFile(first + static_cast<int64_t>(i)).Value(&snapshots[i]);
  }));
  ARROW_ASSIGN_OR_RAISE(const Boundary boundary, BoundaryFor(first));
  for (int64_t id = first; id <= last; ++id) {
    if (snapshots[id - first] && id >= boundary.oldest_id()) continue;
    ARROW_ASSIGN_OR_RAISE(snapshots[id - first], Get(id));  // It says why.
  }
  return snapshots;
}

Result<std::vector<int64_t>> Timeline::ListIds() const {
  ARROW_ASSIGN_OR_RAISE(std::vector<int64_t> ids, ListFiles());
  if (ids.empty()) return ids;
  ARROW_ASSIGN_OR_RAISE(const Boundary boundary, BoundaryFor(ids.front()));
  std::erase_if(ids, [&](int64_t id) { return id < boundary.oldest_id(); });
  return ids;
}

SnapshotPtr Timeline::Remembered() const {
  Memory& memory = *memory_;
  const MutexLock lock(memory.mutex);
  return memory.last_seen;
}

// It goes back only for a rollback, and not because another thread was quicker.
void Timeline::Remember(SnapshotPtr latest, const SnapshotPtr& replaced) const {
  Memory& memory = *memory_;
  const MutexLock lock(memory.mutex);
  if (memory.last_seen == replaced || IdOf(memory.last_seen) < IdOf(latest)) {
    memory.last_seen = std::move(latest);
  }
}

Result<SnapshotPtr> Timeline::LastSeen() const {
  SnapshotPtr known = Remembered();
  return known ? known : Latest();
}

// An id from `id` on whose successor had no file.
Result<int64_t> Timeline::LastFileFrom(int64_t id) const {
  for (int64_t step = 1; step > 0;) {
    ARROW_ASSIGN_OR_RAISE(const bool found, HasFile(id + step));
    if (found) id += step;
    step = found ? step * 2 : step / 2;
  }
  return id;
}

Result<int64_t> Timeline::GuessLatestId(const SnapshotPtr& known) const {
  const auto hint = [&](const char* name) {
    return ReadHint(*runtime_.storage, SnapshotDirectory() + name);
  };
  if (known) {
    ARROW_ASSIGN_OR_RAISE(const bool has_moved, HasFile(known->id + 1));
    if (!has_moved) return known->id;
    return LastFileFrom(std::max(known->id + 1, hint("/LATEST")));
  }
  // Where there is no boundary yet, the second hint leads past a file that landed late.
  std::array<int64_t, 2> hints{};
  ARROW_RETURN_NOT_OK(ParallelFor(*requests_, hints.size(), [&](size_t i) {
    hints[i] = hint(i == 0 ? "/LATEST" : "/EARLIEST");
    return Status::OK();
  }));
  return LastFileFrom(std::ranges::max(hints));
}

Result<SnapshotPtr> Timeline::Latest() const {
  const SnapshotPtr known = Remembered();
  ARROW_ASSIGN_OR_RAISE(int64_t id, GuessLatestId(known));
  for (int search = 0; search < kMaxSearches; ++search) {
    // If this one still counts, its successor was not missing for having expired.
    ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot, Find(id));
    if (!snapshot) {
      ARROW_ASSIGN_OR_RAISE(const auto ids, ListFiles());
      // A listing beside expiry may miss every file that counts.
      ARROW_ASSIGN_OR_RAISE(const Boundary boundary, BoundaryFor(ids.empty() ? 0 : ids.back()));
      id = std::max(ids.empty() ? 0 : ids.back(), boundary.oldest_id());
    }
    if (snapshot || id == 0) {
      Remember(snapshot, known);
      return snapshot;
    }
    ARROW_ASSIGN_OR_RAISE(id, LastFileFrom(id));
  }
  return IoError("{}: snapshots vanish faster than they can be read", SnapshotDirectory());
}

Result<bool> Timeline::SeemsLatest(const SnapshotPtr& snapshot) const {
  if (!snapshot) return Latest().Map([](const SnapshotPtr& latest) { return !latest; });
  SnapshotPtr stored;
  bool has_successor = false;
  ARROW_RETURN_NOT_OK(RunTogether(
      *requests_, [&] { return HasFile(snapshot->id + 1).Value(&has_successor); },
      [&] { return ReadFile(snapshot->id).Value(&stored); }));
  return !has_successor && IsSameCommit(stored, snapshot);
}

Result<SnapshotPtr> Timeline::Earliest() const {
  for (int search = 0; search < kMaxSearches; ++search) {
    ARROW_ASSIGN_OR_RAISE(const Boundary boundary, BoundaryFor(0));
    int64_t id = boundary.oldest_id();
    if (id == 0) {
      id = ReadHint(*runtime_.storage, SnapshotDirectory() + "/EARLIEST");
      ARROW_ASSIGN_OR_RAISE(const bool hint_is_ahead, id > 1 ? HasFile(id - 1) : false);
      if (hint_is_ahead) id = 0;
    }
    ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot, id > 0 ? Find(id) : SnapshotPtr());
    if (snapshot) return snapshot;
    ARROW_ASSIGN_OR_RAISE(const auto ids, ListIds());
    ARROW_ASSIGN_OR_RAISE(snapshot, ids.empty() ? Latest() : Find(ids.front()));
    if (ids.empty() ? !snapshot : snapshot != nullptr) return snapshot;
  }
  return IoError("{}: snapshots vanish faster than they can be read", SnapshotDirectory());
}

Result<SnapshotPtr> Timeline::Get(int64_t id) const {
  if (id < 1) return Invalid("there is no snapshot {}: ids start at 1", id);
  ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot, Find(id));
  if (snapshot) return snapshot;

  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, Latest());
  if (!latest) return NotFound("there is no snapshot {}: {} has no commits yet", id, root_);
  if (id > latest->id) return NotFound("there is no snapshot {}: the latest is {}", id, latest->id);
  ARROW_ASSIGN_OR_RAISE(snapshot, Find(id));  // It may have been committed just now.
  if (snapshot) return snapshot;

  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr earliest, Earliest());
  if (id < IdOf(earliest)) {
    return Expired("snapshot {} has expired: the oldest available is {}", id, earliest->id);
  }
  return Corrupt("{}: missing, though older and newer snapshots are there", SnapshotPath(id));
}

Result<SnapshotPtr> Timeline::AtTime(int64_t time_ms) const {
  ARROW_ASSIGN_OR_RAISE(SnapshotPtr found, Earliest());
  if (!found) return NotFound("{} has no commits yet", root_);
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

Result<SnapshotPtr> Timeline::Resolve(std::string_view when) const {
  if (when.empty()) return Latest();
  SnapshotPtr tagged;
  if (IsFileName(when)) {
    ARROW_ASSIGN_OR_RAISE(tagged, ReadSnapshotFile(*runtime_.storage, TagPath(when)));
  }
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

Timeline::Creation Timeline::CreateFile(const Snapshot& snapshot, Status& failure) const {
  Storage& storage = *runtime_.storage;
  const std::string path = SnapshotPath(snapshot.id);
  const std::string json = ToJson(snapshot);
  failure = storage.PutIfAbsent(path, json);
  if (failure.ok()) return Creation::kOurs;
  if (Is(failure, ErrorKind::kUnsupported)) return Creation::kRefused;
  const Result<std::string> stored = storage.Read(path);  // The reply may have been lost.
  if (stored.ok()) {
    if (*stored != json) return Creation::kAnothers;
    failure = storage.Sync({&path, 1});
    return failure.ok() ? Creation::kOurs : Creation::kInDoubt;
  }
  if (Is(failure, ErrorKind::kAlreadyExists)) {
    failure = stored.status();
    return Creation::kInDoubt;
  }
  // A request to an object store may still be on its way.
  return IsLocal(path) && Is(stored.status(), ErrorKind::kNotFound) ? Creation::kRefused
                                                                    : Creation::kInDoubt;
}

void Timeline::DeleteStray(int64_t id) const {
  const Status deleted = runtime_.storage->Delete(SnapshotPath(id));
  if (!deleted.ok()) LogDebug(deleted.message());
}

// For a file of ours whose parent has gone, or never was, though the boundary has not passed it.
Result<bool> Timeline::CountsWithoutParent(const Snapshot& snapshot) const {
  ARROW_ASSIGN_OR_RAISE(const auto ids, ListFiles());
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr child, ReadFile(snapshot.id + 1));
  ARROW_ASSIGN_OR_RAISE(const Boundary boundary, BoundaryFor(snapshot.id));
  const std::optional<bool> counts = [&]() -> std::optional<bool> {
    if (const auto recorded = boundary.Recorded(snapshot)) return recorded;
    if (boundary.oldest_id() > snapshot.id) return std::nullopt;
    if (!child) return ids.empty() || ids.back() != snapshot.id ? std::optional<bool>() : true;
    if (const auto follows = Follows(*child, snapshot)) return follows;
    // Another engine's snapshot does not say what it follows.
    if (child->total_records - child->delta_records != snapshot.total_records) return false;
    return snapshot.id == 1 ? true : std::optional<bool>();
  }();
  const bool is_cut_off = !child && !ids.empty() && ids.back() > snapshot.id;
  if (counts ? !*counts : is_cut_off) DeleteStray(snapshot.id);
  if (counts) return *counts;
  return Expired("another engine has expired the snapshots around it");
}

// Whether the commit is or was part of history. An error means that this cannot be told.
Result<bool> Timeline::Counts(const Snapshot& snapshot, Creation creation,
                              const Status& failure) const {
  Boundary boundary;
  bool has_parent = false;
  const auto look_for_parent = [&] {
    if (creation != Creation::kOurs || snapshot.id == 1) return Status::OK();
    return HasFile(snapshot.id - 1).Value(&has_parent);
  };
  ARROW_RETURN_NOT_OK(RunTogether(*requests_, look_for_parent,
                                  [&] { return BoundaryFor(snapshot.id).Value(&boundary); }));
  if (snapshot.id < boundary.oldest_id()) {
    DeleteStray(snapshot.id);
    if (const auto recorded = boundary.Recorded(snapshot)) return *recorded;
    return Expired("{} later snapshots have expired since", boundary.oldest_id() - snapshot.id);
  }
  if (creation == Creation::kInDoubt) return failure;
  if (creation != Creation::kOurs) return false;
  if (has_parent || snapshot.id == boundary.oldest_id()) return true;
  return CountsWithoutParent(snapshot);
}

Result<bool> Timeline::Publish(const Snapshot& snapshot) const {
  Status failure;
  const Creation creation = CreateFile(snapshot, failure);
  const Result<bool> counts = Counts(snapshot, creation, failure);
  if (!counts.ok()) {
    return OutcomeUnknown("cannot tell whether snapshot {} of {} was committed: {}", snapshot.id,
                          root_, counts.status().message());
  }
  if (*counts) Remember(std::make_shared<const Snapshot>(snapshot), nullptr);
  if (!*counts && creation == Creation::kRefused) return failure;
  return *counts;
}

void Timeline::HintLatest(int64_t id) const {
  const Status hint = runtime_.storage->Put(SnapshotDirectory() + "/LATEST", std::to_string(id),
                                            Storage::Durability::kHint);
  if (!hint.ok()) LogDebug(hint.message());
}

Status Timeline::DeleteFiles(std::span<const int64_t> ids) const {
  if (ids.empty()) return Status::OK();
  std::vector<std::string> paths;
  for (const int64_t id : ids) paths.push_back(SnapshotPath(id));
  ARROW_RETURN_NOT_OK(runtime_.storage->DeleteMany(paths));
  // Other engines would read a snapshot that came back after a power loss, without its files.
  return runtime_.storage->Sync(std::array{SnapshotDirectory()});
}

Status Timeline::Expire(std::span<const SnapshotPtr> snapshots) const {
  constexpr int kMostTries = 4;
  Storage& storage = *runtime_.storage;
  const int64_t first = snapshots.front()->id;
  const int64_t kept = snapshots.back()->id;
  for (int tries = 1;; ++tries) {
    ARROW_ASSIGN_OR_RAISE(const Boundary boundary, BoundaryFor(first));
    if (boundary.oldest_id() >= kept) break;
    const Status raised = boundary.RaiseOver(storage, snapshots);
    if (raised.ok()) break;
    if (!Is(raised, ErrorKind::kConflict) || tries == kMostTries) return raised;
    BackOff(runtime_, tries + 2);
  }
  // Other engines go by the hints, and trust one that names a file without a successor.
  if (ReadHint(storage, SnapshotDirectory() + "/LATEST") < kept) HintLatest(kept);
  ARROW_RETURN_NOT_OK(storage.Put(SnapshotDirectory() + "/EARLIEST", std::to_string(kept),
                                  Storage::Durability::kHint));
  ARROW_ASSIGN_OR_RAISE(const bool was_interrupted, first > 1 ? HasFile(first - 1) : false);
  if (was_interrupted) return DeleteExpiredFiles();
  std::vector<int64_t> ids(kept - first);
  std::iota(ids.begin(), ids.end(), first);
  return DeleteFiles(ids);
}

Status Timeline::DeleteExpiredFiles() const {
  ARROW_ASSIGN_OR_RAISE(std::vector<int64_t> ids, ListFiles());
  if (ids.empty()) return Status::OK();
  ARROW_ASSIGN_OR_RAISE(const Boundary boundary, BoundaryFor(ids.front()));
  std::erase_if(ids, [&](int64_t id) { return id >= boundary.oldest_id(); });
  return DeleteFiles(ids);
}

Result<std::vector<Tag>> Timeline::Tags() const {
  ARROW_ASSIGN_OR_RAISE(const auto files, runtime_.storage->List(root_ + "/tag"));
  std::vector<Tag> tags;
  for (const FileInfo& file : files) {
    auto name = NameAfter(kTagPrefix, file);
    if (!name) continue;
    ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot, ReadSnapshotFile(*runtime_.storage, file.path));
    if (snapshot) tags.push_back({*std::move(name), std::move(snapshot)});
  }
  std::ranges::sort(tags, {}, [](const Tag& tag) { return std::tie(tag.snapshot->id, tag.name); });
  return tags;
}

Status Timeline::AddTag(std::string_view name, const Snapshot& snapshot) const {
  ARROW_RETURN_NOT_OK(CheckName("tag", name));
  if (ParseInt(name))
    return Invalid("tag {} would read as a snapshot id: add a letter", Quote(name));
  const Status put = runtime_.storage->PutIfAbsent(TagPath(name), ToJson(snapshot));
  if (Is(put, ErrorKind::kAlreadyExists)) {
    return AlreadyExists("tag {} already exists: remove it first, or choose another name",
                         Quote(name));
  }
  ARROW_RETURN_NOT_OK(put);

  // Cleaners remove a snapshot or tag first and then look for tags. So either they see this one,
  // or it is seen here that nothing keeps its files.
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr retained, Find(snapshot.id));
  if (retained) return Status::OK();
  ARROW_ASSIGN_OR_RAISE(const auto tags, Tags());
  for (const Tag& tag : tags) {
    if (tag.name != name && tag.snapshot->delta.name == snapshot.delta.name) return Status::OK();
  }
  ARROW_RETURN_NOT_OK(runtime_.storage->Delete(TagPath(name)));
  return Expired("snapshot {} expired before it could be tagged", snapshot.id);
}

Result<SnapshotPtr> Timeline::RemoveTag(std::string_view name) const {
  ARROW_RETURN_NOT_OK(CheckName("tag", name));
  ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot, ReadSnapshotFile(*runtime_.storage, TagPath(name)));
  if (!snapshot) return NotFound("{} has no tag {}", root_, Quote(name));
  ARROW_RETURN_NOT_OK(runtime_.storage->Delete(TagPath(name)));
  ARROW_RETURN_NOT_OK(runtime_.storage->Sync(std::array{root_ + "/tag"}));
  return snapshot;
}

Result<ConsumerPosition> Timeline::ReadConsumer(std::string name, const FileInfo& file) const {
  ARROW_ASSIGN_OR_RAISE(const std::string text, runtime_.storage->Read(file.path));
  const auto json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  const auto next = json.find("nextSnapshot");
  if (next == json.end() || !next->is_number_integer()) {
    return Corrupt("{}: not a consumer's position; reset or remove the consumer", file.path);
  }
  return ConsumerPosition{std::move(name), next->get<int64_t>(), file.modified_ms, text};
}

Result<std::vector<ConsumerPosition>> Timeline::Consumers() const {
  ARROW_ASSIGN_OR_RAISE(const auto files, runtime_.storage->List(root_ + "/consumer"));
  std::vector<ConsumerPosition> consumers;
  for (const FileInfo& file : files) {
    auto name = NameAfter(kConsumerPrefix, file);
    if (!name) continue;
    Result<ConsumerPosition> consumer = ReadConsumer(*std::move(name), file);
    if (Is(consumer.status(), ErrorKind::kNotFound)) continue;
    ARROW_ASSIGN_OR_RAISE(consumers.emplace_back(), std::move(consumer));
  }
  std::ranges::sort(consumers, {}, &ConsumerPosition::name);
  return consumers;
}

Result<ConsumerPosition> Timeline::Consumer(std::string_view name) const {
  ARROW_ASSIGN_OR_RAISE(const FileInfo file, StatConsumer(name));
  return ReadConsumer(std::string(name), file);
}

Result<FileInfo> Timeline::StatConsumer(std::string_view name) const {
  ARROW_RETURN_NOT_OK(CheckName("consumer", name));
  Result<FileInfo> file = runtime_.storage->Stat(ConsumerPath(name));
  if (!Is(file.status(), ErrorKind::kNotFound)) return file;
  return NotFound("{} has no consumer {}", root_, Quote(name));
}

Status Timeline::RemoveConsumer(std::string_view name) const {
  ARROW_ASSIGN_OR_RAISE(const FileInfo file, StatConsumer(name));
  return runtime_.storage->Delete(file.path);
}

}  // namespace tarn

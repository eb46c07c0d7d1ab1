#include "services/offload_attempts.h"

#include <absl/container/flat_hash_set.h>
#include <absl/functional/function_ref.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <limits>
#include <set>

#include "services/cold_tier.h"
#include "storage/path.h"
#include "table/metadata/cold_name.h"
#include "util/packed.h"

namespace tarn {
namespace {

constexpr RecordFormat kRecordFormat{"tarn-offload-attempt", 1};
constexpr const char* kAttemptProperty = "tarn.offload.attempt";
constexpr const char* kAbandonedProperty = "tarn.offload.abandoned";

std::string RecordsOf(const std::string& table) { return table + "/tarn/offload/attempts"; }

std::string_view PropertyOf(const Snapshot& snapshot, const char* name) {
  const auto found = snapshot.properties.find(name);
  return found == snapshot.properties.end() ? std::string_view() : found->second;
}

// Visits the snapshots in (after, last]. kExpired if one is gone, or history was rolled back.
Status VisitHistory(const TableView& view, int64_t after, int64_t last,
                    absl::FunctionRef<Status(const Snapshot&)> visit) {
  if (last < after) return Expired("the table was rolled back to before snapshot {}", after);
  for (int64_t id = after + 1; id <= last; ++id) {
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, view.store->history().Find(id));
    if (!snapshot) return Expired("snapshot {} has expired", id);
    ARROW_RETURN_NOT_OK(visit(*snapshot));
  }
  return Status::OK();
}

// Drops from `files` those that a snapshot in (after, last] added.
Status DropCommitted(const TableView& view, int64_t after, int64_t last,
                     std::vector<std::string>& files) {
  absl::flat_hash_set<std::string> added;
  ARROW_RETURN_NOT_OK(VisitHistory(view, after, last, [&](const Snapshot& snapshot) -> Status {
    if (PropertyOf(snapshot, kAttemptProperty).empty()) return Status::OK();
    const auto entries = view.store->manifests().ReadEntries(snapshot.delta);
    if (Is(entries.status(), ErrorKind::kNotFound))
      return Expired("{}", entries.status().message());
    ARROW_RETURN_NOT_OK(entries);
    for (const ManifestEntry& entry : *entries) {
      added.insert(entry.file->name);
      added.insert(entry.file->extra_files.begin(), entry.file->extra_files.end());
    }
    return Status::OK();
  }));
  std::erase_if(files, [&](const std::string& file) { return added.contains(BaseName(file)); });
  return Status::OK();
}

// Fails unless the folder of some file can be reached, so that an outage costs no snapshots.
Status RequireReachable(Storage& storage, const std::string& file) {
  return storage.List(file).status();
}

// Returns the id of the snapshot that abandons the files' attempts.
Result<int64_t> Abandon(const TableView& view, std::span<const std::string> files) {
  std::set<std::string_view> attempts;
  for (const std::string& file : files) attempts.insert(AttemptOf(BaseName(file)));
  attempts.erase("");
  ARROW_ASSIGN_OR_RAISE(
      const SnapshotPtr snapshot,
      Commit(view, {},
             {.kind = CommitKind::kCompact,
              .properties = {{kAbandonedProperty, absl::StrJoin(attempts, ",")}}}));
  return snapshot->id;
}

// Narrows `files` to those that never counted and never will.
Status Fence(const TableView& view, int64_t since, std::vector<std::string>& files) {
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, view.store->history().Latest());
  ARROW_RETURN_NOT_OK(DropCommitted(view, since, IdOf(latest), files));
  if (files.empty()) return Status::OK();
  Storage& storage = view.store->storage();
  ARROW_ASSIGN_OR_RAISE(const ColdTier tier, ColdTier::Load(storage, view.store->root()));
  std::erase_if(
      files, [&](const std::string& file) { return !ColdRootOf(file) || tier.IsBorrowed(file); });
  if (files.empty()) return Status::OK();
  ARROW_RETURN_NOT_OK(RequireReachable(storage, files.front()));
  ARROW_ASSIGN_OR_RAISE(const int64_t abandoned_at, Abandon(view, files));
  return DropCommitted(view, IdOf(latest), abandoned_at, files);
}

// For attempts that history no longer speaks for, and that therefore cannot commit: a file that is
// not there was never committed or is no longer needed, but its parts may be.
Status FreeUnfinishedUploads(const TableView& view, std::span<const std::string> files) {
  Storage& storage = view.store->storage();
  ARROW_ASSIGN_OR_RAISE(const ColdTier tier, ColdTier::Load(storage, view.store->root()));
  for (const std::string& file : files) {
    if (IsLocal(file) || tier.IsBorrowed(file)) continue;
    const Status there = storage.Stat(file).status();
    ARROW_RETURN_NOT_OK(Is(there, ErrorKind::kNotFound) ? storage.DeleteUnfinished(file) : there);
  }
  return Status::OK();
}

Result<int64_t> DeleteAll(Storage& storage, std::span<const std::string> files) {
  for (const std::string& file : files) ARROW_RETURN_NOT_OK(storage.DeleteUnfinished(file));
  return std::ssize(files);
}

}  // namespace

Result<std::string> WriteAttemptRecord(const TableView& view, const Attempt& attempt,
                                       uint32_t nonce, std::span<const std::string> files) {
  std::string body;
  PackInt(attempt.snapshot, body);
  for (const std::string& file : files) PackBytes(file, body);
  std::string path = Format("{}/{}.{:08x}", RecordsOf(view.store->root()), attempt.id, nonce);
  ARROW_RETURN_NOT_OK(
      view.store->storage().Put(path, kRecordFormat.Wrap(body), Storage::Durability::kHint));
  return path;
}

Result<std::vector<AttemptRecord>> ReadAttemptRecords(Storage& storage, const std::string& table,
                                                      std::string_view id) {
  ARROW_ASSIGN_OR_RAISE(const std::vector<FileInfo> files, storage.List(RecordsOf(table)));
  std::vector<AttemptRecord> records;
  for (const FileInfo& file : files) {
    const std::string_view name = BaseName(file.path);
    if (file.is_directory || !name.starts_with(id)) continue;
    const Result<std::string> bytes = storage.Read(file.path);
    if (Is(bytes.status(), ErrorKind::kNotFound)) continue;
    ARROW_RETURN_NOT_OK(bytes);
    const Result<std::string_view> body = kRecordFormat.Unwrap(*bytes);
    if (Is(body.status(), ErrorKind::kUnsupported)) continue;  // A later version will settle it.
    AttemptRecord& record = records.emplace_back(file.path, file.modified_ms);
    Unpacker in(body.ValueOr(""));
    record.attempt = {std::string(name.substr(0, name.find('.'))), in.Int()};
    while (in.ok() && in.more()) record.files.emplace_back(in.Bytes());
    if (!in.ok()) record.files.clear();
  }
  return records;
}

CommitRequest CommitRequestFor(const TableView& view, const Attempt& attempt) {
  const auto precondition = [&view, id = attempt.id,
                             checked = attempt.snapshot](const SnapshotPtr& previous) mutable {
    Status status = VisitHistory(view, checked, IdOf(previous), [&](const Snapshot& snapshot) {
      return absl::StrContains(PropertyOf(snapshot, kAbandonedProperty), id)
                 ? Conflict("offload {} was abandoned in snapshot {}", id, snapshot.id)
                 : Status::OK();
    });
    if (status.ok()) checked = IdOf(previous);
    if (!Is(status, ErrorKind::kExpired)) return status;
    return Conflict("offload {} may have been abandoned: {}", id, status.message());
  };
  return {.kind = CommitKind::kCompact,
          .properties = {{kAttemptProperty, attempt.id}},
          .precondition = precondition};
}

Result<int64_t> AbandonAndDelete(const TableView& view, int64_t since,
                                 std::vector<std::string> files) {
  if (files.empty()) return 0;
  const Status fenced = Fence(view, since, files);
  if (Is(fenced, ErrorKind::kExpired)) return 0;
  ARROW_RETURN_NOT_OK(fenced);
  return DeleteAll(view.store->storage(), files);
}

Result<int64_t> EndAttempts(const TableView& view, std::span<const AttemptRecord> records) {
  if (records.empty()) return 0;
  Storage& storage = view.store->storage();
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr earliest, view.store->history().Earliest());
  // A branch may hold a commit that a rollback has taken out of the main history.
  ARROW_ASSIGN_OR_RAISE(const auto branches, view.store->history().Branches());
  int64_t since = std::numeric_limits<int64_t>::max();
  std::vector<std::string> in_history;
  std::vector<std::string> before_history;
  for (const AttemptRecord& record : records) {
    if (record.files.empty()) continue;
    const bool known = record.attempt.snapshot + 1 >= IdOf(earliest);
    if (known) since = std::min(since, record.attempt.snapshot);
    std::ranges::copy(record.files, std::back_inserter(known ? in_history : before_history));
  }
  int64_t deleted = 0;
  if (branches.empty()) {
    ARROW_ASSIGN_OR_RAISE(deleted, AbandonAndDelete(view, since, std::move(in_history)));
  }
  if (!before_history.empty()) ARROW_RETURN_NOT_OK(FreeUnfinishedUploads(view, before_history));
  for (const AttemptRecord& record : records) ARROW_RETURN_NOT_OK(storage.Delete(record.path));
  return deleted;
}

}  // namespace tarn

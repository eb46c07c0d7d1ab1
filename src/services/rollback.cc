#include "services/rollback.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/strip.h>

#include <algorithm>

#include "services/expiry.h"
#include "services/iceberg.h"
#include "services/iceberg_snapshot.h"
#include "services/restate.h"
#include "table/metadata/lineage.h"
#include "table/metadata/source_positions.h"
#include "table/read/scan.h"
#include "table/schema/iceberg_rules.h"
#include "table/schema/schema_change.h"
#include "table/write/lift_all.h"
#include "util/log.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr std::string_view kRollbackTagPrefix = "tarn-rollback-";
constexpr const char* kRollbackTagProperty = "tarn.rollback-tag";

// Adds an entry of `kind` for each of `files` that `others` lacks, and returns how many.
int64_t AddFilesOnlyIn(std::span<const ManifestEntry> files, std::span<const ManifestEntry> others,
                       EntryKind kind, Changes& changes) {
  absl::flat_hash_set<std::string> shared;
  for (const ManifestEntry& entry : others) shared.insert(IdentityOf(entry.bucket, *entry.file));
  int64_t count = 0;
  for (const ManifestEntry& entry : files) {
    if (shared.contains(IdentityOf(entry.bucket, *entry.file))) continue;
    changes.entries.push_back({kind, entry.bucket, entry.total_buckets, entry.file});
    ++count;
  }
  return count;
}

// Gives those of the `live` files that `wanted` has in a lower level that level. Returns how many.
int64_t LowerFiles(std::span<ManifestEntry> live, std::span<const ManifestEntry> wanted) {
  using Place = std::pair<BucketId, std::string_view>;
  absl::flat_hash_map<Place, FilePtr> by_name;
  for (const ManifestEntry& entry : wanted)
    by_name[Place(entry.bucket, entry.file->name)] = entry.file;
  int64_t count = 0;
  for (ManifestEntry& entry : live) {
    const auto found = by_name.find(Place(entry.bucket, entry.file->name));
    if (found == by_name.end() || found->second->level >= entry.file->level) continue;
    entry.file = found->second;
    ++count;
  }
  return count;
}

Status RemoveRollbackTag(const TableView& view, const std::string& name) {
  const Result<SnapshotPtr> tagged = view.store->history().RemoveTag(name);
  if (Is(tagged.status(), ErrorKind::kNotFound)) return Status::OK();
  ARROW_RETURN_NOT_OK(tagged);
  return DeleteUntagged(view, **tagged);
}

class Rollback {
 public:
  Rollback(TableView view, const SnapshotPtr& target, bool dry_run, std::optional<int64_t> from)
      : view_(std::move(view)),
        store_(*view_.store),
        target_(target),
        dry_run_(dry_run),
        from_(from) {}

  Result<RollbackSummary> Run() {
    ARROW_RETURN_NOT_OK(BlameExpiry(view_, target_, ReadTarget()));
    const Result<SnapshotPtr> committed =
        CommitDraft(view_, [&](const PinnedView& head, Changes& changes, CommitRequest& request) {
          return Draft(head, changes, request);
        });
    summary_.committed = committed.ValueOr(nullptr) != nullptr;
    if (summary_.committed || Is(committed.status(), ErrorKind::kOutcomeUnknown)) tags_.pop_back();
    for (const std::string& tag : tags_) {  // Those of attempts that lost.
      const Status removed = RemoveRollbackTag(view_, tag);
      if (!removed.ok()) LogInfo(removed.message());
    }
    ARROW_RETURN_NOT_OK(committed);
    if (summary_.committed) summary_.snapshot = (*committed)->id;
    ARROW_RETURN_NOT_OK(LiftHiddenRows());
    if (!dry_run_) ShowInIceberg(view_.store);
    return summary_;
  }

 private:
  Status ReadTarget() {
    ARROW_ASSIGN_OR_RAISE(files_, AllLiveFiles(store_, *target_));
    return store_.manifests().IndexFiles(*target_).Value(&indexes_);
  }

  // Its files must mean under today's options what they meant then.
  Status CheckTargetFits() const {
    const Layout& now = *view_.layout;
    ARROW_ASSIGN_OR_RAISE(const LayoutPtr then, store_.LayoutOf(target_->schema_id));
    if (AwaitsDeletionVectors(now) ||
        (now.keyed() && now.deletion_vectors && !then->deletion_vectors)) {
      return Unsupported(
          "snapshot {} is from before tarn.iceberg gave the table deletion vectors, and cannot be "
          "restored in place; `tarn copy --at` makes a table of it",
          target_->id);
    }
    for (size_t i = 0; HasIceberg(now) && i < files_.size(); ++i) {
      ARROW_RETURN_NOT_OK(
          At(Format("snapshot {} cannot be restored while tarn.iceberg is on", target_->id),
             iceberg::CheckFileFits(view_, files_[i].bucket, *files_[i].file)));
    }
    return Status::OK();
  }

  Result<bool> Draft(const PinnedView& head, Changes& changes, CommitRequest& request) {
    const int64_t id = head.snapshot->id;
    if (from_ && id != *from_) return Invalid("the latest snapshot is {}, not {}", id, *from_);
    // The table may have been altered while an attempt lost.
    const LayoutPtr before = std::exchange(view_, head.view).layout;
    if (std::exchange(fitted_schema_, view_.layout->schema.id) != view_.layout->schema.id) {
      ARROW_RETURN_NOT_OK(CheckTargetFits());
      ARROW_RETURN_NOT_OK(CheckRowsStillFit(*before, *view_.layout));
    }
    summary_ = {.snapshot = id, .restored_snapshot = target_->id, .previous_snapshot = id};
    ARROW_ASSIGN_OR_RAISE(auto live, AllLiveFiles(store_, *head.snapshot));
    const int64_t lowered = LowerFiles(live, files_);
    summary_.files_removed = AddFilesOnlyIn(live, files_, EntryKind::kDelete, changes);
    summary_.files_restored = lowered + AddFilesOnlyIn(files_, live, EntryKind::kAdd, changes);
    ARROW_ASSIGN_OR_RAISE(const auto indexes, store_.manifests().IndexFiles(*head.snapshot));
    ARROW_ASSIGN_OR_RAISE(changes.indexes, IndexChangesBetween(*indexes, *indexes_));
    if (dry_run_ || (lowered == 0 && changes.entries.empty() && changes.indexes.empty())) {
      return false;
    }

    tags_.push_back(
        Format("{}{}-{:016x}", kRollbackTagPrefix, id + 1, view_.runtime().random->Next()));
    const Status tagged = store_.history().AddTag(tags_.back(), *target_);
    if (Is(tagged, ErrorKind::kExpired)) {
      return Expired("snapshot {} expired before it could be restored", target_->id);
    }
    ARROW_RETURN_NOT_OK(tagged);
    // Java's expiry deletes a snapshot's files before the snapshot, and may be killed in between.
    const Status found = CheckFilesAreThere(view_, changes);
    if (Is(found, ErrorKind::kNotFound)) {
      return Expired("snapshot {} lacks a file, and cannot be restored: {}", target_->id,
                     found.message());
    }
    ARROW_RETURN_NOT_OK(found);
    request.kind = CommitKind::kOverwrite;
    request.properties = {ReplacementProperty(id + 1), DropsPositionsProperty()};
    request.properties[kRollbackTagProperty] = tags_.back();
    if (lowered > 0) request.properties[kChangesBaseProperty] = "true";
    ARROW_ASSIGN_OR_RAISE(
        auto base, store_.manifests().WriteManifests(
                       std::move(live), head.view.layout->schema.id,
                       head.view.options().Number("manifest.target-file-size"), changes.created));
    ARROW_RETURN_NOT_OK(ReplaceAllManifests(head, std::move(base), request));
    return true;
  }

  Status LiftHiddenRows() {
    const auto is_level0 = [](const ManifestEntry& entry) { return entry.file->level == 0; };
    // A table that is being switched to Iceberg is about to hide it.
    const Layout& layout = *view_.layout;
    const bool is_hidden = layout.hides_level0 || (layout.keyed() && HasIceberg(layout));
    if (dry_run_ || !is_hidden || std::ranges::none_of(files_, is_level0)) {
      return Status::OK();
    }
    const Result<int64_t> lifted = LiftLevel0(view_, summary_.snapshot);
    if (!lifted.ok()) {
      return OutcomeUnknown(
          "snapshot {} holds the restored rows, but compacting them failed; run `tarn compact`: {}",
          summary_.snapshot, lifted.status().message());
    }
    summary_.snapshot = *lifted;
    return Status::OK();
  }

  TableView view_;
  TableStore& store_;
  const SnapshotPtr& target_;
  const bool dry_run_;
  const std::optional<int64_t> from_;
  std::vector<ManifestEntry> files_;  // The target's, like the next.
  std::shared_ptr<const std::vector<IndexFilePtr>> indexes_;
  int64_t fitted_schema_ = -1;
  std::vector<std::string> tags_;  // One for each attempt.
  RollbackSummary summary_;
};

// Whether the tag's request landed only after its attempt had ended and its files had expired.
Result<bool> HasLandedTooLate(TableStore& store, const Tag& tag, int64_t rollback) {
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, store.history().Find(rollback));
  if (snapshot) {
    const auto own = snapshot->properties.find(kRollbackTagProperty);
    if (own != snapshot->properties.end() && own->second == tag.name) return false;
  }
  const Status read = AllLiveFiles(store, *tag.snapshot).status() &
                      store.manifests().IndexFiles(*tag.snapshot).status();
  return Is(read, ErrorKind::kNotFound);
}

}  // namespace

Result<RollbackSummary> RollBack(const TableView& view, const SnapshotPtr& target, bool dry_run,
                                 std::optional<int64_t> from) {
  return Rollback(view, target, dry_run, from).Run();
}

std::optional<int64_t> RollbackOfTag(std::string_view name) {
  if (!absl::ConsumePrefix(&name, kRollbackTagPrefix)) return std::nullopt;
  constexpr size_t kSuffixLength = 17;
  const size_t end = std::min(name.find('-'), name.size());
  return name.size() - end == kSuffixLength ? ParseInt(name.substr(0, end)) : std::nullopt;
}

Status RemoveSpentRollbackTags(const TableView& view) {
  const History& history = view.store->history();
  ARROW_ASSIGN_OR_RAISE(const std::vector<Tag> tags, history.Tags());
  for (const Tag& tag : tags) {
    const std::optional<int64_t> rollback = RollbackOfTag(tag.name);
    if (!rollback) continue;
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr earliest, history.Earliest());
    ARROW_ASSIGN_OR_RAISE(const bool is_spent, IdOf(earliest) >= *rollback
                                                   ? true
                                                   : HasLandedTooLate(*view.store, tag, *rollback));
    if (is_spent) ARROW_RETURN_NOT_OK(RemoveRollbackTag(view, tag.name));
  }
  return Status::OK();
}

}  // namespace tarn

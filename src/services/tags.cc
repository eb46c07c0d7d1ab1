#include "services/tags.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "format/json.h"
#include "services/expiry.h"
#include "services/iceberg.h"
#include "services/rollback.h"
#include "services/strategy.h"
#include "services/tag_periods.h"
#include "services/upkeep.h"
#include "table/metadata/half_expired.h"
#include "table/metadata/table_folder.h"
#include "table/schema/foreign_options.h"
#include "table/schema/iceberg_rules.h"
#include "table/write/sharing.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr const char* kTagLifetimeOption = "tag.default-time-retained";
constexpr const char* kMostTagsOption = "tag.num-retained-max";

// What Java expires a tag by: its own wall clock's time as fields, and a duration in seconds.
void SetLifetime(absl::Time now, absl::TimeZone zone, std::chrono::milliseconds lifetime,
                 Snapshot& tag) {
  const auto [time, fraction, offset, is_summer, abbreviation] = zone.At(now);
  Json members = tag.other_members.empty() ? Json::object() : Json::parse(tag.other_members);
  members["tagCreateTime"] = {time.year(),
                              time.month(),
                              time.day(),
                              time.hour(),
                              time.minute(),
                              time.second(),
                              absl::ToInt64Nanoseconds(fraction)};
  members["tagTimeRetained"] = static_cast<double>(lifetime.count()) / 1000;
  tag.other_members = PrintJson(members);
}

// By storage's time of the file, since the time in it is that of an unknown zone.
Result<bool> HasOutlivedItsTime(Storage& storage, const FileInfo& tag, int64_t now_ms) {
  const Result<std::string> text = storage.Read(tag.path);
  if (Is(text.status(), ErrorKind::kNotFound)) return false;
  ARROW_RETURN_NOT_OK(text);
  ARROW_ASSIGN_OR_RAISE(const Json members, At(tag.path, ParseJson(*text)));
  const Json* seconds = JsonFields(members).Find("tagTimeRetained");
  return seconds != nullptr && seconds->is_number() &&
         static_cast<double>(now_ms - tag.modified_ms) > seconds->get<double>() * 1000;
}

// Any number of processes may run this at once, since they choose the same names and snapshots.
class TagKeeper {
 public:
  TagKeeper(const TableView& view, const MaintenanceOptions& options, ServiceReport& report)
      : view_(view),
        history_(view.store->history()),
        options_(options),
        now_ms_(view.runtime().clock->NowMs()),
        report_(report) {}

  Status Run(const std::optional<TagPeriods>& periods, bool by_age) {
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, history_.Latest());
    ARROW_ASSIGN_OR_RAISE(const Ancestry ancestry, AncestryOf(view_, latest));
    if (!latest || !CheckMayMaintain(view_, ancestry).ok()) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(const auto files,
                          kTagFiles.List(view_.store->storage(), history_.root()));
    if (periods) {
      for (const auto& [name, file] : files) {
        if (const auto start = periods->StartOfTag(name)) automatic_[*start] = name;
      }
      ARROW_RETURN_NOT_OK(TagEndedPeriods(*periods, latest));
      ARROW_RETURN_NOT_OK(RemoveSurplus());
    }
    return by_age ? RemoveOutlived(files) : Status::OK();
  }

 private:
  // As in Java, a period's tag is the first snapshot after its end. If there is none, it is the
  // latest. No snapshot gets two, on which Java would fail.
  Status TagEndedPeriods(const TagPeriods& periods, const SnapshotPtr& latest) {
    // The start of the first period that may need a tag. It is noted, so that a tag which has been
    // removed does not come back.
    std::optional<int64_t> next;
    Storage& storage = view_.store->storage();
    const std::string note = history_.root() + "/tarn/next-tag";
    int64_t tagged = 0;
    if (!automatic_.empty()) {
      next = periods.After(automatic_.rbegin()->first);
      ARROW_ASSIGN_OR_RAISE(tagged, history_.FindTag(automatic_.rbegin()->second).Map(IdOf));
    }
    const std::optional<int64_t> noted = ParseInt(storage.Read(note).ValueOr(""));
    next = std::max(next, noted);
    while (tagged < latest->id) {
      ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot, FirstAfterEnd(periods, next, tagged, latest));
      const auto time = snapshot ? periods.TimeOf(*snapshot) : periods.TimeWhenIdle(now_ms_);
      if (!periods.HasEnded(next, time)) break;
      if (!snapshot) snapshot = latest;
      const bool keeps_order = view_.options().Flag("tag.automatic-completion");
      const int64_t start = next && keeps_order ? *next : periods.LastEnded(time.value_or(0));
      const std::string& name = automatic_[start] = periods.NameOf(start);
      report_.explanation.push_back(Format("tag snapshot {} as {}", snapshot->id, Quote(name)));
      const Status added = options_.dry_run ? Status::OK() : AddTag(view_, name, *snapshot);
      if (Is(added, ErrorKind::kAlreadyExists)) break;  // Another process is ahead.
      ARROW_RETURN_NOT_OK(added);
      next = periods.After(start);
      tagged = snapshot->id;
    }
    if (!next || next == noted || options_.dry_run) return Status::OK();
    return storage.Put(note, std::to_string(*next), Storage::Durability::kHint);
  }

  // Among the snapshots after `tagged`; null if there is none. Their times never fall.
  Result<SnapshotPtr> FirstAfterEnd(const TagPeriods& periods, std::optional<int64_t> period,
                                    int64_t tagged, SnapshotPtr found) {
    if (!periods.HasEnded(period, periods.TimeOf(*found))) return SnapshotPtr();
    if (!first_whole_) {
      ARROW_ASSIGN_OR_RAISE(const HalfExpired damaged, FindHalfExpired(*view_.store));
      first_whole_ = damaged.end;
    }
    for (int64_t low = std::max(tagged + 1, *first_whole_); low < found->id;) {
      ARROW_ASSIGN_OR_RAISE(SnapshotPtr middle, history_.Get(std::midpoint(low, found->id)));
      if (periods.HasEnded(period, periods.TimeOf(*middle))) {
        found = std::move(middle);
      } else {
        low = middle->id + 1;
      }
    }
    return found;
  }

  Status RemoveSurplus() {
    if (!view_.options().Has(kMostTagsOption)) return Status::OK();
    while (std::ssize(automatic_) > view_.options().Number(kMostTagsOption)) {
      ARROW_RETURN_NOT_OK(Remove(automatic_.begin()->second, kMostTagsOption));
      automatic_.erase(automatic_.begin());
    }
    return Status::OK();
  }

  // Only a full round reads every tag, to find those that were given a time of their own.
  Status RemoveOutlived(std::span<const FileSeries::Member> tags) {
    for (const auto& [name, file] : tags) {
      if (!options_.full &&
          TimeAfter(file.modified_ms, view_.options().Duration(kTagLifetimeOption)) > now_ms_) {
        continue;
      }
      ARROW_ASSIGN_OR_RAISE(const bool is_due,
                            HasOutlivedItsTime(view_.store->storage(), file, now_ms_));
      if (is_due) ARROW_RETURN_NOT_OK(Remove(name, "its time to be retained"));
    }
    return Status::OK();
  }

  Status Remove(const std::string& name, std::string_view limit) {
    report_.explanation.push_back(
        Format("remove the tag {}, which is past {}", Quote(name), limit));
    const Status removed = options_.dry_run ? Status::OK() : RemoveTag(view_, name);
    return Is(removed, ErrorKind::kNotFound) ? Status::OK() : removed;
  }

  const TableView& view_;
  const History& history_;
  const MaintenanceOptions& options_;
  const int64_t now_ms_;
  ServiceReport& report_;
  std::optional<int64_t> first_whole_;        // The oldest snapshot that has all its files.
  std::map<int64_t, std::string> automatic_;  // By the starts of their periods.
};

}  // namespace

Status AddTag(const TableView& view, std::string_view name, Snapshot snapshot,
              std::optional<std::chrono::milliseconds> lifetime) {
  ARROW_RETURN_NOT_OK(CheckOptionsAllow(*view.layout, Operation::kTag));
  if (RollbackOfTag(name)) return Invalid("names such as {} are Tarn's own", Quote(name));
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, view.store->history().Latest());
  if (snapshot.id < IdOf(latest)) {
    ARROW_ASSIGN_OR_RAISE(const HalfExpired damaged, FindHalfExpired(*view.store));
    if (snapshot.id >= damaged.first && snapshot.id < damaged.end) {
      return Expired("{}", damaged.ToString());
    }
  }
  if (!lifetime && view.options().Has(kTagLifetimeOption)) {
    lifetime = view.options().Duration(kTagLifetimeOption);
  }
  if (lifetime) {
    ARROW_ASSIGN_OR_RAISE(const absl::TimeZone zone, ZoneOfProcessTime(view.options()));
    SetLifetime(absl::FromUnixMillis(view.runtime().clock->NowMs()), zone, *lifetime, snapshot);
  }
  ARROW_RETURN_NOT_OK(view.store->history().AddTag(name, snapshot));
  ShowInIceberg(view.store);
  return Status::OK();
}

Status RemoveTag(const TableView& view, std::string_view name) {
  ARROW_RETURN_NOT_OK(CheckOptionsAllow(*view.layout, Operation::kTag));
  if (RollbackOfTag(name)) {
    return Invalid("tag {} keeps the files that a rollback restored; expiry removes it in time",
                   Quote(name));
  }
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, view.store->history().RemoveTag(name));
  // The fence stops a publisher that has seen the tag from listing it later.
  Status status = PublishIceberg(view.store, {.fence = true});
  if (status.ok()) status = DeleteUntagged(view, *snapshot);
  if (status.ok() && HasIceberg(*view.layout)) status = SweepIcebergFiles(view.store).status();
  return At(Format("tag {} is removed, but some of its files are left as orphans", Quote(name)),
            status);
}

Status MaintainTags(const TableView& view, const MaintenanceOptions& options,
                    ServiceReport& report) {
  ARROW_ASSIGN_OR_RAISE(const std::optional<TagPeriods> periods, TagPeriods::Of(view.options()));
  const bool by_age = view.options().Flag("tag.time-expire-enabled") &&
                      (options.full || view.options().Has(kTagLifetimeOption));
  if (!periods && !by_age) return Status::OK();
  return RetryPastExpiry(*view.store,
                         [&] { return TagKeeper(view, options, report).Run(periods, by_age); });
}

Status CheckTagOptions(const Options& options) {
  if (options.Has("sink.process-time-zone")) ARROW_RETURN_NOT_OK(ZoneOfProcessTime(options));
  return TagPeriods::Of(options).status();
}

}  // namespace tarn

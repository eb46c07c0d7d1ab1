#include "services/partition_expiry.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "format/binary_row.h"
#include "services/restate.h"
#include "table/metadata/lineage.h"
#include "text/parse.h"
#include "text/print.h"
#include "text/time_zone.h"
#include "util/text.h"

namespace tarn {
namespace {

// The fields of Java's date patterns that are understood, each as wide as its letters.
constexpr std::array<std::string_view, 6> kTimeFields = {"yyyy", "MM", "dd", "HH", "mm", "ss"};
constexpr size_t kDateFields = 3;
constexpr std::string_view kIsoShape = "yyyy-MM-ddTHH:mm:ss";

constexpr const char* kZoneOption = "tarn.partition.time-zone";

// Reads a time from text of a fixed shape, as UTC.
class TimeFormat {
 public:
  static Result<TimeFormat> Parse(std::string_view pattern) {
    const auto refuse = [&] {
      return Unsupported(
          "partition.timestamp-formatter={} is not supported: use yyyy, MM and dd, and at will "
          "HH, mm and ss, each once",
          Quote(pattern));
    };
    TimeFormat format;
    bool quoted = false;
    for (std::string_view rest = pattern; !rest.empty();) {
      size_t length = 1;
      if (rest.front() == '\'') {
        quoted = !quoted;
      } else if (quoted || !absl::ascii_isalpha(rest.front())) {
        if (!quoted && (rest.front() == '[' || rest.front() == ']')) return refuse();
        format.shape_.push_back(rest.front());
      } else {
        length = std::min(rest.find_first_not_of(rest.front()), rest.size());
        const size_t field =
            std::ranges::find(kTimeFields, rest.substr(0, length)) - kTimeFields.begin();
        if (field == kTimeFields.size() || format.places_.at(field)) return refuse();
        format.places_.at(field) = format.shape_.size();
        format.shape_.append(length, kDigit);
      }
      rest.remove_prefix(length);
    }
    const auto date = std::span(format.places_).first(kDateFields);
    if (std::ranges::any_of(date, [](const auto& place) { return !place; })) return refuse();
    return format;
  }

  std::optional<int64_t> Read(std::string_view text) const {
    const auto fits = [](char found, char wanted) {
      return wanted == kDigit ? absl::ascii_isdigit(found) : found == wanted;
    };
    if (!std::ranges::equal(text, shape_, fits)) return std::nullopt;
    std::string iso = "0000-00-00T00:00:00";
    for (size_t field = 0; field < kTimeFields.size(); ++field) {
      const std::string_view letters = kTimeFields.at(field);
      if (const auto& place = places_.at(field)) {
        iso.replace(kIsoShape.find(letters), letters.size(), text.substr(*place, letters.size()));
      }
    }
    return ParseTimeMs(iso);
  }

 private:
  static constexpr char kDigit = '\0';

  std::string shape_;
  std::array<std::optional<size_t>, kTimeFields.size()> places_;
};

Result<std::optional<TimeFormat>> TimeFormatOf(const Options& options) {
  if (!options.Has("partition.timestamp-formatter")) return std::nullopt;
  return TimeFormat::Parse(options.Text("partition.timestamp-formatter"));
}

// The zone of the times in partition values. Java takes them to be in its own, which no file
// records. So beside it a time counts as reached only once it has been reached everywhere.
Result<absl::TimeZone> ZoneOfValues(const Options& options, const SnapshotPtr& latest) {
  constexpr int kFarthestWestSeconds = -12 * 3600;
  if (options.Has(kZoneOption)) return At(kZoneOption, ParseTimeZone(options.Text(kZoneOption)));
  return absl::FixedTimeZone(HasOtherWriter(latest) ? kFarthestWestSeconds : 0);
}

class PartitionExpiry final : public Strategy {
 public:
  PartitionExpiry(const TableView& view, std::optional<TimeFormat> format, absl::TimeZone zone)
      : Strategy(view),
        fields_(view.layout->FieldsOf(view.layout->partition_key)),
        types_(view.layout->TypesOf(view.layout->partition_key)),
        format_(std::move(format)),
        zone_(zone),
        pattern_(view.options().Has("partition.timestamp-pattern")
                     ? view.options().Text("partition.timestamp-pattern")
                     : '$' + fields_.front().name),
        by_update_(view.options().Text("partition.expiration-strategy") == "update-time"),
        lifetime_(view.options().Duration("partition.expiration-time")) {}

  std::string Fingerprint() const override {
    return FingerprintOf(
        view().options(),
        {"partition.expiration-strategy", "partition.expiration-time",
         "partition.timestamp-formatter", "partition.timestamp-pattern", kZoneOption});
  }

  Result<Verdict> Examine(std::span<const Bucket> partition, int64_t now_ms) const override {
    ARROW_ASSIGN_OR_RAISE(
        const std::optional<int64_t> time_ms,
        by_update_ ? UpdateTime(partition, now_ms) : ValueTime(partition.front().id));
    if (!time_ms) return Verdict();  // Of unknown age, so it stays.
    const int64_t last_ms = TimeAfter(*time_ms, lifetime_);
    if (now_ms <= last_ms)
      return Verdict{.due_ms = TimeAfter(last_ms, std::chrono::milliseconds(1))};

    Work work{.buckets = {partition.begin(), partition.end()},
              .reason = Format("drop the partition, which expired at {}", FormatTimeMs(last_ms))};
    for (const Bucket& bucket : partition) work.files += std::ssize(bucket.files);
    return Verdict{.work = {std::move(work)}};
  }

  Result<Changes> Execute(const Attempt& attempt, const Work& work) const override {
    Changes changes;
    for (const Bucket& bucket : work.buckets) {
      for (const FilePtr& file : bucket.files) {
        changes.entries.push_back({EntryKind::kDelete, bucket.id, bucket.total_buckets, file});
      }
    }
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, view().store->history().Latest());
    if (!latest) return Conflict("snapshot {} was rolled back", attempt.snapshot);
    ARROW_ASSIGN_OR_RAISE(const auto indexes, view().store->manifests().IndexFiles(*latest));
    const std::string& partition = work.buckets.front().id.partition;
    const auto own = std::ranges::equal_range(
        *indexes, partition, {},
        [](const IndexFilePtr& file) -> const std::string& { return file->bucket.partition; });
    ARROW_ASSIGN_OR_RAISE(changes.indexes, IndexChangesBetween(own, {}));
    return changes;
  }

  // A partition goes whole or not at all: a write that came meanwhile calls for a new look.
  Status Commit(const Attempt& /*attempt*/, const Changes& changes) const override {
    ARROW_RETURN_NOT_OK(CheckNotAltered(view()));  // Before manifests are written in vain.
    std::set<std::string> distinct;
    for (const ManifestEntry& entry : changes.entries) distinct.insert(entry.bucket.partition);
    const std::vector<std::string> partitions(distinct.begin(), distinct.end());
    const auto is_still_due = [&](const SnapshotPtr& previous) -> Status {
      ARROW_RETURN_NOT_OK(CheckNotAltered(view()));
      if (!previous) return Conflict("the table was rolled back");
      ARROW_ASSIGN_OR_RAISE(const auto live,
                            view().store->manifests().LiveFiles(*previous, partitions));
      if (live.size() == changes.entries.size()) return Status::OK();
      return Conflict("an expired partition has just been written to");
    };
    return tarn::Commit(view(), changes,
                        {.kind = CommitKind::kOverwrite, .precondition = is_still_due})
        .status();
  }

 private:
  Result<std::optional<int64_t>> UpdateTime(std::span<const Bucket> partition,
                                            int64_t now_ms) const {
    int64_t newest = 0;
    for (const Bucket& bucket : partition) {
      for (const FilePtr& file : bucket.files) {
        if (!file->creation_time_ms) return std::nullopt;
      }
      ARROW_ASSIGN_OR_RAISE(const int64_t due_ms,
                            DueAfterWrite(view(), bucket.id, bucket.files, lifetime_, now_ms));
      newest = std::max(newest, due_ms - lifetime_.count());
    }
    return newest;
  }

  Result<std::optional<int64_t>> ValueTime(const BucketId& bucket) const {
    ARROW_ASSIGN_OR_RAISE(const Row values, DecodeRow(types_, bucket.partition));
    std::vector<std::pair<std::string, std::string>> replacements;
    for (size_t i = 0; i < values.size(); ++i) {
      replacements.emplace_back('$' + fields_[i].name, ToString(types_[i], values[i]));
    }
    const std::string text = absl::StrReplaceAll(pattern_, replacements);
    const bool starts_with_date = text.size() >= 10 && text[4] == '-' && text[7] == '-';
    const std::optional<int64_t> as_utc = format_            ? format_->Read(text)
                                          : starts_with_date ? ParseTimeMs(text)
                                                             : std::nullopt;
    if (!as_utc) return as_utc;
    const absl::Time wall = absl::FromUnixMillis(*as_utc);
    const absl::CivilSecond second = absl::ToCivilSecond(wall, absl::UTCTimeZone());
    const auto meant = zone_.At(second);  // The later, where the clocks change.
    return absl::ToUnixMillis(
        wall + (std::max(meant.pre, meant.post) - absl::FromCivil(second, absl::UTCTimeZone())));
  }

  const std::vector<Field> fields_;
  const std::vector<Type> types_;
  const std::optional<TimeFormat> format_;
  const absl::TimeZone zone_;
  const std::string pattern_;
  const bool by_update_;
  const std::chrono::milliseconds lifetime_;
};

}  // namespace

Result<std::unique_ptr<Strategy>> MakePartitionExpiryStrategy(const TableView& view) {
  const Options& options = view.options();
  if (!options.Has("partition.expiration-time") || view.layout->partition_key.empty()) {
    return std::unique_ptr<Strategy>();
  }
  const std::string& strategy = options.Text("partition.expiration-strategy");
  if (strategy != "values-time" && strategy != "update-time") {
    return Unsupported("partition.expiration-strategy={} is not supported", strategy);
  }
  ARROW_ASSIGN_OR_RAISE(auto format, TimeFormatOf(options));
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, view.store->history().Latest());
  ARROW_ASSIGN_OR_RAISE(const absl::TimeZone zone, ZoneOfValues(options, latest));
  return std::make_unique<PartitionExpiry>(view, std::move(format), zone);
}

Status CheckPartitionExpiryOptions(const Layout& layout) {
  const Options& options = layout.options;
  if (options.Has("partition.expiration-time") && layout.partition_key.empty()) {
    return Invalid("partition.expiration-time needs a table with partitions");
  }
  if (options.Has("partition.timestamp-pattern")) {
    std::string pattern = options.Text("partition.timestamp-pattern");
    std::vector<std::pair<std::string, std::string>> known;
    for (const std::string& name : layout.schema.partition_keys) known.emplace_back('$' + name, "");
    if (absl::StrReplaceAll(known, &pattern) == 0 || pattern.find('$') != std::string::npos) {
      return Invalid("partition.timestamp-pattern must put $ before partition columns only: {}",
                     JoinNames(layout.schema.partition_keys));
    }
  }
  ARROW_RETURN_NOT_OK(ZoneOfValues(options, nullptr));
  return TimeFormatOf(options).status();
}

}  // namespace tarn

#include "lookup/partition_index.h"

#include <algorithm>
#include <string_view>

namespace tarn {
namespace {

constexpr int32_t kLastPartitionNumber = 1 << 19;

// What a hint calls a partition. Unlike its place, that is the same in every version.
int32_t NumberOfPartition(std::string_view name) {
  return static_cast<int32_t>(HashLongKey(name) % kLastPartitionNumber) + 1;
}

// With that option Java's writers leave a key in several partitions, and all must be compared.
bool KeyHasOnePartition(const LookupPlan& plan) {
  return plan.layout().cross_partition && !plan.by_prefix &&
         !plan.layout().options.Has("cross-partition-upsert.index-ttl");
}

}  // namespace

PartitionIndex::PartitionIndex(const LookupPlan& plan, std::vector<NamedPartition> all,
                               std::shared_ptr<PartitionHints> earlier) {
  constexpr int kOverlapsWorthHints = 4;
  std::vector<std::pair<KeyRange, NamedPartition*>> sorted;
  int64_t rows = 0;
  for (NamedPartition& named : all) {
    const std::vector<const ServedFile*> files = named.second->Files();
    if (files.empty()) continue;
    KeyRange& range = sorted.emplace_back(files.front()->range, &named).first;
    for (const ServedFile* file : files) {
      if (file->range.min < range.min) range.min = file->range.min;
      if (file->range.max > range.max) range.max = file->range.max;
      rows += file->meta->rows;
    }
  }
  std::ranges::sort(sorted, {}, [](const auto& one) { return std::string_view(one.first.min); });

  int overlaps = 0;
  for (uint32_t place = 0, reach = 0; place < sorted.size(); ++place) {
    auto& [range, named] = sorted[place];
    names_.push_back(std::move(named->first));
    partitions_.push_back(owners_.emplace_back(std::move(named->second)).get());
    ranges_.push_back(std::move(range));
    overlaps += place > 0 && ranges_[place].min <= ranges_[reach].max ? 1 : 0;
    if (ranges_[place].max > ranges_[reach].max) reach = place;
    reaches_.push_back(reach);
  }

  if (overlaps < kOverlapsWorthHints || !KeyHasOnePartition(plan)) return;
  const bool inherits = earlier != nullptr && earlier->Suits(rows, kLastPartitionNumber);
  hints_ =
      inherits ? std::move(earlier) : PartitionHints::Make(rows, kLastPartitionNumber, plan.memory);
  for (uint32_t place = 0; hints_ != nullptr && place < names_.size(); ++place) {
    place_of_number_[NumberOfPartition(names_[place])] = place;
  }
}

void PartitionIndex::FindCovering(const SoughtKey& key, std::vector<uint32_t>& places) const {
  const auto starts_in_time = [&](const KeyRange& range) {
    return range.min <= key.bytes || key.Matches(range.min);
  };
  const auto ends_too_soon = [&](uint32_t place) { return ranges_[place].max < key.bytes; };
  const size_t first = std::ranges::partition_point(reaches_, ends_too_soon) - reaches_.begin();
  const size_t end = std::ranges::partition_point(ranges_, starts_in_time) - ranges_.begin();
  places.clear();
  for (auto place = static_cast<uint32_t>(first); place < end; ++place) {
    if (!ends_too_soon(place)) places.push_back(place);
  }
}

std::optional<uint32_t> PartitionIndex::FindHint(uint64_t hash) const {
  const auto found = place_of_number_.find(hints_->Find(hash));
  return found == place_of_number_.end() ? std::nullopt : std::optional(found->second);
}

void PartitionIndex::LearnHint(uint64_t hash, uint32_t place) const {
  hints_->Learn(hash, NumberOfPartition(names_[place]));
}

void PartitionIndex::LearnAllHints(const LookupPlan& plan) const {
  for (uint32_t place = 0; hints_ != nullptr && place < names_.size(); ++place) {
    const int32_t number = NumberOfPartition(names_[place]);
    for (const ServedFile* file : partitions_[place]->Files()) {
      file->VisitHashes(plan.format, [&](uint64_t hash) { hints_->Learn(hash, number); });
    }
  }
}

}  // namespace tarn

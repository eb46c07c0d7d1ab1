#include "table/write/bucket_router.h"

#include <arrow/array/array_base.h>

#include <algorithm>

#include "format/binary_row.h"
#include "table/read/scan.h"
#include "table/schema/foreign_options.h"
#include "table/write/routing.h"

namespace tarn {

constexpr size_t kPartitionsRoutedAtOnce = 16 << 10;

uint32_t BucketRouter::AddPartition(const std::string& name, int32_t total_buckets) {
  if (const auto known = partition_numbers_.find(name); known != partition_numbers_.end()) {
    return known->second;
  }
  const auto number = static_cast<uint32_t>(partitions_.size());
  partitions_.push_back({name, total_buckets});
  partition_numbers_[partitions_.back().name] = number;
  return number;
}

Result<std::vector<uint32_t>> BucketRouter::NumberPartitions(
    const std::vector<std::string>& names) {
  std::vector<std::string> unknown;
  std::ranges::copy_if(names, std::back_inserter(unknown),
                       [&](const std::string& name) { return !partition_numbers_.contains(name); });
  const History& history = view_.store->history();
  for (bool first = true; !unknown.empty(); first = false) {
    // An old snapshot will do, since CatchUp() finds out if rows were sent astray.
    ARROW_ASSIGN_OR_RAISE(const auto snapshot, first ? history.LastSeen() : history.Latest());
    const Status status = BlameExpiry(view_, snapshot, LoadPartitions(snapshot, unknown));
    if (status.ok()) break;
    if (!Is(status, ErrorKind::kExpired) && !(first && Is(status, ErrorKind::kNotFound))) {
      return status;
    }
  }
  std::vector<uint32_t> numbers;
  for (const std::string& name : names) numbers.push_back(partition_numbers_.at(name));
  return numbers;
}

Status BucketRouter::LoadPartitions(const SnapshotPtr& snapshot,
                                    std::span<const std::string> unknown) {
  const Layout& layout = *view_.layout;
  for (std::span rest(unknown); snapshot && layout.buckets > 0 && !rest.empty();) {
    const auto some = rest.first(std::min(rest.size(), kPartitionsRoutedAtOnce));
    rest = rest.subspan(some.size());
    ARROW_ASSIGN_OR_RAISE(const auto live, view_.store->manifests().LiveFiles(*snapshot, some));
    for (const ManifestEntry& entry : live)
      AddPartition(entry.bucket.partition, entry.total_buckets);
  }
  for (const std::string& name : unknown) {
    Partition& partition = partitions_[AddPartition(name, layout.buckets)];
    if (layout.dynamic_buckets() && !layout.cross_partition && !partition.index) {
      std::unique_ptr<HashIndex> index = cache_ ? cache_->Take(name) : nullptr;
      ARROW_ASSIGN_OR_RAISE(const bool is_of_use, index ? index->CatchUp(view_, snapshot) : false);
      if (!is_of_use) {
        index = std::make_unique<HashIndex>(name);
        ARROW_RETURN_NOT_OK(index->CatchUp(view_, snapshot));
      }
      partition.index = std::move(index);
    }
  }
  return Status::OK();
}

uint32_t BucketRouter::SlotOf(uint32_t partition, int32_t bucket) {
  const auto [entry, added] = slot_numbers_.try_emplace({partition, bucket}, slots_.size());
  if (added) slots_.push_back({partition, bucket});
  return entry->second;
}

Result<std::vector<uint32_t>> BucketRouter::Route(std::span<const ArrayPtr> partition_key,
                                                  std::span<const ArrayPtr> bucket_key,
                                                  std::span<const int32_t> chosen) {
  const Layout& layout = *view_.layout;
  RowPartitions rows = PartitionsOf(layout, partition_key);
  ARROW_ASSIGN_OR_RAISE(std::vector<uint32_t> numbers, NumberPartitions(rows.distinct));

  if (chosen.empty() && std::ranges::none_of(numbers, [&](uint32_t number) {
        return partitions_[number].index || partitions_[number].total_buckets > 1;
      })) {
    for (uint32_t& number : numbers) number = SlotOf(number, 0);
    for (uint32_t& row : rows.of_row) row = numbers[row];
    return rows.of_row.empty() ? numbers : rows.of_row;
  }
  if (bucket_key.empty())
    return Invalid("an append table with buckets needs the option bucket-key");
  ARROW_RETURN_NOT_OK(CheckOptionsAllow(layout, Operation::kHashKeys));

  std::vector<int32_t> hashes(bucket_key[0]->length());
  if (chosen.empty()) HashRows(layout.TypesOf(layout.bucket_key), bucket_key, hashes);
  std::vector<uint32_t> slots(hashes.size());
  for (size_t row = 0; row < hashes.size(); ++row) {
    const uint32_t number = numbers[rows.of_row.empty() ? 0 : rows.of_row[row]];
    const Partition& partition = partitions_[number];
    if (!chosen.empty()) {
      slots[row] = SlotOf(number, chosen[row]);
    } else if (partition.index) {
      slots[row] = SlotOf(number, partition.index->Assign(hashes[row]));
    } else {
      slots[row] = SlotOf(number, BucketOfHash(hashes[row], std::max(partition.total_buckets, 1)));
    }
  }
  return slots;
}

std::optional<uint32_t> BucketRouter::NumberOf(const BucketId& bucket) const {
  const auto partition = partition_numbers_.find(bucket.partition);
  if (partition == partition_numbers_.end()) return std::nullopt;
  const auto slot = slot_numbers_.find({partition->second, bucket.bucket});
  if (slot == slot_numbers_.end()) return std::nullopt;
  return slot->second;
}

BucketId BucketRouter::IdOf(uint32_t number) const {
  return {partitions_[slots_[number].partition].name, slots_[number].bucket};
}

int32_t BucketRouter::TotalBucketsOf(uint32_t number) const {
  return partitions_[slots_[number].partition].total_buckets;
}

Result<bool> BucketRouter::CatchUp(const SnapshotPtr& snapshot) {
  for (Slot& slot : slots_) slot.highest_sequence = -1;
  for (size_t first = 0; snapshot && first < partitions_.size(); first += kPartitionsRoutedAtOnce) {
    std::vector<std::string> names;
    for (size_t i = first; i < std::min(first + kPartitionsRoutedAtOnce, partitions_.size()); ++i) {
      names.push_back(partitions_[i].name);
    }
    ARROW_ASSIGN_OR_RAISE(const auto live, view_.store->manifests().LiveFiles(*snapshot, names));
    for (const ManifestEntry& entry : live) {
      const uint32_t partition = partition_numbers_.at(entry.bucket.partition);
      if (view_.layout->buckets > 0 &&
          entry.total_buckets != partitions_[partition].total_buckets) {
        return false;
      }
      partitions_[partition].total_buckets = entry.total_buckets;
      const auto slot = slot_numbers_.find({partition, entry.bucket.bucket});
      if (slot == slot_numbers_.end()) continue;
      int64_t& highest = slots_[slot->second].highest_sequence;
      highest = std::max(highest, entry.file->max_sequence);
    }
  }
  for (const Partition& partition : partitions_) {
    if (!partition.index) continue;
    ARROW_ASSIGN_OR_RAISE(const bool agrees, partition.index->CatchUp(view_, snapshot));
    if (!agrees) return false;
  }
  return true;
}

Status BucketRouter::WriteIndexes(Changes& changes) {
  for (const Partition& partition : partitions_) {
    if (partition.index) ARROW_RETURN_NOT_OK(partition.index->Write(view_, changes));
  }
  return Status::OK();
}

Status BucketRouter::CheckIndexes(const SnapshotPtr& snapshot) const {
  for (const Partition& partition : partitions_) {
    if (partition.index) ARROW_RETURN_NOT_OK(partition.index->CheckCurrent(view_, snapshot));
  }
  return Status::OK();
}

void BucketRouter::KeepIndexes() {
  std::vector<std::unique_ptr<HashIndex>> indexes;
  for (Partition& partition : partitions_) {
    if (!partition.index || !cache_) continue;
    partition.index->NoteCommitted();
    indexes.push_back(std::move(partition.index));
  }
  if (!indexes.empty()) cache_->Keep(std::move(indexes));
}

}  // namespace tarn

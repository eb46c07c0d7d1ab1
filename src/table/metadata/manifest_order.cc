#include "table/metadata/manifest_order.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "format/binary_row.h"
#include "util/packed.h"

namespace tarn {
namespace {

constexpr uint64_t kTopBit = uint64_t{1} << 63;

void AppendBigEndian(uint64_t bits, int bytes, std::string& out) {
  for (int shift = (bytes - 1) * 8; shift >= 0; shift -= 8) {
    out.push_back(static_cast<char>(bits >> shift));
  }
}

// Engines differ on where NaN and -0.0 belong, so bounds on floats are not relied on.
bool IsBound(const Value& value) {
  return !IsNull(value) && !std::holds_alternative<double>(value);
}

}  // namespace

void AppendOrdered(const Value& value, std::string& out) {
  out.push_back(IsNull(value) ? '\0' : '\1');
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    AppendBigEndian(static_cast<uint64_t>(*integer) ^ kTopBit, 8, out);
  } else if (const auto* real = std::get_if<double>(&value)) {
    const auto bits = std::bit_cast<uint64_t>(*real);
    AppendBigEndian((bits & kTopBit) != 0 ? ~bits : bits ^ kTopBit, 8, out);
  } else if (const auto* decimal = std::get_if<Int128>(&value)) {
    AppendBigEndian(static_cast<uint64_t>(*decimal >> 64) ^ kTopBit, 8, out);
    AppendBigEndian(static_cast<uint64_t>(*decimal), 8, out);
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    for (const char byte : *text) {
      out.push_back(byte);
      if (byte == '\0') out.push_back('\xFF');
    }
    out.append(2, '\0');
  }
}

Result<std::string> PartitionOrderKey(std::span<const Type> types, std::string_view partition) {
  ARROW_ASSIGN_OR_RAISE(const Row values, DecodeRow(types, partition));
  std::string key;
  for (const Value& value : values) AppendOrdered(value, key);
  AppendBigEndian(Checksum(key), 2, key);
  return key;
}

Result<std::vector<PartitionEntries>> GroupByPartition(std::span<const Type> types,
                                                       std::vector<ManifestEntry> entries) {
  std::vector<PartitionEntries> groups;
  absl::flat_hash_map<std::string, size_t> group_of;
  for (ManifestEntry& entry : entries) {
    ARROW_ASSIGN_OR_RAISE(std::string key, PartitionOrderKey(types, entry.bucket.partition));
    const auto [place, is_new] = group_of.try_emplace(key, groups.size());
    if (is_new) groups.push_back({.key = std::move(key)});
    groups[place->second].entries.push_back(std::move(entry));
  }
  std::ranges::sort(groups, {}, &PartitionEntries::key);
  return groups;
}

std::span<const std::string> KeysWithin(std::span<const std::string> keys,
                                        std::span<const ColumnStats> stats) {
  std::string lowest;
  for (const ColumnStats& column : stats) {
    if (column.null_count != 0 || !IsBound(column.min)) break;
    AppendOrdered(column.min, lowest);
  }
  std::string highest;
  for (const ColumnStats& column : stats) {
    if (!IsBound(column.max)) break;
    AppendOrdered(column.max, highest);
  }
  const auto first = std::ranges::lower_bound(keys, lowest);
  const auto last = std::partition_point(first, keys.end(), [&](const std::string& key) {
    return key.compare(0, highest.size(), highest) <= 0;
  });
  return {first, last};
}

void CancelDeleted(std::vector<ManifestEntry>& entries) {
  absl::flat_hash_set<std::string> names;
  absl::flat_hash_map<std::string, bool> was_added;  // By the identity of each DELETE.
  for (const ManifestEntry& entry : entries) {
    if (entry.kind != EntryKind::kDelete) continue;
    names.insert(entry.file->name);
    was_added[IdentityOf(entry.bucket, *entry.file)] = false;
  }
  if (names.empty()) return;
  std::erase_if(entries, [&](const ManifestEntry& entry) {
    if (entry.kind != EntryKind::kAdd || !names.contains(entry.file->name)) return false;
    const auto deleted = was_added.find(IdentityOf(entry.bucket, *entry.file));
    if (deleted == was_added.end()) return false;
    deleted->second = true;
    return true;
  });
  std::erase_if(entries, [&](const ManifestEntry& entry) {
    return entry.kind == EntryKind::kDelete && was_added[IdentityOf(entry.bucket, *entry.file)];
  });
}

}  // namespace tarn

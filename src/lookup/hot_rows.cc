#include "lookup/hot_rows.h"

#include <algorithm>

#include "lookup/epoch.h"

namespace tarn {
namespace {

// A slot is 16 bits of the hash, the entry's address, and in that one's low bits the uses.
constexpr uint64_t kSlotTag = uint64_t{0xFFFF} << 48;
constexpr uint64_t kSlotUses = 3;

const char* EntryIn(uint64_t slot) {
  return std::bit_cast<const char*>(slot & ~(kSlotTag | kSlotUses));
}

bool HasTagOf(uint64_t slot, uint64_t hash) { return slot != 0 && ((slot ^ hash) & kSlotTag) == 0; }

// The start of an entry. The key follows, padded to a multiple of 8 bytes, and then the rows.
struct EntryHeader {
  uint64_t hash;
  uint32_t key_bytes;
  uint32_t rows_bytes;

  static EntryHeader Of(const char* entry) { return LoadLittle<EntryHeader>(entry); }

  size_t rows_at() const { return sizeof(EntryHeader) + RowFormat::Padded(key_bytes); }
  size_t size() const { return rows_at() + rows_bytes; }
  std::string_view KeyIn(const char* entry) const { return {entry + sizeof(*this), key_bytes}; }
  RowSpan RowsIn(const char* entry) const { return {entry + rows_at(), rows_bytes}; }
};

size_t EntryBytes(const HotRows::Item& item) {
  return sizeof(EntryHeader) + RowFormat::Padded(item.name.bytes.size()) + item.rows.size();
}

}  // namespace

struct HotRows::Placed {
  const char* entry;
  uint64_t uses;
};

class HotRows::Segment {
 public:
  Segment(size_t capacity, std::shared_ptr<std::atomic<int64_t>> total)
      : bytes_(capacity + kRowSlack), total_(std::move(total)) {
    *total_ += size();
  }
  Segment(const Segment&) = delete;
  ~Segment() { *total_ -= size(); }

  int64_t size() const { return std::ssize(bytes_); }
  std::span<const uint32_t> starts() const { return starts_; }
  const char* At(uint32_t start) const { return bytes_.data() + start; }

  // Null if there is no room.
  char* Take(size_t count) {
    if (used_ + count + kRowSlack > bytes_.size()) return nullptr;
    starts_.push_back(used_);
    return bytes_.data() + std::exchange(used_, used_ + count);
  }

  // Readers may read a little past a row, so later entries keep their distance.
  void LeaveGap() { used_ += kRowSlack; }

 private:
  std::vector<char> bytes_;
  std::vector<uint32_t> starts_;
  size_t used_ = 0;
  const std::shared_ptr<std::atomic<int64_t>> total_;
};

HotRows::HotRows() : owner_(std::make_shared<Lines>(64)) { lines_ = owner_.get(); }
HotRows::~HotRows() = default;

void HotRows::PrefetchEntry(const Name& name) const {
  for (const std::atomic<uint64_t>& place : LineOf(name.hash).slots) {
    const uint64_t slot = place.load(std::memory_order_relaxed);
    if (!HasTagOf(slot, name.hash)) continue;
    for (size_t at = 0; at < 3 * sizeof(Line); at += sizeof(Line)) {
      __builtin_prefetch(EntryIn(slot + at));
    }
  }
}

std::optional<RowSpan> HotRows::Find(const Name& name) const {
  for (std::atomic<uint64_t>& place : LineOf(name.hash).slots) {
    uint64_t slot = place.load(std::memory_order_acquire);
    if (!HasTagOf(slot, name.hash)) continue;
    const char* entry = EntryIn(slot);
    const auto header = EntryHeader::Of(entry);
    if (header.hash != name.hash || header.KeyIn(entry) != name.bytes) continue;
    if ((slot & kSlotUses) < kSlotUses) {
      place.compare_exchange_weak(slot, slot + 1, std::memory_order_relaxed);
    }
    return header.RowsIn(entry);
  }
  return std::nullopt;
}

const char* HotRows::Append(const Name& name, RowSpan rows, size_t segment_bytes) {
  const EntryHeader header{name.hash, static_cast<uint32_t>(name.bytes.size()),
                           static_cast<uint32_t>(rows.size())};
  char* entry = segments_.empty() ? nullptr : segments_.back()->Take(header.size());
  if (entry == nullptr) {
    segments_.push_back(std::make_shared<Segment>(std::max(segment_bytes, header.size()), bytes_));
    live_bytes_ += segments_.back()->size();
    entry = segments_.back()->Take(header.size());
  }
  StoreLittle(entry, header);
  std::ranges::copy(name.bytes, entry + sizeof(header));
  std::ranges::copy(rows, entry + header.rows_at());
  return entry;
}

// Each takes the slot of its own key, else a free one, else that of the least used in its line.
void HotRows::Publish(std::span<const Placed> entries) {
  if (entries.empty()) return;
  segments_.back()->LeaveGap();
  for (const auto [entry, uses] : entries) {
    const uint64_t hash = EntryHeader::Of(entry).hash;
    const auto worth = [hash](const std::atomic<uint64_t>& place) {
      const uint64_t slot = place.load(std::memory_order_relaxed);
      return HasTagOf(slot, hash) ? 0 : slot == 0 ? 1 : 2 + (slot & kSlotUses);
    };
    std::atomic<uint64_t>& place = *std::ranges::min_element(LineOf(hash).slots, {}, worth);
    const auto address = std::bit_cast<uint64_t>(entry);
    TARN_CHECK((address & kSlotTag) == 0);
    used_slots_ += place.exchange((hash & kSlotTag) | address | uses) == 0 ? 1 : 0;
  }
}

void HotRows::DropOldest(size_t segment_bytes, const Runtime& runtime) {
  std::shared_ptr<Segment> oldest = std::move(segments_.front());
  segments_.pop_front();
  live_bytes_ -= oldest->size();
  std::vector<Placed> moved;
  for (const uint32_t start : oldest->starts()) {
    const char* entry = oldest->At(start);
    const auto header = EntryHeader::Of(entry);
    for (std::atomic<uint64_t>& place : LineOf(header.hash).slots) {
      const uint64_t slot = place.load(std::memory_order_relaxed);
      if (EntryIn(slot) != entry) continue;
      if (const uint64_t uses = slot & kSlotUses; uses > 0) {
        Name name(0, {.bytes = header.KeyIn(entry)});
        name.hash = header.hash;
        moved.push_back({Append(name, header.RowsIn(entry), segment_bytes), uses - 1});
      }
      place = 0;
      --used_slots_;
    }
  }
  Publish(moved);
  Retire(std::move(oldest), runtime);
}

// A line's entries go to one of two lines, so none is lost.
void HotRows::GrowIfCrowded(const Runtime& runtime) {
  constexpr size_t kMostPerLine = 5;
  if (used_slots_ < kMostPerLine * owner_->size()) return;
  auto larger = std::make_shared<Lines>(2 * owner_->size());
  for (const Line& line : *owner_) {
    for (size_t index = 0; index < line.slots.size(); ++index) {
      const uint64_t slot = line.slots[index].load(std::memory_order_relaxed);
      if (slot == 0) continue;
      Line& home = (*larger)[EntryHeader::Of(EntryIn(slot)).hash & (larger->size() - 1)];
      home.slots[index].store(slot, std::memory_order_relaxed);
    }
  }
  const auto added_bytes = static_cast<int64_t>(owner_->size() * sizeof(Line));
  live_bytes_ += added_bytes;
  *bytes_ += added_bytes;
  lines_ = larger.get();
  Retire(std::exchange(owner_, std::move(larger)), runtime);
}

void HotRows::Add(std::span<const Item> items, int64_t capacity_bytes, const Runtime& runtime) {
  constexpr size_t kAtOnce = 16;
  constexpr int64_t kLargestEntry = 1 << 30;
  const int64_t segment_bytes = std::clamp<int64_t>(capacity_bytes / 64, 1 << 10, 1 << 20) / 8 * 8;
  // The rest of the capacity is for dropped segments, until their readers have gone.
  const int64_t most_live = capacity_bytes - capacity_bytes / 16 - 2 * segment_bytes;
  const auto has_room = [&](int64_t bytes) {
    return *bytes_ + std::max(bytes, segment_bytes) + segment_bytes <= capacity_bytes;
  };
  std::vector<Placed> added;
  const MutexLock lock(mutex_);
  for (const Item& item : items) {
    const auto bytes = static_cast<int64_t>(EntryBytes(item));
    if (bytes > std::min(most_live / 16, kLargestEntry)) continue;
    if (added.size() == kAtOnce || live_bytes_ > most_live) {
      Publish(added);
      added.clear();
    }
    if (added.empty() && live_bytes_ < most_live / 10 * 9) GrowIfCrowded(runtime);
    while (live_bytes_ > most_live && !segments_.empty()) {
      // Past the capacity with nothing waiting to be freed, it has shrunk, and room must be made.
      if (!has_room(0) && *bytes_ > live_bytes_ + capacity_bytes / 32) break;
      DropOldest(segment_bytes, runtime);
    }
    if (has_room(bytes)) added.push_back({Append(item.name, item.rows, segment_bytes), 0});
  }
  Publish(added);
}

}  // namespace tarn

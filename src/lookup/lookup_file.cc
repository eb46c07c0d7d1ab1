#include "lookup/lookup_file.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <semaphore>

#include "lookup/background.h"

namespace tarn {
namespace {

constexpr size_t kLineBytes = LookupFile::kLineBytes;
constexpr uint64_t kRowsPerLine = 7;
constexpr std::array<char, 8> kMagic = {'T', 'A', 'R', 'N', 'L', 'O', 'O', 'K'};

// Written in aligned pieces of this size, a file gets huge pages in the page cache. Random probes
// of it then seldom miss the TLB.
constexpr size_t kHugePage = 2 << 20;

struct Footer {
  uint32_t checksum = 0;
  uint32_t version = LookupFile::kVersion;
  std::array<char, 8> magic = kMagic;
  uint64_t identity = 0;
  uint64_t rows = 0;
  uint64_t rows_bytes = 0;
  uint64_t home_lines = 0;
  uint64_t lines = 0;
  uint64_t prefixes = 0;

  uint64_t lines_at() const { return (rows_bytes + kLineBytes - 1) / kLineBytes * kLineBytes; }
  uint32_t seed() const { return static_cast<uint32_t>(identity) | 1; }
  uint32_t Checksum() const {
    return PortableKernel::Checksum(seed(), reinterpret_cast<const char*>(this), sizeof(Footer));
  }
};
static_assert(sizeof(Footer) == kLineBytes);

uint64_t HashOfRow(const RowFormat& format, const char* row) {
  return format.short_key() ? HashShortKey(RowFormat::ShortKeyOf(row))
                            : HashLongKey(format.LongKeyOf(row));
}

struct IndexEntry {
  uint64_t line;
  uint32_t offset;
  uint16_t tag;
};

// Lines [first, first + count) of the hash table, in memory.
class IndexWindow {
 public:
  IndexWindow(uint64_t first, uint64_t count)
      : first_(first), count_(count), bytes_((count + 1) * kLineBytes) {
    lines_ = bytes_.data() + -reinterpret_cast<uintptr_t>(bytes_.data()) % kLineBytes;
  }

  bool Holds(uint64_t line) const { return line - first_ < count_; }
  char* LineAt(uint64_t line) const { return lines_ + (line - first_) * kLineBytes; }

  // Entries that fall off the end go to `overflow`.
  template <typename Kernel>
  [[gnu::always_inline]] void Insert(std::span<const IndexEntry> entries,
                                     std::vector<IndexEntry>& overflow) {
    for (IndexEntry entry : entries) {
      while (Holds(entry.line) && !TryInsert<Kernel>(entry)) ++entry.line;
      if (!Holds(entry.line)) overflow.push_back(entry);
    }
  }

  template <typename Kernel>
  [[gnu::always_inline]] std::string_view Seal(uint32_t file_seed) {
    for (uint64_t line = first_; Holds(line); ++line) {
      const uint32_t seed = LookupFile::LineSeed(file_seed, line);
      StoreLittle(LineAt(line), Kernel::Checksum(seed, LineAt(line), kLineBytes));
    }
    return {lines_, count_ * kLineBytes};
  }

 private:
  template <typename Kernel>
  [[gnu::always_inline]] bool TryInsert(const IndexEntry& entry) {
    char* line = LineAt(entry.line);
    const uint32_t free = Kernel::MatchTags(line + LookupFile::kTagsAt, 0);
    if (free == 0) {
      *reinterpret_cast<uint8_t*>(line + LookupFile::OverflowAt(entry.tag)) |= 0x80;
      return false;
    }
    const size_t slot = std::countr_zero(free) / 2;
    StoreLittle(line + LookupFile::kTagsAt + 2 * slot, entry.tag);
    StoreLittle(line + LookupFile::kOffsetsAt + 4 * slot, entry.offset);
    return true;
  }

  uint64_t first_;
  uint64_t count_;
  std::vector<char> bytes_;
  char* lines_;
};

// Bounds the memory of builds. Whoever has a turn waits for nothing but the local disk.
struct IndexTurns {
  std::counting_semaphore<2> free{2};
};

// Goes through a file's keys in order, and finds each prefix of whole columns where it first is.
class NewPrefixes {
 public:
  explicit NewPrefixes(const RowFormat& format) : format_(format) {}

  void VisitIn(const char* row, const auto& visit) {
    const std::span<const uint32_t> widths = format_.key_widths();
    if (widths.size() == 1) return;
    uint64_t buffer = 0;
    const std::string_view key = format_.KeyOf(row, buffer);
    const size_t shared = std::ranges::mismatch(key, previous_).in1 - key.begin();
    size_t end = 0;
    for (const uint32_t width : widths.first(widths.size() - 1)) {
      // Inside a string a zero is followed by 0xFF, so the first two zeros end it.
      end = width > 0 ? end + width : key.find(std::string_view("\0\0", 2), end) + 2;
      if (end > shared) visit(key.substr(0, end));
    }
    previous_ = key;
  }

 private:
  const RowFormat& format_;
  std::string previous_;
};

class FileWriter {
 public:
  FileWriter(const ScratchFile& file, uint64_t identity, const RowFormat& format)
      : file_(file), format_(format), footer_{.identity = identity}, counted_(format) {}

  int64_t size() const { return static_cast<int64_t>(written_ + pending_.size()); }

  Status AddRows(const arrow::RecordBatch& versions) {
    positions_.resize(versions.num_rows());
    std::iota(positions_.begin(), positions_.end(), static_cast<int64_t>(footer_.rows));
    const size_t start = pending_.size();
    ARROW_RETURN_NOT_OK(format_.Pack(versions, positions_, pending_));
    WithKernel([&]<typename Kernel>(Kernel) {
      const char* end = pending_.data() + pending_.size();
      for (char* row = pending_.data() + start; row < end;) {
        const size_t size = RowFormat::Padded(RowFormat::SizeOf(row));
        StoreLittle(row, Kernel::Checksum(footer_.seed(), row, size));
        counted_.VisitIn(row, [&](std::string_view) { ++footer_.prefixes; });
        row += size;
      }
    });
    footer_.rows += versions.num_rows();
    return FlushHugePages();
  }

  Status Finish(size_t index_memory_bytes) {
    footer_.rows_bytes = size();
    footer_.home_lines = (footer_.rows + footer_.prefixes) / kRowsPerLine + 1;
    pending_.Grow(footer_.lines_at() - footer_.rows_bytes);
    ARROW_RETURN_NOT_OK(Flush(pending_.size()));
    ARROW_ASSIGN_OR_RAISE(const Mapping rows, file_.Map(footer_.rows_bytes));

    auto& turns = PerProcess<IndexTurns>().free;
    turns.acquire();
    const Status indexed = WriteIndex(rows, index_memory_bytes / kLineBytes);
    turns.release();
    ARROW_RETURN_NOT_OK(indexed);

    footer_.checksum = footer_.Checksum();
    StoreLittle(pending_.Grow(sizeof(Footer)), footer_);
    return Flush(pending_.size());
  }

 private:
  Status Flush(size_t count) {
    ARROW_RETURN_NOT_OK(file_.WriteAt(written_, {pending_.data(), count}));
    written_ += count;
    pending_.DropFront(count);
    return Status::OK();
  }

  Status FlushHugePages() {
    const size_t boundary = size() / kHugePage * kHugePage;
    return boundary > written_ ? Flush(boundary - written_) : Status::OK();
  }

  Status Append(std::string_view bytes) {
    while (!bytes.empty()) {
      const size_t count = std::min(bytes.size(), kHugePage - size() % kHugePage);
      bytes.copy(pending_.Grow(count), count);
      bytes.remove_prefix(count);
      ARROW_RETURN_NOT_OK(FlushHugePages());
    }
    return Status::OK();
  }

  Status WriteIndex(const Mapping& rows, uint64_t window_lines) {
    std::vector<IndexEntry> overflow;
    while (footer_.lines < footer_.home_lines || !overflow.empty()) {
      const bool at_home = footer_.lines < footer_.home_lines;
      const uint64_t count =
          at_home ? std::min(window_lines, footer_.home_lines - footer_.lines) : 1;
      IndexWindow window(footer_.lines, count);
      const std::string_view lines = WithKernel([&]<typename Kernel>(Kernel) {
        window.Insert<Kernel>(std::exchange(overflow, {}), overflow);
        if (at_home) InsertRows<Kernel>(rows, window, overflow);
        return window.Seal<Kernel>(footer_.seed());
      });
      ARROW_RETURN_NOT_OK(Append(lines));
      footer_.lines += count;
    }
    return Status::OK();
  }

  template <typename Kernel>
  [[gnu::always_inline]] void InsertRows(const Mapping& rows, IndexWindow& window,
                                         std::vector<IndexEntry>& overflow) {
    constexpr size_t kReadAhead = 4096;
    constexpr size_t kGroupEntries = 64;
    std::vector<IndexEntry> group;
    NewPrefixes prefixes(format_);
    for (size_t offset = 0; offset < rows.size(); group.clear()) {
      const auto add = [&](uint64_t hash) {
        const uint64_t line = LookupFile::HomeOf(hash, footer_.home_lines);
        if (!window.Holds(line)) return;
        __builtin_prefetch(window.LineAt(line), 1);
        group.push_back({line, static_cast<uint32_t>(offset / LookupFile::kOffsetUnit),
                         LookupFile::TagOf(hash)});
      };
      while (group.size() < kGroupEntries && offset < rows.size()) {
        const char* row = rows.data() + offset;
        __builtin_prefetch(rows.data() + std::min(offset + kReadAhead, rows.size()));
        add(HashOfRow(format_, row));
        prefixes.VisitIn(row, [&](std::string_view bytes) { add(HashKeyBytes(format_, bytes)); });
        offset += RowFormat::Padded(std::max(RowFormat::SizeOf(row), RowFormat::kKeyAt));
      }
      window.Insert<Kernel>(group, overflow);
    }
  }

  const ScratchFile& file_;
  const RowFormat& format_;
  Footer footer_;
  NewPrefixes counted_;
  size_t written_ = 0;
  RowBuffer pending_;
  std::vector<int64_t> positions_;
};

}  // namespace

Result<int64_t> LookupFile::Write(const ScratchFile& file, uint64_t identity,
                                  const RowFormat& format, BatchStream versions,
                                  const Limits& limits) {
  constexpr int64_t kSliceRows = 2048;  // So that rows are still in cache for their checksums.
  const int64_t most_bytes = std::min(limits.file_bytes, kLargestBytes);
  FileWriter writer(file, identity, format);
  while (true) {
    ARROW_ASSIGN_OR_RAISE(const BatchPtr batch, versions());
    if (batch == nullptr) break;
    for (int64_t first = 0; first < batch->num_rows(); first += kSliceRows) {
      if (limits.cancelled != nullptr && *limits.cancelled)
        return Cancelled("the lookup is closed");
      ARROW_RETURN_NOT_OK(writer.AddRows(*batch->Slice(first, kSliceRows)));
      if (writer.size() > most_bytes) return writer.size();
    }
  }
  versions = nullptr;  // Frees the reader's buffers.
  ARROW_RETURN_NOT_OK(writer.Finish(limits.index_memory_bytes));
  return writer.size();
}

Result<std::unique_ptr<CacheContent>> LookupFile::Open(const ScratchFile& file, uint64_t identity,
                                                       const MemoryBudget& memory) {
  std::unique_ptr<LookupFile> opened(new LookupFile);
  ARROW_RETURN_NOT_OK(opened->Load(file, memory));
  const char* data = opened->data();
  const size_t size = opened->bytes();
  const auto footer = LoadLittle<Footer>(opened->footer());
  const size_t body_lines = size / kLineBytes - 1;
  if (footer.magic != kMagic || footer.version != kVersion || footer.identity != identity ||
      footer.checksum != footer.Checksum() || footer.rows_bytes > size || footer.home_lines == 0 ||
      footer.home_lines > footer.lines || footer.lines > body_lines ||
      footer.lines_at() / kLineBytes != body_lines - footer.lines) {
    return Corrupt("the lookup file {} is damaged", file.path());
  }
  opened->lines_ = data + footer.lines_at();
  opened->lines_end_ = opened->lines_ + footer.lines * kLineBytes;
  opened->home_lines_ = footer.home_lines;
  opened->rows_bytes_ = footer.rows_bytes;
  const uint64_t mean_row_bytes = footer.rows_bytes / std::max<uint64_t>(footer.rows, 1);
  opened->prefetch_bytes_ = std::clamp<uint64_t>(mean_row_bytes, 1, 6 * kLineBytes);
  opened->seed_ = footer.seed();
  const uint64_t rows_per_prefix = footer.rows / std::max<uint64_t>(footer.prefixes, 1);
  opened->prefix_bytes_ = std::min<uint64_t>(mean_row_bytes * (rows_per_prefix + 1), 4096);
  return opened;
}

template <typename Kernel>
inline std::optional<RowSpan> LookupFile::FindWith(const RowFormat& format,
                                                   const SoughtKey& key) const {
  const uint64_t word = PrefixOf(key.bytes);
  const uint64_t mask =
      key.bytes.size() >= 8 ? ~uint64_t{0} : ~(~uint64_t{0} >> 8 * key.bytes.size());
  const auto matches = [&](const char* row) {
    return format.short_key() ? (RowFormat::ShortKeyOf(row) & mask) == word
                              : key.Matches(format.LongKeyOf(row));
  };
  // A later row of the prefix may have the same tag by chance, so all are tried.
  const char* first = key.bytes.empty() && key.is_prefix && rows_bytes_ > 0 ? data() : nullptr;
  const uint16_t tag = TagOf(key.hash);
  for (const char* line = HomeLine(key.hash);; line = LineAfter(line)) {
    if (line == nullptr || !IsIntactLine<Kernel>(line)) return std::nullopt;
    for (uint32_t slots = Kernel::MatchTags(line + kTagsAt, tag); slots != 0; slots &= slots - 1) {
      const char* row = RowOf(line, slots);
      if (!IsIntactRow<Kernel>(row)) return std::nullopt;
      if (matches(row) && (first == nullptr || row < first)) first = row;
    }
    if (!Overflowed(line, tag)) break;
  }
  if (first == nullptr) return RowSpan();
  const char* end = first;
  if (!key.is_prefix) end += RowFormat::Padded(RowFormat::SizeOf(end));
  while (key.is_prefix && end < data() + rows_bytes_) {
    if (!IsIntactRow<Kernel>(end)) return std::nullopt;
    if (!matches(end)) break;
    end += RowFormat::Padded(RowFormat::SizeOf(end));
  }
  return RowSpan(first, end);
}

std::optional<RowSpan> LookupFile::FindRows(const RowFormat& format, const SoughtKey& key) const {
  return WithKernel([&]<typename Kernel>(Kernel) { return FindWith<Kernel>(format, key); });
}

std::string_view LookupFile::GuessRows(const SoughtKey& key) const {
  const char* line = HomeLine(key.hash);
  const uint32_t slots = WithKernel(
      [&]<typename Kernel>(Kernel) { return Kernel::MatchTags(line + kTagsAt, TagOf(key.hash)); });
  if (slots == 0) return {};
  const char* row = RowOf(line, slots);
  return {row, std::min<size_t>(key.is_prefix ? prefix_bytes_ : prefetch_bytes_, lines_ - row)};
}

void LookupFile::VisitHashes(const RowFormat& format,
                             absl::FunctionRef<void(uint64_t)> visit) const {
  WithKernel([&]<typename Kernel>(Kernel) {
    for (const char* row = data(); row < data() + rows_bytes_ && IsIntactRow<Kernel>(row);
         row += RowFormat::Padded(RowFormat::SizeOf(row))) {
      visit(HashOfRow(format, row));
    }
  });
}

}  // namespace tarn

#include "lookup/key_file.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "lookup/kernels.h"
#include "table/merge/versions.h"

namespace tarn {
namespace {

constexpr uint64_t kKeysPerBlock = 64;
constexpr uint64_t kKeysPerFilterLine = 48;
constexpr size_t kBlockHeaderBytes = 8;
constexpr size_t kFenceBytes = 16;
constexpr std::array<char, 8> kKeyFileMagic = {'T', 'A', 'R', 'N', 'K', 'E', 'Y', '1'};

uint32_t ChecksumOf(uint32_t seed, std::string_view bytes) {
  return WithKernel(
      [&]<typename Kernel>(Kernel) { return Kernel::Checksum(seed, bytes.data(), bytes.size()); });
}

struct KeyFileFooter {
  uint32_t checksum = 0;
  uint32_t unused = 0;
  std::array<char, 8> magic = kKeyFileMagic;
  uint64_t identity = 0;
  uint64_t rows = 0;
  uint64_t fences_at = 0;
  std::array<uint64_t, 3> reserved{};

  uint64_t blocks() const { return (rows + kKeysPerBlock - 1) / kKeysPerBlock; }
  uint64_t filter_lines() const { return rows / kKeysPerFilterLine + 1; }
  uint64_t filter_at() const {
    return (fences_at + blocks() * kFenceBytes + sizeof(*this) - 1) / sizeof(*this) * sizeof(*this);
  }
  uint32_t seed() const { return static_cast<uint32_t>(identity) | 1; }
  uint32_t Checksum() const {
    return ChecksumOf(seed(), {reinterpret_cast<const char*>(this), sizeof(*this)});
  }
};
static_assert(sizeof(KeyFileFooter) == KeyFile::kLineBytes);

// Which bits of its line a key sets.
std::array<uint32_t, 6> FilterBits(uint64_t hash) {
  constexpr uint32_t kChecksumBits = 32;
  constexpr uint32_t kBits = 8 * KeyFile::kLineBytes - kChecksumBits;
  std::array<uint32_t, 6> bits{};
  for (auto mixed = static_cast<uint32_t>(hash); uint32_t& bit : bits) {
    bit = kChecksumBits + ((mixed >> 16) * kBits >> 16);
    mixed *= 0x9E3779B9;
  }
  return bits;
}

void PutVarint(uint64_t value, std::string& out) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

// Reads a block's keys in turn. Whatever the bytes are, it stays within them.
class BlockCursor {
 public:
  explicit BlockCursor(std::string_view block)
      : rest_(block.substr(std::min(block.size(), kBlockHeaderBytes))) {}

  struct Key {
    size_t shared;
    std::string_view suffix;
    RowKind kind;
    int64_t sequence;
  };

  Key Next() {
    const uint64_t head = TakeVarint();
    const uint64_t length = TakeVarint();
    const uint64_t zigzag = TakeVarint();
    const uint64_t sequence = base_.value_or(0) + (zigzag >> 1 ^ -(zigzag & 1));
    base_ = base_.value_or(sequence);
    const std::string_view suffix = rest_.substr(0, length);
    rest_.remove_prefix(suffix.size());
    return {head / 4, suffix, static_cast<RowKind>(head % 4), static_cast<int64_t>(sequence)};
  }

 private:
  uint64_t TakeVarint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<uint8_t>(rest_.front());
      rest_.remove_prefix(1);
      value |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) break;
    }
    return value;
  }

  std::string_view rest_;
  std::optional<uint64_t> base_;
};

class KeyFileWriter {
 public:
  KeyFileWriter(const ScratchFile& file, uint64_t identity, int64_t rows)
      : file_(file),
        footer_{.identity = identity, .rows = static_cast<uint64_t>(rows)},
        filter_(footer_.filter_lines() * KeyFile::kLineBytes, '\0') {}

  int64_t size() const { return static_cast<int64_t>(written_ + pending_.size()); }

  Status Add(const arrow::RecordBatch& versions) {
    const auto keys =
        EncodedKeys::Of(std::span(versions.columns()).first(versions.num_columns() - 2));
    const std::span<const int64_t> sequences = SequencesOf(versions);
    const std::span<const RowKind> kinds = KindsOf(versions);
    for (size_t row = 0; row < keys.size(); ++row) {
      const uint64_t hash = HashKeyAt(keys, row);
      char* line = &filter_[KeyFile::HomeOf(hash, footer_.filter_lines()) * KeyFile::kLineBytes];
      for (const uint32_t bit : FilterBits(hash)) {
        reinterpret_cast<uint8_t*>(line)[bit / 8] |= 1U << bit % 8;
      }
      AddKey(keys.Copy(row), sequences[row], kinds[row]);
    }
    return Flush();
  }

  Status Finish() {
    if (added_ != footer_.rows) return Corrupt("it has {} of {} keys", added_, footer_.rows);
    EndBlock();
    footer_.fences_at = size();
    pending_ += fences_;
    pending_.append(footer_.filter_at() - size(), '\0');
    for (uint64_t line = 0; line < footer_.filter_lines(); ++line) {
      char* bytes = &filter_[line * KeyFile::kLineBytes];
      const uint32_t seed = KeyFile::LineSeed(footer_.seed(), line);
      StoreLittle(bytes, ChecksumOf(seed, {bytes, KeyFile::kLineBytes}));
    }
    pending_ += filter_;
    footer_.checksum = footer_.Checksum();
    AppendLittle(footer_, pending_);
    return Flush();
  }

 private:
  void AddKey(std::string key, int64_t sequence, RowKind kind) {
    const bool first = added_++ % kKeysPerBlock == 0;
    if (first) {
      EndBlock();
      block_.resize(kBlockHeaderBytes);
      previous_.clear();
      base_ = 0;
      AppendLittle(PrefixOf(key), fences_);
      AppendLittle(size(), fences_);
    }
    const size_t shared = std::ranges::mismatch(key, previous_).in1 - key.begin();
    const uint64_t step = static_cast<uint64_t>(sequence) - base_;
    PutVarint(4 * shared + static_cast<uint8_t>(kind), block_);
    PutVarint(key.size() - shared, block_);
    PutVarint(step << 1 ^ -(step >> 63), block_);
    block_.append(key, shared);
    if (first) base_ = sequence;
    previous_ = std::move(key);
  }

  void EndBlock() {
    if (block_.empty()) return;
    block_.resize(RowFormat::Padded(block_.size()));
    StoreLittle(&block_[4], static_cast<uint32_t>(block_.size()));
    const uint32_t seed = KeyFile::LineSeed(~footer_.seed(), fences_.size() / kFenceBytes - 1);
    StoreLittle(block_.data(), ChecksumOf(seed, block_));
    pending_ += block_;
    block_.clear();
  }

  Status Flush() {
    ARROW_RETURN_NOT_OK(file_.WriteAt(written_, pending_));
    written_ += pending_.size();
    pending_.clear();
    return Status::OK();
  }

  const ScratchFile& file_;
  KeyFileFooter footer_;
  std::string filter_;
  std::string fences_;
  std::string pending_;  // Whole blocks.
  std::string block_;
  std::string previous_;
  uint64_t base_ = 0;
  uint64_t added_ = 0;
  size_t written_ = 0;
};

}  // namespace

Result<int64_t> KeyFile::Write(const ScratchFile& file, uint64_t identity, int64_t rows,
                               BatchStream versions, const Limits& limits) {
  KeyFileWriter writer(file, identity, rows);
  while (true) {
    ARROW_ASSIGN_OR_RAISE(const BatchPtr batch, versions());
    if (batch == nullptr) break;
    if (limits.cancelled != nullptr && *limits.cancelled) return Cancelled("the lookup is closed");
    ARROW_RETURN_NOT_OK(writer.Add(*batch));
    if (writer.size() > limits.file_bytes) return writer.size();
  }
  ARROW_RETURN_NOT_OK(writer.Finish());
  return writer.size();
}

Result<std::unique_ptr<CacheContent>> KeyFile::Open(const ScratchFile& file, uint64_t identity,
                                                    const MemoryBudget& memory) {
  std::unique_ptr<KeyFile> opened(new KeyFile);
  ARROW_RETURN_NOT_OK(opened->Load(file, memory));
  const auto footer = LoadLittle<KeyFileFooter>(opened->footer());
  if (footer.magic != kKeyFileMagic || footer.identity != identity ||
      footer.checksum != footer.Checksum() || footer.rows > opened->bytes() ||
      footer.fences_at > opened->bytes() ||
      footer.filter_at() + (footer.filter_lines() + 1) * kLineBytes != opened->bytes()) {
    return Corrupt("the key file {} is damaged", file.path());
  }
  opened->fences_ = opened->data() + footer.fences_at;
  opened->filter_ = opened->data() + footer.filter_at();
  opened->rows_ = footer.rows;
  opened->blocks_ = footer.blocks();
  opened->filter_lines_ = footer.filter_lines();
  opened->seed_ = footer.seed();
  return opened;
}

bool KeyFile::RulesOut(const SoughtKey& key) const {
  if (key.is_prefix) return false;
  const char* line = FilterLine(key.hash);
  unsigned all_set = 1;
  for (const uint32_t bit : FilterBits(key.hash)) {
    all_set &= static_cast<uint8_t>(line[bit / 8]) >> bit % 8;
  }
  const uint32_t seed = LineSeed(seed_, HomeOf(key.hash, filter_lines_));
  return all_set == 0 && ChecksumOf(seed, {line, kLineBytes}) == LoadLittle<uint32_t>(line);
}

// Empty if the fence or the size leads out of the blocks.
std::string_view KeyFile::UncheckedBlock(size_t block) const {
  const auto offset = LoadLittle<uint64_t>(fences_ + block * kFenceBytes + 8);
  const auto end = static_cast<uint64_t>(fences_ - data());
  if (offset >= end || end - offset < kBlockHeaderBytes) return {};
  const auto size = LoadLittle<uint32_t>(data() + offset + 4);
  return {data() + offset, size <= end - offset && size % 8 == 0 ? size : 0};
}

// The last block that starts at or before `key`, or else the first.
size_t KeyFile::FirstBlockFor(std::string_view key) const {
  const uint64_t word = PrefixOf(key);
  const auto later = std::views::iota(size_t{1}, std::max<size_t>(blocks_, 1));
  return std::ranges::partition_point(
             later,
             [&](size_t block) {
               const auto fence = LoadLittle<uint64_t>(fences_ + block * kFenceBytes);
               if (fence != word) return fence < word;
               return BlockCursor(UncheckedBlock(block)).Next().suffix <= key;
             }) -
         later.begin();
}

std::string_view KeyFile::GuessBlock(const SoughtKey& key) const {
  if (blocks_ == 0) return {};
  const auto offset = LoadLittle<uint64_t>(fences_ + FirstBlockFor(key.bytes) * kFenceBytes + 8);
  return std::string_view(data(), fences_)
      .substr(std::min<size_t>(offset, fences_ - data()), (fences_ - data()) / blocks_);
}

Result<bool> KeyFile::Find(const SoughtKey& key, Versions& found, ProbeMemory& memory) const {
  const size_t first = FirstBlockFor(key.bytes);
  std::string current;
  for (size_t block = first; block < blocks_; ++block) {
    const std::string_view bytes = UncheckedBlock(block);
    if (bytes.empty() ||
        ChecksumOf(LineSeed(~seed_, block), bytes) != LoadLittle<uint32_t>(bytes.data())) {
      return false;
    }
    BlockCursor cursor(bytes);
    const uint64_t begin = block * kKeysPerBlock;
    for (uint64_t row = begin; row < std::min(begin + kKeysPerBlock, rows_); ++row) {
      const BlockCursor::Key next = cursor.Next();
      if (next.shared > current.size()) return false;
      current.replace(next.shared, std::string::npos, next.suffix);
      const int order = current.compare(key.bytes);
      if (order < 0) continue;
      if (order > 0 && row == begin && block == first && first > 0) return false;
      if (!key.Matches(current)) return true;
      ARROW_RETURN_NOT_OK(memory.Add(ProbeMemory::kBytesPerMatch + std::ssize(current)));
      found.positions.push_back(static_cast<int64_t>(row));
      found.sequences.push_back(next.sequence);
      found.kinds.push_back(next.kind);
      found.keys.push_back(current);
      if (!key.is_prefix) return true;
    }
  }
  return true;
}

}  // namespace tarn

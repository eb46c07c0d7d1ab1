// The time goes to two dependent cache misses. The fewer instructions surround them, the sooner the
// processor can start on the next call's.
#include "lookup/single_probe.h"

#include <algorithm>
#include <array>

#include "format/binary_row.h"
#include "lookup/file_probe.h"
#include "util/text.h"

namespace tarn {
namespace {

using Outcome = Lookup::Outcome;

// A caller's key, checked and copied, since it may view the row that is about to be overwritten.
class PlainKey {  // NOLINT(cppcoreguidelines-pro-type-member-init): filled as far as it is used.
 public:
  // False if it is not a plain key after all.
  [[gnu::always_inline]] bool Read(const LookupPlan& plan, std::span<const Cell> cells) {
    const std::vector<int>& widths = plan.plain_key_widths;
    if (cells.size() != widths.size() || cells.empty() || cells.size() > kMostParts) return false;
    for (size_t part = 0; part < cells.size(); ++part) {
      const auto* integer = std::get_if<int64_t>(&cells[part]);
      if (integer != nullptr && widths[part] > 0) {
        parts_[part].integer = *integer;
      } else if (!ReadText(plan, part, cells[part])) {
        return false;
      }
      if (widths[part] == 0) continue;
      const int unused = 64 - 8 * widths[part];
      if (parts_[part].integer << unused >> unused != parts_[part].integer) return false;
    }
    return true;
  }

  // As EncodedKeys would.
  [[gnu::always_inline]] ProbeKey Encode(const LookupPlan& plan) {
    if (!plan.format.short_key()) return EncodeLong(plan);
    uint64_t prefix = 0;
    int used = 0;
    for (const int part : plan.sort_key.positions) {
      prefix |= LeftAligned(plan, part) >> used;
      used += 8 * plan.plain_key_widths[part];
    }
    return {prefix};
  }

  [[gnu::noinline]] const Partition* PartitionIn(const Version& version) const {
    const LookupPlan& plan = version.plan();
    return version.Find(EncodeRow(plan.partition_key.types, ValuesOf(plan, plan.partition_key)));
  }

  [[gnu::noinline]] int32_t BucketAmong(const LookupPlan& plan, size_t buckets) const {
    const int32_t hash = HashRow(plan.bucket_key.types, ValuesOf(plan, plan.bucket_key));
    return BucketOfHash(hash, static_cast<int32_t>(buckets));
  }

  std::string_view text() const { return {text_.data(), text_size_}; }

  // `text_copy` is where text() was copied to.
  void WriteCell(const LookupPlan& plan, int part, const char* text_copy, Cell& cell) const {
    if (plan.plain_key_widths[part] > 0) {
      cell.emplace<int64_t>(parts_[part].integer);
    } else {
      cell.emplace<std::string_view>(text_copy + parts_[part].start, parts_[part].size);
    }
  }

 private:
  static constexpr size_t kMostParts = 8;
  static constexpr size_t kMostText = 1024;

  struct Part {
    int64_t integer;
    uint32_t start;
    uint32_t size;
  };

  std::string_view TextOf(int part) const {
    return {text_.data() + parts_[part].start, parts_[part].size};
  }

  uint64_t LeftAligned(const LookupPlan& plan, int part) const {
    const int unused = 64 - 8 * plan.plain_key_widths[part];
    return static_cast<uint64_t>(parts_[part].integer) << unused ^ uint64_t{1} << 63;
  }

  [[gnu::noinline]] bool ReadText(const LookupPlan& plan, size_t part, const Cell& cell) {
    const auto* text = std::get_if<std::string_view>(&cell);
    if (text == nullptr) return false;
    if (plan.plain_key_widths[part] > 0) {
      if (plan.layout().schema.fields[plan.key[part]].type.id > TypeId::kBigInt) return false;
      const std::optional<int64_t> parsed = ParseInt(*text);
      parts_[part].integer = parsed.value_or(0);
      return parsed.has_value();
    }
    if (text->size() > kMostText - text_size_) return false;
    parts_[part].start = text_size_;
    parts_[part].size = text->copy(text_.data() + text_size_, text->size());
    text_size_ += parts_[part].size;
    return true;
  }

  [[gnu::noinline]] ProbeKey EncodeLong(const LookupPlan& plan) {
    char* end = encoded_.data();
    StoreLittle(end, uint64_t{0});
    for (const int& part : plan.sort_key.positions) {
      if (const int width = plan.plain_key_widths[part]; width > 0) {
        StoreLittle(end, __builtin_bswap64(LeftAligned(plan, part)));
        end += width;
      } else if (&part == &plan.sort_key.positions.back()) {
        end = std::ranges::copy(TextOf(part), end).out;
      } else {
        for (const char byte : TextOf(part)) {
          *end++ = byte;
          if (byte == 0) *end++ = static_cast<char>(0xFF);
        }
        end = std::fill_n(end, 2, 0);
      }
    }
    return {__builtin_bswap64(LoadLittle<uint64_t>(encoded_.data())), {encoded_.data(), end}};
  }

  std::span<const Value> ValuesOf(const LookupPlan& plan, const LookupPlan::KeyParts& parts) const {
    thread_local std::array<Value, kMostParts> values;  // So that strings keep their memory.
    for (size_t index = 0; const int part : parts.positions) {
      Value& value = values[index++];
      if (plan.plain_key_widths[part] > 0) {
        value = parts_[part].integer;
      } else if (auto* text = std::get_if<std::string>(&value)) {
        text->assign(TextOf(part));
      } else {
        value = std::string(TextOf(part));
      }
    }
    return {values.data(), parts.positions.size()};
  }

  std::array<Part, kMostParts> parts_;
  uint32_t text_size_ = 0;
  std::array<char, kMostText> text_;
  std::array<char, 2 * kMostText + 8 * kMostParts> encoded_;
};

[[gnu::noinline]] void Prepare(const LookupPlan::Projection& output, size_t bytes, LookupRow& row) {
  row.schema = output.schema;
  row.cells.resize(output.sources.size());
  if (row.bytes.size() < bytes) row.bytes.resize(2 * bytes);
}

[[gnu::always_inline]] inline void Deliver(const LookupPlan& plan,
                                           const LookupPlan::Projection& output,
                                           const PlainKey& key, const char* packed,
                                           LookupRow& row) {
  const auto& sources = output.sources;
  const size_t size = RowFormat::SizeOf(packed);
  const size_t bytes = size + key.text().size() + kRowSlack;
  if (row.schema != output.schema || row.cells.size() != sources.size() || row.bytes.size() < bytes)
      [[unlikely]] {
    Prepare(output, bytes, row);
  }
  char* copy = row.bytes.data();
  for (size_t at = 0; at < size; at += kRowSlack) std::memcpy(copy + at, packed + at, kRowSlack);
  if (!key.text().empty()) std::ranges::copy(key.text(), copy + size);
  Cell* cell = row.cells.data();
  for (const LookupPlan::Source& source : sources) {
    if (source.slot != nullptr) {
      plan.format.WriteCell(*source.slot, packed, copy, *cell++);
    } else {
      key.WriteCell(plan, source.key_part, copy + size, *cell++);
    }
  }
}

// As LookupFile::Find(), where `damaged` stands for not knowing.
[[gnu::noinline]] LookupFile::Answer FindElsewhere(const LookupPlan& plan, const ServedFile& file,
                                                   const ProbeKey& key, uint64_t hash,
                                                   bool may_wait) {
  const uint64_t big_endian = __builtin_bswap64(key.prefix);
  const std::string_view short_bytes(reinterpret_cast<const char*>(&big_endian),
                                     plan.format.short_key_bytes());
  const std::optional<RowSpan> rows = ProbeWithoutLookupFile(
      plan, file, {plan.format.short_key() ? short_bytes : key.bytes, hash}, may_wait);
  return {.row = rows && !rows->empty() ? rows->data() : nullptr, .damaged = !rows};
}

template <typename Kernel>
[[gnu::always_inline]] inline Outcome ProbeWith(const Version& version,
                                                const LookupPlan::Projection& output,
                                                std::span<const Cell> cells, LookupRow& row,
                                                bool may_wait, uint32_t most_bytes) {
  const LookupPlan& plan = version.plan();
  const RowFormat& format = plan.format;
  PlainKey plain;
  if (!plain.Read(plan, cells)) return Outcome::kPending;
  const Partition* partition = version.unpartitioned();
  if (partition == nullptr) partition = plain.PartitionIn(version);
  if (partition == nullptr) return Outcome::kPending;
  const size_t buckets = partition->probe_sets.size();
  const ProbeSet& probe_set =
      *partition->probe_sets[buckets == 1 ? 0 : plain.BucketAmong(plan, buckets)];
  const ProbeKey key = plain.Encode(plan);
  const uint64_t hash = format.short_key() ? HashShortKey(key.prefix) : HashLongKey(key.bytes);

  const char* newest = nullptr;
  for (const ProbeRun* run = probe_set.FirstRunFor(hash); run != nullptr;) {
    const char* found = nullptr;
    if (const ServedFile* file = run->FileFor(key, format.short_key())) {
      const LookupFile* mapped = file->cached->Use(may_wait);
      const LookupFile::Answer answer = mapped != nullptr
                                            ? mapped->Find<Kernel>(format, key, hash)
                                            : FindElsewhere(plan, *file, key, hash, may_wait);
      if (answer.damaged) return Outcome::kPending;
      if (answer.row != nullptr && !file->Hides(format, answer.row)) found = answer.row;
    }
    if (found == nullptr) {
      run = run->AfterMiss(newest != nullptr);
      continue;
    }
    if (run->unhinted_in != nullptr) [[unlikely]] {
      run->unhinted_in->hints->Learn(hash, run->files.front().bucket->bucket);
    }
    if (newest != nullptr && plan.folds) return Outcome::kPending;
    if (newest == nullptr || format.Outranks(found, newest)) newest = found;
    run = run->AfterHit(RowFormat::SequenceOf(newest));
  }
  row.snapshot = version.snapshot_id();
  if (newest == nullptr || format.IsRetraction(newest)) return Outcome::kAbsent;
  if (RowFormat::SizeOf(newest) > most_bytes) [[unlikely]]
    return Outcome::kPending;
  Deliver(plan, output, plain, newest, row);
  return Outcome::kFound;
}

}  // namespace

std::optional<int32_t> BucketOfPlainKey(const LookupPlan& plan, std::span<const Cell> key,
                                        int32_t buckets) {
  PlainKey plain;
  return plain.Read(plan, key) ? std::optional(plain.BucketAmong(plan, buckets)) : std::nullopt;
}

Outcome ProbeSingle(const Version& version, const LookupPlan::Projection& output,
                    std::span<const Cell> key, LookupRow& row, bool may_wait, uint32_t most_bytes) {
  return WithKernel([&]<typename Kernel>(Kernel) {
    return ProbeWith<Kernel>(version, output, key, row, may_wait, most_bytes);
  });
}

}  // namespace tarn

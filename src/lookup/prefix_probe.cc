#include "lookup/prefix_probe.h"

#include <absl/container/flat_hash_map.h>
#include <arrow/array/array_primitive.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <array>
#include <optional>

#include "format/binary_row.h"
#include "lookup/epoch.h"
#include "lookup/found_rows.h"
#include "table/merge/key_decoding.h"
#include "table/write/routing.h"

namespace tarn {
namespace {

class PrefixProbe {
 public:
  // `keys` holds the table's columns `key`. With `follows_hints`, a key that has a hint is sought
  // in that partition alone.
  PrefixProbe(const ProbeContext& context, const Columns& key, const arrow::ArrayVector& keys,
              const LookupPlan::Projection& output, bool follows_hints = false)
      : context_(context),
        plan_(context.version.plan()),
        layout_(plan_.layout()),
        format_(plan_.format),
        key_(key),
        output_(output),
        keys_(keys),
        size_(static_cast<uint32_t>(keys.front()->length())),
        follows_hints_(follows_hints) {}

  Result<LookupResult> Run() {
    const auto in_key = [&](int column) { return IsGiven({&column, 1}); };
    const std::span leading(layout_.sort_key.begin(),
                            std::ranges::find_if_not(layout_.sort_key, in_key));
    ARROW_ASSIGN_OR_RAISE(SoughtKeys sought, SoughtKeys::Of(format_, Given(leading), size_));
    FileProbe probe(context_, std::move(sought));
    ARROW_RETURN_NOT_OK(FindPartitions());
    for (uint32_t first = 0, end = 0; first < size_; first = end) {
      end = AskFiles(probe.keys(), first);
      probe.AnswerAtOnce(questions_);
      if (context_.may_wait()) ARROW_RETURN_NOT_OK(probe.AnswerTheRest(questions_));
      ARROW_RETURN_NOT_OK(GroupVersions(first, end));
    }
    ARROW_ASSIGN_OR_RAISE(const arrow::ArrayVector primary_keys, PrimaryKeys());
    ARROW_ASSIGN_OR_RAISE(LookupResult result, Merge(primary_keys));
    ARROW_RETURN_NOT_OK(key_ == plan_.primary_key ? KeepOneMatch(probe.keys(), primary_keys, result)
                                                  : KeepMatches(primary_keys, result));
    result.pending = std::move(pending_);
    result.snapshot = context_.version.snapshot_id();
    return result;
  }

  // After Run(): the keys that were not where their hints said, rising.
  const std::vector<uint32_t>& misled() const { return misled_; }

 private:
  // Where a question's file is.
  struct Place {
    const ProbeRun* run;
    uint32_t partition;
  };

  struct StoredRow {
    const char* row;
    const ProbeRun* run;
  };

  // One primary key that starts with a prefix; or, without versions, the lack of any.
  struct Candidate {
    uint32_t partition;
    uint32_t end;  // Of its versions.
  };

  bool IsGiven(std::span<const int> columns) const {
    return std::ranges::all_of(columns, [&](int it) { return std::ranges::count(key_, it) > 0; });
  }

  arrow::ArrayVector Given(std::span<const int> columns) const {
    return LookupPlan::KeyParts{PositionsIn(key_, columns)}.Of(keys_);
  }

  Status FindPartitions() {
    if (plan_.all_partitions && !IsGiven(layout_.partition_key)) {
      index_ = &context_.version.partition_index();
      names_ = index_->names();
      partitions_ = index_->partitions();
      return Status::OK();
    }
    routes_ = PartitionsOf(layout_, Given(layout_.partition_key));
    ARROW_ASSIGN_OR_RAISE(routed_, context_.version.FindAll(
                                       routes_.distinct, context_.may_wait() ? &loaded_ : nullptr));
    names_ = routes_.distinct;
    partitions_ = routed_;
    return Status::OK();
  }

  // Makes the questions for some keys from `first` on, and returns where those end. A key may have
  // one for every file of the table, so they are not made all at once.
  uint32_t AskFiles(const SoughtKeys& sought, uint32_t first) {
    constexpr size_t kEnoughQuestions = 1 << 16;
    questions_.clear();
    places_.clear();
    if (first == 0 && IsGiven(layout_.bucket_key)) {
      bucket_hashes_.resize(size_);
      HashRows(plan_.bucket_key.types, Given(layout_.bucket_key), bucket_hashes_);
    }
    const auto ask_partition = [&](uint32_t key, uint32_t partition) {
      std::span<const ProbeSetPtr> sets = partitions_[partition]->probe_sets;
      if (!bucket_hashes_.empty()) {
        sets =
            sets.subspan(BucketOfHash(bucket_hashes_[key], static_cast<int32_t>(sets.size())), 1);
      }
      for (const ProbeSetPtr& set : sets) {
        for (const ProbeRun& run : (context_.use_stand_ins ? *set : set->Actual()).runs) {
          for (const ServedFile& file : run.FilesFor(sought[key])) {
            questions_.push_back({key, &file});
            places_.push_back({&run, partition});
          }
        }
      }
    };
    unloaded_.resize(size_);
    std::vector<uint32_t> covering;
    uint32_t key = first;
    for (; key < size_ && questions_.size() < kEnoughQuestions; ++key) {
      if (std::ranges::any_of(keys_, [key](const ArrayPtr& it) { return it->IsNull(key); }))
        continue;
      const uint32_t own = routes_.of_row.empty() ? 0 : routes_.of_row[key];
      if (const auto hint = follows_hints_ ? FindHint(sought, key) : std::nullopt) {
        misled_.push_back(key);  // Until it is found.
        ask_partition(key, *hint);
      } else if (index_ != nullptr) {
        index_->FindCovering(sought[key], covering);
        for (const uint32_t place : covering) ask_partition(key, place);
      } else if (partitions_[own] != nullptr) {
        ask_partition(key, own);
      } else {
        unloaded_[key] = true;
      }
    }
    return key;
  }

  std::optional<uint32_t> FindHint(const SoughtKeys& sought, uint32_t key) const {
    constexpr uint32_t kKeysAhead = 8;
    if (index_ == nullptr || index_->hints() == nullptr) return std::nullopt;
    if (key + kKeysAhead < size_) index_->hints()->Prefetch(sought[key + kKeysAhead].hash);
    return index_->FindHint(sought[key].hash);
  }

  int Compare(const char* left, const char* right) const {
    if (!format_.short_key()) return format_.LongKeyOf(left).compare(format_.LongKeyOf(right));
    const auto order = RowFormat::ShortKeyOf(left) <=> RowFormat::ShortKeyOf(right);
    return order < 0 ? -1 : order == 0 ? 0 : 1;
  }

  // A key that has moved may have a delete in one bucket of a partition, and its row in another.
  bool HoldSameRows(const Place& one, const Place& other) const {
    const auto bucket_of = [](const Place& it) { return it.run->files.front().bucket->bucket; };
    return one.partition == other.partition &&
           (!layout_.cross_partition || bucket_of(one) == bucket_of(other));
  }

  // From questions [first, end), which are for one key and hold the same rows.
  Status AddCandidates(size_t first, size_t end) {
    constexpr int64_t kCountedAtOnce = 256;
    const size_t start = versions_.size();
    int files = 0;
    for (size_t index = first; index < end; ++index) {
      RowSpan rows = questions_[index].answer.value_or(RowSpan());
      files += rows.empty() ? 0 : 1;
      while (!rows.empty()) {
        const char* row = TakeRow(rows);
        if (questions_[index].file->Hides(format_, row)) continue;
        versions_.push_back({row, places_[index].run});
        if (versions_.size() % kCountedAtOnce != 0) continue;
        ARROW_RETURN_NOT_OK(context_.memory.Add(kCountedAtOnce * ProbeMemory::kBytesPerMatch));
      }
    }
    const auto added = std::span(versions_).subspan(start);
    if (files > 1) {
      std::ranges::stable_sort(
          added, [&](auto left, auto right) { return Compare(left, right) < 0; }, &StoredRow::row);
    }
    for (size_t next = 1; next <= added.size(); ++next) {
      if (files > 1 && next < added.size() && Compare(added[next - 1].row, added[next].row) == 0) {
        continue;
      }
      candidates_.push_back({places_[first].partition, static_cast<uint32_t>(start + next)});
    }
    return Status::OK();
  }

  Status GroupVersions(uint32_t first_key, uint32_t end_key) {
    constexpr size_t kMostVersions = size_t{1} << 27;
    size_t likely_rows = size_;
    for (const FileProbe::Question& question : questions_) {
      const RowSpan rows = question.answer.value_or(RowSpan());
      if (!rows.empty()) likely_rows += rows.size() / RowFormat::SizeOf(rows.data());
    }
    likely_rows = std::min(likely_rows, kMostVersions / 64);
    versions_.reserve(likely_rows);
    candidates_.reserve(likely_rows);
    key_of_candidate_.reserve(likely_rows);
    size_t end = 0;
    for (uint32_t key = first_key; key < end_key; ++key) {
      size_t first = end;
      bool known = !unloaded_[key];
      for (; end < questions_.size() && questions_[end].key == key; ++end) {
        known &= questions_[end].answer.has_value();
      }
      if (!known) pending_.push_back(key);
      const size_t earlier = candidates_.size();
      for (size_t next = first + 1; known && next <= end; ++next) {
        if (next < end && HoldSameRows(places_[next], places_[first])) continue;
        ARROW_RETURN_NOT_OK(AddCandidates(std::exchange(first, next), next));
      }
      if (versions_.size() > kMostVersions) {
        return Invalid("the keys match more than {} rows; ask for fewer at once", kMostVersions);
      }
      if (candidates_.size() == earlier) {
        candidates_.push_back({RowRef::kNowhere, static_cast<uint32_t>(versions_.size())});
        ++keys_without_rows_;
      }
      key_of_candidate_.resize(candidates_.size(), key);
    }
    return Status::OK();
  }

  Result<arrow::ArrayVector> PrimaryKeys() const {
    std::vector<uint64_t> buffers(candidates_.size());
    std::vector<std::string_view> encoded(candidates_.size());
    int64_t bytes = 0;
    for (size_t index = 0; const auto [partition, end] : candidates_) {
      if (partition != RowRef::kNowhere) {
        encoded[index] = format_.KeyOf(versions_[end - 1].row, buffers[index]);
        bytes += std::ssize(encoded[index]) + std::ssize(names_[partition]);
      }
      ++index;
    }
    ARROW_RETURN_NOT_OK(context_.memory.Add(bytes));
    ARROW_ASSIGN_OR_RAISE(arrow::ArrayVector columns,
                          DecodeKeys(*layout_.SchemaOf(layout_.sort_key), std::move(encoded)));
    const std::vector<Type>& types = plan_.partition_key.types;
    if (layout_.sort_key.size() < plan_.primary_key.size()) {
      std::vector<std::vector<Value>> values(types.size());
      absl::flat_hash_map<uint32_t, RowRef> decoded = {{RowRef::kNowhere, RowRef()}};
      std::vector<RowRef> rows;
      rows.reserve(candidates_.size());
      for (const auto [partition, end] : candidates_) {
        const RowRef next{0, static_cast<uint32_t>(values.front().size())};
        const auto [known, is_new] = decoded.try_emplace(partition, next);
        rows.push_back(known->second);
        if (!is_new) continue;
        ARROW_ASSIGN_OR_RAISE(Row row, DecodeRow(types, names_[partition]));
        for (size_t part = 0; part < types.size(); ++part)
          values[part].push_back(std::move(row[part]));
      }
      for (size_t part = 0; part < types.size(); ++part) {
        Type type = types[part];
        type.nullable = true;
        ARROW_ASSIGN_OR_RAISE(const ArrayPtr distinct, ToArray(type, values[part]));
        ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), Gather({&distinct, 1}, rows));
      }
    }
    const Columns order = Union(layout_.sort_key, layout_.partition_key);
    return LookupPlan::KeyParts{PositionsIn(order, plan_.primary_key)}.Of(columns);
  }

  // A row for each candidate, as a probe for its whole key would give it.
  Result<LookupResult> Merge(const arrow::ArrayVector& primary_keys) const {
    constexpr uint32_t kUnpackedAtOnce = 128;
    FoundRows found(plan_, primary_keys, context_.memory);
    ARROW_RETURN_NOT_OK(found.StartOutput(output_));
    const auto bucket_of = [](const StoredRow& it) { return it.run->files.front().bucket->bucket; };
    for (uint32_t index = 0, first = 0; index < candidates_.size();
         first = candidates_[index++].end) {
      if (index % kUnpackedAtOnce == 0) ARROW_RETURN_NOT_OK(found.UnpackEarly(index));
      for (uint32_t next = first; next < candidates_[index].end; ++next) {
        const auto [row, run] = versions_[next];
        if (next > first && bucket_of(versions_[next]) != bucket_of(versions_[first])) break;
        if (run->AfterHit(found.Add(index, row, run->level)) == nullptr) break;
      }
    }
    return found.Finish({});
  }

  // Drops the candidates that proved deleted or filtered out, but for one of a key that has no
  // other.
  Status KeepMatches(const arrow::ArrayVector& primary_keys, LookupResult& result) {
    if (result.found->false_count() == keys_without_rows_ && index_ == nullptr) {
      result.key_of_row = std::move(key_of_candidate_);
      return Status::OK();
    }
    const EncodedKeys order = index_ != nullptr ? EncodedKeys::Of(primary_keys) : EncodedKeys();
    std::vector<RowRef> rows;
    for (uint32_t key = 0, next = 0; key < size_; ++key) {
      const size_t first = rows.size();
      for (; next < candidates_.size() && key_of_candidate_[next] == key; ++next) {
        if (result.found->Value(next)) rows.push_back({0, next});
      }
      if (index_ != nullptr) {
        std::ranges::sort(std::span(rows).subspan(first), [&](RowRef left, RowRef right) {
          return order.Compare(left.row, order, right.row) < 0;
        });
      }
      if (rows.size() == first) rows.emplace_back();
      result.key_of_row.resize(rows.size(), key);
    }
    return TakeMatches(std::array{result.rows}, rows, output_.schema, result);
  }

  // For whole keys. Should another engine have left a key in two partitions, the choice among those
  // that were asked is stable.
  Status KeepOneMatch(const SoughtKeys& sought, const arrow::ArrayVector& primary_keys,
                      LookupResult& result) {
    const EncodedKeys stored = EncodedKeys::Of(primary_keys);
    const EncodedKeys given = EncodedKeys::Of(keys_);
    const auto place_of = [&](uint32_t it) -> const std::string& {
      return names_[candidates_[it].partition];
    };
    std::vector<RowRef> rows(size_);
    for (uint32_t next = 0; next < candidates_.size(); ++next) {
      const uint32_t key = key_of_candidate_[next];
      if (!result.found->Value(next) || stored.Compare(next, given, key) != 0) continue;
      if (rows[key].is_null() || place_of(next) > place_of(rows[key].row)) rows[key] = {0, next};
    }
    if (index_ != nullptr && index_->hints() != nullptr) {
      for (uint32_t key = 0; key < size_; ++key) {
        if (rows[key].is_null() || std::ranges::binary_search(misled_, key)) continue;
        index_->LearnHint(sought[key].hash, candidates_[rows[key].row].partition);
      }
      std::erase_if(misled_, [&](uint32_t key) {
        return !rows[key].is_null() || std::ranges::binary_search(pending_, key);
      });
    }
    return TakeMatches(std::array{result.rows}, rows, output_.schema, result);
  }

  const ReadPin pin_;
  const ProbeContext& context_;
  const LookupPlan& plan_;
  const Layout& layout_;
  const RowFormat& format_;
  const Columns& key_;
  const LookupPlan::Projection& output_;
  const arrow::ArrayVector& keys_;
  const uint32_t size_;
  const bool follows_hints_;

  // Keys find their partitions in the index, or else by their routes.
  const PartitionIndex* index_ = nullptr;
  RowPartitions routes_;
  std::vector<const Partition*> routed_;
  std::vector<PartitionPtr> loaded_;
  std::span<const std::string> names_;
  std::span<const Partition* const> partitions_;  // For each name; null if it is not loaded.
  std::vector<int32_t> bucket_hashes_;            // For each key, if keys tell their buckets.
  std::vector<bool> unloaded_;                    // For each key.

  std::vector<FileProbe::Question> questions_;  // By key, partition and run.
  std::vector<Place> places_;                   // For each question.
  std::vector<StoredRow> versions_;             // By candidate, newest file first.
  std::vector<Candidate> candidates_;           // By key; at least one for each.
  std::vector<uint32_t> key_of_candidate_;
  int64_t keys_without_rows_ = 0;
  std::vector<uint32_t> pending_;
  std::vector<uint32_t> misled_;
};

}  // namespace

Result<LookupResult> ProbePrefixes(const ProbeContext& context, const arrow::ArrayVector& keys) {
  const LookupPlan& plan = context.version.plan();
  return PrefixProbe(context, plan.key, keys, plan.output).Run();
}

Result<LookupResult> ProbeEveryPartition(const ProbeContext& context,
                                         const arrow::ArrayVector& keys,
                                         const LookupPlan::Projection& output) {
  const Columns& key = context.version.plan().primary_key;
  PrefixProbe hinted(context, key, keys, output, /*follows_hints=*/true);
  ARROW_ASSIGN_OR_RAISE(LookupResult result, hinted.Run());
  const std::vector<uint32_t>& misled = hinted.misled();
  if (misled.empty()) return result;

  std::vector<RowRef> rows;
  rows.reserve(keys.front()->length());
  for (const uint32_t row : misled) rows.push_back({0, row});
  arrow::ArrayVector again = keys;
  for (ArrayPtr& column : again) {
    ARROW_ASSIGN_OR_RAISE(column, Gather({&column, 1}, rows));
  }
  ARROW_ASSIGN_OR_RAISE(const LookupResult rest, PrefixProbe(context, key, again, output).Run());

  rows.assign(keys.front()->length(), RowRef());
  for (uint32_t row = 0; row < rows.size(); ++row) {
    if (result.found->Value(row)) rows[row] = {0, row};
  }
  for (uint32_t row = 0; row < misled.size(); ++row) {
    if (rest.found->Value(row)) rows[misled[row]] = {1, row};
  }
  for (const uint32_t row : rest.pending) result.pending.push_back(misled[row]);
  std::ranges::sort(result.pending);
  ARROW_RETURN_NOT_OK(TakeMatches(std::array{result.rows, rest.rows}, rows, output.schema, result));
  return result;
}

}  // namespace tarn

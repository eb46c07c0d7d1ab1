#include "services/iceberg_entries.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "util/parallel.h"

namespace tarn::iceberg {

EntryMap::EntryMap(Draft& draft, Content content, std::span<const ManifestFile> list)
    : draft_(draft), content_(content) {
  for (const ManifestFile& manifest : list) {
    if (manifest.content != content) continue;
    ranges_.push_back({manifest});
    size_ += manifest.files;
  }
  if (ranges_.empty()) ranges_.push_back({.is_loaded = true});
}

size_t EntryMap::RangeOf(std::string_view key) const {
  const auto first_key = [](const Range& range) -> std::string_view {
    return range.manifest.first_key;
  };
  return std::ranges::upper_bound(ranges_.begin() + 1, ranges_.end(), key, {}, first_key) -
         ranges_.begin() - 1;
}

size_t EntryMap::EndOfPrefix(std::string_view prefix) const {
  size_t end = RangeOf(prefix) + 1;
  while (end < ranges_.size() && ranges_[end].manifest.first_key.starts_with(prefix)) ++end;
  return end;
}

Status EntryMap::LoadRange(Range& range) const {
  if (range.is_loaded) return Status::OK();
  ARROW_ASSIGN_OR_RAISE(const auto entries, draft_.folder().ReadManifest(range.manifest.path));
  for (const Entry& entry : *entries)
    range.entries.emplace_hint(range.entries.end(), entry.key, entry);
  range.is_loaded = true;
  return Status::OK();
}

Status EntryMap::Load(std::span<const std::string> prefixes) {
  std::set<size_t> wanted;
  for (const std::string& prefix : prefixes) {
    for (size_t i = RangeOf(prefix), end = EndOfPrefix(prefix); i < end; ++i) wanted.insert(i);
  }
  const std::vector<size_t> places(wanted.begin(), wanted.end());
  return ParallelFor(*draft_.folder().store().requests(), places.size(),
                     [&](size_t i) { return LoadRange(ranges_[places[i]]); });
}

std::vector<const Entry*> EntryMap::StartingWith(const std::string& prefix) const {
  std::vector<const Entry*> found;
  for (size_t i = RangeOf(prefix), end = EndOfPrefix(prefix); i < end; ++i) {
    const Range& range = ranges_[i];
    TARN_CHECK(range.is_loaded);
    for (auto next = range.entries.lower_bound(prefix);
         next != range.entries.end() && next->first.starts_with(prefix); ++next) {
      found.push_back(&next->second);
    }
  }
  return found;
}

const Entry* EntryMap::Find(const std::string& key) const {
  const Range& range = ranges_[RangeOf(key)];
  TARN_CHECK(range.is_loaded);
  const auto found = range.entries.find(key);
  return found != range.entries.end() ? &found->second : nullptr;
}

void EntryMap::Add(Entry entry) {
  Range& range = ranges_[RangeOf(entry.key)];
  TARN_CHECK(range.is_loaded);
  std::string key = entry.key;
  size_ += range.entries.insert_or_assign(std::move(key), std::move(entry)).second ? 1 : 0;
  has_changed_ = range.has_changed = true;
}

void EntryMap::Remove(const std::string& key) {
  Range& range = ranges_[RangeOf(key)];
  TARN_CHECK(range.is_loaded);
  size_ -=
      static_cast<int64_t>(range.entries.erase(std::string(key)));  // `key` may be the entry's.
  has_changed_ = range.has_changed = true;
}

// A range that has shrunk takes a neighbour along, so that the list does not fill with small ones.
Status EntryMap::JoinSmallRanges(int64_t most_entries) {
  int64_t in_run = 0;
  for (size_t i = 0; i + 1 < ranges_.size(); ++i) {
    in_run = ranges_[i].has_changed ? in_run + std::ssize(ranges_[i].entries) : 0;
    if (in_run == 0 || in_run >= most_entries / 4) continue;
    ARROW_RETURN_NOT_OK(LoadRange(ranges_[i + 1]));
    ranges_[i + 1].has_changed = true;
  }
  return Status::OK();
}

Status EntryMap::WriteRun(const ManifestEncoder& encoder, std::vector<Entry> entries,
                          int64_t most_entries, std::vector<ManifestFile>& list) const {
  const int64_t count = std::ssize(entries);
  const int64_t parts = (count + most_entries - 1) / most_entries;
  for (int64_t part = 0; part < parts; ++part) {
    std::vector<Entry> some(std::move_iterator(entries.begin() + (count * part / parts)),
                            std::move_iterator(entries.begin() + (count * (part + 1) / parts)));
    ManifestFile manifest{
        .path = draft_.NewPath(content_ == Content::kData ? "data" : "deletes", ".avro"),
        .content = content_};
    ARROW_ASSIGN_OR_RAISE(const std::string bytes, encoder.EncodeManifest(some, manifest));
    ARROW_RETURN_NOT_OK(draft_.Write(manifest.path, bytes));
    draft_.folder().Remember(manifest.path, std::move(some));
    list.push_back(std::move(manifest));
  }
  return Status::OK();
}

Status EntryMap::Write(const ManifestEncoder& encoder, std::vector<ManifestFile>& list,
                       std::vector<std::string>& retired) {
  constexpr int64_t kLeastLimit = 64;
  const int64_t most_entries =
      std::max(kLeastLimit, static_cast<int64_t>(std::sqrt(static_cast<double>(size_))));
  ARROW_RETURN_NOT_OK(JoinSmallRanges(most_entries));
  std::vector<Entry> run;
  for (Range& range : ranges_) {
    if (range.manifest.path.empty() && !range.has_changed) continue;
    if (range.has_changed) {
      if (!range.manifest.path.empty()) retired.push_back(range.manifest.path);
      for (auto& [key, entry] : range.entries) run.push_back(std::move(entry));
    } else {
      ARROW_RETURN_NOT_OK(WriteRun(encoder, std::exchange(run, {}), most_entries, list));
      list.push_back(std::move(range.manifest));
    }
  }
  return WriteRun(encoder, std::move(run), most_entries, list);
}

}  // namespace tarn::iceberg

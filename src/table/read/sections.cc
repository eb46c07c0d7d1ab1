#include "table/read/sections.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "table/read/file_reader.h"
#include "table/read/stored_column.h"

namespace tarn {
namespace {

using RangedFile = std::pair<KeyRange, FilePtr>;

// The level-0 files that may give a key the same sequence number as another does.
absl::flat_hash_set<const DataFileMeta*> FilesThatMayTie(std::span<const RangedFile> files) {
  std::vector<const RangedFile*> level0;
  for (const RangedFile& file : files) {
    if (file.second->level == 0) level0.push_back(&file);
  }
  std::ranges::sort(level0, {}, [](const RangedFile* file) { return file->second->min_sequence; });
  absl::flat_hash_set<const DataFileMeta*> tying;
  for (auto one = level0.begin(); one != level0.end(); ++one) {
    const auto& [keys, file] = **one;
    for (auto other = one + 1;
         other != level0.end() && (*other)->second->min_sequence <= file->max_sequence; ++other) {
      if (keys.Overlaps((*other)->first)) tying.insert({file.get(), (*other)->second.get()});
    }
  }
  return tying;
}

}  // namespace

std::vector<FilePtr> Section::files() const {
  std::vector<FilePtr> all;
  for (const auto& chain : chains) all.insert(all.end(), chain.begin(), chain.end());
  return all;
}

Result<std::vector<Section>> SectionsOf(const Layout& layout, std::span<const FilePtr> files) {
  std::vector<RangedFile> ranged;
  for (const FilePtr& file : files) {
    ARROW_ASSIGN_OR_RAISE(KeyRange range, KeyRangeOf(layout, *file));
    ranged.emplace_back(std::move(range), file);
  }
  std::ranges::stable_sort(ranged, {}, [](const auto& item) { return std::tie(item.first.min); });

  // Each of these gets a chain of its own, so that the chains' order is theirs.
  const auto tying = FilesThatMayTie(ranged);
  const auto may_share_chain = [&](const FilePtr& one, const FilePtr& other) {
    return one->level == other->level && !tying.contains(one.get()) && !tying.contains(other.get());
  };
  std::vector<Section> sections;
  std::vector<std::string_view> chain_ends;
  for (const auto& [range, file] : ranged) {
    if (sections.empty() || sections.back().keys.max < range.min) {
      sections.push_back({.keys = range});
      chain_ends.clear();
    }
    Section& section = sections.back();
    section.keys.max = std::max(section.keys.max, range.max);
    size_t chain = 0;
    while (chain < chain_ends.size() &&
           (chain_ends[chain] >= range.min || !may_share_chain(section.chains[chain][0], file))) {
      ++chain;
    }
    section.chains.resize(std::max(section.chains.size(), chain + 1));
    chain_ends.resize(section.chains.size());
    section.chains[chain].push_back(file);
    chain_ends[chain] = range.max;
  }
  for (Section& section : sections) {
    std::ranges::stable_sort(section.chains, [](const auto& left, const auto& right) {
      if (left[0]->level != right[0]->level) return left[0]->level > right[0]->level;
      return IsNewerInLevel0(*right[0], *left[0]);
    });
  }
  return sections;
}

Result<BatchStream> FileScan::Read(const FilePtr& file, const Filter& filter) const {
  ARROW_ASSIGN_OR_RAISE(const bool wanted, FileMayMatch(view, *file, filter));
  if (!wanted) return StreamOf({});
  ARROW_ASSIGN_OR_RAISE(const FileReader reader, FileReader::Open(view, bucket, file));
  ARROW_ASSIGN_OR_RAISE(RowRanges ranges,
                        reader.Prune(filter, reader.LiveRows(DeletedIn(deleted, *file))));
  if (!filter.keeps_all() && filter.Columns().size() < columns.size()) {
    ARROW_ASSIGN_OR_RAISE(ranges, reader.Narrow(filter, std::move(ranges), pace));
  }
  if (wants_only_values && !MayRetract(file))
    return reader.ReadValues(columns, std::move(ranges), pace);
  return reader.Read(columns, std::move(ranges), pace);
}

GroupStream ReadSection(const std::shared_ptr<const FileScan>& scan, const Section& section,
                        const Filter& key_filter) {
  constexpr int64_t kRowsWorthAThread = 4096;
  std::vector<SortedInput> inputs;
  for (const std::vector<FilePtr>& chain : section.chains) {
    BatchStream stream = ConcatStreams(chain.size(), [scan, chain, key_filter](size_t i) {
      return scan->Read(chain[i], key_filter);
    });
    if (chain[0]->rows >= kRowsWorthAThread || chain[0]->external_path) {
      stream = ReadAhead(std::move(stream), scan->view.runtime().executor);
    }
    inputs.push_back({std::move(stream), chain[0]->level});
  }
  return MergeRuns(std::move(inputs), PositionsIn(scan->columns, scan->view.layout->sort_key));
}

}  // namespace tarn

#include "table/read/sections.h"

#include <algorithm>

#include "table/read/file_reader.h"
#include "table/read/stored_column.h"

namespace tarn {

std::vector<FilePtr> Section::files() const {
  std::vector<FilePtr> all;
  for (const auto& chain : chains) all.insert(all.end(), chain.begin(), chain.end());
  return all;
}

Result<std::vector<Section>> SectionsOf(const Layout& layout, std::span<const FilePtr> files) {
  std::vector<std::pair<KeyRange, FilePtr>> ranged;
  for (const FilePtr& file : files) {
    ARROW_ASSIGN_OR_RAISE(KeyRange range, KeyRangeOf(layout, *file));
    ranged.emplace_back(std::move(range), file);
  }
  std::ranges::stable_sort(ranged, {}, [](const auto& item) { return std::tie(item.first.min); });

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
           (chain_ends[chain] >= range.min || section.chains[chain][0]->level != file->level)) {
      ++chain;
    }
    section.chains.resize(std::max(section.chains.size(), chain + 1));
    chain_ends.resize(section.chains.size());
    section.chains[chain].push_back(file);
    chain_ends[chain] = range.max;
  }
  for (Section& section : sections) {
    std::ranges::stable_sort(section.chains, {}, [](const std::vector<FilePtr>& chain) {
      return std::pair(-chain[0]->level, chain[0]->max_sequence);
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

#include "table/metadata/manifest_index.h"

#include <absl/functional/function_ref.h>
#include <arrow/buffer.h>
#include <arrow/io/memory.h>
#include <zstd.h>

#include <algorithm>
#include <utility>

#include "format/manifest.h"
#include "format/zstd_context.h"
#include "storage/path.h"
#include "tarn/storage.h"
#include "util/packed.h"
#include "util/parallel.h"

namespace tarn {
namespace {

constexpr RecordFormat kRootFormat{"tarn manifest index", 1};
constexpr int64_t kRootSizeBytes = 4;
constexpr int64_t kUsualRootBytes = 8 << 10;
constexpr int64_t kPageEntries = 16;
constexpr int64_t kChunkEntries = 512;
constexpr size_t kHashBytes = 2;

Status Damaged() { return Corrupt("a damaged {}", kRootFormat.name); }

std::string_view HashOf(std::string_view key) { return key.substr(key.size() - kHashBytes); }

Result<std::string> ReadRange(arrow::io::RandomAccessFile& file, int64_t offset, int64_t size) {
  std::string bytes(size, '\0');
  ARROW_ASSIGN_OR_RAISE(const int64_t read, file.ReadAt(offset, size, bytes.data()));
  if (read != size) return Damaged();
  return bytes;
}

// A row of a chunk's directory.
struct Page {
  std::string_view first_key;
  std::string_view hashes;
  int64_t offset = 0;  // From the first page of the chunk.
  int64_t size = 0;
  int64_t raw_size = 0;
  uint64_t checksum = 0;

  bool MayHold(std::string_view key) const {
    for (size_t at = 0; at < hashes.size(); at += kHashBytes) {
      if (hashes.substr(at, kHashBytes) == HashOf(key)) return true;
    }
    return false;
  }
};

Result<std::vector<Page>> ParseDirectory(std::string_view directory, int64_t pages_size) {
  std::vector<Page> pages;
  pages.reserve(kChunkEntries / kPageEntries);
  int64_t offset = 0;
  for (Unpacker in(directory); in.more(); offset += pages.back().size) {
    const Page& page = pages.emplace_back(
        Page{in.Bytes(), in.Bytes(), offset, in.Int(), in.Int(), static_cast<uint64_t>(in.Int())});
    if (!in.ok() || page.size < 0 || page.size > pages_size - offset) return Damaged();
  }
  return pages;
}

// Calls `visit` with the key, the BinaryRow and the encoded entries of each partition.
Status VisitPage(
    const Page& page, std::string_view stored,
    absl::FunctionRef<Status(std::string_view, std::string_view, std::string_view)> visit) {
  if (Checksum(stored) != page.checksum) return Damaged();
  std::string raw(page.raw_size, '\0');
  if (ZSTD_decompressDCtx(DecompressionContext(), raw.data(), raw.size(), stored.data(),
                          stored.size()) != raw.size()) {
    return Damaged();
  }
  for (Unpacker in(raw); in.more();) {
    const std::string_view key = in.Bytes();
    const std::string_view partition = in.Bytes();
    const std::string_view entries = in.Bytes();
    if (!in.ok()) return Damaged();
    ARROW_RETURN_NOT_OK(visit(key, partition, entries));
  }
  return Status::OK();
}

// Takes partitions in order.
class IndexWriter {
 public:
  explicit IndexWriter(const ManifestMeta& manifest) {
    PackBytes(manifest.name, root_);
    PackInt(manifest.size, root_);
  }

  Status Add(const std::string& key, std::string_view partition, std::string_view entries,
             int64_t count) {
    // A partition with many files gets a page of its own, so that its neighbours stay cheap.
    if (count >= kPageEntries) ARROW_RETURN_NOT_OK(EndPage());
    if (chunk_entries_ == 0) PackBytes(key, root_);
    if (page_entries_ == 0) PackBytes(key, directory_);
    PackBytes(key, page_);
    PackBytes(partition, page_);
    PackBytes(entries, page_);
    hashes_.append(HashOf(key));
    page_entries_ += count;
    chunk_entries_ += count;
    if (page_entries_ >= kPageEntries) ARROW_RETURN_NOT_OK(EndPage());
    return chunk_entries_ >= kChunkEntries ? EndChunk() : Status::OK();
  }

  Result<std::string> Finish() {
    ARROW_RETURN_NOT_OK(EndChunk());
    const std::string root = kRootFormat.Wrap(root_);
    std::string file;
    for (int byte = 0; byte < kRootSizeBytes; ++byte) {
      file.push_back(static_cast<char>(root.size() >> (8 * byte)));
    }
    file.append(root).append(chunks_);
    return file;
  }

 private:
  Status EndPage() {
    if (std::exchange(page_entries_, 0) == 0) return Status::OK();
    std::string stored(ZSTD_compressBound(page_.size()), '\0');
    const size_t size = ZSTD_compress2(CompressionContext(/*level=*/-1), stored.data(),
                                       stored.size(), page_.data(), page_.size());
    if (ZSTD_isError(size) != 0) return IoError("cannot compress: {}", ZSTD_getErrorName(size));
    stored.resize(size);
    PackBytes(std::exchange(hashes_, {}), directory_);
    PackInt(std::ssize(stored), directory_);
    PackInt(std::ssize(page_), directory_);
    PackInt(static_cast<int64_t>(Checksum(stored)), directory_);
    pages_.append(stored);
    page_.clear();
    return Status::OK();
  }

  Status EndChunk() {
    ARROW_RETURN_NOT_OK(EndPage());
    if (chunk_entries_ == 0) return Status::OK();
    PackInt(std::exchange(chunk_entries_, 0), root_);
    PackInt(std::ssize(directory_), root_);
    PackInt(std::ssize(directory_) + std::ssize(pages_), root_);
    PackInt(static_cast<int64_t>(Checksum(directory_)), root_);
    chunks_.append(std::exchange(directory_, {})).append(std::exchange(pages_, {}));
    return Status::OK();
  }

  std::string root_;
  std::string chunks_;
  // The chunk and the page being filled.
  std::string directory_;
  std::string pages_;
  int64_t chunk_entries_ = 0;
  std::string page_;
  std::string hashes_;
  int64_t page_entries_ = 0;
};

}  // namespace

Status ManifestIndexBuilder::Add(const ManifestEntry& entry) {
  const std::string& partition = entry.bucket.partition;
  if (runs_.empty() || runs_.back().partition != partition) {
    if (!runs_.empty()) runs_.back().entries.shrink_to_fit();
    ARROW_ASSIGN_OR_RAISE(std::string key, PartitionOrderKey(types_, partition));
    runs_.push_back({.key = std::move(key), .partition = partition});
  }
  AppendBareEntry(entry, runs_.back().entries);
  ++runs_.back().count;
  return Status::OK();
}

Result<std::string> ManifestIndexBuilder::Finish(const ManifestMeta& manifest) {
  std::ranges::stable_sort(runs_, {}, &Run::key);
  IndexWriter writer(manifest);
  for (size_t next = 0; next < runs_.size();) {
    Run run = std::move(runs_[next++]);
    for (; next < runs_.size() && runs_[next].key == run.key; ++next) {
      run.entries.append(runs_[next].entries);
      run.count += runs_[next].count;
    }
    ARROW_RETURN_NOT_OK(writer.Add(run.key, run.partition, run.entries, run.count));
  }
  runs_.clear();
  return writer.Finish();
}

Result<std::shared_ptr<const ManifestIndex>> ManifestIndex::Open(const Runtime& runtime,
                                                                 std::string path,
                                                                 const ManifestMeta& manifest) {
  ARROW_ASSIGN_OR_RAISE(const File file, runtime.storage->Open(path, -1));
  auto index = std::make_shared<ManifestIndex>();
  index->runtime_ = runtime;
  index->path_ = std::move(path);
  ARROW_RETURN_NOT_OK(At(index->path_, index->ReadRoot(*file, manifest)));
  return index;
}

Result<std::shared_ptr<const ManifestIndex>> ManifestIndex::InMemory(std::string bytes,
                                                                     const ManifestMeta& manifest) {
  auto index = std::make_shared<ManifestIndex>();
  index->memory_ =
      std::make_shared<arrow::io::BufferReader>(arrow::Buffer::FromString(std::move(bytes)));
  ARROW_RETURN_NOT_OK(index->ReadRoot(*index->memory_, manifest));
  return index;
}

Status ManifestIndex::ReadRoot(arrow::io::RandomAccessFile& file, const ManifestMeta& manifest) {
  ARROW_ASSIGN_OR_RAISE(file_size_, file.GetSize());
  if (file_size_ < kRootSizeBytes) return Damaged();
  ARROW_ASSIGN_OR_RAISE(std::string head,
                        ReadRange(file, 0, std::min(file_size_, kUsualRootBytes)));
  int64_t offset = kRootSizeBytes;
  for (int byte = 0; byte < kRootSizeBytes; ++byte) {
    offset += int64_t{static_cast<uint8_t>(head[byte])} << (8 * byte);
  }
  if (offset > file_size_) return Damaged();
  if (offset > std::ssize(head)) {
    ARROW_ASSIGN_OR_RAISE(head, ReadRange(file, 0, offset));
  }
  head.resize(offset);
  ARROW_ASSIGN_OR_RAISE(const std::string_view root,
                        kRootFormat.Unwrap(std::string_view(head).substr(kRootSizeBytes)));

  Unpacker in(root);
  if (in.Bytes() != manifest.name || in.Int() != manifest.size) {
    return Corrupt("the index of another manifest");
  }
  for (; in.more(); offset += chunks_.back().size) {
    const Chunk& chunk =
        chunks_.emplace_back(Chunk{std::string(in.Bytes()), in.Int(), offset, in.Int(), in.Int(),
                                   static_cast<uint64_t>(in.Int())});
    if (!in.ok() || chunk.directory_size < 0 || chunk.size < chunk.directory_size ||
        chunk.size > file_size_ - offset) {
      return Damaged();
    }
  }
  const MutexLock lock(mutex_);
  directories_.resize(chunks_.size());
  return Status::OK();
}

int64_t ManifestIndex::memory_bytes() const {
  int64_t bytes = in_memory() ? file_size_ : 0;
  for (const Chunk& chunk : chunks_) bytes += int64_t{sizeof(Chunk)} + chunk.directory_size;
  return bytes;
}

Result<ManifestIndex::File> ManifestIndex::OpenFile() const {
  if (in_memory()) return memory_;
  return runtime_.storage->Open(path_, file_size_);
}

size_t ManifestIndex::ChunkOf(std::string_view key) const {
  const auto after = std::ranges::upper_bound(chunks_, key, std::less<>(), &Chunk::first_key);
  return std::max<ptrdiff_t>(after - chunks_.begin(), 1) - 1;
}

Result<ManifestIndex::Directory> ManifestIndex::DirectoryOf(
    size_t chunk, arrow::io::RandomAccessFile& file) const {
  if (const MutexLock lock(mutex_); directories_[chunk]) return directories_[chunk];
  ARROW_ASSIGN_OR_RAISE(std::string bytes,
                        ReadRange(file, chunks_[chunk].offset, chunks_[chunk].directory_size));
  if (Checksum(bytes) != chunks_[chunk].directory_checksum) return Damaged();
  const MutexLock lock(mutex_);
  return directories_[chunk] = std::make_shared<const std::string>(std::move(bytes));
}

Status ManifestIndex::FindInChunk(size_t chunk, arrow::io::RandomAccessFile& file,
                                  std::span<PartitionEntries> wanted) const {
  ARROW_ASSIGN_OR_RAISE(const Directory directory, DirectoryOf(chunk, file));
  const Chunk& place = chunks_[chunk];
  ARROW_ASSIGN_OR_RAISE(const auto pages,
                        ParseDirectory(*directory, place.size - place.directory_size));
  std::vector<const Page*> needed;
  for (const PartitionEntries& item : wanted) {
    const auto after = std::ranges::upper_bound(pages, item.key, std::less<>(), &Page::first_key);
    if (after == pages.begin()) continue;
    const Page* page = &*std::prev(after);
    if ((needed.empty() || needed.back() != page) && page->MayHold(item.key))
      needed.push_back(page);
  }
  if (needed.empty()) return Status::OK();

  const int64_t begin = needed.front()->offset;
  ARROW_ASSIGN_OR_RAISE(const std::string stored,
                        ReadRange(file, place.offset + place.directory_size + begin,
                                  needed.back()->offset + needed.back()->size - begin));
  for (const Page* page : needed) {
    ARROW_RETURN_NOT_OK(VisitPage(
        *page, std::string_view(stored).substr(page->offset - begin, page->size),
        [&](std::string_view key, std::string_view /*partition*/, std::string_view entries) {
          const auto item =
              std::ranges::lower_bound(wanted, key, std::less<>(), &PartitionEntries::key);
          if (item == wanted.end() || item->key != key) return Status::OK();
          return DecodeBareEntries(entries, item->entries);
        }));
  }
  return Status::OK();
}

Result<std::vector<PartitionEntries>> ManifestIndex::Find(std::span<const std::string> keys) const {
  std::vector<PartitionEntries> found(keys.size());
  std::vector<std::pair<size_t, std::span<PartitionEntries>>> searches;
  for (size_t i = 0; i < keys.size(); ++i) {
    found[i].key = keys[i];
    const size_t chunk = ChunkOf(keys[i]);
    if (searches.empty() || searches.back().first != chunk)
      searches.push_back({chunk, {&found[i], 0}});
    std::span<PartitionEntries>& items = searches.back().second;
    items = {items.data(), items.size() + 1};
  }
  if (chunks_.empty()) return found;

  ARROW_ASSIGN_OR_RAISE(const File file, OpenFile());
  // On a local disk a search is over before another thread could wake.
  const auto executor = in_memory() || IsLocal(path_) ? Executor::Inline() : runtime_.executor;
  ARROW_RETURN_NOT_OK(At(path_, ParallelFor(*executor, searches.size(), [&](size_t i) {
                           return FindInChunk(searches[i].first, *file, searches[i].second);
                         })));
  return found;
}

Result<std::vector<PartitionEntries>> ManifestIndex::Read(PartitionRange range,
                                                          const PartitionFilter& wanted) const {
  std::vector<PartitionEntries> found;
  const auto is_past = [&](std::string_view key) { return !range.end.empty() && key >= range.end; };
  const size_t first = ChunkOf(range.begin);
  size_t last = first;
  while (last < chunks_.size() && !is_past(chunks_[last].first_key)) ++last;
  if (first == last) return found;

  const auto take = [&](std::string_view key, std::string_view partition,
                        std::string_view entries) -> Status {
    if (key < range.begin || is_past(key)) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(const bool keep, wanted ? wanted(partition) : Result<bool>(true));
    if (!keep) return Status::OK();
    return DecodeBareEntries(entries, found.emplace_back(std::string(key)).entries);
  };
  ARROW_ASSIGN_OR_RAISE(const File file, OpenFile());
  const int64_t begin = chunks_[first].offset;
  ARROW_ASSIGN_OR_RAISE(
      const std::string stored,
      ReadRange(*file, begin, chunks_[last - 1].offset + chunks_[last - 1].size - begin));
  for (const Chunk& chunk : chunks().subspan(first, last - first)) {
    const auto bytes = std::string_view(stored).substr(chunk.offset - begin, chunk.size);
    const std::string_view directory = bytes.substr(0, chunk.directory_size);
    const std::string_view data = bytes.substr(chunk.directory_size);
    if (Checksum(directory) != chunk.directory_checksum) return At(path_, Damaged());
    ARROW_ASSIGN_OR_RAISE(const auto pages, ParseDirectory(directory, std::ssize(data)));
    for (size_t i = 0; i < pages.size() && !is_past(pages[i].first_key); ++i) {
      if (i + 1 < pages.size() && pages[i + 1].first_key <= range.begin) continue;
      ARROW_RETURN_NOT_OK(VisitPage(pages[i], data.substr(pages[i].offset, pages[i].size), take));
    }
  }
  return found;
}

}  // namespace tarn

#include "storage/range_cache.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>

#include "storage/read_handle.h"

namespace tarn {
namespace {

// One connection to S3 moves this much in about the time of two round trips.
constexpr int64_t kMostPieceBytes = int64_t{4} << 20;
constexpr int64_t kPieceOverheadBytes = 1024;

constexpr int kReadsBeforeReadAhead = 3;
constexpr int64_t kLeastReadAheadBytes = int64_t{256} << 10;
constexpr int64_t kMostReadAheadBytes = int64_t{16} << 20;
constexpr int64_t kMostPinnedBytes = int64_t{64} << 20;  // Per handle.

}  // namespace

struct RangeCache::Piece {
  FilePtr file;
  Key key;
  int64_t begin = 0;
  std::atomic<bool> started = false;
  std::once_flag loaded;  // Guards the two members below.
  Status status;
  std::string bytes;

  int64_t end() const { return key.second; }
  int64_t length() const { return end() - begin; }
};

class RangeCache::Handle final : public ReadHandle {
 public:
  Handle(std::shared_ptr<RangeCache> cache, FilePtr file)
      : ReadHandle(file->path, file->size), cache_(std::move(cache)), file_(std::move(file)) {}

  Status WillNeed(const std::vector<arrow::io::ReadRange>& ranges) override {
    for (const arrow::io::ReadRange& range : ranges) {
      if (range.offset >= 0 && range.offset < size()) Prefetch(range.offset, range.length);
    }
    return Status::OK();
  }

 private:
  Status Fill(int64_t offset, std::span<char> out) override {
    const int64_t end = offset + std::ssize(out);
    std::vector<PiecePtr> pieces = cache_->Cover(file_, offset, end);
    for (size_t i = 1; i < pieces.size(); ++i) cache_->StartLoading(pieces[i]);
    if (const int64_t ahead = NoteRead(offset, end); ahead > 0) Prefetch(end, ahead);
    for (const PiecePtr& piece : pieces) {
      ARROW_RETURN_NOT_OK(cache_->Load(*piece));
      const int64_t from = std::max(offset, piece->begin);
      piece->bytes.copy(&out[from - offset], end - from, from - piece->begin);
    }
    pieces.clear();
    cache_->Trim();
    return Status::OK();
  }

  // Unpins what the read finishes, and returns how many bytes to fetch beyond it.
  int64_t NoteRead(int64_t begin, int64_t end) TARN_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    std::erase_if(pinned_, [&](const Pin& pin) { return pin.until > begin && pin.until <= end; });
    if (begin != run_.end) run_ = {.begin = begin};
    run_.end = end;
    const int64_t window = std::clamp(end - run_.begin, kLeastReadAheadBytes, kMostReadAheadBytes);
    // Topping up half a window at a time keeps the requests large.
    if (++run_.reads < kReadsBeforeReadAhead || run_.fetched_to - end > window / 2) return 0;
    run_.fetched_to = end + window;
    return window;
  }

  void Prefetch(int64_t offset, int64_t length) TARN_EXCLUDES(mutex_) {
    length = std::min({length, size() - offset, kMostPinnedBytes});
    if (length <= 0) return;
    const std::vector<PiecePtr> pieces = cache_->Cover(file_, offset, offset + length);
    {
      const MutexLock lock(mutex_);
      for (const PiecePtr& piece : pieces) {
        pinned_.push_back({piece, std::min(piece->end(), offset + length)});
      }
      int64_t total = 0;
      for (const Pin& pin : pinned_) total += pin.piece->length();
      for (; total > kMostPinnedBytes; pinned_.pop_front())
        total -= pinned_.front().piece->length();
    }
    for (const PiecePtr& piece : pieces) cache_->StartLoading(piece);
    cache_->Trim();
  }

  struct Pin {
    PiecePtr piece;
    int64_t until = 0;  // Where the part of it that was asked for ends.
  };

  // Reads that each began where the one before ended.
  struct Run {
    int64_t begin = 0;
    int64_t end = 0;
    int64_t reads = 0;
    int64_t fetched_to = 0;
  };

  const std::shared_ptr<RangeCache> cache_;
  const FilePtr file_;
  Mutex mutex_;
  Run run_ TARN_GUARDED_BY(mutex_);
  std::deque<Pin> pinned_ TARN_GUARDED_BY(mutex_);  // Fetched ahead, and not yet read.
};

RangeCache::RangeCache(int64_t capacity_bytes, std::shared_ptr<Executor> downloads)
    : capacity_bytes_(capacity_bytes), downloads_(std::move(downloads)) {}

std::shared_ptr<arrow::io::RandomAccessFile> RangeCache::Open(RemoteFile file) {
  return std::make_shared<Handle>(shared_from_this(),
                                  std::make_shared<RemoteFile>(std::move(file)));
}

int64_t RangeCache::bytes() const {
  const MutexLock lock(mutex_);
  return pieces_.bytes();
}

std::vector<RangeCache::PiecePtr> RangeCache::Cover(const FilePtr& file, int64_t begin,
                                                    int64_t end) {
  const std::string identity = Format("{} {} {}", file->size, file->version, file->path);
  std::vector<PiecePtr> pieces;
  const MutexLock lock(mutex_);
  for (int64_t at = begin; at < end; at = pieces.back()->end()) {
    const PiecePtr* next = pieces_.FirstAfter({identity, at});
    const bool has_next = next != nullptr && (*next)->key.first == identity;
    const int64_t gap_end = has_next ? std::min((*next)->begin, end) : end;
    if (gap_end <= at) {
      pieces.push_back(*pieces_.Find((*next)->key));
      continue;
    }
    const PiecePtr& piece = pieces.emplace_back(std::make_shared<Piece>());
    piece->file = file;
    piece->key = {identity, std::min(gap_end, at + kMostPieceBytes)};
    piece->begin = at;
    pieces_.Put(piece->key, piece, piece->length() + kPieceOverheadBytes);
  }
  return pieces;
}

void RangeCache::StartLoading(const PiecePtr& piece) {
  if (piece->started.exchange(true)) return;
  // Weak, so that a piece which is evicted before its turn is never downloaded.
  downloads_->Submit([weak_cache = weak_from_this(), weak_piece = std::weak_ptr(piece)] {
    const auto cache = weak_cache.lock();
    const auto wanted = weak_piece.lock();
    if (cache && wanted) std::ignore = cache->Load(*wanted);  // Whoever reads it gets the error.
  });
}

Status RangeCache::Load(Piece& piece) {
  piece.started = true;
  std::call_once(piece.loaded, [&] {
    piece.status = piece.file->download(piece.begin, piece.length()).Value(&piece.bytes);
    if (piece.status.ok()) return;
    const MutexLock lock(mutex_);
    const PiecePtr* cached = pieces_.Find(piece.key);
    if (cached != nullptr && cached->get() == &piece) pieces_.Erase(piece.key);
  });
  return piece.status;
}

void RangeCache::Trim() {
  const MutexLock lock(mutex_);
  pieces_.Trim(capacity_bytes_, [](const Key&, const PiecePtr& it) { return it.use_count() == 1; });
}

}  // namespace tarn

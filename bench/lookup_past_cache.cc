// Lookups in a table that is larger than the cache, and in a cache that is larger than the memory.
// Keys are drawn afresh throughout, so that no cache can learn the benchmark's own list.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "lookup_rig.h"
#include "storage/posix.h"
#include "util/machine.h"

namespace tarn::bench {
namespace {

constexpr int64_t kRawRowBytes = sizeof(int64_t) + kValueBytes;

// Takes the files under `folder` out of the page cache.
void DropPages(const std::string& folder) {
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    const Result<posix::Descriptor> file = posix::Open(entry.path(), O_RDONLY);
    if (!file.ok()) continue;
    fdatasync(file->get());
    posix_fadvise(file->get(), 0, 0, POSIX_FADV_DONTNEED);
  }
}

class PastCacheBench : LookupRig {
 public:
  explicit PastCacheBench(const Context& context) : LookupRig(context) {}

  Status Run() {
    for (const int percent : {10, 25, 50, 100, 150}) {
      ARROW_RETURN_NOT_OK(WithinCache(percent, "skewed", Draw::kSkewed));
      ARROW_RETURN_NOT_OK(WithinCache(percent, "uniform", Draw::kUniform));
    }
    ARROW_RETURN_NOT_OK(WithinCache(25, "absent", Draw::kAbsent));
    return Wants("paged") ? Paged() : Status::OK();
  }

 private:
  // Seconds for the next `keys` keys, without those for drawing them.
  Result<double> AskNext(const Answerer& answer, Draw draw, int64_t keys) {
    double seconds = 0;
    for (; keys > 0; keys -= kKeysPerBatch) {
      ARROW_ASSIGN_OR_RAISE(const Question question, AskOnce(Shape::kBase, rows_, draw, drawn_++));
      const auto start = Stopwatch::now();
      ARROW_RETURN_NOT_OK(AskOne(answer, question));
      seconds += SecondsFrom(start);
    }
    return seconds;
  }

  // Keys a second: the median of five spells, after `to_warm` keys.
  Result<double> SteadyRate(const Answerer& answer, Draw draw, int64_t to_warm) {
    const int64_t spell = (draw == Draw::kUniform ? 25 : 200) * kKeysPerBatch;
    drawn_ = 0;
    ARROW_RETURN_NOT_OK(AskNext(answer, draw, to_warm));
    std::vector<double> seconds(5);
    for (double& spent : seconds) {
      ARROW_ASSIGN_OR_RAISE(spent, AskNext(answer, draw, spell));
    }
    return static_cast<double>(spell) / Percentile(seconds, 0.5);
  }

  Result<double> RocksRate(const std::string& name, Draw draw, int64_t bytes, int64_t to_warm) {
    ARROW_ASSIGN_OR_RAISE(const Contender rocks, OpenRocksDbWithin(rocks_folder_, rows_, bytes));
    ARROW_ASSIGN_OR_RAISE(const double rate, SteadyRate(rocks.batch, draw, to_warm));
    context_.report({name, "rocksdb", 1, rate});
    return rate;
  }

  Status TarnRate(const std::string& name, const std::shared_ptr<Lookup>& lookup, Draw draw,
                  int64_t to_warm, double rocks_rate) {
    ARROW_RETURN_NOT_OK(lookup->Warm());
    ARROW_ASSIGN_OR_RAISE(const double rate, SteadyRate(ContenderOf(lookup).batch, draw, to_warm));
    const int64_t cold_keys = lookup->stats().cold_keys;
    constexpr int64_t kCounted = 20 * kKeysPerBatch;
    ARROW_RETURN_NOT_OK(AskNext(ContenderOf(lookup).batch, draw, kCounted));
    const LookupStats stats = lookup->stats();
    context_.report(
        {name,
         "tarn",
         1,
         rate,
         {{"times_rocksdb", rate / rocks_rate},
          {"percent_cold", 100.0 * static_cast<double>(stats.cold_keys - cold_keys) / kCounted},
          {"disk_mb", static_cast<double>(stats.mapped_bytes >> 20)},
          {"heap_mb", static_cast<double>(stats.memory_bytes >> 20)}}});
    return Status::OK();
  }

  // Both systems get this share of the raw rows' bytes. Tarn's is for its disk and heap together:
  // the disk has what lookup files need if they all fit, and else what key files do.
  Status WithinCache(int percent, const char* keys, Draw draw) {
    constexpr int64_t kKeyFileBytesPerRow = 13;
    const std::string name = Format("cache-{}-{}", percent, keys);
    if (!Wants(name)) return Status::OK();
    const int64_t bytes = rows_ * kRawRowBytes * percent / 100;
    const int64_t disk =
        percent > 130 ? bytes : std::min(bytes / 10 * 7, rows_ * kKeyFileBytesPerRow);
    const int64_t to_warm = draw == Draw::kAbsent    ? kKeysPerBatch
                            : draw == Draw::kUniform ? rows_ * std::min(percent, 100) / 100
                                                     : rows_ * std::min(percent, 100) / 25;
    // A block holds dozens of rows, so RocksDB's cache is full much sooner.
    ARROW_ASSIGN_OR_RAISE(const double rocks, RocksRate(name, draw, bytes, to_warm / 8));
    ARROW_ASSIGN_OR_RAISE(const auto table, Open(kCompacted, Executor::Inline()));
    ARROW_ASSIGN_OR_RAISE(const auto lookup,
                          table->NewLookup({.cache_bytes = disk, .memory_bytes = bytes - disk}));
    return TarnRate(name, lookup, draw, to_warm, rocks);
  }

  // Only under a memory limit, such as a container's, of at most a third of the table. RocksDB's
  // block cache gets the eighth of it that Tarn's heap does, and the kernel uses the rest.
  Status Paged() {
    const int64_t memory = Machine().memory_bytes;
    if (3 * memory > rows_ * kRawRowBytes) return Status::OK();
    const int64_t to_warm = memory / 4096;
    DropPages(folder_);
    ARROW_ASSIGN_OR_RAISE(const double rocks,
                          RocksRate("paged", Draw::kUniform, memory / 8, to_warm));
    ARROW_ASSIGN_OR_RAISE(const auto table, Open(kCompacted, Executor::Inline()));
    ARROW_RETURN_NOT_OK(WarmLookup(*table));
    DropPages(folder_);
    ARROW_ASSIGN_OR_RAISE(const auto lookup, WarmLookup(*table));
    return TarnRate("paged", lookup, Draw::kUniform, to_warm, rocks);
  }

  const std::string rocks_folder_ = folder_ + "/rocksdb-lz4";
  uint64_t drawn_ = 0;
};

}  // namespace

Status RunPastTheCache(const Context& context) { return PastCacheBench(context).Run(); }

}  // namespace tarn::bench

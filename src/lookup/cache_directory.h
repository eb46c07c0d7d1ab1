// The folder of lookup files, and its one budget.
//
//   lookup/usage                  the bytes in all finished files; its lock guards the rules below
//   lookup/TABLE/uri              which table this is
//   lookup/TABLE/NAME.lookup      a finished file; its modification time is its last use
//   lookup/TABLE/NAME.keys.lookup the same for a key file
//   lookup/TABLE/NAME.building    one that the holder of its lock is writing, else a leftover
//
//  1. `usage` is raised before a file appears and lowered after one goes, so whoever is killed, it
//     is never too low. It is counted afresh whenever it says that there is no room.
//  2. No file appears that would take `usage` past its builder's budget.
//  3. A file in recent use is not evicted for another, which would soon be evicted in turn. The
//     newcomer's keys are served from the data file instead. Only key files, which do more for
//     their size, push out lookup files that are in use, until they have half of the budget.
//  4. Eviction only unlinks. Whoever has the file mapped reads on, and lets go within seconds.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "storage/scratch_file.h"
#include "tarn/runtime.h"

namespace tarn {

/// See CacheInfo::budget_bytes.
Result<int64_t> DefaultCacheBudget(const Runtime& runtime);

enum class CachedKind : uint8_t { kRows, kKeys };

/// One table's part of the folder. Thread-safe.
class CacheDirectory {
 public:
  CacheDirectory(const Runtime& runtime, std::string table, int64_t budget_bytes);

  const std::string& root() const { return root_; }
  int64_t budget_bytes() const { return budget_bytes_; }
  int64_t evictions() const { return evictions_; }
  int64_t NowMs() const { return runtime_.clock->NowMs(); }
  const Runtime& runtime() const { return runtime_; }

  std::string PathOf(std::string_view name) const;

  /// The key file that belongs to the lookup file at `path`.
  static std::string KeysPathOf(std::string_view path);
  static CachedKind KindOf(std::string_view path);

  /// What a file of this size counts for.
  static int64_t OnDisk(int64_t bytes);

  /// Whether a file of this size could be published now, after evicting files that were last used
  /// before `idle_before_ms`.
  Result<bool> MakeRoom(CachedKind kind, int64_t bytes, int64_t idle_before_ms);

  /// The empty and locked file in which to build `path`, or nothing while another builder has it.
  Result<std::optional<ScratchFile>> TryStartBuild(const std::string& path) const;

  /// Moves a build to `path` if there is room as in MakeRoom().
  Result<bool> Publish(const ScratchFile& build, const std::string& path, int64_t idle_before_ms);

  /// Removes a build's name, unless it has been published.
  static void EndBuild(const ScratchFile& build);

  /// Records a use. False if the file is gone.
  bool Touch(const std::string& path) const;
  static bool Exists(const std::string& path);
  void Remove(const std::string& path) const;

 private:
  class Usage;
  Result<bool> MakeRoom(Usage& usage, CachedKind kind, int64_t bytes, int64_t idle_before_ms);

  const std::string root_;
  const std::string table_;
  const std::string folder_;
  const int64_t budget_bytes_;
  const Runtime runtime_;
  std::atomic<int64_t> evictions_{0};
  std::atomic<bool> counted_{false};
  // After a count that found no room: the `idle_before_ms` up to which another is pointless.
  std::array<std::atomic<int64_t>, 2> full_until_ms_{};  // By kind.
};

}  // namespace tarn

// The file of `--rejects`.
#pragma once

#include <span>
#include <string>

#include "storage/posix.h"
#include "tarn/import.h"

namespace tarn::ingest {

/// A line of JSON for each bad row, after those of earlier imports. For one thread at a time.
class RejectsFile {
 public:
  /// Has an import of `inputs` with `options` add its bad rows to `path`. This must outlive it.
  Status Attach(const std::string& path, std::span<const std::string> inputs,
                ImportOptions& options);

  int64_t count() const { return count_; }

 private:
  Status Add(const RejectedRow& row);

  std::string path_;
  posix::Descriptor file_;
  std::function<void(std::string_view line)> on_notice_;
  int64_t count_ = 0;
};

}  // namespace tarn::ingest

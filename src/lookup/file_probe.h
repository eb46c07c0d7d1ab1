// What one data file holds of one key or prefix, from the cheapest place that knows:
//
//   at once   its lookup file, if that is in memory; its key file's filter; the hot rows
//   later     its lookup file, once that is built or its pages have come; the data file's pages
//
// What is found later joins the hot rows.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "lookup/file_loader.h"
#include "lookup/probe_memory.h"
#include "lookup/version.h"
#include "tarn/lookup.h"

namespace tarn {

struct ProbeContext {
  const Version& version;
  FileLoader& loader;
  Lookup::Wait wait = Lookup::Wait::kYes;
  bool use_stand_ins = true;
  ProbeMemory& memory = ProbeMemory::Unlimited();

  bool may_wait() const { return wait == Lookup::Wait::kYes; }
};

/// For one key in a file that has no lookup file in memory. Nothing if it cannot be known at once.
std::optional<RowSpan> ProbeWithoutLookupFile(const LookupPlan& plan, const ServedFile& file,
                                              const SoughtKey& key, bool may_wait);

/// The same for a batch, and any file. For one thread, whose ReadPin outlives it. Answers last as
/// long as it does. Deletion vectors are not applied.
class FileProbe {
 public:
  struct Question {
    uint32_t key;
    const ServedFile* file;
    std::optional<RowSpan> answer;
  };

  FileProbe(const ProbeContext& context, SoughtKeys keys)
      : context_(context), plan_(context.version.plan()), keys_(std::move(keys)) {}

  const SoughtKeys& keys() const { return keys_; }

  /// Answers those that need no wait.
  void AnswerAtOnce(std::span<Question> questions) const;

  /// Answers all that have no answer yet.
  Status AnswerTheRest(std::span<Question> questions);

 private:
  struct ColdFile;

  void TryLookupFile(ColdFile& cold) const;
  Status ReadPages(ColdFile& cold) const;
  void Remember(const ColdFile& cold, bool also_misses) const;

  const ProbeContext& context_;
  const LookupPlan& plan_;
  const SoughtKeys keys_;
  std::vector<RowBuffer> storage_;
};

}  // namespace tarn

#include "lookup/file_probe.h"

#include <algorithm>
#include <array>

#include "lookup/cold_read.h"
#include "storage/path.h"
#include "util/parallel.h"

namespace tarn {
namespace {

const KeyFile* KeyFileOf(const ServedFile& file, bool may_wait) {
  CachedFile* keys = file.cached->keys_if_known();
  return keys == nullptr ? nullptr : keys->Use<KeyFile>(may_wait);
}

}  // namespace

std::optional<RowSpan> ProbeWithoutLookupFile(const LookupPlan& plan, const ServedFile& file,
                                              const SoughtKey& key, bool may_wait) {
  const KeyFile* keys = KeyFileOf(file, may_wait);
  if (keys != nullptr) __builtin_prefetch(keys->FilterLine(key.hash));
  if (auto rows = plan.memory.hot_rows().Find({file.cached->serial(), key})) return rows;
  return keys != nullptr && keys->RulesOut(key) ? std::optional(RowSpan()) : std::nullopt;
}

// The questions for one file, by key.
struct FileProbe::ColdFile {
  const ServedFile* file;
  std::vector<Question*> questions;
  std::vector<uint32_t> keys;  // Distinct.
  std::vector<RowSpan> rows;   // For each of those; empty until they are known.
  RowBuffer storage;
};

void FileProbe::AnswerAtOnce(std::span<Question> questions) const {
  constexpr size_t kAtOnce = 32;
  constexpr size_t kMostPrefetched = 2048;
  const bool may_wait = context_.may_wait();
  const HotRows& hot = plan_.memory.hot_rows();
  std::array<const LookupFile*, kAtOnce> mapped{};
  while (!questions.empty()) {
    const auto group = questions.first(std::min(kAtOnce, questions.size()));
    questions = questions.subspan(group.size());
    for (size_t index = 0; const auto& [key, file, answer] : group) {
      const SoughtKey sought = keys_[key];
      if (const LookupFile* rows = mapped[index++] = file->cached->Use(may_wait)) {
        __builtin_prefetch(rows->HomeLine(sought.hash));
        continue;
      }
      hot.PrefetchLine({file->cached->serial(), sought});
      const KeyFile* keys = KeyFileOf(*file, may_wait);
      if (keys != nullptr) __builtin_prefetch(keys->FilterLine(sought.hash));
    }
    for (size_t index = 0; const auto& [key, file, answer] : group) {
      const LookupFile* rows = mapped[index++];
      if (rows == nullptr) {
        hot.PrefetchEntry({file->cached->serial(), keys_[key]});
        continue;
      }
      const std::string_view guess = rows->GuessRows(keys_[key]).substr(0, kMostPrefetched);
      for (size_t at = 0; at < guess.size(); at += LookupFile::kLineBytes) {
        __builtin_prefetch(guess.data() + at, 0, 2);
      }
    }
    for (size_t index = 0; auto& [key, file, answer] : group) {
      const LookupFile* rows = mapped[index++];
      answer = rows != nullptr ? rows->FindRows(plan_.format, keys_[key])
                               : ProbeWithoutLookupFile(plan_, *file, keys_[key], may_wait);
    }
  }
}

Status FileProbe::AnswerTheRest(std::span<Question> questions) {
  std::vector<ColdFile> files;
  absl::flat_hash_map<const ServedFile*, size_t> index_of;
  for (Question& question : questions) {
    if (question.answer) continue;
    const auto [index, added] = index_of.try_emplace(question.file, files.size());
    if (added) files.push_back({.file = question.file});
    files[index->second].questions.push_back(&question);
  }
  bool remote = false;
  bool all_small = true;
  for (ColdFile& cold : files) {
    const auto bytes = [&](const Question* question) { return keys_[question->key].bytes; };
    std::ranges::sort(cold.questions, {}, bytes);
    for (const Question* question : cold.questions) {
      if (!cold.keys.empty() && keys_[cold.keys.back()].bytes == bytes(question)) continue;
      cold.keys.push_back(question->key);
    }
    remote |= !IsLocal(cold.file->meta->external_path.value_or(plan_.layout().root));
    all_small &= cold.file->meta->size <= kSmallDataFileBytes;
  }

  // Requests need many threads, and large builds few. This thread's pin covers them all.
  const Runtime& runtime = plan_.view.runtime();
  Executor& readers = remote ? *runtime.io_executor : *runtime.executor;
  ARROW_RETURN_NOT_OK(
      ParallelFor(all_small ? readers : *runtime.executor, files.size(), [&](size_t index) {
        TryLookupFile(files[index]);
        return Status::OK();
      }));
  std::vector<ColdFile*> unread;
  for (ColdFile& cold : files) {
    if (cold.rows.empty()) unread.push_back(&cold);
  }
  ARROW_RETURN_NOT_OK(
      ParallelFor(readers, unread.size(), [&](size_t index) { return ReadPages(*unread[index]); }));

  for (ColdFile& cold : files) {
    for (size_t index = 0; Question* question : cold.questions) {
      index += keys_[cold.keys[index]].bytes == keys_[question->key].bytes ? 0 : 1;
      question->answer = cold.rows[index];
    }
    storage_.push_back(std::move(cold.storage));
  }
  return Status::OK();
}

void FileProbe::TryLookupFile(ColdFile& cold) const {
  constexpr int kAttempts = 2;  // A file that keeps failing is read directly.
  CachedFile& cached = *cold.file->cached;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    if (!context_.loader.TryMap(context_.version.shared_plan(), *cold.file, cold.keys.size()))
      return;
    const LookupFile* rows = cached.UseEvenIfPaged();
    if (rows == nullptr) continue;
    const Mapping* paged = cached.Use(/*may_wait=*/false) == nullptr ? rows->mapping() : nullptr;
    if (paged != nullptr) {
      for (const uint32_t key : cold.keys) paged->AskFor({rows->HomeLine(keys_[key].hash), 1});
      for (const uint32_t key : cold.keys) {
        if (const auto guess = rows->GuessRows(keys_[key]); !guess.empty()) paged->AskFor(guess);
      }
    }
    for (const uint32_t key : cold.keys) {
      const std::optional<RowSpan> found = rows->FindRows(plan_.format, keys_[key]);
      if (!found) break;
      cold.rows.push_back(*found);
    }
    if (cold.rows.size() == cold.keys.size()) {
      if (paged != nullptr) Remember(cold, /*also_misses=*/true);
      return;
    }
    cold.rows.clear();
    context_.loader.Discard(*cold.file, cached, rows);
  }
}

Status FileProbe::ReadPages(ColdFile& cold) const {
  ARROW_ASSIGN_OR_RAISE(ColdRows read, ReadCold(plan_, context_.loader, *cold.file, keys_,
                                                cold.keys, context_.memory));
  cold.rows = std::move(read.rows);
  cold.storage = std::move(read.storage);
  Remember(cold, read.misses_were_costly);
  return Status::OK();
}

void FileProbe::Remember(const ColdFile& cold, bool also_misses) const {
  if (!plan_.Keeps(*cold.file->bucket)) return;
  std::vector<HotRows::Item> items;
  for (size_t index = 0; index < cold.keys.size(); ++index) {
    if (cold.rows[index].empty() && !also_misses) continue;
    items.push_back({{cold.file->cached->serial(), keys_[cold.keys[index]]}, cold.rows[index]});
  }
  if (!items.empty()) plan_.memory.AddHotRows(items, plan_.view.runtime());
}

}  // namespace tarn

#include <algorithm>
#include <iterator>

#include "format/manifest.h"
#include "table/commit.h"
#include "util/log.h"
#include "util/packed.h"

namespace tarn {
namespace {

constexpr RecordFormat kChangesFormat{"tarn changes", 1};

template <typename T>
void MoveAll(std::vector<T>& from, std::vector<T>& to) {
  std::ranges::move(from, std::back_inserter(to));
}

}  // namespace

void Changes::Append(Changes more) {
  MoveAll(more.entries, entries);
  MoveAll(more.changelog, changelog);
  MoveAll(more.indexes, indexes);
  MoveAll(more.relied_on, relied_on);
  MoveAll(more.created, created);
}

Result<std::string> SealChanges(const TableView& view, const Changes& changes) {
  ARROW_RETURN_NOT_OK(view.store->storage().Sync(changes.created));
  std::string body;
  for (const auto* entries : {&changes.entries, &changes.changelog, &changes.relied_on}) {
    ARROW_ASSIGN_OR_RAISE(const std::string manifest, EncodeManifest(*entries));
    PackBytes(manifest, body);
  }
  PackInt(std::ssize(changes.indexes), body);
  for (const IndexChange& change : changes.indexes) {
    PackBytes(change.bucket.partition, body);
    PackInt(change.bucket.bucket, body);
    PackBytes(change.type, body);
    for (const IndexFilePtr& file : {change.before, change.after}) {
      ARROW_ASSIGN_OR_RAISE(const std::string manifest, EncodeIndexManifest({&file, file ? 1U : 0U}));
      PackBytes(manifest, body);
    }
  }
  PackInt(std::ssize(changes.created), body);
  for (const std::string& path : changes.created) PackBytes(path, body);
  return kChangesFormat.Wrap(body);
}

Result<Changes> ParseChanges(std::string_view bytes) {
  ARROW_ASSIGN_OR_RAISE(const std::string_view body, kChangesFormat.Unwrap(bytes));
  Unpacker input(body);
  Changes changes;
  for (auto* entries : {&changes.entries, &changes.changelog, &changes.relied_on}) {
    ARROW_ASSIGN_OR_RAISE(*entries, DecodeManifest(input.Bytes()));
  }
  changes.indexes.resize(input.Count());
  for (IndexChange& change : changes.indexes) {
    change.bucket.partition = input.Bytes();
    change.bucket.bucket = static_cast<int32_t>(input.Int());
    change.type = input.Bytes();
    for (IndexFilePtr* file : {&change.before, &change.after}) {
      ARROW_ASSIGN_OR_RAISE(const auto files, DecodeIndexManifest(input.Bytes()));
      if (!files.empty()) *file = files.front();
    }
  }
  changes.created.resize(input.Count());
  for (std::string& path : changes.created) path = input.Bytes();
  if (!input.ok()) return Corrupt("a record of {} is cut short", kChangesFormat.name);
  return changes;
}

void Discard(const TableView& view, const Changes& changes) {
  for (const std::string& path : changes.created) {
    if (const Status status = view.store->storage().Delete(path); !status.ok()) {
      LogDebug(status.message());
      return;  // Each further try could wait as long for a store that is out of reach.
    }
  }
}

}  // namespace tarn

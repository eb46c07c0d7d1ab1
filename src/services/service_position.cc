#include "services/service_position.h"

#include <algorithm>

#include "services/upkeep.h"
#include "util/packed.h"
#include "util/random.h"

namespace tarn {
namespace {

constexpr RecordFormat kPositionFormat{"tarn planner position", 1};
constexpr RecordFormat kShelfFormat{"tarn planner shelf", 1};  // As 0.1 stored it.

constexpr size_t kMaxLeftoversInRecord = 256;
constexpr int64_t kLeftoversPerFile = 4096;
constexpr int64_t kMaxSmallShelves = 8;

}  // namespace

std::vector<std::string_view> PositionNames() {
  std::vector<std::string_view> names = {kFullCompactionPosition, kRowExpiryPosition};
  for (const Service service : kServices) names.push_back(NameOf(service));
  return names;
}

std::string ServicePosition::Directory(const TableStore& store) {
  return store.root() + "/tarn/services";
}

ServicePosition::ServicePosition(const TableStore& store, std::string_view name)
    : store_(&store), path_(Format("{}/{}", Directory(store), name)) {}

std::string ServicePosition::PathOf(const LeftoverFile& file) const {
  return path_ + '-' + file.name;
}

std::vector<std::string> ServicePosition::Paths() const {
  std::vector<std::string> paths = {path_};
  for (const LeftoverFile& file : files_) paths.push_back(PathOf(file));
  return paths;
}

Status ServicePosition::Load() {
  ARROW_ASSIGN_OR_RAISE(stored_, store_->storage().Read(path_));
  ARROW_ASSIGN_OR_RAISE(const std::string_view body, At(path_, kPositionFormat.Unwrap(stored_)));
  Unpacker in(body);
  fingerprint_ = in.Bytes();
  snapshot_id_ = in.Int();
  snapshot_delta_ = in.Bytes();
  for (size_t count = in.Count(); count > 0; --count) {
    const std::string partition(in.Bytes());
    Leave(partition, in.Int());
  }
  for (size_t count = in.Count(); count > 0; --count) {
    LeftoverFile file{std::string(in.Bytes()), in.Int(), in.Int()};
    if (file.name.find('/') != std::string::npos) return Corrupt("{}: names a path", path_);
    files_.push_back(std::move(file));
  }
  return in.ok() ? Status::OK() : Corrupt("{}: cut short", path_);
}

void ServicePosition::MoveTo(const SnapshotPtr& snapshot) {
  snapshot_id_ = IdOf(snapshot);
  snapshot_delta_ = snapshot ? snapshot->delta.name : "";
}

void ServicePosition::Restart(std::string fingerprint) {
  fingerprint_ = std::move(fingerprint);
  leftovers_.clear();
  emptied_.insert(emptied_.end(), files_.begin(), files_.end());
  files_.clear();
}

void ServicePosition::Leave(const std::string& partition, int64_t due_ms) {
  int64_t& due = leftovers_.try_emplace(partition, due_ms).first->second;
  due = std::min(due, due_ms);
}

Result<std::vector<ServicePosition::Leftover>> ServicePosition::Read(
    const LeftoverFile& file) const {
  const std::string path = PathOf(file);
  ARROW_ASSIGN_OR_RAISE(const std::string record, store_->storage().Read(path));
  ARROW_ASSIGN_OR_RAISE(const std::string_view body, At(path, kShelfFormat.Unwrap(record)));
  std::vector<Leftover> leftovers;
  for (Unpacker in(body); in.more();) {
    const int64_t due_ms = in.Int();
    const std::string_view partition = in.Bytes();
    if (due_ms >= file.next_due_ms) leftovers.emplace_back(due_ms, partition);
  }
  if (std::ssize(leftovers) != file.count) return Corrupt("{}: not the file expected", path);
  return leftovers;
}

Result<std::vector<std::string>> ServicePosition::TakeDue(int64_t now_ms) {
  std::vector<std::string> due;
  std::erase_if(leftovers_, [&](const auto& leftover) {
    if (leftover.second <= now_ms) due.push_back(leftover.first);
    return leftover.second <= now_ms;
  });
  for (LeftoverFile& file : files_) {
    if (file.next_due_ms > now_ms) continue;
    ARROW_ASSIGN_OR_RAISE(std::vector<Leftover> leftovers, Read(file));
    for (auto& [due_ms, partition] : leftovers) {
      file.next_due_ms = due_ms;
      if (due_ms > now_ms) break;
      due.push_back(std::move(partition));
      --file.count;
    }
    if (file.count == 0) emptied_.push_back(file);
  }
  std::erase_if(files_, [](const LeftoverFile& file) { return file.count == 0; });
  return due;
}

// Keeps the record's list of files in proportion to the leftovers.
void ServicePosition::GatherSmallFiles() {
  const auto is_small = [](const LeftoverFile& file) { return file.count < kLeftoversPerFile / 2; };
  if (std::ranges::count_if(files_, is_small) < kMaxSmallShelves) return;
  std::erase_if(files_, [&](const LeftoverFile& file) {
    if (!is_small(file)) return false;
    const auto leftovers = Read(file);
    if (!leftovers.ok()) return false;  // It will cause a full scan when it is due.
    for (const auto& [due_ms, partition] : *leftovers) Leave(partition, due_ms);
    emptied_.push_back(file);
    return true;
  });
}

Status ServicePosition::MoveLeftoversToFiles() {
  GatherSmallFiles();
  std::vector<Leftover> sorted;
  sorted.reserve(leftovers_.size());
  for (const auto& [partition, due_ms] : leftovers_) sorted.emplace_back(due_ms, partition);
  std::ranges::sort(sorted);
  for (int64_t first = 0; first < std::ssize(sorted); first += kLeftoversPerFile) {
    LeftoverFile file{NewUuid(*store_->runtime().random), sorted[first].first,
                      std::min(kLeftoversPerFile, std::ssize(sorted) - first)};
    std::string body;
    for (const auto& [due_ms, partition] : std::span(sorted).subspan(first, file.count)) {
      PackInt(due_ms, body);
      PackBytes(partition, body);
    }
    ARROW_RETURN_NOT_OK(
        store_->storage().Put(PathOf(file), kShelfFormat.Wrap(body), Storage::Durability::kHint));
    files_.push_back(std::move(file));
  }
  leftovers_.clear();
  return Status::OK();
}

Status ServicePosition::Save() {
  if (leftovers_.size() > kMaxLeftoversInRecord) ARROW_RETURN_NOT_OK(MoveLeftoversToFiles());
  std::string body;
  PackBytes(fingerprint_, body);
  PackInt(snapshot_id_, body);
  PackBytes(snapshot_delta_, body);
  PackInt(std::ssize(leftovers_), body);
  for (const auto& [partition, due_ms] : leftovers_) {
    PackBytes(partition, body);
    PackInt(due_ms, body);
  }
  PackInt(std::ssize(files_), body);
  for (const LeftoverFile& file : files_) {
    PackBytes(file.name, body);
    PackInt(file.next_due_ms, body);
    PackInt(file.count, body);
  }
  std::string record = kPositionFormat.Wrap(body);
  if (record == stored_) return Status::OK();
  ARROW_RETURN_NOT_OK(store_->storage().Put(path_, record, Storage::Durability::kHint));
  stored_ = std::move(record);
  for (const LeftoverFile& file : std::exchange(emptied_, {})) {
    ARROW_RETURN_NOT_OK(store_->storage().Delete(PathOf(file)));
  }
  return Status::OK();
}

}  // namespace tarn

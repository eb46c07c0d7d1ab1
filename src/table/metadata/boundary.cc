#include "table/metadata/boundary.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "util/packed.h"

namespace tarn {
namespace {

constexpr RecordFormat kBoundaryFormat{"tarn expiry boundary", 1};
constexpr size_t kFingerprintBytes = sizeof(uint64_t);
constexpr size_t kMostFingerprints = 2048;

std::string FingerprintBytes(const Snapshot& snapshot) {
  static_assert(std::endian::native == std::endian::little);
  const auto bytes = std::bit_cast<std::array<char, kFingerprintBytes>>(FingerprintOf(snapshot));
  return {bytes.begin(), bytes.end()};
}

}  // namespace

uint64_t FingerprintOf(const Snapshot& snapshot) { return Checksum(snapshot.delta.name); }

Result<Boundary> Boundary::Read(Storage& storage, std::string path) {
  Boundary boundary;
  boundary.path_ = std::move(path);
  const Status read = storage.Read(boundary.path_).Value(&boundary.stored_);
  if (Is(read, ErrorKind::kNotFound)) return boundary;
  ARROW_RETURN_NOT_OK(read);
  const Result<std::string_view> body = kBoundaryFormat.Unwrap(boundary.stored_);
  if (Is(body.status(), ErrorKind::kCorrupt)) {
    return Corrupt("{}: {}; stop every writer of the table, delete this file, and run `tarn check`",
                   boundary.path_, body.status().message());
  }
  ARROW_RETURN_NOT_OK(At(boundary.path_, body.status()));
  Unpacker in(*body);
  boundary.oldest_id_ = in.Int();
  boundary.fingerprints_ = in.Bytes();
  return boundary;
}

std::optional<bool> Boundary::Recorded(const Snapshot& snapshot) const {
  if (snapshot.id > oldest_id_) return std::nullopt;
  const auto from_end = static_cast<size_t>(oldest_id_ - snapshot.id + 1);
  if (from_end > fingerprints_.size() / kFingerprintBytes) return std::nullopt;
  return fingerprints_.substr(fingerprints_.size() - (from_end * kFingerprintBytes),
                              kFingerprintBytes) == FingerprintBytes(snapshot);
}

Boundary Boundary::Disregarded() && {
  oldest_id_ = 0;
  fingerprints_.clear();
  return std::move(*this);
}

Status Boundary::RaiseOver(Storage& storage, std::span<const SnapshotPtr> snapshots) const {
  // There is a gap if another engine has expired snapshots since.
  std::string fingerprints = snapshots.front()->id <= oldest_id_ + 1 ? fingerprints_ : "";
  for (const SnapshotPtr& snapshot : snapshots) {
    if (snapshot->id > oldest_id_) fingerprints += FingerprintBytes(*snapshot);
  }
  const size_t kept = std::min(fingerprints.size(), kMostFingerprints * kFingerprintBytes);
  std::string body;
  PackInt(snapshots.back()->id, body);
  PackBytes(std::string_view(fingerprints).substr(fingerprints.size() - kept), body);
  const std::string record = kBoundaryFormat.Wrap(body);
  if (!stored_.empty()) return storage.Replace(path_, stored_, record);
  const Status created = storage.PutIfAbsent(path_, record);
  return Is(created, ErrorKind::kAlreadyExists) ? Conflict("{} has changed", path_) : created;
}

}  // namespace tarn

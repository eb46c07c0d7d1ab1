// Keys, or the first columns of keys, in the forms in which the caches are asked for them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "lookup/row_format.h"
#include "table/merge/keys.h"

namespace tarn {

/// A whole key in the form of EncodedKeys.
struct ProbeKey {
  uint64_t prefix = 0;
  std::string_view bytes;  ///< Unused if the key is short.
};

inline ProbeKey KeyAt(const EncodedKeys& keys, size_t row) {
  return {keys.prefixes()[row], keys.is_short() ? std::string_view() : keys.bytes(row)};
}

// These hashes are part of the file formats.

inline uint64_t HashShortKey(uint64_t key) {
  key = (key ^ (key >> 32)) * 0x9E3779B97F4A7C15;
  key = (key ^ (key >> 29)) * 0xBF58476D1CE4E5B9;
  return key ^ (key >> 32);
}

uint64_t HashLongKey(std::string_view key);

inline uint64_t HashKeyAt(const EncodedKeys& keys, size_t row) {
  return keys.is_short() ? HashShortKey(keys.prefixes()[row]) : HashLongKey(keys.bytes(row));
}

/// For a key's bytes, or the first of them.
inline uint64_t HashKeyBytes(const RowFormat& format, std::string_view bytes) {
  return format.short_key() ? HashShortKey(PrefixOf(bytes)) : HashLongKey(bytes);
}

/// A whole key, or a *prefix*: the bytes of a key's first columns, which many rows may share.
struct SoughtKey {
  std::string_view bytes;
  uint64_t hash = 0;
  bool is_prefix = false;

  bool Matches(std::string_view key) const {
    return is_prefix ? key.starts_with(bytes) : key == bytes;
  }
};

/// A batch of them. Immutable.
class SoughtKeys {
 public:
  /// `columns` are the sort key's, or the first of those, or none, and have `size` rows.
  static Result<SoughtKeys> Of(const RowFormat& format, arrow::ArrayVector columns, int64_t size);

  /// For a caller that has the `encoded` form of the `columns` already.
  SoughtKeys(const RowFormat& format, arrow::ArrayVector columns, EncodedKeys encoded);

  const arrow::ArrayVector& columns() const { return columns_; }

  SoughtKey operator[](size_t key) const {
    return {short_keys_.empty()
                ? encoded_.bytes(key)
                : std::string_view(reinterpret_cast<const char*>(&short_keys_[key]), short_bytes_),
            hashes_[key], are_prefixes_};
  }

 private:
  arrow::ArrayVector columns_;
  bool are_prefixes_ = false;
  EncodedKeys encoded_;
  std::vector<uint64_t> short_keys_;  // Big-endian.
  size_t short_bytes_ = 0;
  std::vector<uint64_t> hashes_;
};

}  // namespace tarn

#include "lookup/sought_keys.h"

#include <arrow/array/util.h>
#include <arrow/type.h>
#include <xxhash.h>

namespace tarn {

uint64_t HashLongKey(std::string_view key) { return XXH3_64bits(key.data(), key.size()); }

Result<SoughtKeys> SoughtKeys::Of(const RowFormat& format, arrow::ArrayVector columns,
                                  int64_t size) {
  SoughtKeys keys;
  keys.columns_ = columns;
  keys.are_prefixes_ = columns.size() < format.key_widths().size();
  if (keys.are_prefixes_) {
    // With an empty string behind them, the columns are encoded as they are inside a longer key.
    ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), arrow::MakeArrayOfNull(arrow::binary(), size));
  }
  keys.encoded_ = EncodedKeys::Of(columns);
  if (keys.encoded_.is_short()) {
    keys.short_bytes_ = format.short_key_bytes();
    keys.short_keys_.reserve(size);
    for (const uint64_t key : keys.encoded_.prefixes()) {
      keys.short_keys_.push_back(__builtin_bswap64(key));
    }
  }
  keys.hashes_.resize(size);
  for (size_t key = 0; key < keys.hashes_.size(); ++key) {
    keys.hashes_[key] = format.short_key() ? HashShortKey(keys.encoded_.prefixes()[key])
                                           : HashLongKey(keys.encoded_.bytes(key));
  }
  return keys;
}

}  // namespace tarn

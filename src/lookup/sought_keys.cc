#include "lookup/sought_keys.h"

#include <arrow/array/util.h>
#include <arrow/type.h>
#include <xxhash.h>

namespace tarn {

uint64_t HashLongKey(std::string_view key) { return XXH3_64bits(key.data(), key.size()); }

Result<SoughtKeys> SoughtKeys::Of(const RowFormat& format, arrow::ArrayVector columns,
                                  int64_t size) {
  arrow::ArrayVector to_encode = columns;
  if (columns.size() < format.key_widths().size()) {
    // With an empty string behind them, the columns are encoded as they are inside a longer key.
    ARROW_ASSIGN_OR_RAISE(to_encode.emplace_back(), arrow::MakeArrayOfNull(arrow::binary(), size));
  }
  return SoughtKeys(format, std::move(columns), EncodedKeys::Of(to_encode));
}

SoughtKeys::SoughtKeys(const RowFormat& format, arrow::ArrayVector columns, EncodedKeys encoded)
    : columns_(std::move(columns)),
      are_prefixes_(columns_.size() < format.key_widths().size()),
      encoded_(std::move(encoded)),
      short_bytes_(format.short_key_bytes()),
      hashes_(encoded_.size()) {
  if (encoded_.is_short()) {
    short_keys_.reserve(encoded_.size());
    for (const uint64_t key : encoded_.prefixes()) short_keys_.push_back(__builtin_bswap64(key));
  }
  for (size_t key = 0; key < hashes_.size(); ++key) {
    hashes_[key] = format.short_key() ? HashShortKey(encoded_.prefixes()[key])
                                      : HashLongKey(encoded_.bytes(key));
  }
}

}  // namespace tarn

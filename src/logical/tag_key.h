// The column `__key`: a row's tags, as bytes whose order and equality are those of the tags.
//
// Each tag that is not null, by rising number, gives its number and then its value. So a new tag
// changes no stored key.
//
//   number     one byte below 240; otherwise two, big-endian, of the number plus 0xF000
//   integers   8 bytes, big-endian, sign flipped; so too booleans, dates, times and timestamps
//   floats     as doubles, in 8 bytes of their total order, with one NaN
//   decimals   unscaled, in 16 bytes, big-endian, sign flipped
//   text       0x00 becomes 0x01 0x01, 0x01 becomes 0x01 0x02, and 0x00 ends it; so too binary
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "format/value.h"
#include "logical/descriptor.h"
#include "tarn/lookup.h"

namespace tarn::logical {

void AppendTag(int number, int64_t value, std::string& key);
void AppendTag(int number, std::string_view value, std::string& key);
void AppendTagValue(int number, const Value& value, std::string& key);

/// The keys of `rows` rows. `tags` are by number and have the table's Arrow types; one that is
/// null in every row may be a null pointer, or be left off the end.
Result<ArrayPtr> EncodeTags(std::span<const ArrayPtr> tags, int64_t rows);

/// Sets one cell per tag. It overwrites `key`, which the cells then view. kConflict if the key has
/// a tag that is newer than `table`.
Status DecodeTags(const Descriptor& table, std::span<char> key, std::span<Cell> cells);

}  // namespace tarn::logical

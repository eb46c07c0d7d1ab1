// Predicates from SQL text, and to and from bytes.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "format/types.h"
#include "tarn/predicate.h"
#include "util/packed.h"

namespace tarn {

/// Code that walks a predicate recurses, so deeper ones are refused.
inline constexpr int kMaxPredicateDepth = 1000;

/// `where` as a tree, together with `also`. Blank text adds nothing. An error names the position,
/// and the column or the literal. `now()` stands for `now_ms`, and is refused without it.
Result<Predicate> ParseCondition(std::string_view where, std::span<const Field> fields,
                                 const Predicate& also = {}, std::optional<int64_t> now_ms = {});

/// For a scan's splits, which another process reads.
void PackPredicate(const Predicate& predicate, std::string& out);
Result<Predicate> UnpackPredicate(Unpacker& input, int depth = 0);

}  // namespace tarn

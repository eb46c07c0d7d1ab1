// What a delete or an update did to the files of an append table that it rewrote.
#pragma once

#include "util/batch_stream.h"

namespace tarn {

/// Marks an OVERWRITE snapshot of an append table whose new files have the old files' rows in the
/// same order, but for those that it deleted or updated. Its value is one of the two below.
inline constexpr const char* kRewriteProperty = "tarn.rewrite";
inline constexpr const char* kRewriteDeletes = "delete";
inline constexpr const char* kRewriteUpdates = "update";

/// The rows that only `before` has as -D, and those that only `after` has as +I, with the kinds
/// as one more column. The net effect is right for any two streams; it is the least possible if
/// `after` lacks some rows of `before` or, with `in_place`, has other values in some.
BatchStream DiffRewrittenRows(BatchStream before, BatchStream after, bool in_place);

}  // namespace tarn

// Text into Arrow arrays of a given type, exactly or not at all.
#pragma once

#include <string_view>

#include "ingest/cells.h"
#include "ingest/notation.h"
#include "ingest/settings.h"
#include "util/batch_stream.h"

namespace tarn::ingest {

/// How one column's values are spelt, and what becomes of those that do not fit.
struct Notation {
  char decimal = kPlainNumbers;
  DateOrder date_order = DateOrder::kUnknown;
  bool markers_are_null = true;     ///< NA and the like, unless the type is text.
  bool drop_leading_zeros = false;  ///< 007 is the number 7, rather than a misfit.
  bool dates_as_days = false;       ///< A JSON integer counts days since 1970.
  /// Values may be coded as by Debezium, with no schema to say so: a time as a count of the unit
  /// that its precision needs, and a decimal as its bytes.
  bool may_be_coded = false;
  bool digits_are_coded = false;  ///< So is a text such as "1234", which is base64 too.
  bool are_keys = false;          ///< To look up: any spelling that a key may have will do.
  bool misfits_are_null = false;
  std::string_view place = "line";  ///< What the cells' `lines` count.
};

/// For values that are only looked up, and so lose nothing by being read generously.
Notation ForProbing(Notation notation);

/// `cells` as ToArrow(`field.type`). Whether the field itself may be null is not checked. An error
/// names the line, column and value.
Result<ArrayPtr> Convert(CellSpan cells, const Field& field, const Notation& notation,
                         Arena& arena);

}  // namespace tarn::ingest

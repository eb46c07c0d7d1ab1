#include "table/schema/features.h"

#include "table/schema/foreign_options.h"
#include "util/text.h"

namespace tarn {

Status CheckReadable(const Layout& layout) {
  const Options& options = layout.options;
  ARROW_RETURN_NOT_OK(CheckOptionsAllow(layout, Operation::kOpen));
  if (layout.buckets == -2) {
    return Unsupported("Tarn cannot read a table with postponed buckets (bucket=-2)");
  }
  for (const Field& field : layout.schema.fields) {
    if (options.ForField(field.name, "default-value")) {
      return Unsupported("Tarn cannot read a table with fields.{}.default-value", field.name);
    }
  }
  return Status::OK();
}

Status CheckWritable(const Layout& layout) {
  for (const Field& field : layout.schema.fields) {
    if (field.default_value) {
      return Unsupported("Tarn cannot write a table with column defaults (column {})",
                         Quote(field.name));
    }
  }
  return CheckOptionsAllow(layout, Operation::kCommit);
}

}  // namespace tarn

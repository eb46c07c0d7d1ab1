#include "table/schema/features.h"

#include "table/schema/foreign_options.h"

namespace tarn {

Status CheckReadable(const Layout& layout) {
  const Options& options = layout.options;
  ARROW_RETURN_NOT_OK(CheckOptionsAllow(layout, Operation::kOpen));
  for (const Field& field : layout.schema.fields) {
    if (options.ForField(field.name, "default-value")) {
      return Unsupported("Tarn cannot read a table with fields.{}.default-value", field.name);
    }
  }
  return Status::OK();
}

Status CheckWritable(const Layout& layout) { return CheckOptionsAllow(layout, Operation::kCommit); }

}  // namespace tarn

#include "format/parquet_field_ids.h"

#include <arrow/buffer.h>
#include <parquet/metadata.h>
#include <parquet/schema.h>

#include "format/parquet_bytes.h"
#include "storage/path.h"

namespace tarn {

Result<bool> HasFieldIds(InputFilePtr file, const std::string& path) {
  return WhileReading(path, [&]() -> Result<bool> {
    ARROW_ASSIGN_OR_RAISE(const ParquetBytes bytes,
                          ParquetBytes::Open(std::move(file), IsLocal(path), Executor::Inline()));
    ARROW_ASSIGN_OR_RAISE(const BufferPtr footer, bytes.Footer());
    auto length = static_cast<uint32_t>(footer->size());
    const auto metadata = parquet::FileMetaData::Make(footer->data(), &length);
    const parquet::schema::GroupNode& columns = *metadata->schema()->group_node();
    for (int i = 0; i < columns.field_count(); ++i) {
      if (columns.field(i)->field_id() < 0) return false;
    }
    return true;
  });
}

}  // namespace tarn

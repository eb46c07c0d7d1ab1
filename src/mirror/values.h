// PostgreSQL's types as Tarn's, and its values, in the text of COPY and pgoutput, as Arrow's.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "format/cast_text.h"
#include "mirror/pgoutput.h"
#include "util/batch_stream.h"

namespace tarn::mirror {

/// The type for values of `base`, which is no domain or array, inside `depth` array types.
/// Whatever has no equal in Paimon is a STRING with PostgreSQL's own spelling.
Type TypeFor(Oid base, int32_t modifier, int depth);

/// STRING, which holds any value.
Type TextType();

/// Builds one column, of a type that TypeFor() gives. For one thread.
class ColumnBuilder {
 public:
  static Result<ColumnBuilder> Make(const Type& type);

  /// kInvalid if the type cannot hold the value: NaN in a DECIMAL, an infinite date, an array of
  /// two dimensions. The column is then unusable.
  Status Append(std::string_view text);
  Status AppendNull();

  /// Takes the values so far.
  Result<ArrayPtr> Finish();

 private:
  ColumnBuilder(const Type& type, std::shared_ptr<arrow::ArrayBuilder> builder);

  template <typename Builder>
  Status AppendExact(std::string_view text);
  template <typename Builder>
  Status AppendFloat(std::string_view text);
  Status AppendBytes(std::string_view text);
  Status AppendArray(std::string_view text);
  Status Misfit(std::string_view text) const;

  Type type_;
  std::optional<StoredRange> range_;
  std::shared_ptr<arrow::ArrayBuilder> builder_;
  std::unique_ptr<ColumnBuilder> items_;  // Of an array.
  std::string buffer_;
};

}  // namespace tarn::mirror

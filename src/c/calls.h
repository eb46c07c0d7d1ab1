// What the calls of tarn/c.h share: their handles, and the passage of errors and arguments.
#pragma once

#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <exception>
#include <initializer_list>
#include <string>
#include <vector>

#include "tarn/c.h"
#include "tarn/table.h"
#include "util/batch_stream.h"
#include "util/status.h"

struct tarn_table {
  std::shared_ptr<tarn::Table> table;
};

namespace tarn::c {

/// Null for OK.
tarn_error* ErrorOf(const Status& status);

struct Required {
  template <typename T>
  Required(T* argument) : is_null(argument == nullptr) {}  // NOLINT(google-explicit-constructor)
  bool is_null;
};

/// Runs `work`, which returns a Status, unless one of the `required` arguments is null. No
/// exception gets past it into C.
template <typename Work>
Status Guarded(const char* call, std::initializer_list<Required> required, const Work& work) {
  for (const Required argument : required) {
    if (argument.is_null) return Invalid("{}() was given NULL for an argument it needs", call);
  }
  try {
    return work();
  } catch (const std::exception& thrown) {
    return MakeError(ErrorKind::kOther, Format("{}() failed: {}", call, thrown.what()));
  }
}

template <typename Work>
tarn_error* Call(const char* call, std::initializer_list<Required> required, const Work& work) {
  const Status status = Guarded(call, required, work);
  return status.ok() ? nullptr : ErrorOf(status);
}

/// Releases an Arrow structure that a call was given, unless it has been imported by then.
template <typename Struct>
class Given {
 public:
  explicit Given(Struct* given) : given_(given) {}
  ~Given() {
    if (given_ != nullptr && given_->release != nullptr) given_->release(given_);
  }
  Given(const Given&) = delete;
  Given& operator=(const Given&) = delete;

 private:
  Struct* const given_;
};

template <typename Options>
Options OrDefault(const Options* options) {
  return options != nullptr ? *options : Options{};
}

inline std::string TextOf(const char* text) { return text != nullptr ? text : ""; }

Result<std::vector<std::string>> StringsOf(const tarn_strings& strings);

Result<BatchPtr> ImportBatch(ArrowSchema* schema, ArrowArray* rows);

/// Fills those of the two outputs that are not null, or neither.
Status ExportSchemas(const arrow::Schema& columns, ArrowSchema* columns_out,
                     const arrow::Schema& key, ArrowSchema* key_out);

}  // namespace tarn::c

// Creates a table in the folder given, looks one plane up, and joins flights to the planes.

#include <arrow/json/from_string.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <tarn/join.h>
#include <tarn/lookup.h>
#include <tarn/table.h>

#include <iostream>

namespace {

arrow::Result<std::shared_ptr<arrow::RecordBatch>> Rows(const arrow::FieldVector& columns,
                                                        const char* json) {
  ARROW_ASSIGN_OR_RAISE(const auto rows,
                        arrow::json::ArrayFromJSONString(arrow::struct_(columns), json));
  return arrow::RecordBatch::FromStructArray(rows);
}

arrow::Status Run(const char* folder) {
  const auto tailnum = arrow::field("tailnum", arrow::utf8());
  ARROW_ASSIGN_OR_RAISE(const auto fleet, Rows({tailnum, arrow::field("seats", arrow::int32())},
                                               R"([["N1", 149], ["N2", 182]])"));
  ARROW_ASSIGN_OR_RAISE(const auto planes, tarn::Table::Create(folder, {.schema = fleet->schema(),
                                                                        .key = {"tailnum"}}));
  ARROW_RETURN_NOT_OK(planes->Upsert(fleet));

  // One Lookup serves every thread, and keeps up with the table.
  ARROW_ASSIGN_OR_RAISE(const auto lookup, planes->NewLookup({.columns = {"seats"}}));
  tarn::LookupRow row;
  ARROW_ASSIGN_OR_RAISE(const bool found, lookup->Get({"N2"}, row));
  if (found) std::cout << "N2 has " << std::get<int64_t>(row.cells[0]) << " seats\n";

  ARROW_ASSIGN_OR_RAISE(const auto day, Rows({tailnum}, R"([["N2"], ["N9"], ["N1"]])"));
  ARROW_ASSIGN_OR_RAISE(const auto flights, arrow::RecordBatchReader::Make({day}));
  ARROW_ASSIGN_OR_RAISE(const auto join, tarn::Join::Make(lookup, flights));
  ARROW_RETURN_NOT_OK(join->ToRecordBatches());
  std::cout << join->counts().matched << " matched, " << join->counts().unmatched << " unmatched\n";
  return arrow::Status::OK();
}

}  // namespace

int main(int count, char** arguments) {
  const arrow::Status status = Run(count > 1 ? arguments[1] : "lake/planes");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}

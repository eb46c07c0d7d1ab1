// What plain clients send, as rows of a table's own types.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/memory_budget.h"
#include "server/shared_edits.h"
#include "tarn/table.h"
#include "util/batch_stream.h"

namespace tarn::server {

/// The key's columns. kInvalid for an append table.
Result<SchemaPtr> KeySchemaOf(const TableDefinition& table);

/// Keys as KeyParser takes them. One that no row could have is kInvalid.
Result<BatchPtr> KeysFromText(const TableDefinition& table, std::span<const std::string_view> keys);

/// The key's columns, and then those that the edits name. They must all name the same ones.
Result<BatchPtr> RowsOfEdits(const TableDefinition& table, std::span<const TextEdit> edits);

/// JSON Lines as all the table's columns, null where a line lacks one. An error names the line. It
/// adds to `memory` what the rows take.
Result<BatchPtr> RowsOfJsonLines(const TableDefinition& table, std::string_view text,
                                 Reservation& memory);

/// `rows` with each BIGINT, at any depth, as text: JavaScript rounds numbers past 2^53.
Result<BatchPtr> WithIntegersAsText(const BatchPtr& rows);

/// Whether a write that failed so has stored nothing, and may suit a newer table of the same name.
inline bool MayBeOfReplacedTable(const Status& failure) {
  return Is(failure, ErrorKind::kNotFound) || Is(failure, ErrorKind::kInvalid);
}

}  // namespace tarn::server

// Joining a stream of rows to a table.
//
//   ARROW_ASSIGN_OR_RAISE(auto join, tarn::Join::Make(lookup, flights, {.on = {{"tailnum"}}}));
//   for (auto batch : *join) ...
#pragma once

#include <arrow/record_batch.h>
#include <arrow/result.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tarn/lookup.h"
#include "tarn/runtime.h"

namespace tarn {

struct JoinOptions {
  struct Pair {
    std::string input;  ///< A column of the input.
    std::string table;  ///< A column of the Lookup's key; empty for the same name.
  };
  /// One pair per key column, in any order. Empty to find each in the input by its own name.
  std::vector<Pair> on;

  bool inner = false;  ///< Leave out the input rows that match nothing.
  /// Keep the input's order. Otherwise rows come as they are ready, so that those which wait for
  /// storage or a retry hold no others back.
  bool ordered = true;

  /// Input is read ahead until this many of its rows await delivery.
  int64_t max_rows_in_flight = 1 << 17;
  /// Set it if reading the input can block for long, as on a socket. A batch is then delivered in
  /// full before the next is asked for.
  bool live_input = false;
  /// The join fails with kTimedOut if a row's answer takes longer, retries included.
  std::optional<std::chrono::milliseconds> timeout;

  /// For rows that reach the table late: how often to refresh and try a missing key again.
  int retries = 0;
  std::chrono::milliseconds retry_delay{1000};

  std::shared_ptr<Executor> executor;  ///< For warm lookups; Executor::Default() if null.

  /// Bounds the copies of input rows that match many times. The Lookup's own bounds the matches.
  AnswerMemory::Maker answer_memory;
};

/// Of the rows delivered so far.
struct JoinCounts {
  int64_t matched = 0;  ///< Input rows, like the next.
  int64_t unmatched = 0;
  int64_t rows_out = 0;
};

/// The input's columns, then the Lookup's. A key column that is joined to one of its own name
/// appears once; any other name that the input has too gets the suffix `_right`.
///
/// Read it from one thread at a time, which also reads the input. Any thread may call the rest.
class Join : public arrow::RecordBatchReader {
 public:
  static arrow::Result<std::shared_ptr<Join>> Make(std::shared_ptr<Lookup> lookup,
                                                   std::shared_ptr<arrow::RecordBatchReader> input,
                                                   JoinOptions options = {});

  /// Makes the current and all later reads fail with kCancelled.
  virtual void Cancel() = 0;

  virtual JoinCounts counts() const = 0;
};

}  // namespace tarn

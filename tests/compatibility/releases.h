// Every version must open, whole, the tables that each release stored in a folder here. Never
// change those. With $TARN_STORE_TABLES set to a new folder, the tests write today's tables there.
#pragma once

#include <functional>
#include <string>

#include "logical/fixture.h"

namespace tarn {

using logical::Lake;

/// One table, and how to tell that nothing of it has been lost or misread.
struct StoredTableTest {
  std::string since;  ///< The first release that stored it.
  std::string path;   ///< Under /lake. Files outside the table go to s3://cold.
  /// Makes it, for each later release too. Its rows and history must therefore stay as they are.
  std::function<void(const Lake&, const std::string& path)> write;
  /// Gets a copy, with the clock where `write` began.
  std::function<void(const Lake&, Table&)> use;
};

/// Runs `use` on today's table and on each release's. The table is checked before and after, and
/// then dropped, which must leave no file in any folder that is named after it.
void TestEachRelease(const StoredTableTest& test);

/// `day`, `id` and `note`.
SchemaPtr DayIdNote();

}  // namespace tarn

// Java's expiry deletes data files first, then manifests, and snapshot files last. So while it
// runs, and after it was killed, a history begins with snapshots that cannot be read. Damage to an
// old snapshot looks the same, so they are passed over, and end only when their retention does.
#pragma once

#include <cstdint>
#include <string>

#include "table/metadata/store.h"

namespace tarn {

/// The snapshots at the start of a history, up to the last that lacks a file which its successor
/// does not need. Some before that may be whole.
struct HalfExpired {
  int64_t first = 0;
  int64_t end = 0;  ///< The oldest snapshot that can be used; 0 if the table has none.

  bool empty() const { return first == end; }
  std::string ToString() const;
};

/// It looks as far beyond the last such snapshot as one expiry reaches, with a few requests for
/// each snapshot.
Result<HalfExpired> FindHalfExpired(TableStore& store);

}  // namespace tarn

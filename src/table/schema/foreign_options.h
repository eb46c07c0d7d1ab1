// The options of Paimon that Tarn does not honour, when another engine has stored them in a table.
// Each is either harmless, or makes Tarn refuse the operations whose result it would change.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "util/status.h"

namespace tarn {

struct Layout;

enum class Operation : uint8_t {
  kOpen,
  kReadLatest,  ///< A scan or lookup that names no snapshot.
  kFollow,
  kHashKeys,    ///< Finding a row's bucket from its key.
  kCommit,      ///< Any commit, a compaction's too.
  kChangeRows,  ///< A commit that adds, changes or removes rows.
  kAddColumns,
  kTag,
  kExpireSnapshots,
  kRemoveOrphans,
};

/// kUnsupported, naming the option, if one of the table's rules out the operation.
Status CheckOptionsAllow(const Layout& layout, Operation operation);

/// What Tarn does with this option, as a sentence. Nothing if it is honoured or not Paimon's.
std::optional<std::string> VerdictOnForeignOption(std::string_view name);

}  // namespace tarn

// Reports of trouble that no caller is there to receive, such as a failed background compaction.
// They go to standard error; `$TARN_LOG` (debug, info, warn, error, off) sets the level.
#pragma once

#include <string_view>

namespace tarn {

void LogDebug(std::string_view message);
void LogInfo(std::string_view message);
void LogWarning(std::string_view message);

}  // namespace tarn

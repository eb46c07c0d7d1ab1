#include "util/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <cstdlib>

namespace tarn {
namespace {

// Never destroyed: background threads may log while the process exits.
spdlog::logger& Logger() {
  static spdlog::logger* const kLogger = [] {
    auto* logger = new spdlog::logger("tarn", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    const char* level = std::getenv("TARN_LOG");
    logger->set_level(level != nullptr ? spdlog::level::from_str(level) : spdlog::level::warn);
    logger->set_pattern("%Y-%m-%dT%H:%M:%S.%eZ tarn %l: %v", spdlog::pattern_time_type::utc);
    return logger;
  }();
  return *kLogger;
}

}  // namespace

void LogDebug(std::string_view message) { Logger().log(spdlog::level::debug, message); }
void LogInfo(std::string_view message) { Logger().log(spdlog::level::info, message); }
void LogWarning(std::string_view message) { Logger().log(spdlog::level::warn, message); }

}  // namespace tarn

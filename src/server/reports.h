// The server's state, for people and for Prometheus.
#pragma once

#include <string>

#include "server/door.h"
#include "server/survey.h"

namespace tarn::server {

/// What the status page shows.
std::string StatusJson(const Hub& hub, const Survey& survey);

/// In Prometheus's text format.
std::string MetricsText(const Hub& hub, const Survey& survey);

}  // namespace tarn::server

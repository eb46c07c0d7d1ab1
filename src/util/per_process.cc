#include "util/per_process.h"

#include <pthread.h>

namespace tarn {

constinit std::atomic<uint32_t> fork_count{0};

namespace {

[[maybe_unused]] const int kCountsForks = pthread_atfork(nullptr, nullptr, [] { ++fork_count; });

}  // namespace
}  // namespace tarn

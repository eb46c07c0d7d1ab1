#include "lookup/kernels.h"

#include <absl/crc/crc32c.h>

#include <cstdlib>
#include <string_view>

namespace tarn {

uint32_t PortableKernel::Checksum(uint32_t seed, const char* bytes, size_t size) {
  return ~static_cast<uint32_t>(absl::ExtendCrc32c(absl::crc32c_t{~seed}, {bytes + 4, size - 4}));
}

#ifdef __x86_64__
bool use_vector_kernel = []() noexcept {
  const char* setting = std::getenv("TARN_SIMD");
  if (setting != nullptr && std::string_view(setting) == "off") return false;
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") &&
         __builtin_cpu_supports("sse4.2");
}();
#endif

}  // namespace tarn

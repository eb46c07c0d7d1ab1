#include <string>
#include <string_view>

// Declared in testing.h, which is left out: this file is compiled anew in every checkout.
namespace tarn {

// NOLINTBEGIN(misc-use-internal-linkage)
std::string SourcePath(std::string_view relative) {
  return TARN_SOURCE_DIR "/" + std::string(relative);
}

std::string ToolPath(std::string_view name) { return TARN_TOOLS_DIR "/" + std::string(name); }
// NOLINTEND(misc-use-internal-linkage)

}  // namespace tarn

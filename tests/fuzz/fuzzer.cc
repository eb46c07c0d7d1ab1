// libFuzzer's entry points. `tarn-fuzz FOLDER` fuzzes the target that the folder is named after,
// and keeps its corpus there. To replay an input, give a file in such a folder.

#include <filesystem>
#include <fstream>
#include <iostream>

#include "fuzz/targets.h"

namespace {

const tarn::FuzzTarget* chosen = nullptr;

}  // namespace

// NOLINTNEXTLINE(readability-non-const-parameter)
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  const std::filesystem::path given = (*arguments)[*count - 1];
  const auto folder = is_regular_file(given) ? given.parent_path() : given;
  for (const tarn::FuzzTarget& target : tarn::FuzzTargets()) {
    if (folder.filename() == target.name) chosen = &target;
  }
  if (chosen == nullptr) {
    for (const tarn::FuzzTarget& target : tarn::FuzzTargets()) std::cout << target.name << '\n';
    std::exit(0);
  }
  create_directories(folder);
  for (int number = 0; const std::string& seed : chosen->seeds()) {
    std::ofstream(folder / ("seed-" + std::to_string(++number)), std::ios::binary) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  chosen->run({reinterpret_cast<const char*>(bytes), size});
  return 0;
}

# The presets' toolchain file: take the compiler, the tools and the libraries from .env/.
# To build with a system's packages instead, run CMake without a preset.

file(REAL_PATH ${CMAKE_CURRENT_LIST_DIR}/../.env environment)
file(GLOB compiler ${environment}/bin/clang++-*)
if(NOT compiler)
  message(FATAL_ERROR "There is no compiler in ${environment}. Run `make env` first.")
endif()

set(CMAKE_CXX_COMPILER ${compiler} CACHE FILEPATH "")
set(CMAKE_CXX_COMPILER_LAUNCHER ${environment}/bin/ccache CACHE STRING "")
set(CMAKE_MAKE_PROGRAM ${environment}/bin/ninja CACHE FILEPATH "")
set(CMAKE_PREFIX_PATH ${environment} CACHE PATH "")
set(CMAKE_LINKER_TYPE MOLD CACHE STRING "")

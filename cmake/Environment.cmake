# The presets' toolchain file: take the compiler, the tools and the libraries from .env/.
# To build with a system's packages instead, run CMake without a preset.

if(NOT TARN_ENVIRONMENT)
  file(REAL_PATH ${CMAKE_CURRENT_LIST_DIR}/../.env TARN_ENVIRONMENT)
endif()
get_filename_component(environment ${TARN_ENVIRONMENT} ABSOLUTE)
file(GLOB compiler ${environment}/bin/clang++-*)
if(NOT compiler)
  message(FATAL_ERROR "There is no compiler in ${environment}. It must be made from environment.yml.")
endif()

set(CMAKE_CXX_COMPILER ${compiler} CACHE FILEPATH "")
set(CMAKE_CXX_COMPILER_LAUNCHER ${environment}/bin/ccache CACHE STRING "")
set(CMAKE_MAKE_PROGRAM ${environment}/bin/ninja CACHE FILEPATH "")
set(CMAKE_PREFIX_PATH ${environment} CACHE PATH "" FORCE)
set(Python_EXECUTABLE ${environment}/bin/python CACHE FILEPATH "")
set(CMAKE_LINKER_TYPE MOLD CACHE STRING "")

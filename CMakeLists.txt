cmake_minimum_required(VERSION 3.25)
project(tarn VERSION 0.1.0 LANGUAGES CXX)

option(TARN_BUILD_TESTS "Build the tests" OFF)
option(TARN_BUILD_BENCHMARKS "Build tarn-bench, which needs RocksDB and LMDB" OFF)
set(TARN_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as thread or address,undefined")

include(GNUInstallDirs)
include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Layers.cmake)

# Programs and optional parts each describe themselves.
file(GLOB parts CONFIGURE_DEPENDS cmake/parts/*.cmake)
foreach(part IN LISTS parts)
  include(${part})
endforeach()

if(TARN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

cmake_minimum_required(VERSION 3.25)
project(tarn VERSION 0.2.0 LANGUAGES CXX)

option(TARN_BUILD_TESTS "Build the tests" OFF)
option(TARN_BUILD_BENCHMARKS "Build tarn-bench, which needs RocksDB and LMDB" OFF)
option(TARN_BUILD_PYTHON "Build the Python package, which needs nanobind" OFF)
set(TARN_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as thread or address,undefined")

include(GNUInstallDirs)
include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Layers.cmake)

# Programs and optional parts each describe themselves.
foreach(part IN ITEMS cli server c install python dist bench)
  include(cmake/parts/${part}.cmake)
endforeach()

if(TARN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()

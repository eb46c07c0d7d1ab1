# tarn-bench: every file in bench/, linked to the layers themselves and to the peers.

if(NOT TARN_BUILD_BENCHMARKS)
  return()
endif()

find_path(ROCKSDB_INCLUDE_DIR rocksdb/db.h REQUIRED)
find_library(ROCKSDB_LIBRARY rocksdb REQUIRED)
find_path(LMDB_INCLUDE_DIR lmdb.h REQUIRED)
find_library(LMDB_LIBRARY lmdb REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/bench/*.cc)
add_executable(tarn-bench ${sources})
target_precompile_headers(tarn-bench REUSE_FROM tarn_precompiled)
target_include_directories(tarn-bench SYSTEM PRIVATE ${ROCKSDB_INCLUDE_DIR} ${LMDB_INCLUDE_DIR})
target_link_libraries(tarn-bench PRIVATE tarn_metrics ${ROCKSDB_LIBRARY} ${LMDB_LIBRARY})

# The tier benchmark starts a MinIO of its own, the way the tests do.
find_program(MINIO_PROGRAM minio REQUIRED)
target_sources(tarn-bench PRIVATE ${PROJECT_SOURCE_DIR}/tests/support/minio.cc)
target_include_directories(tarn-bench PRIVATE ${PROJECT_SOURCE_DIR}/tests)
set_source_files_properties(${PROJECT_SOURCE_DIR}/bench/tier_bench.cc PROPERTIES
  COMPILE_DEFINITIONS "TARN_MINIO_PROGRAM=\"${MINIO_PROGRAM}\"")

add_executable(resp-load ${PROJECT_SOURCE_DIR}/bench/load/resp_load.cc)
add_dependencies(tarn-bench resp-load)

# Benchmarks whose peers are Python packages or servers are scripts, which use what is built here.
set_source_files_properties(${PROJECT_SOURCE_DIR}/bench/scripts.cc PROPERTIES COMPILE_DEFINITIONS
  "TARN_PYTHON=\"${Python_EXECUTABLE}\";TARN_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\";TARN_BUILD_DIR=\"${PROJECT_BINARY_DIR}\"")
if(TARGET tarn-python)
  add_dependencies(tarn-bench tarn-python tarn-cli tarn-server)
endif()

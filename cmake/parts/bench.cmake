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
target_link_libraries(tarn-bench PRIVATE tarn_logical ${ROCKSDB_LIBRARY} ${LMDB_LIBRARY})

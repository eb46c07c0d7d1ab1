find_package(Threads REQUIRED)
find_package(Arrow REQUIRED)
find_package(ArrowCompute REQUIRED)
find_package(Parquet REQUIRED)
find_package(AWSSDK REQUIRED COMPONENTS s3)
find_package(absl REQUIRED)
find_package(CURL 7.84 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(roaring REQUIRED)
find_package(simdjson REQUIRED)
find_package(spdlog REQUIRED)
find_package(ZLIB REQUIRED)
find_package(zstd REQUIRED)
find_library(ICONV_LIBRARY NAMES iconv c REQUIRED)  # GNU's if it is installed, else the C library's.
find_path(ORC_INCLUDE_DIR orc/OrcFile.hh REQUIRED)
find_library(ORC_LIBRARY orc REQUIRED)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)

add_library(tarn_dependencies INTERFACE)
target_include_directories(tarn_dependencies
  INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_include_directories(tarn_dependencies
  SYSTEM INTERFACE ${ORC_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
target_link_libraries(tarn_dependencies INTERFACE
  Arrow::arrow_shared ArrowCompute::arrow_compute_shared Parquet::parquet_shared
  ${AWSSDK_LINK_LIBRARIES}
  absl::any_invocable absl::crc32c absl::flat_hash_map absl::flat_hash_set absl::function_ref absl::strings
  absl::time
  CURL::libcurl fmt::fmt nlohmann_json::nlohmann_json roaring::roaring simdjson::simdjson spdlog::spdlog
  Threads::Threads ZLIB::ZLIB zstd::libzstd_shared
  ${ICONV_LIBRARY} ${ORC_LIBRARY} ${UTF8PROC_LIBRARY} ${XXHASH_LIBRARY})

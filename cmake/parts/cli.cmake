# The command, bin/tarn. Each src/cli/*_commands.cc registers its own commands.

find_package(CLI11 REQUIRED)
find_package(PostgreSQL REQUIRED)

# Outside libtarn, so that programs which embed that need no libpq.
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/mirror/*.cc)
add_library(tarn_mirror STATIC ${sources})
target_link_libraries(tarn_mirror PUBLIC tarn_dependencies PRIVATE PostgreSQL::PostgreSQL)
target_precompile_headers(tarn_mirror REUSE_FROM tarn_precompiled)

file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cli/*.cc)
add_executable(tarn-cli ${sources})
target_precompile_headers(tarn-cli REUSE_FROM tarn_precompiled)
set_target_properties(tarn-cli PROPERTIES OUTPUT_NAME tarn)
target_link_libraries(tarn-cli PRIVATE tarn_mirror tarn tarn_dependencies CLI11::CLI11)
target_link_options(tarn-cli PRIVATE -Wl,--as-needed)
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/cli/main.cc PROPERTIES
  COMPILE_DEFINITIONS "TARN_VERSION=\"${PROJECT_VERSION}\"")

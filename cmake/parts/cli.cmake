# The command, bin/tarn. Each src/cli/*_commands.cc registers its own commands.

find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cli/*.cc)
add_executable(tarn-cli ${sources})
target_precompile_headers(tarn-cli REUSE_FROM tarn_precompiled)
set_target_properties(tarn-cli PROPERTIES OUTPUT_NAME tarn)
target_link_libraries(tarn-cli PRIVATE tarn tarn_dependencies CLI11::CLI11)
target_link_options(tarn-cli PRIVATE -Wl,--as-needed)
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/cli/main.cc PROPERTIES
  COMPILE_DEFINITIONS "TARN_VERSION=\"${PROJECT_VERSION}\"")

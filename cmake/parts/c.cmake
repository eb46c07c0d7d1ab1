# lib/libtarn_c.so: the C interface, and nothing else.

file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/c/*.cc)
add_library(tarn-c SHARED ${sources})
add_library(tarn::c ALIAS tarn-c)
target_precompile_headers(tarn-c REUSE_FROM tarn_precompiled)
set_target_properties(tarn-c PROPERTIES OUTPUT_NAME tarn_c EXPORT_NAME c DEFINE_SYMBOL ""
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_include_directories(tarn-c PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_include_directories(tarn-c SYSTEM INTERFACE
  $<TARGET_PROPERTY:Arrow::arrow_shared,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(tarn-c PRIVATE tarn $<BUILD_INTERFACE:tarn_dependencies>)
# Tarn's threads outlive a dlclose(), so its code must too.
target_link_options(tarn-c PRIVATE -Wl,--as-needed -Wl,-z,nodelete
  -Wl,--version-script=${PROJECT_SOURCE_DIR}/src/c/exports.map)
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/c/calls.cc PROPERTIES
  COMPILE_DEFINITIONS "TARN_VERSION=\"${PROJECT_VERSION}\"")

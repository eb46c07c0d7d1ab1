# bin/tarn-server, which `tarn serve` executes. Only it loads Flight, gRPC and the network libraries.

find_package(ArrowFlight REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(Snappy REQUIRED)
find_package(re2 REQUIRED)
find_path(ASIO_INCLUDE_DIR asio.hpp REQUIRED)
find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)
find_path(TOML_INCLUDE_DIR toml++/toml.h REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)

set(page ${PROJECT_SOURCE_DIR}/src/server/page)
foreach(name status.html status.css status.js openapi.json)
  file(READ ${page}/${name} page_${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page}/${name})
endforeach()
configure_file(${page}/status_page.h.in ${PROJECT_BINARY_DIR}/generated/status_page.h @ONLY)

file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/server/*.cc)
add_executable(tarn-server ${sources})
target_precompile_headers(tarn-server REUSE_FROM tarn_precompiled)
target_include_directories(tarn-server SYSTEM PRIVATE
  ${PROJECT_BINARY_DIR}/generated ${ASIO_INCLUDE_DIR} ${HTTPLIB_INCLUDE_DIR} ${TOML_INCLUDE_DIR})
target_link_libraries(tarn-server PRIVATE tarn tarn_dependencies ArrowFlight::arrow_flight_shared
  gRPC::grpc++ protobuf::libprotobuf re2::re2 Snappy::snappy OpenSSL::SSL absl::cleanup)
target_link_options(tarn-server PRIVATE -Wl,--as-needed)
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/server/main.cc PROPERTIES
  COMPILE_DEFINITIONS "TARN_VERSION=\"${PROJECT_VERSION}\"")

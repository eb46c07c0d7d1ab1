# `cmake --install`: the command, and the libraries for `find_package(tarn)`.

include(CMakePackageConfigHelpers)
set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/tarn)

# Installed files go on using the libraries that they were built with.
get_target_property(arrow_library Arrow::arrow_shared LOCATION)
cmake_path(GET arrow_library PARENT_PATH libraries)
set_target_properties(tarn tarn-c tarn-cli tarn-server PROPERTIES
  INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR};${libraries}")
install(TARGETS tarn-cli tarn-server)
install(TARGETS tarn tarn-c EXPORT tarn-targets)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/tarn TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)
install(EXPORT tarn-targets NAMESPACE tarn:: DESTINATION ${package_directory})

configure_package_config_file(${PROJECT_SOURCE_DIR}/cmake/tarn-config.cmake.in tarn-config.cmake
  INSTALL_DESTINATION ${package_directory})
write_basic_package_version_file(tarn-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/tarn-config.cmake ${PROJECT_BINARY_DIR}/tarn-config-version.cmake
  DESTINATION ${package_directory})

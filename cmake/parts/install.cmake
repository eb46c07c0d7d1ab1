# `cmake --install`: the command, and the library for `find_package(tarn)`.

include(CMakePackageConfigHelpers)
set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/tarn)

set_target_properties(tarn PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS tarn EXPORT tarn-targets)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/tarn TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)
install(EXPORT tarn-targets NAMESPACE tarn:: DESTINATION ${package_directory})

configure_package_config_file(${PROJECT_SOURCE_DIR}/cmake/tarn-config.cmake.in tarn-config.cmake
  INSTALL_DESTINATION ${package_directory})
write_basic_package_version_file(tarn-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tarn-config.cmake ${PROJECT_BINARY_DIR}/tarn-config-version.cmake
  DESTINATION ${package_directory})

if(TARGET tarn-cli)
  set_target_properties(tarn-cli PROPERTIES
    INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}" INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS tarn-cli)
endif()

# The Python package. It is staged in python/ of the build, and installed as the component `python`.

if(NOT TARN_BUILD_PYTHON)
  return()
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(staged ${PROJECT_BINARY_DIR}/python/tarn)
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/core/*.cc)
nanobind_add_module(tarn-python NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
target_link_libraries(tarn-python PRIVATE tarn tarn_dependencies)
target_link_options(tarn-python PRIVATE -Wl,--as-needed)
target_compile_definitions(tarn-python PRIVATE "TARN_VERSION=\"${PROJECT_VERSION}\"")
set_target_properties(tarn-python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${staged})

file(MAKE_DIRECTORY ${staged})
file(GLOB modules CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/tarn/*.py*
  ${PROJECT_SOURCE_DIR}/python/tarn/py.typed)
foreach(module IN LISTS modules)
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${module} ${staged}/${name} SYMBOLIC)
endforeach()

# The prefix of this component is site-packages. The package has its own copy of libtarn, and takes
# the other libraries from the environment around it.
set_target_properties(tarn-python PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/../../..")
set(in_package DESTINATION tarn COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS tarn-python ${in_package})
install(FILES ${modules} ${in_package})
install(TARGETS tarn LIBRARY ${in_package} NAMELINK_SKIP)

if(SKBUILD)  # A wheel also carries the commands.
  set(site python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages)
  set_target_properties(tarn PROPERTIES INSTALL_RPATH "$ORIGIN/../../..")
  set_target_properties(tarn-cli tarn-server PROPERTIES
    INSTALL_RPATH "$ORIGIN/../lib/${site}/tarn;$ORIGIN/../lib")
  install(TARGETS tarn-cli tarn-server DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
endif()

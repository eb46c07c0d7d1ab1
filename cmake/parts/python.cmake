# The Python package. It is staged in python/ of the build, and installed as the component `python`.

if(NOT TARN_BUILD_PYTHON)
  return()
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
  OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(staged ${PROJECT_BINARY_DIR}/python/tarn)
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/core/*.cc)
nanobind_add_module(tarn-python STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
target_link_libraries(tarn-python PRIVATE tarn tarn_dependencies)
target_link_options(tarn-python PRIVATE -Wl,--as-needed)
target_compile_definitions(tarn-python PRIVATE "TARN_VERSION=\"${PROJECT_VERSION}\"")
# The suffix is the one that Python tries first, so that no earlier build can hide this one.
set_target_properties(tarn-python PROPERTIES
  OUTPUT_NAME _core SUFFIX ${NB_SUFFIX} LIBRARY_OUTPUT_DIRECTORY ${staged})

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

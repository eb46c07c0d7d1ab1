# What tools/dist.py packs, in relinked/: the objects of this build, linked again against the old
# glibc of packaging/bundling.yml. That script builds these targets, after it has fetched the glibc,
# Java's headers and the older Pythons.

if(NOT TARN_BUILD_PYTHON OR NOT TARN_ENVIRONMENT)
  return()
endif()

set(fetched ${PROJECT_SOURCE_DIR}/.cache)
set(relinked ${PROJECT_BINARY_DIR}/relinked)

add_library(tarn_old_glibc OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/packaging/old_glibc.cc)
target_link_options(tarn_old_glibc INTERFACE -pthread -Wl,--as-needed
  --sysroot=${fetched}/bundling/${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu/sysroot)
target_link_libraries(tarn_old_glibc INTERFACE dl rt)

# The target dist-NAME, whose product is relinked/FILE.
function(tarn_dist_target name type file)
  if(type STREQUAL EXECUTABLE)
    add_executable(dist-${name} EXCLUDE_FROM_ALL ${ARGN})
  else()
    string(REPLACE _LIBRARY "" type ${type})
    add_library(dist-${name} ${type} EXCLUDE_FROM_ALL ${ARGN})
  endif()
  set_target_properties(dist-${name} PROPERTIES LINKER_LANGUAGE CXX PREFIX "" OUTPUT_NAME ${file}
    SUFFIX "" RUNTIME_OUTPUT_DIRECTORY ${relinked} LIBRARY_OUTPUT_DIRECTORY ${relinked})
  target_link_libraries(dist-${name} PRIVATE tarn_old_glibc)
endfunction()

# dist-NAME from the objects, libraries and options of the target NAME.
function(tarn_relink name file)
  foreach(property IN ITEMS TYPE SOURCES LINK_LIBRARIES LINK_OPTIONS)
    get_target_property(${property} ${name} ${property})
  endforeach()
  list(FILTER SOURCES INCLUDE REGEX TARGET_OBJECTS)
  list(TRANSFORM LINK_LIBRARIES REPLACE "^tarn$" dist-tarn)
  tarn_dist_target(${name} ${TYPE} ${file} $<TARGET_OBJECTS:${name}> ${SOURCES})
  target_link_libraries(dist-${name} PRIVATE ${LINK_LIBRARIES})
  target_link_options(dist-${name} PRIVATE ${LINK_OPTIONS})
endfunction()

tarn_relink(tarn libtarn.so)
tarn_relink(tarn-c libtarn_c.so.${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
tarn_relink(tarn-cli tarn)
tarn_relink(tarn-server tarn-server)
tarn_relink(tarn-python _core.abi3.so)

tarn_dist_target(jni MODULE libtarn_jni.so ${PROJECT_SOURCE_DIR}/flink/native/jni.cc)
target_include_directories(dist-jni PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_include_directories(dist-jni SYSTEM PRIVATE
  ${PROJECT_BINARY_DIR}/jdk/include ${PROJECT_BINARY_DIR}/jdk/include/linux
  $<TARGET_PROPERTY:Arrow::arrow_shared,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(dist-jni PRIVATE dist-tarn-c)
target_link_options(dist-jni PRIVATE -Wl,--version-script=${PROJECT_SOURCE_DIR}/flink/native/exports.map)

# So that a function which the old glibc lacks fails the link.
foreach(library IN ITEMS tarn tarn-c jni)
  target_link_options(dist-${library} PRIVATE -Wl,-z,defs)
endforeach()

# nanobind's stable ABI starts with Python 3.12, so each older one has a module of its own.
get_target_property(sources tarn-python SOURCES)
foreach(minor IN ITEMS 10 11)
  set(name python3.${minor})
  tarn_dist_target(${name} MODULE _core.cpython-3${minor}-${CMAKE_SYSTEM_PROCESSOR}-linux-gnu.so
    ${sources} ${NB_DIR}/src/nb_combined.cpp)
  set_target_properties(dist-${name} PROPERTIES
    UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 CXX_VISIBILITY_PRESET hidden EXPORT_COMPILE_COMMANDS OFF)
  target_include_directories(dist-${name} SYSTEM PRIVATE
    ${fetched}/${name}/include/${name} ${NB_DIR}/include ${NB_DIR}/ext/robin_map/include)
  target_compile_definitions(dist-${name} PRIVATE "TARN_VERSION=\"${PROJECT_VERSION}\"")
  target_link_libraries(dist-${name} PRIVATE dist-tarn tarn_dependencies)
endforeach()
set_source_files_properties(${NB_DIR}/src/nb_combined.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS "-w;-fno-strict-aliasing;-DNB_COMPACT_ASSERTIONS")

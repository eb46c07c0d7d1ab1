# One static library per folder of src/, linked only to the layers below it, so that a layer's
# tests build without those above. libtarn is the same objects in one shared library.

set(TARN_LAYERS "")
tarn_precompile(tarn_precompiled)

function(tarn_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cc)
  list(TRANSFORM ARGN PREPEND tarn_ OUTPUT_VARIABLE below)
  add_library(tarn_${name} STATIC ${sources})
  target_link_libraries(tarn_${name} PUBLIC ${below} tarn_dependencies)
  target_precompile_headers(tarn_${name} REUSE_FROM tarn_precompiled)
  set(TARN_LAYERS ${TARN_LAYERS} tarn_${name} PARENT_SCOPE)
endfunction()

tarn_layer(util)
tarn_layer(storage util)
tarn_layer(text util)
tarn_layer(format storage text)
tarn_layer(table format)
tarn_layer(lookup table)
tarn_layer(stream table)
tarn_layer(services table)
tarn_layer(engine lookup stream services)
tarn_layer(logical engine)
tarn_layer(catalog logical)
tarn_layer(ingest catalog)
tarn_layer(metrics ingest)

list(TRANSFORM TARN_LAYERS REPLACE "(.+)" "$<TARGET_OBJECTS:\\1>" OUTPUT_VARIABLE objects)
add_library(tarn SHARED ${objects})
add_library(tarn::tarn ALIAS tarn)
set_target_properties(tarn PROPERTIES
  LINKER_LANGUAGE CXX VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_compile_features(tarn PUBLIC cxx_std_20)
target_include_directories(tarn PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(tarn PUBLIC Arrow::arrow_shared PRIVATE $<BUILD_INTERFACE:tarn_dependencies>)
target_link_options(tarn PRIVATE -Wl,-Bsymbolic-functions -Wl,--as-needed)

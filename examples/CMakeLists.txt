# Builds on its own against an installed Tarn: cmake -S examples -B out -Dtarn_ROOT=PREFIX
cmake_minimum_required(VERSION 3.25)
project(tarn_examples CXX)

if(NOT TARGET tarn::tarn)
  find_package(tarn 0.1 REQUIRED)
endif()

add_executable(lookup_join lookup_join.cc)
target_link_libraries(lookup_join PRIVATE tarn::tarn)

# The tier benchmark starts a MinIO of its own, the way the tests do.

if(TARGET tarn-bench)
  find_program(MINIO_PROGRAM minio REQUIRED)
  target_sources(tarn-bench PRIVATE ${PROJECT_SOURCE_DIR}/tests/support/minio.cc)
  target_include_directories(tarn-bench PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  set_source_files_properties(${PROJECT_SOURCE_DIR}/bench/tier_bench.cc PROPERTIES
    COMPILE_DEFINITIONS "TARN_MINIO_PROGRAM=\"${MINIO_PROGRAM}\"")
endif()

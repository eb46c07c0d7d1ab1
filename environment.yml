# Everything that builds, tests and benchmarks Tarn. `make` creates it in .env/.
name: tarn
channels:
  - conda-forge
dependencies:
  # Build
  - clang-22
  - gxx=14  # for its standard library
  - cmake
  - ninja
  - ccache
  - mold
  # Arrow: one version throughout
  - libarrow=23.0.1
  - libparquet=23.0.1
  - libarrow-compute=23.0.1
  - libarrow-flight=23.0.1
  # Left unpinned: Arrow's build decides these versions
  - aws-sdk-cpp
  - libabseil
  - libcurl
  - libgrpc
  - libiconv
  - libprotobuf
  - libutf8proc
  - openssl
  - orc
  - re2
  - snappy
  - zlib
  - zstd
  # Libraries
  - asio
  - cli11
  - cpp-httplib
  - croaring
  - fmt
  - libpq
  - nlohmann_json
  - simdjson
  - spdlog>=1.17
  - tomlplusplus
  - xxhash
  # Tests and lint
  - clang-tools=22
  - fastavro
  - gtest
  - minio-server
  - mypy
  - postgresql
  - prometheus
  - pytest
  - redis-py
  - redis-server
  - ruff
  - zstandard  # for fastavro
  # Python
  - python=3.12
  - nanobind
  - pandas
  - pip
  - polars
  - pyarrow=23.0.1
  - python-duckdb
  # Peers in benchmarks
  - lmdb
  - rocksdb

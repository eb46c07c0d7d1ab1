# The conda package: the commands, the library and the Python package. It builds this checkout.
package:
  name: tarn
  version: 0.2.0

source:
  path: ..

build:
  script:
    - cmake -GNinja -Bout $CMAKE_ARGS -DCMAKE_CXX_COMPILER=clang++-22 -DCMAKE_PREFIX_PATH=$PREFIX
      -DCMAKE_INSTALL_PREFIX=$PREFIX -DCMAKE_INSTALL_LIBDIR=lib -DTARN_BUILD_PYTHON=ON
      -DPython_EXECUTABLE=$PYTHON -DCMAKE_UNITY_BUILD=ON
    - cmake --build out --parallel $CPU_COUNT
    - cmake --install out
    - cmake --install out --component python --prefix $SP_DIR

requirements:
  build: [clang-22, gxx=14, cmake, ninja]
  host:
    - libarrow=23.0.1
    - libparquet=23.0.1
    - libarrow-compute=23.0.1
    - libarrow-flight=23.0.1
    - asio
    - aws-crt-cpp
    - aws-sdk-cpp
    - cli11
    - cpp-httplib
    - croaring
    - fmt
    - libabseil
    - libcurl
    - libgrpc
    - libiconv
    - libpq
    - libprotobuf
    - libutf8proc
    - nanobind
    - nlohmann_json
    - openssl
    - orc
    - python=3.12
    - re2
    - simdjson
    - snappy
    - spdlog>=1.17
    - tomlplusplus
    - xxhash
    - zlib
    - zstd
  run:
    - libstdcxx>=14
    - pyarrow=23.0.1
    - python

about:
  summary: Keyed lake tables in Apache Paimon's format, to look up, follow and scan
  license: Apache-2.0
  license_file: LICENSE

#!/bin/sh
# Usage: try_sources.sh [pip] [conda]
# Installs the last commit with pip from its git URL, and as a conda package that is left in
# dist/conda/. Runs the main job with each, in new environments outside the checkout.
set -eu
cd "$(dirname "$0")/.."
checkout="$(pwd -P)"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
export TARN_CACHE_DIR="$scratch/cache"
[ $# -gt 0 ] || set -- pip conda

main_job() (
  cd "$(mktemp -d -p "$scratch")"
  "$1/bin/python" "$checkout/examples/lookup_join.py"
  printf 'tailnum\nN2\n' | "$1/bin/tarn" join lake/planes - | grep -x N2,182
  mkfifo log
  timeout 120 "$1/bin/tarn" serve lake --http 127.0.0.1:0 >log 2>&1 &
  grep -m 1 Ready log
  kill $!
)

try_pip() {
  .env/bin/python -m venv "$scratch/pip"
  "$scratch/pip/bin/pip" install --quiet "git+file://$checkout@$(git rev-parse HEAD)"
  main_job "$scratch/pip"
}

try_conda() {
  sh tools/environment.sh packaging/tools.yml .cache/packaging
  # The host's client knows the host's certificates and mirrors, which a fetched one does not.
  client="$(command -v micromamba || echo "$checkout/.cache/packaging/bin/micromamba")"
  PATH="$checkout/.cache/packaging/bin:$PATH"
  git clone --quiet . "$scratch/source"
  rattler-build build --recipe "$scratch/source/packaging" --output-dir dist/conda --channel conda-forge
  "$client" create --yes --prefix "$scratch/conda" \
    --channel "file://$checkout/dist/conda" --channel conda-forge tarn
  main_job "$scratch/conda"
  .env/bin/cmake -GNinja -S examples -B "$scratch/out" --toolchain "$checkout/cmake/Environment.cmake" \
    -Dtarn_ROOT="$scratch/conda" -DArrow_ROOT="$scratch/conda"
  .env/bin/cmake --build "$scratch/out"
  "$scratch/out/lookup_join" "$scratch/planes"
}

for kind in "$@"; do "try_$kind"; done
echo "Installing from the sources works."

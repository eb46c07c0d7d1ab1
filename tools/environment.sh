#!/bin/sh
# Usage: environment.sh [FILE.yml FOLDER], by default environment.yml and .env in the checkout.
# Makes the folder match the file, with whichever conda client is at hand. Needs no root.
# TARN_INSTALLER=micromamba|mamba|conda|rattler chooses one.
set -eu
cd "$(dirname "$0")/.."
file="${1:-environment.yml}"
folder="${2:-.env}"
case "$folder" in
  /*) prefix="$folder" ;;
  *) prefix="$(pwd -P)/$folder" ;;
esac

# A link leads to an environment that someone else looks after.
if [ -L "$prefix" ]; then
  [ -d "$prefix" ] && exit 0
  echo "$folder is a link that leads nowhere; remove it and run make again" >&2
  exit 1
fi

made_from="$prefix/.tarn-environment.yml"
made_at="$prefix/.tarn-prefix"

# An environment holds its own path, and so do the builds that use it.
if [ -f "$made_at" ] && [ "$(cat "$made_at")" != "$prefix" ]; then
  echo "$folder has moved, and must be made anew."
  rm -rf "$prefix"
  if [ "$folder" = .env ]; then rm -f build*/CMakeCache.txt build*/build.ninja; fi
fi
cmp -s "$file" "$made_from" && exit 0

if [ -n "$(ls -A "$prefix" 2>/dev/null)" ] && [ ! -d "$prefix/conda-meta" ]; then
  echo "$folder is there but is no conda environment; move it away and run make again" >&2
  exit 1
fi

installer="${TARN_INSTALLER:-}"
for candidate in micromamba mamba conda; do
  if [ -z "$installer" ] && command -v "$candidate" >/dev/null; then installer="$candidate"; fi
done
installer="${installer:-rattler}"

if [ -f "$prefix/conda-meta/history" ]; then
  exists=true
  echo "Updating $folder from $file with $installer."
else
  exists=false
  rm -rf "$prefix" # What an interrupted run left.
  echo "Creating $folder from $file with $installer. This takes a few minutes, once."
fi

case "$installer" in
  micromamba)
    if $exists; then verb=install; else verb=create; fi
    micromamba "$verb" --yes --quiet --prefix "$prefix" --file "$file"
    ;;
  mamba | conda)
    if $exists; then verb=update; else verb=create; fi
    CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
      "$installer" env "$verb" --quiet --prefix "$prefix" --file "$file"
    ;;
  rattler)
    venv=.cache/rattler
    if ! python3 -m venv --clear "$venv"; then
      echo "Found no micromamba, mamba or conda, and python3 cannot make a venv." >&2
      echo "Install one of those, or Python's venv module (python3-venv on Debian)." >&2
      exit 1
    fi
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check py-rattler pyyaml
    "$venv/bin/python" tools/rattler_install.py "$file" "$prefix"
    ;;
  *)
    echo "TARN_INSTALLER is '$installer'; use micromamba, mamba, conda or rattler" >&2
    exit 1
    ;;
esac

echo "$prefix" >"$made_at"
cp "$file" "$made_from"

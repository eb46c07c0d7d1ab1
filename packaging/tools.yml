name: tarn-packaging
channels:
  - conda-forge
dependencies:
  - micromamba
  - patchelf
  - rattler-build

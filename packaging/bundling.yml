# What turns a build into self-contained packages. `make dist` creates it in .cache/bundling/.
name: tarn-bundling
channels:
  - conda-forge
dependencies:
  - patchelf>=0.19
  - sysroot_linux-64=2.28  # The oldest glibc that the packages run on.

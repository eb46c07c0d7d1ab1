# What makes the tests' empty roots. They create it in .cache/sandbox/.
name: tarn-sandbox
channels:
  - conda-forge
dependencies:
  - bubblewrap
  - libstdcxx-ng<12  # For pyarrow, which wants the host's. It is too old for Tarn.

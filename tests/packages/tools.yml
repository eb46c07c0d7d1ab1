# What makes the tests' empty roots. They create it in .cache/sandbox/.
name: tarn-sandbox
channels:
  - conda-forge
dependencies:
  - bubblewrap

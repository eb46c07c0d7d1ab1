# For machines without a JDK and Maven. The tests then create it in .cache/java/.
name: tarn-java
channels:
  - conda-forge
dependencies:
  - maven
  - openjdk=17

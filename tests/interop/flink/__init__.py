"""Tests beside real Flink jobs."""

"""Flink, installed under .cache/ when a test first needs it."""

import pytest

from .cluster import Cluster, Flink


@pytest.fixture(scope="session")
def flink_cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("flink"))
    yield cluster
    cluster.close()


@pytest.fixture
def flink(flink_cluster, tmp_path_factory):
    """`flink.batch({"warehouse": ...}).sql("SELECT ...")`; see cluster.py."""
    used = Flink(flink_cluster, tmp_path_factory.mktemp("jobs"))
    yield used
    used.close()

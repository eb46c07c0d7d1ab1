"""A Flink of its own with Tarn's connector, which reaches MinIO through a proxy."""

import pytest

import dist
from delaying_proxy import delaying_proxy

from ..cluster import Cluster, Flink
from .joins import Lake


@pytest.fixture(scope="package")
def proxy(minio):
    with delaying_proxy(minio.port, 0) as started:
        yield started


@pytest.fixture(scope="package")
def connector_cluster(tmp_path_factory, minio, proxy):
    env = minio.env | {"AWS_ENDPOINT_URL": proxy.endpoint}
    cluster = Cluster(tmp_path_factory.mktemp("flink"), [dist.stage_connector()], env)
    yield cluster
    cluster.close()


@pytest.fixture
def lake(connector_cluster, tarn, proxy, tmp_path_factory):
    flink = Flink(connector_cluster, tmp_path_factory.mktemp("jobs"))
    yield Lake(flink, tarn)
    proxy.passing.set()
    flink.close()

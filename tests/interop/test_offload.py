"""Other engines on a table whose files Tarn has moved to a cold tier."""

from dataclasses import replace
from itertools import islice

import pytest

from .kinds import KINDS
from .rows import lines


def offload(ours, table, kind, cold):
    """Makes a table, moves its files, and returns the writes that come next."""
    options = kind.layout.options | {"tarn.offload.path": str(cold), "tarn.offload.after": "0s"}
    ours.create(table, replace(kind.layout, options=options))
    writes = kind.writes(1)
    for rows in islice(writes, 2):
        ours.write(table, rows)
    ours.compact(table)
    before = lines(ours.read(table))
    ours.run("maintain", table, "--only", "offload")
    ours.clean(table)
    assert {file["tier"] for file in ours.run.rows("files", table)} == {"cold"}
    assert not list(table.rglob("data-*"))
    assert lines(ours.read(table)) == before
    return writes


@pytest.fixture
def table(tmp_path):
    return tmp_path / "default.db" / "t"


@pytest.mark.parametrize("name", ["scalars", "partitions", "vectors", "append"])
def test_java_reads_and_rewrites_files_in_a_cold_folder(name, ours, java, table, tmp_path):
    writes = offload(ours, table, KINDS[name], tmp_path / "cold")
    assert lines(java.read(table)) == lines(ours.read(table))
    ours.write(table, next(writes))
    assert lines(java.read(table)) == lines(ours.read(table))
    java.write(table, next(writes))
    before = lines(ours.read(table))
    java.compact(table)
    java.clean(table)
    assert lines(java.read(table)) == lines(ours.read(table)) == before
    ours.run("check", table)


@pytest.mark.parametrize("name", ["row-kinds", "vectors"])
def test_pypaimon_reads_files_in_a_cold_folder(name, ours, pypaimon, table, tmp_path):
    ours.write(table, next(offload(ours, table, KINDS[name], tmp_path / "cold")))
    assert lines(pypaimon.read(table)) == lines(ours.read(table))


def test_pypaimon_reads_a_table_with_both_tiers_on_s3(tarn, pypaimon, minio, bucket):
    table = f"{bucket}/hot/default.db/t"
    tier = ["-o", f"tarn.offload.path={bucket}/cold"]
    tarn("import", table, "-", "--key", "k", *tier, stdin="k,v\n1,a\n2,b\n")
    tarn("compact", table)
    assert {file["tier"] for file in tarn.rows("files", table)} == {"cold"}
    catalog = {
        "fs.s3.endpoint": minio.endpoint,
        "fs.s3.region": "us-east-1",
        "fs.s3.accessKeyId": minio.access_key,
        "fs.s3.accessKeySecret": minio.secret_key,
        "fs.s3.path.style.access": "true",
    }
    assert lines(pypaimon.read(table, catalog)) == lines(tarn.rows("scan", table))

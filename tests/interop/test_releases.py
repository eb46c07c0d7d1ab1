"""Where Paimon 2.0 and 2.1 differ."""

import pytest

from .kinds import KINDS, VECTORS, keyed
from .rows import lines

ORC_MANIFESTS = keyed(options=VECTORS | {"manifest.format": "orc", "bucket": "-1"})


@pytest.mark.parametrize("name", ["scalars", "scalars-orc", "partitions", "vectors", "append"])
def test_both_releases_and_tarn_share_a_table(name, java, java_2_0, ours, tmp_path):
    table, kind = tmp_path / "t", KINDS[name]
    java_2_0.create(table, kind.layout)
    for engine, rows in zip((java_2_0, ours, java, ours), kind.writes(1), strict=False):
        engine.write(table, rows)
    expected = lines(java.read(table))
    for engine in (ours, java_2_0):
        assert lines(ours.read(table)) == lines(java_2_0.read(table)) == expected
        engine.compact(table)
        engine.clean(table)
    assert lines(ours.read(table)) == lines(java.read(table)) == expected != []


@pytest.mark.parametrize("zone", ["UTC", "GMT+08:00"])
def test_orc_manifests_pass_both_ways_with_2_0(zone, java_2_0, ours, tmp_path):
    table, java = tmp_path / "t", java_2_0.in_zone(zone)
    java.create(table, ORC_MANIFESTS.layout)
    for engine, rows in zip((java, ours, java, ours), ORC_MANIFESTS.writes(1), strict=False):
        engine.write(table, rows)
        assert lines(ours.read(table)) == lines(java.read(table)) != []
    ours.run("check", table)


def test_whoever_chooses_orc_manifests_is_told_that_2_1_cannot_read_them(java, tarn, tmp_path):
    warning, choice = "Paimon 2.1 and later cannot read", "--option=manifest.format=orc"
    assert warning not in tarn("import", "other", "-", stdin="k\n").stderr
    assert tarn("alter", "other", choice).stderr.count(warning) == 1
    assert tarn("import", "t", "-", choice, stdin="k\n1\n").stderr.count(warning) == 1
    with pytest.raises(RuntimeError, match="(?i)avro|magic|manifest"):
        java.read(tmp_path / "t")

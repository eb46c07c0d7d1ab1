"""What Java's expiry leaves if it is killed: data files go first, and snapshot files last."""

import shutil
from itertools import islice
from random import Random

import pytest

from .kinds import KINDS, PLAIN, VECTORS, keyed
from .rows import lines, only

TABLES = {
    "changelog": keyed(PLAIN, {"changelog-producer": "input"}),
    "vectors": keyed(PLAIN, VECTORS | {"bucket": "-1"}),
    "append": KINDS["append-buckets"],
}


def files_in(table):
    return {path.relative_to(table) for path in table.rglob("*") if path.is_file()}


def killed_expiries(java, whole, folder):
    """Copies of the table at points of Java's expiry of all but the last three snapshots."""
    expired = shutil.copytree(whole, folder / "expired")
    java.run("expire", expired, keep=3)
    gone = sorted(files_in(whole) - files_in(expired))
    Random(1).shuffle(gone)  # Java deletes the files of one phase side by side.
    data = [path for path in gone if path.parts[0].startswith("bucket-")]
    snapshots = [path for path in gone if path.parts[0] == "snapshot"]
    metadata = [path for path in gone if path not in data + snapshots]
    assert data and metadata and snapshots
    snapshots.sort(key=lambda path: int(path.name.removeprefix("snapshot-")))
    for name, deleted in {
        "data": data[:1],
        "manifests": data + metadata[: len(metadata) // 2],
        "snapshots": data + metadata + snapshots[:2],
    }.items():
        table = shutil.copytree(whole, folder / name)
        for path in deleted:
            (table / path).unlink()
        yield table


def replayed(tarn, table, key):
    rows = {}
    for change in tarn.rows("follow", table, "--from", "earliest", "--until-end"):
        row = only(change, PLAIN)
        rows[row["k"] if key else len(rows)] = row
    return lines(rows.values())


@pytest.mark.parametrize("name", TABLES)
def test_maintenance_and_following_go_on(name, java, ours, tarn, tmp_path):
    kind, whole = TABLES[name], tmp_path / "whole"
    writes = kind.writes(1)
    java.create(whole, kind.layout)
    java.write(whole, next(writes))
    tarn("maintain", whole)  # Leaves positions, which the expiry passes.
    java.tag(whole, "early")
    tagged = lines(java.read(whole))
    for rows in islice(writes, 4):
        java.write(whole, rows)
        java.compact(whole)
    expected = lines(java.read(whole))

    for table in killed_expiries(java, whole, tmp_path):
        assert replayed(tarn, table, kind.layout.key) == expected
        tarn("follow", table, "--changelog", "--from", "earliest", "--until-end")
        for command in ("log", "info"):
            tarn(command, table)
        # Retention ends before the half-deleted snapshots do, and then after them.
        for retained in (1000, 6, 2):
            options = [f"snapshot.num-retained.{end}={retained}" for end in ("min", "max")]
            options += ["snapshot.expire.limit=1", "tarn.orphans.grace=0s"]
            tarn("alter", table, *(f"--option={option}" for option in options))
            tarn("maintain", table)
            tarn("maintain", table, "--full")
            assert lines(ours.read(table, tag="early")) == tagged
        tarn("alter", table, "--reset=snapshot.expire.limit")
        tarn("maintain", table, "--full")
        tarn("check", table)
        assert lines(java.read(table)) == replayed(tarn, table, kind.layout.key) == expected


def test_what_lacks_files_is_named_and_costs_no_other_file(ours, tarn, tmp_path):
    table = tmp_path / "t"
    ours.create(table, keyed(PLAIN, {"tarn.orphans.grace": "0s", "write-only": "true"}).layout)
    ours.write(table, [{"k": 1}])
    tarn("follow", table, "--from", "earliest", "--consumer", "slow", "--until-end")
    before = files_in(table)
    ours.write(table, [{"k": 2}])
    lists = [path for path in files_in(table) - before if path.name.startswith("manifest-list")]
    ours.write(table, [{"k": 3}])
    for path in lists:
        (table / path).unlink()
    before = files_in(table)

    assert "snapshots before 3 lack files" in tarn("maintain", table, "--full", "--dry-run").stdout
    assert files_in(table) >= before
    message = tarn.error("follow", table, "--consumer", "slow", "--until-end")
    assert "snapshots before 3 lack files" in message
    assert "reset the consumer" in message
    assert "snapshots before 3" in tarn("follow", table, "--from", "earliest", "--until-end").stderr
    tarn("check", table, status=1)

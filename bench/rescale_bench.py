"""Rescale beside a full compaction of the same table, and rollback, each as a whole process."""

import shutil
from pathlib import Path

import rig
import tarn

ROWS = rig.rows(10_000_000)


def measure(case: str, system: str, source: tarn.Table, *words: str) -> tarn.Table:
    """Runs a command on copies of `source`, and gives the last of them."""
    copy, peaks = rig.DATA / "rescaled", []
    seconds = rig.median_time(
        lambda: peaks.append(rig.run(rig.TARN, words[0], copy, *words[1:], "--quiet")),
        before=lambda: shutil.copytree(source.uri, rig.fresh("rescaled")),
    )
    rig.report(case, system, ROWS, seconds, peak_mb=max(peaks))
    return tarn.open(copy)


def rescaling(case: str, source: tarn.Table) -> None:
    count = source.count()
    rig.expect(measure(case, "full-compaction", source, "compact").info()["stored_rows"], count)
    done = measure(case, "tarn", source, "rescale", "--buckets", "8").info()
    rig.expect((done["buckets"], done["stored_rows"]), (8, count))


def interleaved_table() -> tarn.Table:
    """Two sorted runs with no key in common, so that every row is written again."""
    table = tarn.create(rig.fresh("halves"), rig.generated(1), "id", options={"write-only": True})
    for start in range(2):
        table.upsert(rig.generated(ROWS, step=2, start=start))
    return table


def rolling_back() -> None:
    table = tarn.open(shutil.copytree(rig.overlapping_table(ROWS).uri, rig.fresh("emptied")))
    table.compact()
    wanted = {Path(file["path"]).name for file in table.files(at=2)}
    for file in Path(table.uri).rglob("data-*"):
        file.write_bytes(b"")  # So that it would fail if it read any.
    restored = measure("rollback", "tarn", table, "rollback", "--to", "2")
    rig.expect({Path(path).name for path in rig.paths_of(restored)}, wanted)


if rig.wants("rescale-two-versions"):
    rescaling("rescale-two-versions", rig.overlapping_table(ROWS))
if rig.wants("rescale-distinct"):
    rescaling("rescale-distinct", interleaved_table())
if rig.wants("rollback"):
    rolling_back()

"""The commands in the docs work, and print what the docs say."""

import os
import re
import subprocess

import pytest


def steps(page):
    """Each `sh` block, and each `$ ` line of a `console` block with the output shown under it."""
    for kind, block in re.findall(r"^```(sh|console)\n(.*?)^```", page.read_text(), re.M | re.S):
        if kind == "sh":
            yield block, None
        else:
            yield from re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.M)


def run(tarn, script):
    path = f"{tarn.command.parent}{os.pathsep}{tarn.env['PATH']}"
    return subprocess.check_output(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        stdin=subprocess.DEVNULL,
        cwd=tarn.folder,
        env=tarn.env | {"PATH": path, "PWD": str(tarn.folder)},
        text=True,
        timeout=120,
    )


@pytest.mark.parametrize("page", ["tutorial.md", "changing-rows.md"])
def test_the_examples(tarn, root, page):
    found = list(steps(root / "docs" / page))
    assert len(found) > 10
    for script, shown in found:
        printed = run(tarn, script)
        assert shown in (None, printed), script


def test_the_page_on_restoring(tarn, root):
    found = list(steps(root / "docs" / "restoring.md"))
    assert len(found) > 10
    for script, shown in found:
        assert run(tarn, script) == shown, script


def test_the_page_on_iceberg(tarn, root):
    for script, _ in steps(root / "docs" / "iceberg.md"):
        run(tarn, script)
    for table in ("lake/shops", "lake/depots"):
        assert tarn.rows("info", table)[0]["iceberg_lag_snapshots"] == 0


def test_the_readme(tarn, root, shared):
    data = shared / "data" / "nycflights13"
    for name in ("planes.csv", "airports.csv", "flights.parquet"):
        (tarn.folder / name).symlink_to(data / name)
    (tarn.folder / "flights.csv").symlink_to(data / "flights-2013-01.csv")
    lines = [line for script, _ in steps(root / "README.md") for line in script.splitlines()]
    commands = [line.removeprefix("build/bin/") for line in lines]
    commands = [line for line in commands if line.startswith("tarn ")]
    assert commands
    for command in commands:
        endless = re.search(r"^tarn serve|--watch|^tarn follow(?!.*--until-end)", command)
        if not endless and "s3://" not in command:
            run(tarn, command)


def test_links_between_pages_lead_somewhere(root):
    pages = [root / "README.md", *(root / "docs").glob("*.md")]
    links = [(p, to) for p in pages for to in re.findall(r"\]\(([^):#]+)[)#]", p.read_text())]
    assert links
    assert [(page.name, to) for page, to in links if not (page.parent / to).exists()] == []

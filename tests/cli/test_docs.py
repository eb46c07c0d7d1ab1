"""The commands in the docs work, and print what the docs say.

The recipes that need PostgreSQL, Flink or DuckDB's extensions are tested beside those fixtures.
"""

import re
import subprocess

import pytest

from manual import blocks, recipe, steps


@pytest.fixture
def pages(root):
    return {page: page.read_text() for page in [root / "README.md", *root.glob("docs/*.md")]}


@pytest.mark.parametrize("page", ["tutorial.md", "changing-rows.md", "restoring.md"])
def test_the_examples(shell, root, page):
    found = blocks((root / "docs" / page).read_text())
    assert len(list(steps(*found))) > 10
    shell.follow(*found)


def test_the_page_on_iceberg(shell, tarn, root):
    shell.follow(*blocks((root / "docs" / "iceberg.md").read_text()))
    for table in ("lake/shops", "lake/depots"):
        assert tarn.rows("info", table)[0]["iceberg_lag_snapshots"] == 0


def test_repair_erase_and_restore(shell, tarn):
    shell.follow(*blocks(recipe("Repair, erase and restore")))
    assert ".parquet" in (tarn.folder / "damage.csv").read_text()
    assert len(tarn.rows("log", "backup/people")) == 1


def test_deploy(shell, tarn):
    shell.follow(*blocks(recipe("Deploy")))
    assert (tarn.folder / "billing.token").stat().st_mode & 0o077 == 0


def test_the_readme(shell, tarn, root, shared):
    data = shared / "data" / "nycflights13"
    for name in ("planes.csv", "airports.csv", "flights.parquet"):
        (tarn.folder / name).symlink_to(data / name)
    (tarn.folder / "flights.csv").symlink_to(data / "flights-2013-01.csv")
    scripts = [script for script, _ in steps(*blocks((root / "README.md").read_text()))]
    commands = re.findall(r"^tarn .*", "\n".join(scripts), re.M)
    assert commands
    shell.follow(*[("sh", command) for command in commands])


def anchors(text):
    """The names that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", re.sub(r"^```.*?^```", "", text, flags=re.M | re.S), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_a_file_and_a_heading(pages):
    links = [
        (page, (page.parent / file).resolve() if file else page, anchor)
        for page, text in pages.items()
        for file, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", text)
    ]
    assert any(anchor for _, _, anchor in links)
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors(target.read_text()))
    ]
    assert broken == []


def test_the_make_targets_exist(pages, root):
    named = set(
        re.findall(
            r"(?:`|^|=\d+ )make ([a-z][\w-]*)(?=`| +[A-Z#]|$)", "".join(pages.values()), re.M
        )
    )
    rules = re.findall(r"^([a-z][\w -]*):", (root / "Makefile").read_text(), re.M)
    assert "demo" in named
    assert named - set(" ".join(rules).split()) == set()


def test_the_test_filters_match_tests(pages, root, tarn):
    text = "".join(pages.values())
    filters = re.findall(r"build/bin/([\w-]+) (--gtest_filter=)'(.*?)'", text)
    assert filters
    for program, flag, pattern in filters:
        command = [tarn.command.with_name(program), "--gtest_list_tests", flag + pattern]
        assert "\n  " in subprocess.check_output(command, text=True), pattern

    sources = "".join(file.read_text() for file in root.glob("tests/**/test_*.py"))
    expressions = re.findall(r' -k ("[^"]+"|\w+)', text)
    assert expressions
    for word in set(re.findall(r"\w+", " ".join(expressions))) - {"or"}:
        assert re.search(rf"^def test_\w*{word}", sources, re.M), word

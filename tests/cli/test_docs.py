"""The commands in the docs work, and print what the docs say."""

import os
import re
import subprocess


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


def test_the_tutorial(tarn, root):
    found = list(steps(root / "docs" / "tutorial.md"))
    assert len(found) > 10
    for script, shown in found:
        printed = run(tarn, script)
        assert shown in (None, printed), script


def test_links_between_pages_lead_somewhere(root):
    pages = [root / "README.md", *(root / "docs").glob("*.md")]
    links = [(p, to) for p in pages for to in re.findall(r"\]\(([^):#]+)[)#]", p.read_text())]
    assert links
    assert [(page.name, to) for page, to in links if not (page.parent / to).exists()] == []

"""A folder includes only from the layers below it."""

import re

import pytest

# Lowest first. Folders in one row may not include each other.
LAYERS = [
    ["util"],
    ["storage", "text"],
    ["format"],
    ["table"],
    ["lookup", "stream", "services"],
    ["engine"],
    ["ingest"],
    ["logical"],
    ["metrics"],
    ["cli", "server", "python"],
]
HEIGHT = {folder: height for height, row in enumerate(LAYERS) for folder in row}


def sources(folder):
    return [path for path in folder.rglob("*") if path.suffix in (".h", ".cc")]


def includes(path):
    """The project's own headers that a file names."""
    found = re.findall(r'^\s*#\s*include\s*(["<])([^">]+)', path.read_text(), re.MULTILINE)
    return [name for mark, name in found if mark == '"' or name.split("/")[0] in HEIGHT]


def may_include(folder, header):
    target = header.split("/")[0]
    if ".." in header:
        return False
    if target not in HEIGHT:  # Public, or beside the file.
        return True
    return target == folder or HEIGHT[target] < HEIGHT[folder]


@pytest.mark.parametrize(
    ("folder", "header", "allowed"),
    [
        ("table", "format/types.h", True),
        ("util", "tarn/error.h", True),
        ("format", "table/store.h", False),
        ("lookup", "stream/follow.h", False),
        ("format", "../table/store.h", False),
    ],
)
def test_the_rule(folder, header, allowed):
    assert may_include(folder, header) == allowed


def test_every_folder_has_a_layer(root):
    assert {path.name for path in (root / "src").iterdir()} <= set(HEIGHT)


def test_includes_point_down(root):
    folders = [*(root / "src").iterdir(), root / "python"]
    edges = [
        (folder.name, path.name, header)
        for folder in folders
        for path in sources(folder)
        for header in includes(path)
    ]
    assert edges
    assert [edge for edge in edges if not may_include(edge[0], edge[2])] == []


def test_public_headers_include_only_public_ones(root):
    edges = [(path.name, name) for path in sources(root / "include") for name in includes(path)]
    assert edges
    assert [edge for edge in edges if not edge[1].startswith("tarn/")] == []

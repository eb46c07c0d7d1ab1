"""A folder includes only from the layers below it."""

import re

import pytest

# Lowest first. Folders in one row may not include each other.
LAYERS = [
    ["util"],
    ["storage", "text"],
    ["format"],
    ["table/schema"],
    ["table/filter"],
    ["table/metadata"],
    ["table/merge"],
    ["table/read"],
    ["table/write"],
    ["lookup", "stream", "services"],
    ["engine"],
    ["logical"],
    ["catalog"],
    ["ingest"],
    ["metrics", "mirror"],
    ["cli", "server", "c", "python"],
]
HEIGHT = {folder: height for height, row in enumerate(LAYERS) for folder in row}


def sources(folder):
    return [path for path in folder.rglob("*") if path.suffix in (".h", ".cc")]


def layer_of(path):
    """For a path under src/; None for a public header, or one beside the file."""
    return next((folder for folder in HEIGHT if path.startswith(folder + "/")), None)


def includes(path):
    """The project's own headers that a file names."""
    found = re.findall(r'^\s*#\s*include\s*(["<])([^">]+)', path.read_text(), re.MULTILINE)
    return [name for mark, name in found if mark == '"' or layer_of(name)]


def may_include(folder, header):
    target = layer_of(header)
    if ".." in header:
        return False
    if target is None:
        return True
    return target == folder or HEIGHT[target] < HEIGHT[folder]


@pytest.mark.parametrize(
    ("folder", "header", "allowed"),
    [
        ("table/read", "format/types.h", True),
        ("table/read", "table/write/commit.h", False),
        ("util", "tarn/error.h", True),
        ("format", "table/metadata/store.h", False),
        ("lookup", "stream/follow.h", False),
        ("format", "../table/metadata/store.h", False),
    ],
)
def test_the_rule(folder, header, allowed):
    assert may_include(folder, header) == allowed


def test_every_file_has_a_layer(root):
    paths = [str(path.relative_to(root / "src")) for path in sources(root / "src")]
    assert paths
    assert [path for path in paths if layer_of(path) is None] == []


def test_includes_point_down(root):
    folders = {name: root / "src" / name for name in HEIGHT} | {"python": root / "python"}
    edges = [
        (name, path.name, header)
        for name, folder in folders.items()
        for path in sources(folder)
        for header in includes(path)
    ]
    assert edges
    assert [edge for edge in edges if not may_include(edge[0], edge[2])] == []


def test_public_headers_include_only_public_ones(root):
    edges = [(path.name, name) for path in sources(root / "include") for name in includes(path)]
    assert edges
    assert [edge for edge in edges if not edge[1].startswith("tarn/")] == []

"""A key finds the same row through every front end, however it is spelt."""

import pyarrow as pa
import pytest

import tarn as library

# A key's type, the stored key, spellings that find it, and spellings that do not.
KEYS = [
    ("BIGINT", "16", ["+16", "016", "16.0", "16.", "1.6e1", "0x10", " 16 "], ["16.5", "1 6", "x"]),
    ("TINYINT", "-1", ["-1.0", "\u22121", "0xFF"], ["255", "0x0FF"]),
    ("DECIMAL(6, 2)", "4.50", ["4.5", "45e-1", "+4.500"], ["4,5", "4.501"]),
    ("DOUBLE", "5", ["5.", ".5e1", "+5.0"], ["5,0"]),
    ("BOOLEAN", "true", ["TRUE", "1", "yes", "t"], ["on", "no"]),
    ("DATE", "2024-05-04", ["2024/5/4", "4 May 2024", "2024-05-04T00:00"], ["04/05/2024"]),
    ("TIME(3)", "13:30:00", ["13:30", "1:30 PM", "13:30:00.000000"], ["13:30:00.0001"]),
    (
        "TIMESTAMP_LTZ(3)",
        "2024-05-04T10:00:00Z",
        ["2024-05-04T10", "2024-05-04 12:00+02", "May 4, 2024 10:00 AM"],
        ["2024-05-04 10:00+02"],
    ),
]


@pytest.mark.parametrize(("kind", "stored", "right", "wrong"), KEYS, ids=[key[0] for key in KEYS])
def test_the_command_and_python_agree(tarn, kind, stored, right, wrong):
    tarn("import", "t", "-", "--key", "k", "--type", f"k={kind}", stdin=f"k,v\n{stored},7\n")
    table = library.open(tarn.folder / "t")
    texts = right + wrong
    expected = [text in right for text in texts]
    assert [tarn("get", "t", "--", text, status=None).returncode == 0 for text in texts] == expected
    assert [table.get(text) is not None for text in texts] == expected
    assert [value == 7 for value in table.lookup(texts)["v"].to_pylist()] == expected


def test_an_unsigned_hash_is_a_key_as_a_python_int():
    key = 2**63 + 11
    rows = pa.table({"hash": pa.array([key], pa.uint64()), "weight": [7]})
    table = library.create("t", rows, "hash")
    table.upsert(rows)
    assert table.get(key)["weight"] == 7
    assert table.lookup([1, key, None, key + 1])["weight"].to_pylist() == [None, 7, None, None]
    table.delete([key])
    assert table.count() == 0

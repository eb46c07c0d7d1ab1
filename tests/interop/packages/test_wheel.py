"""The wheel in a plain virtual environment, beside what PyPI gives today."""

import pytest

from peers import CACHE

from .main_job import run_main_job
from .venvs import install

SCRIPT = """
import os, sys, {}
table = tarn.create(sys.argv[1], {{"k": "INT", "v": "STRING"}}, key="k")
table.upsert(polars.DataFrame({{"k": [1], "v": ["polars"]}}))
table.upsert(duckdb.sql("SELECT 2 AS k, 'duckdb' AS v"))
table.upsert(pyarrow.table({{"k": [3], "v": ["pyarrow"]}}))
rows = table.scan()
print(table.get(1)["v"], duckdb.sql("SELECT sum(k) FROM rows").fetchall()[0][0])
print(polars.DataFrame(rows).height, table.lookup([3, 4])["v"].to_pylist())
# pyarrow's own Parquet and S3 work beside Tarn's.
endpoint = os.environ.get("AWS_ENDPOINT_URL")
store = endpoint and pyarrow.fs.S3FileSystem(endpoint_override=endpoint, region="us-east-1")
paths = [file["path"].removeprefix("s3://") for file in table.files()]
print(pyarrow.parquet.read_table(paths, filesystem=store).num_rows)
"""

BOTH = """
import ctypes, sys, tarn
table = tarn.create(sys.argv[1], {"k": "INT"}, key="k")
table.upsert({"k": [1]})
c, handle, lookup = ctypes.CDLL(sys.argv[2]), ctypes.c_void_p(), ctypes.c_void_p()
error = (
    c.tarn_table_open(sys.argv[1].encode(), None, ctypes.byref(handle))
    or c.tarn_lookup_open(handle, None, ctypes.byref(lookup))
    or c.tarn_lookup_warm(lookup)
)
print(error or None, table.get(1)["k"])
"""


# Each Python before 3.12 has a module of its own, and the later ones share one.
@pytest.fixture(scope="module", params=["3.10", "3.11", "3.13"])
def installed(request, package, tmp_path_factory):
    venv = tmp_path_factory.mktemp("venv")
    return install(request.param, venv, package("tarn-{}-*.whl"), "duckdb", "polars"), venv


@pytest.fixture
def programs(installed, empty_root):
    python, venv = installed
    empty_root.add(python)
    empty_root.add(venv)
    for name in ("libstdc++.so.6", "libgcc_s.so.1"):
        empty_root.add(CACHE / "sandbox" / "lib" / name, f"/usr/lib64/{name}")
    return venv / "bin"


def test_the_command(empty_root, programs, warehouse):
    run_main_job(empty_root, programs / "tarn", warehouse)


def test_beside_the_archives_c_library(empty_root, programs, unpacked, warehouse):
    empty_root.add(unpacked)
    library = unpacked / "lib" / "libtarn_c.so"
    assert empty_root(programs / "python", "-c", BOTH, f"{warehouse}/t", library) == "None 1\n"


def test_either_order_of_imports(empty_root, programs, warehouse):
    others = "duckdb, polars, pyarrow.fs, pyarrow.parquet, pyarrow.flight"
    for name, imports in enumerate([f"tarn, {others}", f"{others}, tarn"]):
        printed = empty_root(
            programs / "python", "-c", SCRIPT.format(imports), f"{warehouse}/t{name}"
        )
        assert printed == "polars 6\n3 ['pyarrow', None]\n3\n"

import pyarrow as pa
import pytest

import tarn


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TARN_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "python-cache"))


@pytest.fixture
def planes():
    schema = pa.schema({"tailnum": pa.string(), "year": pa.int32(), "model": pa.string()})
    table = tarn.create("lake/planes", schema, key=["tailnum"])
    table.upsert({"tailnum": ["N1", "N2", "N3"], "year": [1999, 2004, None], "model": list("aba")})
    return table

"""Every option of Paimon's has been judged: honoured, harmless or refused."""

import pyarrow as pa

import tarn


def test_tarn_knows_each_of_paimons_core_options(java, tmp_path):
    table = tarn.create(tmp_path / "t", pa.schema({"k": pa.int64()}), key="k")
    names = java.run("options", tmp_path)
    unknown = []
    for name in names:
        try:
            table.alter(options={name: "?"})
            table.alter(reset=[name])
        except tarn.TarnError as error:
            if "docs/options.md lists" in str(error) or "did you mean" in str(error):
                unknown.append(name)
    assert len(names) > 300
    assert unknown == [], "add them to src/table/schema/options.cc or foreign_options.cc"

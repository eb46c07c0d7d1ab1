"""TABLE#NAME, `tarn logical` and Prometheus's text format."""

import shutil

import pytest


@pytest.fixture
def tenants(tarn):
    tarn("import", "t#acme", "-", "--key", "id", stdin="id,size\n1,10\n2,20\n")
    tarn("import", "t#Größe/2", "-", "--key", "id", stdin="id,size\n1,large\n")


def test_each_command_takes_a_logical_table(tarn, tenants):
    assert tarn.rows("logical", "list", "t") == [
        {"name": "Größe/2", "id": 2},
        {"name": "acme", "id": 1},
    ]
    assert tarn.rows("get", "t#Größe/2", 1) == [{"id": 1, "size": "large"}]
    tarn("delete", "t#acme", 1)
    assert tarn.rows("scan", "t#acme") == [{"id": 2, "size": 20}]
    assert tarn("join", "t#acme", "-", stdin="id\n1\n2\n").stdout == "id,size\n1,\n2,20\n"
    changes = tarn.rows("follow", "t#acme", "--from", "earliest", "--until-end")
    assert [(row["_op"], row["id"]) for row in changes] == [("+I", 1), ("+I", 2), ("-D", 1)]
    assert "t#acme" in tarn("info", "t#acme").stdout
    tarn("check", "t")


def test_a_sync_leaves_the_other_tables_alone(tarn, tenants):
    tarn("import", "t#acme", "-", "--sync", stdin="id,size\n3,30\n")
    assert tarn.rows("scan", "t#acme") == [{"id": 3, "size": 30}]
    assert tarn.count("t#Größe/2") == 1


def test_create_alter_describe_drop(tarn):
    columns = ["--column", "host:STRING", "--column", "at:DATE", "--column", "load:DOUBLE"]
    tarn("logical", "create", "m#cpu", *columns, "--key", "host,at")
    tarn("logical", "alter", "m#cpu", "--add-tag", "rack:INT")
    tarn("logical", "alter", "m#cpu", "--add", "idle:DOUBLE", "-o", "tarn.logical.retention=30d")
    described = tarn.rows("logical", "describe", "m#cpu")
    assert [(row["name"], row["semantic_type"], row["stored_in"]) for row in described] == [
        ("host", "tag", "__key"),
        ("at", "timestamp", "__time"),
        ("load", "field", "double_0"),
        ("rack", "tag", "__key"),
        ("idle", "field", "double_1"),
    ]
    tarn("logical", "drop", "m#cpu")
    assert "no logical table 'cpu'" in tarn.error("scan", "m#cpu")
    assert "--yes" in tarn.error("drop", "m")
    tarn("drop", "m", "--yes")
    assert not (tarn.folder / "m").exists()


def test_mistakes_are_named(tarn, tenants, planes):
    assert "TABLE#NAME" in tarn.error("import", "t", "-", stdin="id\n1\n")
    assert "TABLE#NAME" in tarn.error("logical", "describe", "t")
    assert "--key" in tarn.error("import", "t#new", "-", stdin="id\n1\n")
    assert "plain table" in tarn.error("scan", f"{planes}#x")
    error = tarn.error("import", "m", "-", "--format", "prometheus", stdin='up 1\nup{a="b" 2\n')
    assert "line 2" in error
    assert not (tarn.folder / "m").exists()


@pytest.mark.parametrize("folder", ["logical", "./logical/"])
def test_rows_cannot_be_stored_among_the_metadata(tarn, folder):
    option = ["-o", f"data-file.path-directory={folder}"]
    create = ["logical", "create", "m#a", "--column", "k:INT", "--key", "k"]
    assert "metadata" in tarn.error(*create, *option)
    tarn(*create, "-o", "data-file.path-directory=logical-rows")
    assert "metadata" in tarn.error("alter", "m", *option)


def test_a_branch_of_a_physical_table_is_refused_as_such(tarn, tenants):
    for part in ("schema", "snapshot"):
        shutil.copytree(tarn.folder / "t" / part, tarn.folder / "t/branch/branch-b" / part)
    for words in (["scan", "t$branch_b"], ["scan", "t$branch_b#acme"], ["copy", "t$branch_b", "c"]):
        assert "no branch of a table that holds logical tables" in tarn.error(*words)
    assert not (tarn.folder / "c").exists()


@pytest.mark.parametrize(
    ("system", "metrics", "series"), [("linux", 1181, 3027), ("darwin", 52, 103)]
)
def test_node_exporter(tarn, shared, system, metrics, series):
    tarn("import", "m", shared / f"data/prometheus/node-exporter-{system}.prom")
    assert len(tarn.rows("logical", "list", "m")) == metrics
    assert tarn.count("m") == series
    if system == "linux":
        tarn("cache", "warm", "m#node_load1")
        assert [row["files"] for row in tarn.rows("cache", "info", "m#node_load1")] > [0]
        assert [row["__value"] for row in tarn.rows("scan", "m#node_load1")] == [0.21]
        idle = tarn.rows(
            "scan", "m#node_cpu_seconds_total", "--where", "cpu = '0' AND mode = 'idle'"
        )
        assert [row["__value"] for row in idle] == [10870.69]
        assert tarn.count("m#node_interrupts_total") == 112

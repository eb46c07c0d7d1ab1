from manual import blocks, recipe


def test_mirror_postgresql_and_serve_it(shell, tarn, source):
    text = recipe("Mirror PostgreSQL and serve it")
    shell.follow(*blocks(text.replace("postgresql://tarn@db/shop", source.url)))
    assert tarn.rows("scan", "lake/public.db/orders") == [{"id": 1007, "status": "shipped"}]
    slots = f"SELECT count(*) FROM pg_replication_slots WHERE database = '{source.name}'"
    assert source.sql(slots) == "0"

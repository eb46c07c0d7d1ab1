from manual import blocks, recipe
from servers import wait_until


def test_run_beside_flink(shell, tarn, flink):
    start, (_, sql), use = blocks(recipe("Run beside Flink"))
    shell.follow(start)
    session = flink.streaming({"warehouse": tarn.folder / "elsewhere"})
    events = session.feed("order_events", "id BIGINT, status STRING")
    *definitions, insert = sql.split("\n\n")
    for statement in definitions:
        session.sql(statement)
    job = session.start(insert)
    events.send([(1007, "open")])
    shell.follow(use)

    events.send([(1007, "shipped")])
    shipped = [{"id": 1007, "status": "shipped"}]
    wait_until(lambda: tarn.rows("scan", "lake/default.db/orders") == shipped)
    assert job.status()["restarts"] == 0

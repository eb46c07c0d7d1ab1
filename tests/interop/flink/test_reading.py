"""Flink and Tarn read what the other wrote."""


def test_tarn_reads_a_running_job_and_flink_reads_tarn(flink, tarn, tmp_path, wait_until):
    catalog = {"warehouse": tmp_path}
    session = flink.streaming(catalog)
    session.sql("CREATE TABLE log (k INT, v STRING)")
    feed = session.feed("feed", "k INT, v STRING")
    job = session.start("INSERT INTO log SELECT * FROM feed")
    job.wait_until_running()
    feed.send([(1, "flink")])
    wait_until(lambda: tarn.rows("scan", "default.db/log") == [{"k": 1, "v": "flink"}])
    assert job.status()["restarts"] == 0
    job.stop()

    tarn("import", "default.db/log", "-", stdin="k,v\n2,tarn\n")
    assert sorted(flink.batch(catalog).sql("SELECT * FROM log")) == [(1, "flink"), (2, "tarn")]

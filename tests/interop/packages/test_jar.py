"""The jar, added to jobs as a user would, so that each has a class loader of its own."""

import re
from contextlib import closing
from pathlib import Path

from peers import CACHE, ROOT, conda_environment

from ..flink.cluster import Cluster, Flink, quoted
from ..flink.connector.joins import lookup_join


def test_lookup_joins(empty_root, package, tarn, minio, bucket, tmp_path):
    jar, java = (
        package("tarn-flink-{}.jar"),
        conda_environment(ROOT / "tools/java.yml", CACHE / "java"),
    )
    for needed in (jar, java, CACHE / "flink-jars", ROOT / "tests" / "interop" / "flink"):
        empty_root.add(needed)
    empty_root.env |= minio.env
    launcher = empty_root.command(java / "lib" / "jvm" / "bin" / "java")
    with closing(Cluster(tmp_path, java=launcher)) as cluster:
        for table, is_async in ((tmp_path / "t", "false"), (f"{bucket}/t", "true")):
            tarn("import", table, "-", "--key", "k", stdin="k,v\n1,one\n")
            session = Flink(cluster, tmp_path / is_async).batch({"warehouse": tmp_path})
            session.sql(f"ADD JAR {quoted(jar)}")
            options = (
                f"'connector' = 'tarn', 'path' = {quoted(table)}, 'lookup.async' = '{is_async}'"
            )
            session.sql(f"CREATE TEMPORARY TABLE dim (k BIGINT, v STRING) WITH ({options})")
            keys = "(SELECT CAST(k AS BIGINT) AS k FROM (VALUES (1), (2)) AS v (k))"
            assert session.sql(lookup_join("p.v", keys, "f.k = p.k")) == [("one",), (None,)]

        pid = cluster("pid", "")
        mapped = set(re.findall(r"/tarn-\d+/lib\S+", Path(f"/proc/{pid}/maps").read_text()))
        assert sum("libtarn_jni" in name for name in mapped) > 1
        assert sum("libparquet" in name for name in mapped) == 1
        assert list(tmp_path.glob("tarn-*")) == []

import subprocess
import sys

from manual import blocks, recipe
from peers import ENV, ROOT, iceberg_python

QUERY = """
import sys
from peers import offline_duckdb
print(*offline_duckdb("avro", "iceberg").sql(sys.argv[1]).fetchall())
"""


def test_query_from_duckdb(shell, tarn):
    create, (_, program), switch_on, (_, sql) = blocks(recipe("Query from DuckDB"))
    shell.follow(create)
    subprocess.run([sys.executable, "-c", program], cwd=tarn.folder, env=tarn.env, check=True)
    shell.follow(switch_on)
    env = ENV | {"PYTHONPATH": str(ROOT / "tools")}
    command = [iceberg_python(), "-c", QUERY, sql]
    assert subprocess.check_output(command, cwd=tarn.folder, env=env, text=True) == "('Oslo', 2)\n"

"""The command's main job."""

import json
import re
import subprocess

from servers import request, running


def run_main_job(root, tarn, warehouse):
    table = f"{warehouse}/planes"
    root(tarn, "import", table, "-", "--key", "tailnum", stdin="tailnum,seats\nN1,149\nN2,182\n")
    root(tarn, "delete", table, "N1")
    assert (
        root(tarn, "join", table, "-", stdin="tailnum\nN1\nN2\n") == "tailnum,seats\nN1,\nN2,182\n"
    )
    changes = root(tarn, "follow", table, "--from", "2", "--until-end", "--output", "jsonl")
    assert json.loads(changes)["_op"] == "-D"
    root(tarn, "compact", table)

    doors = [f"--{door}=127.0.0.1:0" for door in ("flight", "redis", "http")]
    command = root.command(tarn, "serve", warehouse, *doors)
    with running(command, stderr=subprocess.PIPE, text=True) as server:
        greeting = ""
        while "Ready" not in greeting:
            line = server.stderr.readline()
            assert line, greeting
            greeting += line
        port = int(re.findall(r"0\.1:(\d+)$", greeting, re.M)[-1])
        assert json.loads(request(port, "/v1/tables/planes/rows/N2")[1])["seats"] == 182

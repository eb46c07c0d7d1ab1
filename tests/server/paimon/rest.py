"""Plain requests to Paimon's REST catalog."""

import json
import os
import shutil
import uuid
from http.client import HTTPConnection
from urllib.parse import quote

ORDERS = "databases/shop/tables/orders"
FIELDS = [{"id": 0, "name": "k", "type": "INT"}, {"id": 1, "name": "v", "type": "STRING"}]


def send(port, method, path, body=None, headers=()):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request(method, path, body, dict(headers))
    reply = connection.getresponse()
    answer = reply.status, json.loads(reply.read())
    connection.close()
    return answer


class Catalog:
    def __init__(self, server):
        self.port = server.http
        self.uri = f"http://127.0.0.1:{self.port}/paimon"

    def __call__(self, path, body=None, method=None, status=200, **headers):
        method = method or ("GET" if body is None else "POST")
        text = None if body is None else json.dumps(body)
        got, reply = send(self.port, method, f"/paimon/v1/tarn/{path}", text, headers)
        assert got == status, reply
        assert status == 200 or reply["code"] == status
        return reply

    def create(self, name, database="shop", status=200, **schema):
        body = {"identifier": {"database": database, "object": name}}
        body["schema"] = {"fields": FIELDS, **schema}
        return self(f"databases/{quote(database, safe='')}/tables", body, status=status)

    def pages(self, path, member):
        pages, token = [], ""
        while token is not None:
            reply = self(f"{path}&pageToken={quote(token)}")
            pages.append(reply[member])
            token = reply.get("nextPageToken")
        return pages


def other_engines_commit(tarn, rows="k,v\n2,b\n"):
    """A request whose files are in place: the command's commit to a copy, under another name."""
    table, copy = tarn.folder / "lake/shop.db/orders", tarn.folder / uuid.uuid4().hex
    shutil.copytree(table, copy)
    tarn("import", copy, "-", stdin=rows)
    latest = int((copy / "snapshot/LATEST").read_text())
    base, snapshot = (
        json.loads((copy / f"snapshot/snapshot-{id}").read_text()) for id in (latest - 1, latest)
    )
    for folder in ("manifest", "bucket-0"):
        for file in set(os.listdir(copy / folder)) - set(os.listdir(table / folder)):
            shutil.copy(copy / folder / file, table / folder)
    snapshot |= {"commitUser": "job", "properties": {"offset": "7"}, "writerVersion": "9.9"}
    return {"baseSnapshotUuid": base["uuid"], "snapshot": snapshot}

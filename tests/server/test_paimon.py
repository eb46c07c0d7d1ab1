"""Paimon's REST catalog, by plain requests and with the command as its client."""

import json
import os
import shutil
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import pytest

from servers import BIN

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


@pytest.fixture
def catalog(tarn, serve):
    tarn("import", "lake/shop.db/orders", "-", "--key", "k", stdin="k,v\n1,a\n")
    return Catalog(serve("--maintain-every=off"))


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


def test_databases_and_tables_are_the_folders(tarn, catalog):
    tarn("import", "lake/planes", "-", stdin="a\n1\n")
    (tarn.folder / "lake/shop.db/notes").mkdir()
    catalog("databases", {"name": "a b+é", "options": {"owner": "me", "old": "1"}})
    catalog("databases", {"name": "shop"}, status=409)
    assert catalog.pages("databases?maxResults=2", "databases") == [["a b+é", "default"], ["shop"]]
    changed = catalog("databases/a+b%2B%C3%A9", {"removals": ["old", "x"], "updates": {"n": "2"}})
    assert changed == {"removed": ["old"], "updated": ["n"], "missing": ["x"]}
    assert catalog("databases/a%20b%2B%C3%A9")["options"] == {"n": "2", "owner": "me"}

    for name in ("t_1", "t_2", "tx3"):
        catalog.create(name)
    assert catalog.create("t_1", status=409)["resourceType"] == "TABLE"
    assert catalog.create("t", database="none", status=404)["resourceType"] == "DATABASE"
    tables = "databases/shop/tables?maxResults=3"
    assert catalog.pages(tables, "tables") == [["orders", "t_1", "t_2"], ["tx3"]]
    assert catalog(f"{tables}&tableNamePattern=t_%25")["tables"] == ["t_1", "t_2"]
    assert catalog("databases/default/tables")["tables"] == ["planes"]
    assert catalog("databases/default/tables/planes")["path"] == f"file:{tarn.folder}/lake/planes"

    source, destination = ({"database": d, "object": "orders"} for d in ("shop", "default"))
    catalog("tables/rename", {"source": source, "destination": destination})
    assert tarn.count("lake/default.db/orders") == 1
    assert catalog(ORDERS, status=404)["resourceType"] == "TABLE"

    (tarn.folder / "lake/shop.db/notes/keep.txt").write_text("mine")
    assert "keep.txt" in catalog("databases/shop", method="DELETE", status=400)["message"]
    assert catalog("databases/shop/tables")["tables"] == ["t_1", "t_2", "tx3"]
    (tarn.folder / "lake/shop.db/notes/keep.txt").unlink()
    catalog("databases/shop", method="DELETE")
    assert sorted(os.listdir(tarn.folder / "lake")) == ["a b+é.db", "default.db", "planes"]


def test_what_is_not_there_is_refused_by_name(catalog):
    assert catalog("databases/shop/views")["views"] == []
    catalog("databases/shop/views", {}, status=501)
    for path in (f"{ORDERS}/branches", f"{ORDERS}$branch_b"):
        catalog(path, status=501)
    assert "'limit'" in catalog("databases?limit=1", status=400)["message"]
    catalog("databases?maxResults=many", status=400)
    pattern, java = "databases?databaseNamePattern=%25hop", {"User-Agent": "Apache-HttpClient/5"}
    assert "'%hop'" in catalog(pattern, status=400)["message"]
    assert "'%%hop'" in catalog(pattern, status=400, **java)["message"]
    catalog("databases", [], status=400)
    variant = [{"id": 0, "name": "v", "type": "VARIANT"}]
    assert "VARIANT" in catalog.create("t", fields=variant, status=501)["message"]
    assert "bucket" in catalog.create("t", options={"bucket": "x"}, status=400)["message"]
    assert catalog("databases/shop/tables")["tables"] == ["orders"]


def test_no_request_leads_out_of_the_warehouse(tarn, catalog):
    tarn("import", "outside.db/t", "-", stdin="a\n1\n")
    (tarn.folder / "lake/link.db").symlink_to(tarn.folder / "outside.db")
    before = sorted(tarn.folder.rglob("*"))
    for name in ("..", "../outside", "/tmp", ".hidden", "", "a\0b", "link"):
        catalog("databases", {"name": name}, status=400)
        for method in ("GET", "DELETE"):
            catalog(f"databases/{quote(name, safe='')}/tables/t", method=method, status=400)
    for name in ("..", "../../outside.db/t", "a/b"):
        catalog.create(name, status=400)
        catalog(f"databases/default/tables/{quote(name, safe='')}", method="DELETE", status=400)
    for option in ("path", "tarn.offload.path", "data-file.external-paths"):
        catalog.create("t", options={option: str(tarn.folder)}, status=400)
        change = {"action": "setOption", "key": option, "value": str(tarn.folder)}
        catalog(ORDERS, {"changes": [change]}, status=400)
    catalog.create("t", options={"data-file.path-directory": "../.."}, status=400)
    catalog.create("t", options={"data-file.prefix": "../../../../x-"}, status=400)
    catalog(f"{ORDERS}/tags", {"tagName": "/../../../../x"}, status=400)
    reset = {"consumerId": "/../../../../x", "nextSnapshotId": 1}
    catalog(f"{ORDERS}/consumers/reset", reset, status=400)
    assert sorted(tarn.folder.rglob("*")) == before

    request = other_engines_commit(tarn)
    request["snapshot"]["deltaManifestList"] = "../../../../outside.db/t/schema/schema-0"
    assert "bare name" in catalog(f"{ORDERS}/commit", request, status=400)["message"]


def test_the_token_and_the_limits_apply(tarn, catalog, serve):
    (tarn.folder / "token").write_text("s3cret")
    guarded = Catalog(serve("--token-file", "token", "--read-only", "--max-message", "1mb"))
    allowed = {"Authorization": "Bearer s3cret"}
    guarded(ORDERS, status=401)
    assert guarded(ORDERS, **allowed)["name"] == "orders"
    guarded(f"{ORDERS}/partitions/list-by-names", {"specs": []}, **allowed)
    guarded(ORDERS, method="DELETE", status=403, **allowed)
    guarded(f"{ORDERS}/commit", other_engines_commit(tarn), status=403, **allowed)
    long = allowed | {"Content-Length": str(2 << 20)}
    assert send(guarded.port, "POST", "/paimon/v1/tarn/databases", "", long)[0] == 413

    orders = f"{guarded.uri}/shop.orders"
    assert "TARN_CATALOG_TOKEN" in tarn.error("scan", orders)
    tarn.env["TARN_CATALOG_TOKEN"] = "s3cret"
    assert "--read-only" in tarn.error("import", orders, "-", stdin="k,v\n5,e\n")
    assert tarn.count(orders) == 1


def test_a_commit_lands_once_on_the_base_that_it_names(tarn, catalog, serve):
    request, rival = other_engines_commit(tarn), other_engines_commit(tarn, "k,v\n3,c\n")
    commit = f"{ORDERS}/commit"
    assert not catalog(commit, request | {"baseSnapshotUuid": "another"})["success"]
    assert not catalog(commit, request | {"snapshot": request["snapshot"] | {"id": 3}})["success"]
    catalog(commit, request | {"tableId": "an earlier table"}, status=404)
    missing = request["snapshot"] | {"baseManifestList": "gone"}
    assert "gone" in catalog(commit, request | {"snapshot": missing}, status=400)["message"]

    request["tableId"] = catalog(ORDERS)["id"]
    servers = [catalog, Catalog(serve("--maintain-every=off"))] * 4
    with ThreadPoolExecutor(len(servers)) as pool:
        assert all(pool.map(lambda server: server(commit, request)["success"], servers))
    assert not catalog(commit, rival)["success"]
    assert tarn.rows("scan", "lake/shop.db/orders") == [{"k": 1, "v": "a"}, {"k": 2, "v": "b"}]
    stored = catalog(f"{ORDERS}/snapshot")["snapshot"]["snapshot"]
    assert stored | {"properties": {"offset": "7"}} == request["snapshot"]
    assert stored["properties"].items() >= {"offset": "7", "tarn.through-catalog": "true"}.items()

    # The answers stay the same once the snapshot has expired.
    keep_one = ["-o", "snapshot.num-retained.min=1", "-o", "snapshot.num-retained.max=1"]
    tarn("alter", "lake/shop.db/orders", *keep_one)
    tarn("import", "lake/shop.db/orders", "-", stdin="k,v\n4,d\n")
    catalog(f"{ORDERS}/snapshots/2", status=404)
    assert [catalog(commit, it)["success"] for it in (request, rival)] == [True, False]
    assert not (tarn.folder / "lake/shop.db/orders/snapshot/snapshot-2").exists()
    tarn("check", "lake/shop.db/orders")


def test_a_late_commit_does_not_take_the_place_of_a_lost_snapshot(tarn, catalog):
    late = other_engines_commit(tarn)
    for key in (3, 4, 5):
        tarn("import", "lake/shop.db/orders", "-", stdin=f"k,v\n{key},c\n")
    (tarn.folder / "lake/shop.db/orders/snapshot/snapshot-2").unlink()
    assert not catalog(f"{ORDERS}/commit", late)["success"]  # Its successor says so.
    (tarn.folder / "lake/shop.db/orders/snapshot/snapshot-3").unlink()
    assert "missing" in catalog(f"{ORDERS}/commit", late, status=500)["message"]


def test_a_client_that_lost_goes_before_tarns_writers(tarn, catalog):
    stale, waiting = other_engines_commit(tarn), tarn.folder / "lake/shop.db/orders/tarn/waiting"
    tarn("import", "lake/shop.db/orders", "-", stdin="k,v\n3,c\n")
    retry = other_engines_commit(tarn)
    assert not catalog(f"{ORDERS}/commit", stale)["success"]
    assert len(os.listdir(waiting)) == 1
    assert catalog(f"{ORDERS}/commit", retry)["success"]
    assert os.listdir(waiting) == []


def test_files_that_a_cleaning_may_be_taking_are_not_committed(tarn, catalog):
    table, long_ago = tarn.folder / "lake/shop.db/orders", (time.time() - 3 * 86400,) * 2
    (table / "bucket-0/orphan").touch()
    os.utime(table / "bucket-0/orphan", long_ago)
    tarn("maintain", table, "--only", "clean", "--full")
    assert catalog(f"{ORDERS}/commit", other_engines_commit(tarn))["success"]  # It passes that on.
    request = other_engines_commit(tarn, "k,v\n3,c\n")
    os.utime(table / "manifest" / request["snapshot"]["deltaManifestList"], long_ago)
    assert "orphan" in catalog(f"{ORDERS}/commit", request, status=400)["message"]


def test_a_commit_reaches_lookups_at_once(tarn, catalog):
    tarn("alter", "lake/shop.db/orders", "-o", "lookup.continuous.discovery-interval=1h")
    row = "/v1/tables/shop.orders/rows/2"
    assert send(catalog.port, "GET", row)[0] == 404
    catalog(f"{ORDERS}/commit", other_engines_commit(tarn))
    assert send(catalog.port, "GET", row) == (200, {"k": 2, "v": "b"})


def test_a_table_that_tarn_cannot_read_is_still_served(tarn, catalog):
    request = other_engines_commit(tarn)
    folder = tarn.folder / "lake/shop.db/unread"
    shutil.copytree(tarn.folder / "lake/shop.db/orders", folder)
    schema = json.loads((folder / "schema/schema-0").read_text())
    schema["fields"][1]["type"] = "VARIANT"
    (folder / "schema/schema-0").write_text(json.dumps(schema))
    table = "databases/shop/tables/unread"
    assert catalog(table)["schema"]["fields"] == schema["fields"]
    assert catalog(f"{table}/commit", request)["success"]
    assert "VARIANT" in catalog(table, {"changes": []}, status=501)["message"]


def test_only_tarn_changes_a_table_of_logical_tables(tarn, catalog):
    tarn("import", "lake/many#one", "-", "--key", "k", stdin="k,v\n1,a\n")
    table = "databases/default/tables/many"
    snapshot = catalog(f"{table}/snapshot")["snapshot"]["snapshot"]
    catalog(f"{table}/commit", {"snapshot": snapshot | {"id": snapshot["id"] + 1}}, status=400)
    catalog(table, {"changes": [{"action": "updateComment", "comment": "c"}]}, status=400)
    catalog(f"{table}%23one", status=404)


def test_no_new_table_hides_a_logical_one(tarn, catalog):
    tarn("import", "lake/shop.db/many#one", "-", "--key", "k", stdin="k,v\n1,b\n")
    assert "logical" in catalog.create("many#one", status=400)["message"]
    names = {"source": "orders", "destination": "many#one"}
    rename = {end: {"database": "shop", "object": name} for end, name in names.items()}
    catalog("tables/rename", rename, status=400)
    assert tarn.rows("scan", "lake/shop.db/many#one") == [{"k": 1, "v": "b"}]
    # Its table `requests` would pass for the logical table `metrics#http.requests`.
    assert "logical" in catalog("databases", {"name": "metrics#http"}, status=400)["message"]


def test_a_list_of_changes_is_one_schema_or_none(tarn, catalog):
    def change(action, name, **more):
        return {"action": action, "fieldNames": name.split("."), **more}

    row = {"type": "ROW", "fields": [{"id": 0, "name": "x", "type": "INT"}]}
    changes = [
        change("addColumn", "r", dataType=row, move={"fieldName": "r", "type": "FIRST"}),
        change("addColumn", "r.y", dataType="DATE", comment="new"),
        change("updateColumnType", "r.x", newDataType="BIGINT"),
        change("renameColumn", "v", newName="w"),
        {"action": "setOption", "key": "sink.parallelism", "value": "2"},
    ]
    for bad, status in [
        (change("dropColumn", "v"), 404),
        (change("addColumn", "w", dataType="INT"), 409),
        (change("dropColumn", "k"), 400),
        (change("updateColumnType", "w", newDataType="INT"), 400),
        (change("updateColumnNullability", "w", newNullability=False), 400),
        ({"action": "setOption", "key": "merge-engine", "value": "first-row"}, 400),
        ({"action": "dropPrimaryKey"}, 501),
    ]:
        catalog(ORDERS, {"changes": [*changes, bad]}, status=status)
    catalog(ORDERS, {"changes": changes})
    table = catalog(ORDERS)
    assert (table["schemaId"], table["schema"]["options"]["sink.parallelism"]) == (1, "2")
    assert table["schema"]["fields"][0]["type"]["fields"] == [
        {"id": 3, "name": "x", "type": "BIGINT"},
        {"id": 4, "name": "y", "type": "DATE", "description": "new"},
    ]
    assert tarn.rows("scan", "lake/shop.db/orders") == [{"r": None, "k": 1, "w": "a"}]


@pytest.mark.parametrize(
    "option, value, named",
    [
        ("deduplicate.ignore-delete", "true", "ignore-delete"),  # Deleted rows would come back.
        ("bucket-function.type", "mod", "bucket-function.type"),
        ("primary-key", "v", "primary-key"),
        ("partition", "v", "partition"),
    ],
)
def test_other_engines_options_cannot_change_what_stored_rows_mean(
    tarn, catalog, option, value, named
):
    change = {"changes": [{"action": "setOption", "key": option, "value": value}]}
    assert named in catalog(ORDERS, change, status=400)["message"]
    if option in ("primary-key", "partition"):
        return
    schema = tarn.folder / "lake/shop.db/orders/schema/schema-0"
    stored = json.loads(schema.read_text())
    stored["options"][option] = value
    schema.with_name("schema-1").write_text(json.dumps(stored | {"id": 1}))
    change = {"changes": [{"action": "removeOption", "key": option}]}
    assert named in catalog(ORDERS, change, status=400)["message"]


def test_a_member_stays_readable_for_iceberg(tarn, catalog):
    row = {"type": "ROW", "fields": [{"id": 1, "name": "x", "type": "INT"}]}
    catalog.create(
        "t", fields=[{"id": 0, "name": "r", "type": row}], options={"tarn.iceberg": "true"}
    )
    tarn("import", "lake/shop.db/t", "-", "--format", "jsonl", stdin='{"r":{"x":1}}\n')
    table = "databases/shop/tables/t"
    change = {"action": "updateColumnType", "fieldNames": ["r", "x"]}
    refusal = catalog(table, {"changes": [change | {"newDataType": "DOUBLE"}]}, status=501)
    assert "Iceberg cannot read" in refusal["message"]
    catalog(table, {"changes": [change | {"newDataType": "BIGINT"}]})


def test_snapshots_tags_partitions_and_consumers(tarn, catalog):
    days, table = "lake/shop.db/days", "databases/shop/tables/days"
    for rows in ("mon,1\nmon,2\n", "tue,3\n", "tue,4\n"):
        tarn("import", days, "-", "--partition-by", "day", stdin="day,n\n" + rows)
    pages = catalog.pages(f"{table}/snapshots?maxResults=2", "snapshots")
    assert [[snapshot["id"] for snapshot in page] for page in pages] == [[3, 2], [1]]

    catalog(f"{table}/tags", {"tagName": "first", "snapshotId": 1, "timeRetained": "1 d"})
    catalog(f"{table}/tags", {"tagName": "last"})
    assert catalog(f"{table}/tags", {"tagName": "last"}, status=409)["resourceType"] == "TAG"
    assert catalog(f"{table}/tags/first")["tagTimeRetained"] == "PT86400S"
    found = [catalog(f"{table}/snapshots/{it}") for it in ("EARLIEST", "2", "last")]
    assert [reply["snapshot"]["id"] for reply in found] == [1, 2, 3]
    catalog(f"{table}/tags/last", method="DELETE")
    assert catalog(f"{table}/tags")["tags"] == ["first"]
    assert tarn.count(days, "--at", "first") == 2

    partitions = catalog(f"{table}/partitions")["partitions"]
    totals = [(it["spec"]["day"], it["recordCount"], it["fileCount"]) for it in partitions]
    assert totals == [("tue", 2, 2), ("mon", 2, 1)]
    named = {"specs": [{"day": "tue"}, {"day": "wed"}]}
    assert catalog(f"{table}/partitions/list-by-names", named)["partitions"] == partitions[:1]

    catalog(f"{table}/consumers/reset", {"consumerId": "c", "nextSnapshotId": 9}, status=400)
    catalog(f"{table}/consumers/reset", {"consumerId": "c", "nextSnapshotId": 3})
    assert [row["n"] for row in tarn.rows("follow", days, "--consumer", "c", "--until-end")] == [4]
    assert catalog(f"{table}/consumers")["consumers"] == [{"consumerId": "c", "nextSnapshot": 4}]
    catalog(f"{table}/consumers/reset", {"consumerId": "c"})
    assert catalog(f"{table}/consumers")["consumers"] == []


def test_a_rollback_is_a_commit_on_the_snapshot_that_it_names(tarn, catalog):
    tarn("tag", "add", "lake/shop.db/orders", "first")
    tarn("import", "lake/shop.db/orders", "-", stdin="k,v\n2,b\n")
    rollback, first = f"{ORDERS}/rollback", {"instant": {"type": "tag", "tagName": "first"}}
    assert "not 1" in catalog(rollback, first | {"fromSnapshot": 1}, status=400)["message"]
    assert catalog(rollback, {"instant": {"tagName": "x"}}, status=404)["resourceType"] == "TAG"
    assert tarn.count("lake/shop.db/orders") == 2
    catalog(rollback, first | {"fromSnapshot": 2})
    assert tarn.count("lake/shop.db/orders") == 1
    catalog(rollback, {"instant": {"type": "snapshot", "snapshotId": 2}})
    assert tarn.count("lake/shop.db/orders") == 2
    assert catalog(f"{ORDERS}/snapshot")["snapshot"]["snapshot"]["id"] == 4


def test_tags_over_rest_keep_to_the_commands_rules(tarn, catalog):
    table, tags = tarn.folder / "lake/shop.db/orders", f"{ORDERS}/tags"
    tarn("import", table, "-", stdin="k,v\n2,b\n")
    tarn("rollback", table, "--to", "1")
    (own,) = catalog(tags)["tags"]
    assert "rollback" in catalog(f"{tags}/{own}", method="DELETE", status=400)["message"]
    catalog(tags, {"tagName": "tarn-rollback-1-0123456789abcdef"}, status=400)

    second = json.loads((table / "snapshot/snapshot-2").read_text())
    (table / "manifest" / second["deltaManifestList"]).unlink()
    catalog(tags, {"tagName": "half", "snapshotId": 2}, status=404)
    assert catalog(tags)["tags"] == [own]


def test_a_rollback_does_not_round_what_it_brings_back(tarn, catalog):
    table = "lake/shop.db/big"
    tarn("import", table, "-", "--key", "k", stdin=f"k,n\n1,{2**53 + 1}\n")
    tarn("import", table, "-", stdin="k,n\n1,1\n")
    tarn("alter", table, "--widen", "n:DOUBLE")
    first = {"instant": {"type": "snapshot", "snapshotId": 1}}
    refused = catalog(f"{ORDERS.replace('orders', 'big')}/rollback", first, status=400)
    assert "would round" in refused["message"]


class Relay(BaseHTTPRequestHandler):
    """Someone else's catalog: Tarn's, but for what the server's `answer` makes of each request."""

    protocol_version = "HTTP/1.1"  # It keeps connections open.
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.path, json.loads(body or "{}")))
        answer = self.server.answer(
            self, lambda: send(self.server.behind, self.command, self.path, body or None)
        )
        self.close_connection = not answer
        if answer:
            text = json.dumps(answer[1]).encode()
            self.send_response(answer[0])
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

    do_GET = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass


@pytest.fixture
def relay():
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:

        def start(catalog, answer):
            server.behind, server.answer, server.seen = catalog.port, answer, []
            return f"http://127.0.0.1:{server.server_port}/paimon", server.seen

        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield start
        server.shutdown()


def test_the_command_does_its_work_through_a_catalog(tarn, catalog, relay):
    uri, seen = relay(catalog, lambda _, forward: forward())
    table, options = f"{uri}/new db.é", ["--key", "day,k", "--partition-by", "day"]
    tarn("import", table, "-", *options, stdin="day,k,v\nmon,1,a\nmon,2,b\n")
    tarn("alter", table, "--rename", "v=w", "--add", "n:INT", "-o", "write-only=true")
    tarn("import", table, "-", stdin="day,k,w,n\nmon,2,c,5\n")
    tarn("compact", table)
    tarn("tag", "add", table, "now")
    assert tarn.rows("get", table, "mon,2") == [{"day": "mon", "k": 2, "w": "c", "n": 5}]
    tarn("check", table)

    commits = [body for path, body in seen if path.endswith("/commit")]
    assert len(commits) == len(tarn.rows("log", "lake/new db.db/é")) == 3
    uuids = [commit["snapshot"]["uuid"] for commit in commits]
    assert [commit.get("baseSnapshotUuid") for commit in commits] == [None, *uuids[:2]]
    totals = [(it["spec"], it["recordCount"]) for c in commits for it in c["statistics"]]
    assert totals == [({"day": "mon"}, rows) for rows in (2, 1, -1)]
    tarn("rename", f"{uri}/shop.orders", f"{uri}/sales")
    listed = [(it["name"], it["path"]) for it in tarn.rows("list", uri)]
    assert listed == [("default.sales", f"{uri}/default.sales"), ("new db.é", table)]
    tarn("drop", table, "--yes")
    assert "has no table" in tarn.error("scan", table)
    assert "logical" in tarn.error("import", f"{table}#x", "-", "--key", "k", stdin="k\n1\n")


@pytest.mark.parametrize(
    "first_answer", [None, (409, {}), (500, {}), (503, {}), (200, {"success": False})]
)
def test_a_commit_whose_answer_is_lost_lands_once(tarn, catalog, relay, first_answer):
    forwarded = []

    def answer(request, forward):
        if not request.path.endswith("/commit"):
            return forward()
        if request.server.seen[-1] in forwarded:
            return 200, {"success": False}  # As Paimon's own server answers a repeat.
        forwarded.append(request.server.seen[-1])
        forward()
        return first_answer

    tarn("import", "lake/log", "-", stdin="n\n1\n")
    tarn("import", f"{relay(catalog, answer)[0]}/log", "-", stdin="n\n2\n")
    assert sorted(row["n"] for row in tarn.rows("scan", "lake/log")) == [1, 2]


def test_an_alter_whose_answer_is_lost_is_not_made_again(tarn, catalog, relay):
    def answer(request, forward):
        reply = forward()
        if request.command != "POST" or tarn.count("lake/shop.db/orders") == 2:
            return reply
        tarn("import", "lake/shop.db/orders", "-", stdin="k,v\n2,b\n")
        return None

    table = f"{relay(catalog, answer)[0]}/shop.orders"
    result = tarn("alter", table, "--drop", "v", "--add", "v:STRING", status=None)
    assert tarn.rows("scan", table) == [{"k": 1, "v": None}, {"k": 2, "v": "b"}]
    assert "may have been made" in result.stderr


@pytest.mark.parametrize(
    "flags",
    [
        "--add n:INT -o fields.n.aggregate-function=max",
        "--drop a --add a:INT -o fields.a.aggregate-function=sum",
        "--rename a=old --add a:INT -o fields.a.aggregate-function=sum",
        "--rename b=c --reset fields.c.stats-mode",
        "--rename b=c --rename a=b",
        "--rename a=t --rename b=a --rename t=b --widen a:STRING",
    ],
)
def test_an_alter_through_a_catalog_is_as_one_of_the_folder(tarn, catalog, flags):
    options = ["merge-engine=aggregation", "fields.a.aggregate-function=sum"]
    options = [f"--option={it}" for it in (*options, "fields.b.stats-mode=none")]
    results = []
    for name, address in (("one", "lake/one"), ("two", f"{catalog.uri}/two")):
        tarn("import", f"lake/{name}", "-", "--key", "k", *options, stdin="k,a,b\n1,2,3\n")
        tarn("alter", address, *flags.split())
        schema = catalog(f"databases/default/tables/{name}")["schema"]
        results.append((schema, tarn.rows("scan", address)))
    assert results[0] == results[1]


def test_only_a_new_column_may_get_a_function(tarn, catalog):
    table = f"{catalog.uri}/t"
    tarn("import", table, "-", "--key", "k", "-o", "merge-engine=aggregation", stdin="k,a\n1,2\n")
    changes = [
        {"action": "addColumn", "fieldNames": ["n"], "dataType": "INT"},
        {"action": "setOption", "key": "fields.a.aggregate-function", "value": "sum"},
    ]
    refusal = catalog("databases/default/tables/t", {"changes": changes}, status=400)
    assert "once the table has data" in refusal["message"]


def test_iceberg_is_switched_on_and_off_through_a_catalog(tarn, catalog):
    table = f"{catalog.uri}/shop.orders"
    tarn("alter", table, "--add", "n:INT", "-o", "tarn.iceberg=true")
    assert "tarn.iceberg=false" in tarn.error("alter", table, "--widen", "n:DOUBLE")
    widen = {"action": "updateColumnType", "fieldNames": ["n"], "newDataType": "DOUBLE"}
    catalog(ORDERS, {"changes": [widen]}, status=501)
    tarn("alter", table, "--widen", "n:DOUBLE", "-o", "tarn.iceberg=false")
    assert tarn.rows("scan", table) == [{"k": 1, "v": "a", "n": None}]


def test_a_drop_takes_a_folder_that_has_only_a_marker(tarn, catalog):
    folder = tarn.folder / "lake/shop.orders"  # It is not the table orders of the database shop.
    (folder / "schema").mkdir(parents=True)
    (folder / "schema/copying").touch()
    catalog("databases/default/tables/shop.orders", method="DELETE")
    assert tarn.count("lake/shop.db/orders") == 1
    assert not folder.exists()


def test_a_commit_in_doubt_keeps_its_files(tarn, catalog, relay):
    uri, seen = relay(
        catalog, lambda it, forward: (500, {}) if it.path.endswith("/commit") else forward()
    )
    assert "cannot tell" in tarn.error("import", f"{uri}/shop.orders", "-", stdin="k,v\n2,b\n")
    late = next(body for path, body in seen if path.endswith("/commit"))
    assert catalog(f"{ORDERS}/commit", late)["success"]
    assert tarn.count("lake/shop.db/orders") == 2


def test_no_message_has_the_token(tarn, catalog, relay):
    uri, _ = relay(catalog, lambda it, _: (403, {"message": f"no {it.headers['Authorization']}"}))
    tarn.env["TARN_CATALOG_TOKEN"] = "s3cret"
    assert "no Bearer [token]" in tarn.error("scan", f"{uri}/shop.orders")
    for address in (f"{uri}/t?token=s3cret", uri.replace("//", "//me:s3cret@") + "/t"):
        for command in (["scan"], ["drop"], ["import", "-"]):
            assert "s3cret" not in tarn.error(command[0], address, *command[1:], stdin="a\n1\n")


def test_storage_tokens_are_used_and_renewed(tarn, bucket, minio, serve, relay, wait_until):
    tarn("import", f"{bucket}/lake/log", "-", stdin="n\n1\n")
    secret = ["wrong-secret"]

    def answer(request, forward):
        if request.path.endswith("/config?warehouse=main"):
            defaults = {"data-token.enabled": "true", "s3.endpoint": minio.endpoint}
            return 200, forward()[1] | {"defaults": defaults}
        if request.path.endswith("/token"):
            token = {"s3.access-key": minio.access_key, "fs.s3a.secret.key": secret[0]}
            return 200, {"token": token, "expiresAtMillis": int(time.time() * 1000) + 2000}
        return forward()

    uri, seen = relay(Catalog(serve("--maintain-every=off", warehouse=f"{bucket}/lake")), answer)
    tarn.env |= {"AWS_ACCESS_KEY_ID": "nobody", "AWS_SECRET_ACCESS_KEY": "nothing"}
    table = f"{uri}/log?warehouse=main"
    assert "wrong-secret" not in tarn.error("scan", table)
    secret[0] = minio.secret_key
    tarn("import", table, "-", stdin="n\n2\n")
    assert tarn.count(table) == 2

    seen.clear()
    follower = tarn.start("follow", table, stdout=subprocess.DEVNULL)
    wait_until(lambda: sum(path.endswith("/token") for path, _ in seen) >= 2)
    assert follower.poll() is None


def test_a_storage_token_may_be_for_oss(tarn, bucket, minio, serve, relay):
    lake = f"{bucket}/lake".replace("s3:", "oss:")
    tarn("import", f"{lake}/log", "-", stdin="n\n1\n")
    token = {"fs.oss.accessKeyId": minio.access_key, "fs.oss.accessKeySecret": minio.secret_key}
    token |= {"fs.oss.endpoint": minio.endpoint, "s3.access-key": "for", "s3.secret-key": "another"}

    def answer(request, forward):
        if request.path.endswith("/config"):
            return 200, forward()[1] | {"defaults": {"data-token.enabled": "true"}}
        if request.path.endswith("/token"):
            return 200, {"token": token, "expiresAtMillis": 2**62}
        return forward()

    uri, _ = relay(Catalog(serve("--maintain-every=off", warehouse=lake)), answer)
    tarn.env |= {"AWS_ACCESS_KEY_ID": "nobody", "AWS_SECRET_ACCESS_KEY": "nothing"}
    tarn("import", f"{uri}/log", "-", stdin="n\n2\n")
    assert tarn.count(f"{uri}/log") == 2
    token["fs.oss.server-side-encryption"] = "KMS"
    assert "fs.oss.server-side-encryption" in tarn.error("scan", f"{uri}/log")


def test_the_client_checks_the_certificate(tarn, catalog, serve):
    names = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", "key.pem", "-out", "cert.pem"]
    command = [BIN / "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names, *files]
    subprocess.run(command, cwd=tarn.folder, capture_output=True, check=True)
    port = serve("--tls-cert", "cert.pem", "--tls-key", "key.pem").http
    table = f"https://127.0.0.1:{port}/paimon/shop.orders"
    assert "certificate" in tarn.error("scan", table)
    tarn.env["SSL_CERT_FILE"] = "cert.pem"
    tarn("import", table, "-", stdin="k,v\n2,b\n")
    assert tarn.count(table) == 2

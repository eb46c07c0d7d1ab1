"""The configuration file, grants, and the log."""

import hashlib
import json
import re
import shutil
import signal
import socket
from http.client import HTTPConnection, IncompleteRead

import pyarrow as pa
import pytest
import redis
from pyarrow import flight

import remote_storage as wire
from servers import request, wait_until

ROW = "k,v\n1,classified\n"
KEY = pa.table({"k": [1]})


def bearer(user):
    return {"Authorization": f"Bearer {user}-token"}


def as_user(user):
    return flight.FlightCallOptions(headers=[(b"authorization", f"Bearer {user}-token".encode())])


def contents_of(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def flight_calls(server, user, table):
    """Each call as (whether it writes, a function that makes it). Describing is neither."""
    client, options = server.flight_client(), as_user(user)

    def command(**members):
        return flight.FlightDescriptor.for_command(json.dumps({"table": table} | members))

    def get(**members):
        return client.do_get(flight.Ticket(command(**members).command), options).read_all()

    def put(**members):
        writer, _ = client.do_put(command(**members), KEY.schema, options)
        with writer:
            writer.write_table(KEY)

    def join():
        writer, reader = client.do_exchange(command(), options)
        with writer:
            writer.begin(KEY.schema)
            writer.write_table(KEY)
            writer.done_writing()
            reader.read_all()

    acknowledge = flight.Action("acknowledge", command(consumer="c", snapshot=1).command)
    return [
        (None, lambda: client.get_flight_info(command(), options)),
        (None, lambda: client.get_schema(command(), options)),
        (None, lambda: list(client.list_flights(table.encode(), options))),
        (False, get),
        (False, lambda: get(follow=True, until_end=True, consumer="c")),
        (False, join),
        (False, lambda: list(client.do_action(acknowledge, options))),
        (True, put),
        (True, lambda: put(op="delete")),
        (True, lambda: put(create=True, key=["k"])),
    ]


def redis_commands(root, table):
    """Every command of the server's own list that names a key."""
    source = (root / "src/server/redis_session.cc").read_text()
    keyless = [
        "PING",
        "ECHO",
        "SELECT",
        "CLIENT",
        "COMMAND",
        "INFO",
        "HELLO",
        "AUTH",
        "QUIT",
        "MULTI",
        "EXEC",
        "DISCARD",
    ]
    rest = {"HGET": ["v"], "HMGET": ["v"], "HSET": ["v", "x"], "HMSET": ["v", "x"]}
    names = [name for name in re.findall(r'\{"(\w+)", Verb::', source) if name not in keyless]
    assert len(names) >= 11
    writes = ("HSET", "HMSET", "DEL", "UNLINK")
    return [(name in writes, [name, f"{table}:1", *rest.get(name, [])]) for name in names]


def http_requests(server, table):
    """Every operation on a table that the OpenAPI description has, and Prometheus's."""
    paths = server.call("/openapi.json", user="admin")[1]["paths"]
    bodies = {"rows": b'{"k":1}', "lookup": b'{"keys":[1]}', "acknowledge": b""}
    assert len(paths) >= 9
    for path, item in paths.items():
        for method in item.keys() - {"parameters"} if "{table}" in path else ():
            last = path.rpartition("/")[2]
            query = "?consumer=c&snapshot=1" if last == "acknowledge" else ""
            target = path.format(table=table, key=1) + query
            yield method == "delete" or last == "rows", method.upper(), target, bodies.get(last)
    for op in ("read", "write"):
        yield op == "write", "POST", f"/v1/prometheus/{table}/{op}", wire.compress(b"")


def catalog_requests(root, database, table):
    """Every route in the catalog's own lists that names a database or a table."""
    source = "".join(path.read_text() for path in (root / "src/server").glob("paimon_*.cc"))
    routes = re.findall(r'\{"(GET|POST|DELETE)", "(databases[^"]*|tables/rename)"', source)
    assert len(routes) >= 30
    identifier = {"database": database, "object": table}
    body = {
        "name": database,
        "identifier": identifier,
        "source": identifier,
        "destination": {"database": "default", "object": "mine"},
        "schema": {"fields": [{"id": 0, "name": "k", "type": "INT"}]},
        "changes": [{"action": "setOption", "key": "write-only", "value": "true"}],
        "snapshot": {},
        "instant": {"snapshotId": 1},
        "tagName": "t",
        "consumerId": "c",
        "specs": [],
    }
    for method, path in routes:
        if (method, path) != ("GET", "databases"):
            names = path.replace("*", database, 1).replace("*", table, 1).replace("*", "1")
            writes = method != "GET" and not path.endswith(("list-by-names", "views/*"))
            yield writes or None, method, f"/paimon/v1/tarn/{names}", json.dumps(body).encode()


@pytest.mark.parametrize(
    "user, lacks, table",
    [
        ("stranger", {None, False, True}, "salaries"),
        ("stranger", {None, False, True}, "absent"),  # A refusal does not tell what there is.
        ("reader", {True}, "salaries"),
        ("writer", {False}, "salaries"),
    ],
)
def test_every_route_and_command_needs_its_grant(tarn, root, serve, configure, user, lacks, table):
    tarn("import", "lake/hr.db/salaries", "-", "--key", "k", stdin=ROW)
    tarn("follow", "lake/hr.db/salaries", "--consumer", "c", "--until-end")
    users = {
        "stranger": (["mine", "hr", "h.*", "salaries"], ["mine", "default.*"]),
        "reader": (["hr.*"], ["mine"]),
        "writer": ([], ["hr.*"]),
    }
    server = serve(configure(**users), "--maintain-every=off")
    name = f"hr.{table}"
    server.as_user("admin").get("hr.salaries:1")  # It is open, and warm.
    before = contents_of(tarn.folder / "lake")

    for writes, call in flight_calls(server, user, name):
        if writes in lacks:
            with pytest.raises((flight.FlightUnauthorizedError, OSError), match="no grant"):
                call()
    client = server.as_user(user)
    for writes, words in redis_commands(root, name):
        if writes in lacks:
            with pytest.raises(redis.exceptions.NoPermissionError):
                client.execute_command(*words)
            with pytest.raises(redis.ResponseError, match="no grant|PREFIX is not allowed"):
                client.pipeline().execute_command(*words).execute()
    requests = [*http_requests(server, name), *catalog_requests(root, "hr", table)]
    for writes, method, path, body in requests:
        if writes in lacks:
            sent = body if method == "POST" else None
            headers = wire.HEADERS if "prometheus" in path else {}
            status, reply = request(server.http, path, sent, headers | bearer(user), method)
            assert (status, b"no grant" in reply) == (403, True), (method, path, reply)
            assert request(server.http, path, sent, headers, method)[0] == 401
    assert contents_of(tarn.folder / "lake") == before


def test_listings_show_only_what_was_granted(tarn, serve, configure):
    for table in ("orders", "secret", "shop.db/items", "hidden.db/secret", "hr.db/orders"):
        tarn("import", f"lake/{table}", "-", "--key", "k", stdin=ROW)
    server = serve(configure(billing=(["shop.*"], ["orders"])))
    server.as_user("admin").mget("secret:1", "hidden.secret:1")
    assert server.call("/v1/tables/secret/rows/1?columns=x", user="admin")[0] == 400
    listed = server.flight_client().list_flights(options=as_user("billing"))
    assert [info.descriptor.path for info in listed] == [[b"orders"], [b"shop.db/items"]]
    catalog = "/paimon/v1/tarn/"
    assert server.call(catalog + "databases", user="billing")[1]["databases"] == ["default", "shop"]
    for path in ("/", "/v1/status", "/metrics", catalog + "tables"):
        wait_until(lambda path=path: b"secret" in server.get(path, **bearer("admin"))[1])
        shown = server.get(path, **bearer("billing"))[1].decode()
        assert "items" in shown
        assert not re.search(r"secret|hidden\.|\"hidden\"|hr\.db", shown)


def test_the_iceberg_catalog_needs_the_same_grants(tarn, serve, configure):
    for table in ("orders", "secret", "shop.db/items", "hidden.db/secret"):
        tarn("import", f"lake/{table}", "-", "--key", "k", "-o", "tarn.iceberg=true", stdin=ROW)
    server = serve(configure(billing=(["shop.*"], ["orders"])))

    def get(path, user="billing"):
        status, body = server.get(f"/iceberg/v1/{path}", **bearer(user))
        return json.loads(body) if status == 200 else (status, json.loads(body)["error"]["type"])

    assert get("config")["endpoints"]
    assert get("config", "wrong") == (401, "NotAuthorizedException")
    assert get("namespaces")["namespaces"] == [["default"], ["shop"]]
    assert [it["name"] for it in get("namespaces/default/tables")["identifiers"]] == ["orders"]
    assert get("namespaces/shop/tables/items")["metadata"]["format-version"] == 3
    assert get("namespaces/hidden/tables/secret", "admin")["metadata"]["format-version"] == 3
    for path in (
        *("default/tables/secret", "default/tables/absent", "default/tables/hidden.secret"),
        *("hidden", "hidden/tables", "hidden/tables/secret", "hidden/tables/absent", "absent"),
    ):
        assert get(f"namespaces/{path}") == (403, "ForbiddenException"), path
    assert get("namespaces?parent=hidden") == (403, "ForbiddenException")


def test_a_grant_is_for_the_table_however_it_is_named(tarn, serve, configure):
    for table in ("a.db/t", "b.t", "b.db/t", "m#x", "m#y", "n#x"):
        tarn("import", f"lake/{table}", "-", "--key", "k", stdin=ROW)
    client = serve(configure(u=(["a.t", "b.db/*", "m#x", "n"], []))).as_user("u")
    assert client.exists("a.t:1", "a.db/t:1", "b.db/t:1", "m#x:1", "n#x:1") == 5
    for key in ("b.t:1", "m#y:1", "m:1"):  # The folder b.t hides b.db/t under that name.
        with pytest.raises(redis.exceptions.NoPermissionError):
            client.get(key)
    with pytest.raises(redis.ResponseError, match="under the warehouse"):
        client.get("b.db/../b.t:1")


def test_a_logical_table_is_granted_by_its_physical_one_or_by_both_names(tarn, serve, configure):
    for table in ("m#x", "m#y", "secret#a_public", "secret#b.db/t", "t_public"):
        tarn("import", f"lake/{table}", "-", "--key", "k", stdin=ROW)
    patterns = ["m#x", "*_public", "*.t"]
    server = serve(configure(u=(patterns, patterns)))
    client = server.as_user("u")
    assert client.exists("m#x:1", "t_public:1") == 2
    tarn("import", "lake/plain", "-", "--key", "k", stdin=ROW)
    for table in ("m#y", "secret#a_public", "secret#b.db/t", "secret#no_public", "plain#a_public"):
        for command in ("GET", "DEL"):
            with pytest.raises(redis.exceptions.NoPermissionError):
                client.execute_command(command, f"{table}:1")
    create = {"table": "secret#new_public", "create": True, "key": ["k"]}
    descriptor, calls = (
        flight.FlightDescriptor.for_command(json.dumps(create)),
        server.flight_client(),
    )
    with pytest.raises(flight.FlightUnauthorizedError):
        calls.do_put(descriptor, KEY.schema, as_user("u"))[0].close()

    assert [it.descriptor.path for it in calls.list_flights(b"m", as_user("u"))] == [[b"m#x"]]
    for physical in (b"secret", b"absent"):
        with pytest.raises(flight.FlightUnauthorizedError, match="no grant"):
            list(calls.list_flights(physical, as_user("u")))
    for catalog in ("/paimon/v1/tarn/databases", "/iceberg/v1/namespaces"):
        assert server.call(f"{catalog}/default/tables/m", user="u")[0] == 403


def test_the_name_of_a_branch_does_not_earn_it_a_grant(tarn, serve, configure):
    tarn("import", "lake/secret", "-", "--key", "k", stdin=ROW)
    table = tarn.folder / "lake/secret"
    for part in ("schema", "snapshot"):
        shutil.copytree(table / part, table / "branch/branch-a_public" / part)
    server = serve(configure(u=(["*_public"], []), v=(["secret$branch_*"], [])))
    for name in ("secret$branch_a_public", "secret/branch/branch-a_public"):
        path = f"/v1/tables/{name}/rows/1"
        assert [server.call(path, user=it)[0] for it in ("u", "admin")] == [403, 200]
    assert server.call("/v1/tables/secret$branch_a_public/rows/1", user="v")[0] == 200


def test_only_a_writer_of_all_tables_points_one_elsewhere(tarn, serve, configure):
    client = serve(configure(u=([], ["t"]))).flight_client()
    options = {"tarn.offload.path": str(tarn.folder / "cold")}
    create = {"table": "t", "create": True, "key": ["k"], "options": options}
    descriptor = flight.FlightDescriptor.for_command(json.dumps(create))
    with pytest.raises(flight.FlightUnauthorizedError, match="leads out of the table"):
        client.do_put(descriptor, KEY.schema, as_user("u"))[0].close()
    assert not (tarn.folder / "lake/t").exists()


def test_sighup_changes_grants_under_open_connections(tarn, planes, serve, configure):
    server = serve(configure(u=(["planes"], [])))
    client = server.as_user("u", single_connection_client=True)
    assert client.exists("planes:N1") == 1
    follower = HTTPConnection("127.0.0.1", server.http, timeout=60)
    follower.request("GET", "/v1/tables/planes/changes?from=latest", headers=bearer("u"))
    changes = follower.getresponse()

    def reload(expected):
        server.log.clear()
        server.process.send_signal(signal.SIGHUP)
        return server.logged(expected)

    (tarn.folder / "tarn.toml").write_text("[users.u")
    assert "line 1" in reload("stays as it was")
    assert client.exists("planes:N1") == 1

    configure('max-message = "1mb"', u=(["other"], []))
    assert "--max-message" in reload("only a restart")
    with pytest.raises(redis.exceptions.NoPermissionError):
        client.exists("planes:N1")
    with pytest.raises(IncompleteRead) as cut:
        changes.read()
    assert b"no grant" in cut.value.partial

    (tarn.folder / "tarn.toml").write_text("")
    reload("0 users")
    assert server.get("/v1/tables/planes/rows/N1")[0] == 401, "the server has not become open"
    with pytest.raises(redis.AuthenticationError):
        client.exists("planes:N1")


def test_the_file_takes_flags_and_each_kind_of_token(tarn, planes, serve):
    (tarn.folder / "etc").mkdir()
    (tarn.folder / "etc/b").write_text("b-token\r\n")
    (tarn.folder / "etc/all").write_text("all-token\n")
    text = f"""read-only = true  # é
        max-connections = 7
        token-file = "all"
        users.a = {{ token-sha256 = "{hashlib.sha256(b"a-token").hexdigest()}", read = ["p*s"] }}
        users.b = {{ token-file = "b", read = ["default.planes"], write = ["*"] }}
    """
    (tarn.folder / "etc/tarn.toml").write_text(text.replace("\n", "\r\n"), encoding="utf-8-sig")
    server = serve("--config", "etc/tarn.toml")
    assert [server.as_user(user).exists("planes:N1") for user in ("a", "b", "all")] == [1, 1, 1]
    with pytest.raises(redis.ReadOnlyError):
        server.as_user("b").delete("planes:N1")


def test_the_file_takes_every_flag_of_the_command(tarn):
    flags = set(re.findall(r"^ +--([a-z-]+)", tarn("serve", "--help").stdout, re.M))
    assert {"redis", "close-idle"} < flags
    for flag in flags - {"config", "help"}:
        (tarn.folder / "c.toml").write_text(f"{flag} = 1.5")
        assert f"line 1: {flag} takes" in tarn.error("serve", "lake", "--config", "c.toml")


@pytest.mark.parametrize(
    "text, message",
    [
        ('\nredsi = "x"', "line 2: there is no setting 'redsi'; did you mean 'redis'"),
        ('max-message = "big"', "--max-message takes"),
        ('[users.a]\ntoken = "s3cret"\nraed = ["t"]', "line 3: a user takes no 'raed'"),
        ('[users.a]\ntoken = "s3cret"\nread = "t"', "line 3: read takes a list"),
        ("[users.a]\ntoken = s3cret", "line 2"),
        ('[users.a]\nread = ["t"]', "give one of token"),
        ('[users.a]\ntoken = ""', "the user 'a'"),
        ('[users.a]\ntoken-sha256 = "s3cret"', "64 hexadecimal digits"),
        ('[users.a]\ntoken = "s3cret"\n[users.b]\ntoken = "s3cret"', "the same token"),
    ],
)
def test_a_bad_file_is_refused_by_line_and_without_its_tokens(tarn, text, message):
    (tarn.folder / "c.toml").write_text(text)
    error = tarn.error("serve", "lake", "--config", "c.toml", "--redis", "127.0.0.1:0")
    assert message in error
    assert "s3cret" not in error


@pytest.mark.parametrize("form", ["text", "json"])
def test_the_log_has_each_event_on_one_line_and_no_token(tarn, planes, serve, configure, form):
    tarn("alter", "lake/planes", "-o", "write-only=true")
    for year in range(6):
        tarn("import", "lake/planes", "-", stdin=f"tailnum,year\nN1,{year}\n")
    flags = ["--log-format", form, "--slow-request", "1ms", "--maintain-every", "50ms"]
    server = serve(configure(), *flags)
    with pytest.raises(redis.AuthenticationError):
        server.as_user("wrong").ping()
    with pytest.raises(flight.FlightUnauthenticatedError):
        list(server.flight_client().list_flights(options=as_user("wrong")))
    assert server.get("/v1/status?token=admin-token", **bearer("wrong"))[0] == 401
    with pytest.raises(redis.ResponseError):
        server.as_user("admin").get(b'x\nforged \x1b[2J"\xff:1')
    server.as_user("admin").hset("planes:N1", "year", 1)
    server.call("/paimon/v1/tarn/databases", {"name": "shop"}, user="admin")

    assert "admin" in server.logged("created the database")
    assert "HSET" in wait_until(lambda: "".join(x for x in server.log if "slow_request" in x))
    assert "planes" in server.logged("compact: committed")
    assert "request_refused" in server.logged("forged")
    assert sum("login_refused" in line for line in server.log) == 3
    assert not re.search(r"-token|\x1b|^forged", "\n".join(server.log), re.M)
    if form == "json":
        events = [json.loads(line) for line in server.log]
        refused = {e["protocol"] for e in events if e["event"] == "login_refused"}
        assert refused == {"redis", "flight", "http"}


def test_a_flood_of_one_event_is_counted_and_hides_no_other(planes, serve, configure):
    server = serve(configure())
    with socket.create_connection(("127.0.0.1", server.redis)) as raw:
        raw.sendall(b"AUTH wrong\r\n" * 5000 + b"AUTH admin-token\r\nGET nope:1\r\n")
        server.logged("no table 'nope'")

    def accounted_for():
        lines = [line for line in server.log if "login_refused" in line]
        return sum(
            int(re.sub(r"\D", "", "".join(re.findall("left out \\S+", x))) or 1) for x in lines
        )

    wait_until(lambda: accounted_for() == 5000)
    assert len(server.log) < 500


def test_ready_waits_for_the_warm_tables(tarn, planes, serve, configure):
    server = serve(configure('warm = ["planes", "late"]'), "--close-idle", "1ms")
    server.logged("/ready waits")
    assert server.call("/health") == (200, {"status": "ok"})
    assert server.call("/ready") == (503, {"status": "warming"})
    tarn("import", "lake/late", "-", "--key", "k", stdin=ROW)
    wait_until(lambda: server.call("/ready")[0] == 200)
    assert server.as_user("admin").exists("late:1", "planes:N1") == 2
    assert server.metric('tarn_lookup_cold_reads_total{table="planes"}') == 0

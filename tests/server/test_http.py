"""Rows, health and metrics over HTTP, the status page, and who may connect."""

import json
import os
import shutil
import socket
import ssl
import subprocess
import urllib.request
from contextlib import suppress
from urllib.parse import quote

import pytest
import redis
from pyarrow import flight

from servers import BIN, free_port, request, running, wait_until

MARKUP = "<img src=x onerror=document.title=1>"


def test_rows_health_and_metrics(tarn, server):
    tarn("import", "lake/a b", "-", "--key", "k", stdin="k,v\nx/y?,1\n")
    assert server.get("/v1/tables/a%20b/rows/" + quote("x/y?", "")) == (200, b'{"k":"x/y?","v":1}')
    assert server.get("/v1/tables/planes/rows/N9")[0] == 404
    assert server.get("/v1/tables/..%2Flake%2Fplanes/rows/N1")[0] == 400
    assert server.get("/health")[0] == 200
    metrics = server.get("/metrics")[1].decode()
    assert 'tarn_lookup_misses_total{table="planes"} 1\n' in metrics
    assert [server.get(f"{path}?_=1")[0] for path in ("/", "/health", "/metrics")] == [200] * 3
    assert server.get("/health", Host="elsewhere.invalid")[0] == 403


def test_an_open_address_needs_a_token(tarn):
    assert "--token-file" in tarn.error("serve", "lake", "--redis", "0.0.0.0:0")


def test_the_token_guards_every_door(tarn, planes, serve):
    (tarn.folder / "token").write_text("s3cret\n")
    server = serve("--token-file", "token")
    assert server.get("/health")[0] == 200
    for path in ("/", "/health", "/ready", "/metrics", "/v1/tables/planes/rows/N1"):
        assert server.get(path, Authorization="Bearer wrong")[0] == 401
        assert server.get(path, Authorization="Bearer s3cret")[0] == 200
    assert server.write(b"")[0] == 401
    for password in (None, "wrong"):
        with pytest.raises(redis.AuthenticationError):
            server.redis_client(password=password, retry=None).get("planes:N1")
    assert server.redis_client(password="s3cret").exists("planes:N1")
    with pytest.raises(flight.FlightUnauthenticatedError):
        list(server.flight_client().list_flights())
    allowed = flight.FlightCallOptions(headers=[(b"authorization", b"Bearer s3cret")])
    assert len(list(server.flight_client().list_flights(options=allowed))) == 1


def test_tls_on_every_door(tarn, planes, serve):
    names = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", "key.pem", "-out", "cert.pem"]
    command = [BIN / "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names, *files]
    subprocess.run(command, cwd=tarn.folder, capture_output=True, check=True)
    server = serve("--tls-cert", "cert.pem", "--tls-key", "key.pem")
    certificate = tarn.folder / "cert.pem"
    assert server.redis_client(ssl=True, ssl_ca_certs=certificate).exists("planes:N1")
    client = flight.connect(
        f"grpc+tls://127.0.0.1:{server.flight}", tls_root_certs=certificate.read_bytes()
    )
    assert len(list(client.list_flights())) == 1
    secure = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=certificate))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), secure)
    assert opener.open(f"https://127.0.0.1:{server.http}/health").status == 200


def test_connections_past_the_limit_are_refused(planes, serve):
    server = serve("--max-connections", "2")
    held = [server.redis_client(single_connection_client=True) for _ in range(2)]
    assert all(client.ping() for client in held)
    with socket.create_connection(("127.0.0.1", server.redis)) as extra:
        assert b"max" in extra.makefile("rb").read()


@pytest.fixture
def browser(tmp_path):
    """Calls WebDriver on a headless Chromium."""
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not chromium or not driver:
        pytest.skip("no chromium and chromedriver on the PATH")
    port = free_port()
    flags = [
        "headless",
        "disable-gpu",
        "disable-quic",
        "no-first-run",
        "disable-sync",
        "no-proxy-server",
    ]
    flags += [
        "disable-background-networking",
        "disable-component-update",
        f"user-data-dir={tmp_path}/profile",
    ]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    flags += ["no-sandbox"] if os.geteuid() == 0 else []

    def call(path, **body):
        status, reply = request(port, path, json.dumps(body).encode())
        assert status == 200, reply
        return json.loads(reply)["value"]

    with running([driver, f"--port={port}", "--silent"], start_new_session=True) as process:
        try:
            wait_until(lambda: request(port, "/status"))
            wanted = {"goog:chromeOptions": {"binary": chromium, "args": flags}}
            session = call("/session", capabilities={"alwaysMatch": wanted})["sessionId"]
            yield lambda path, **body: call(f"/session/{session}/{path}", **body)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, 9)


def test_the_page_shows_mirrors_other_writers_and_errors(tarn, serve, browser):
    position = {"properties": {"tarn.position.postgresql": "1000\n0/16B3748\n"}}
    job = {"commitUser": "flink-job", "commitIdentifier": 7, "properties": {}}
    for table, members in {"mirrored": position, "shared": job}.items():
        tarn("import", f"lake/{table}", "-", "--key", "k", stdin="k\n1\n")
        snapshot = tarn.folder / f"lake/{table}/snapshot/snapshot-1"
        snapshot.write_text(json.dumps(json.loads(snapshot.read_text()) | members))
    server = serve()
    assert server.get("/v1/tables/shared/rows/1?columns=" + quote(MARKUP))[0] == 400
    browser("url", url=f"http://127.0.0.1:{server.http}/")

    def text_of(part):
        return browser("execute/sync", script=f"return {part}.innerText", args=[])

    wait_until(lambda: "flink-job" in text_of("writers"))
    assert all(word in text_of("writers") for word in ("days behind", "0/16B3748", "at work"))
    assert f"no column '{MARKUP}'" in text_of("errors")


def test_the_page_shows_names_and_values_as_text(tarn, server, browser):
    def run(script, *arguments):
        return browser("execute/sync", script=script, args=arguments)

    tarn("import", f"lake/{MARKUP}", "-", "--key", "k", stdin=f"k,v\n1,</script>{MARKUP}\n")
    tarn("follow", "lake/planes", "--consumer", "billing", "--until-end")
    browser("url", url=f"http://127.0.0.1:{server.http}/")
    text = run("return document.body.innerText")
    assert all(word in text for word in ("planes", "billing", MARKUP))
    run(
        """document.getElementById("lookup-table").value = arguments[0];
           document.getElementById("lookup-key").value = "1";
           document.querySelector("#lookup button").click()""",
        MARKUP,
    )
    wait_until(
        lambda: f"</script>{MARKUP}" in run('return document.getElementById("answer").innerText')
    )
    assert run("return [document.images.length, document.title == '1']") == [0, False]
    fetched = run('return performance.getEntriesByType("resource").map(entry => entry.name)')
    assert {url.split("/")[2] for url in fetched} == {f"127.0.0.1:{server.http}"}

import json
import re

import pytest
import redis
from pyarrow import flight

import remote_storage as wire
from servers import TarnServer, request

PLANES = """\
tailnum,year,model,bought,price
N1,1999,737-824,2001-02-03,1.50
N2,2004,"A ""320"" é",2005-01-01,20.00
N3,NA,737-824,,0.10
"""


class Server(TarnServer):
    def flight_client(self):
        return flight.connect(f"grpc://127.0.0.1:{self.flight}")

    def redis_client(self, **options):
        return redis.Redis("127.0.0.1", self.redis, decode_responses=True, **options)

    def as_user(self, name, **options):
        """A Redis client for one of `configure`'s users, which repeats nothing."""
        return self.redis_client(password=f"{name}-token", retry=None, **options)

    def call(self, path, body=None, method="", user=None):
        """The status and the JSON of a reply. A body that is not text is sent as JSON."""
        text = body if body is None or isinstance(body, str) else json.dumps(body)
        headers = {"Authorization": f"Bearer {user}-token"} if user else {}
        status, reply = request(self.http, path, text and text.encode(), headers, method)
        return status, json.loads(reply)

    def metric(self, name, user="admin"):
        text = self.get("/metrics", Authorization=f"Bearer {user}-token")[1].decode()
        return float(re.findall(rf"^{re.escape(name)} (.*)$", text, re.M)[0])

    def get(self, path, **headers):
        return request(self.http, path, headers=headers)

    def post(self, path, message, **headers):
        return request(self.http, path, wire.compress(message), wire.HEADERS | headers)

    def write(self, message, **headers):
        return self.post("/v1/prometheus/metrics/write", message, **headers)

    def read(self, *matchers, first=0, last=2**62):
        message = wire.read_request(matchers or [("__name__", "=~", ".+")], first, last)
        status, body = self.post("/v1/prometheus/metrics/read", message)
        assert status == 200, body
        return wire.parse_response(body)


@pytest.fixture
def serve(tarn):
    """Starts a server on the folder `lake`, or another warehouse."""
    started = []

    def start(*flags, warehouse="lake"):
        started.append(Server(tarn.command, warehouse, *flags, cwd=tarn.folder, env=tarn.env))
        return started[-1]

    yield start
    for server in started:
        server.close()


@pytest.fixture
def configure(tarn):
    """Writes tarn.toml and gives its flag. A user is (read, write), with the token NAME-token."""

    def write(settings="", **users):
        for name, (read, write) in ({"admin": (["*"], ["*"])} | users).items():
            settings += f'\n[users.{name}]\ntoken = "{name}-token"\n'
            settings += f"read = {json.dumps(read)}\nwrite = {json.dumps(write)}\n"
        (tarn.folder / "tarn.toml").write_text(settings)
        return "--config=tarn.toml"

    return write


@pytest.fixture
def planes(tarn):
    types = ["--type", "price=DECIMAL(6,2)"]
    tarn("import", "lake/planes", "-", "--key", "tailnum", *types, stdin=PLANES)


@pytest.fixture
def server(planes, serve):
    return serve()

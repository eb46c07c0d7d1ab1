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
        if not server.process.stderr.closed:
            server.close()


@pytest.fixture
def planes(tarn):
    types = ["--type", "price=DECIMAL(6,2)"]
    tarn("import", "lake/planes", "-", "--key", "tailnum", *types, stdin=PLANES)


@pytest.fixture
def server(planes, serve):
    return serve()

"""Stands before an HTTP server on loopback, and changes what becomes of chosen requests."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]  # Names are in lower case.
    body: bytes
    server_port: int

    def forward(self) -> Reply:
        with closing(HTTPConnection("127.0.0.1", self.server_port, timeout=120)) as connection:
            connection.request(self.method, self.path, self.body, self.headers)
            reply = connection.getresponse()
            headers = {name.lower(): value for name, value in reply.getheaders()}
            headers.pop("transfer-encoding", None)
            return Reply(reply.status, reply.read(), headers)


class FaultyProxy(ThreadingHTTPServer):
    """Set `answer` to a function that gives a request's reply, or None to hang up."""

    request_queue_size = 512

    def __init__(self, server_port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target_port = server_port
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.answer: Callable[[Request], Reply | None] = Request.forward
        self.requests: list[Request] = []


class _Handler(BaseHTTPRequestHandler):
    server: FaultyProxy
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        request = Request(self.command, self.path, headers, body, self.server.target_port)
        self.server.requests.append(request)
        reply = self.server.answer(request)
        if reply is None:
            self.close_connection = True
            return
        self.send_response_only(reply.status)
        for name, value in ({"content-length": str(len(reply.body))} | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else reply.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


@contextmanager
def faulty_proxy(server_port: int) -> Iterator[FaultyProxy]:
    with FaultyProxy(server_port) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.05]).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()

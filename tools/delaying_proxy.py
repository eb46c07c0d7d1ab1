"""Makes an HTTP server on loopback seem far away, and counts the requests that it gets."""

import re
import select
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_REQUEST_LINE = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) /")


class DelayingProxy(socketserver.ThreadingTCPServer):
    """Holds a client back for `delay_seconds` each time that it speaks after the server has."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, server_port: int, delay_seconds: float) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.server_port = server_port
        self.delay_seconds = delay_seconds
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        self.requests: list[bytes] = []  # Their methods.
        self.passing = threading.Event()  # Clients are held for as long as this is clear.
        self.passing.set()


class _Relay(socketserver.BaseRequestHandler):
    server: DelayingProxy

    def handle(self) -> None:
        client, proxy = self.request, self.server
        with socket.create_connection(("127.0.0.1", proxy.server_port)) as target:
            for end in (client, target):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            speaker = target
            with suppress(ConnectionError):
                while True:
                    previous, speaker = speaker, select.select([client, target], [], [])[0][0]
                    if not (data := speaker.recv(1 << 18)):
                        return
                    if speaker is client and previous is target:
                        if line := _REQUEST_LINE.match(data):  # Else a body, after 100 Continue.
                            proxy.requests.append(line[1])
                        time.sleep(proxy.delay_seconds)
                        proxy.passing.wait()
                    (target if speaker is client else client).sendall(data)


@contextmanager
def delaying_proxy(server_port: int, delay_seconds: float) -> Iterator[DelayingProxy]:
    with DelayingProxy(server_port, delay_seconds) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()

"""Prometheus's remote storage messages, byte for byte, for tests and benchmarks."""

import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

Text = str | bytes
Labels = Mapping[Any, Text]
Samples = Iterable[tuple[int, float | bytes]]  # A value may be given as its 8 bytes.
Stored = dict[tuple[tuple[str, str], ...], list[tuple[int, bytes]]]

HEADERS = {"Content-Encoding": "snappy", "Content-Type": "application/x-protobuf"}
MATCHERS = ["=", "!=", "=~", "!~"]


def varint(number: int) -> bytes:
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, value: int | Text) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    raw = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(raw)) + raw


def bits(value: float | bytes) -> bytes:
    return value if isinstance(value, bytes) else struct.pack("<d", value)


def sample_fields(samples: Samples) -> bytes:
    return b"".join(field(2, b"\x09" + bits(value) + field(2, time)) for time, value in samples)


def series(labels: Labels, samples: Samples, extra: bytes = b"") -> bytes:
    """One series of a version 1 write request; a request is any number of them."""
    pairs = b"".join(field(1, field(1, name) + field(2, value)) for name, value in labels.items())
    return field(1, pairs + sample_fields(samples) + extra)


def read_request(matchers: Iterable[tuple[str, str, str]], first_ms: int, last_ms: int) -> bytes:
    tests = (
        field(1, MATCHERS.index(op)) + field(2, name) + field(3, text)
        for name, op, text in matchers
    )
    return field(1, field(1, first_ms) + field(2, last_ms) + b"".join(field(3, t) for t in tests))


def compress(message: bytes) -> bytes:
    return bytes(pa.compress(message, "snappy", asbytes=True))


def parse_response(body: bytes) -> Stored:
    """Each series' samples by its labels."""
    message = pa.decompress(body, _varint_at(body, 0)[0], "snappy", asbytes=True)
    found: Stored = {}
    for _, result in _fields(message):
        for _, one in _fields(result):
            parts = [(number, dict(_fields(part))) for number, part in _fields(one)]
            labels = tuple((p[1].decode(), p[2].decode()) for number, p in parts if number == 1)
            found[labels] = [(p.get(2, 0), p.get(1, bits(0))) for number, p in parts if number == 2]
    return found


def _varint_at(data: bytes, at: int) -> tuple[int, int]:
    if data[at] < 128:
        return data[at], at + 1
    rest, end = _varint_at(data, at + 1)
    return data[at] & 127 | rest << 7, end


def _fields(data: bytes) -> Iterator[tuple[int, Any]]:
    at = 0
    while at < len(data):
        tag, at = _varint_at(data, at)
        number, at = (8, at) if tag & 7 == 1 else _varint_at(data, at)
        yield tag >> 3, number if tag & 7 == 0 else data[at : at + number]
        at += 0 if tag & 7 == 0 else number

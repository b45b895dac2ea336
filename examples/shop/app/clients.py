"""Minimal PostgreSQL, Valkey and S3 clients, so that the example runs on a stock Python image.

A real application would give ORDERS_URL and CACHE_URL to its usual libraries.
"""

import hashlib
import hmac
import io
import os
import secrets
import socket
import struct
import time
from base64 import b64decode, b64encode
from urllib.request import Request, urlopen


def _part(wire: str, part: str) -> str:
    return os.environ[f"{wire}_{part}"]


def _connect(wire: str) -> io.BufferedRWPair:
    address = _part(wire, "HOST"), int(_part(wire, "PORT"))
    for _ in range(20):
        try:
            with socket.create_connection(address, timeout=30) as connection:
                return connection.makefile("rwb")
        except ConnectionRefusedError:
            time.sleep(0.5)  # Network policies take a moment to apply to a new pod.
    raise ConnectionRefusedError(address)


def _signed(key: bytes, text: str) -> bytes:
    return hmac.digest(key, text.encode(), "sha256")


def query(wire: str, sql: str, *values: str) -> list[list[str]]:
    """Run one statement on PostgreSQL, and return its rows."""
    with _connect(wire) as server:
        _log_in(server, wire)
        given = b"".join(struct.pack("!i", len(each)) + each for each in map(str.encode, values))
        _send(server, b"P", b"\0" + sql.encode() + b"\0\0\0")
        _send(server, b"B", b"\0\0\0\0" + struct.pack("!h", len(values)) + given + b"\0\0")
        _send(server, b"E", b"\0\0\0\0\0")
        _send(server, b"S", b"")
        return [_columns(body) for kind, body in _until(server, b"Z") if kind == b"D"]


def _log_in(server: io.BufferedRWPair, wire: str) -> None:
    """Log in by SCRAM-SHA-256."""
    names = f"user\0{_part(wire, 'USER')}\0database\0{_part(wire, 'DATABASE')}\0\0"
    _send(server, b"", b"\0\3\0\0" + names.encode())
    _until(server, b"R")
    first = f"n=,r={secrets.token_hex()}"
    opening = f"n,,{first}".encode()
    _send(server, b"p", b"SCRAM-SHA-256\0" + struct.pack("!i", len(opening)) + opening)

    challenge = _until(server, b"R")[-1][1][4:].decode()
    nonce, salt, rounds = (each[2:] for each in challenge.split(","))
    password = _part(wire, "PASSWORD").encode()
    salted = hashlib.pbkdf2_hmac("sha256", password, b64decode(salt), int(rounds))
    key = _signed(salted, "Client Key")
    last = f"c=biws,r={nonce}"
    signature = _signed(hashlib.sha256(key).digest(), f"{first},{challenge},{last}")
    proof = bytes(one ^ other for one, other in zip(key, signature, strict=True))
    _send(server, b"p", f"{last},p=".encode() + b64encode(proof))
    _until(server, b"Z")


def _send(server: io.BufferedRWPair, kind: bytes, body: bytes) -> None:
    server.write(kind + struct.pack("!i", len(body) + 4) + body)
    server.flush()


def _until(server: io.BufferedRWPair, last: bytes) -> list[tuple[bytes, bytes]]:
    messages: list[tuple[bytes, bytes]] = []
    while not messages or messages[-1][0] != last:
        kind, length = struct.unpack("!ci", server.read(5))
        messages.append((kind, server.read(length - 4)))
        if kind == b"E":
            raise RuntimeError(messages[-1][1])
    return messages


def _columns(row: bytes) -> list[str]:
    fields = io.BytesIO(row)
    count = int.from_bytes(fields.read(2))
    return [fields.read(int.from_bytes(fields.read(4))).decode() for _ in range(count)]


def command(wire: str, *words: str) -> None:
    """Send one command to Valkey, and wait for its answer."""
    with _connect(wire) as server:
        for line in (("AUTH", _part(wire, "PASSWORD")), words):
            parts = [f"${len(each.encode())}\r\n{each}\r\n" for each in line]
            server.write(f"*{len(parts)}\r\n{''.join(parts)}".encode())
            server.flush()
            if (answer := server.readline()).startswith(b"-"):
                raise RuntimeError(answer)


def put_object(wire: str, name: str, content: bytes) -> None:
    """Store an object in the bucket, with an AWS Signature Version 4 request."""
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    path = f"/{_part(wire, 'DATABASE')}/{name}"
    digest = hashlib.sha256(content).hexdigest()
    url = _part(wire, "URL")
    headers = {"host": url.partition("://")[2], "x-amz-content-sha256": digest, "x-amz-date": now}
    lines = [f"{header}:{value}" for header, value in headers.items()]
    request = "\n".join(["PUT", path, "", *lines, "", ";".join(headers), digest])

    scope = f"{now[:8]}/us-east-1/s3/aws4_request"
    key = f"AWS4{_part(wire, 'PASSWORD')}".encode()
    for step in scope.split("/"):
        key = _signed(key, step)
    text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={_part(wire, 'USER')}/{scope}, "
        f"SignedHeaders={';'.join(headers)}, Signature={_signed(key, text).hex()}"
    )
    headers["content-type"] = "text/plain"
    urlopen(Request(url + path, content, headers, method="PUT"), timeout=60).close()

"""Starts real PostgreSQL and S3 servers on loopback."""

import json
import os
import random
import shutil
import socket
import subprocess
import tempfile
from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from harness.polling import eventually
from stackwire_engine.tools.sources import Conda, Debian
from stackwire_engine.tools.tool import Tool
from stackwire_sandbox.layout import free_port

WEED = Tool("weed", ("version",), None, (Conda("seaweedfs", "4.18"),))
POSTGRES = Tool("postgres", ("--version",), None, (Conda("postgresql", "17"),))
REGISTRY = Tool("docker-registry", (), None, (Debian(("docker-registry",)),))
_REGISTRY_USERS = "me:$2b$04$DXjjzKc/l2VRXoIC//okYOJ2KiXX6YM2u8Tu5itpZyL88X7WwxpUe\n"


@contextmanager
def running(command: Sequence[str | Path], port: int, **options: Any) -> Iterator[None]:
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    )
    try:
        eventually(lambda: process.poll() is not None or is_listening(port))
        assert process.poll() is None, f"{command[0]} did not start"
        yield
    finally:
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        process.kill()
        process.wait()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def postgres_program() -> Path:
    """Debian's server where it is installed, and otherwise conda-forge's."""
    return (
        next(Path("/usr/lib/postgresql").glob("*/bin/postgres"), None)
        or POSTGRES.ensure(print).path
    )


def rows_holding(url: str, text: str) -> list[str]:
    """The keys of the files in a PostgreSQL backend that have the text in them."""
    command: list[str | Path] = [
        postgres_program().with_name("psql"),
        url,
        "-Atc",
        "select key, data->>'data' from pulumi_state",
    ]
    rows = (line.split("|") for line in subprocess.check_output(command, text=True).splitlines())
    return [key for key, content in rows if text.encode() in b64decode(content)]


@contextmanager
def postgres() -> Iterator[str]:
    with postgres_server("state") as port:
        yield f"postgres://state@127.0.0.1:{port}/postgres?sslmode=disable"


@contextmanager
def postgres_server(user: str, password: str | None = None) -> Iterator[int]:
    """Start PostgreSQL and yield the port. Without a password, the server trusts every client."""
    programs = postgres_program()
    account: dict[str, Any] = {"user": "nobody"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as secret:
        Path(secret.name).write_text(password or "")
        if account:
            shutil.chown(folder, "nobody")
            shutil.chown(secret.name, "nobody")
        initdb: list[str | Path] = [
            programs.with_name("initdb"),
            "-D",
            folder,
            "-U",
            user,
            *(
                ["--auth=scram-sha-256", f"--pwfile={secret.name}"]
                if password
                else ["--auth=trust"]
            ),
            "--no-sync",
        ]
        subprocess.run(initdb, check=True, capture_output=True, cwd=folder, **account)
        port = free_port()
        with running(
            [programs, "-D", folder, "-p", str(port), "-h", "127.0.0.1", "-k", "", "-F"],
            port,
            cwd=folder,
            **account,
        ):
            ready = [
                str(programs.with_name("pg_isready")),
                "-q",
                "-h",
                "127.0.0.1",
                "-p",
                str(port),
            ]
            eventually(lambda: subprocess.run(ready).returncode == 0)
            yield port


def port_pair() -> int:
    """Return a free port for SeaweedFS, which also listens on that port plus 10,000.

    Both ports are below the system's ephemeral range.
    """
    return next(
        port
        for port in random.sample(range(10_000, 16_000), 99)
        if not is_listening(port) and not is_listening(port + 10_000)
    )


@contextmanager
def s3() -> Iterator[str]:
    """Start SeaweedFS and yield a backend URL. The AWS variables define the only user."""
    ports = {f"{part}.port": port_pair() for part in ("master", "volume", "filer", "s3")} | {
        "s3.port.iceberg": 0
    }
    with tempfile.TemporaryDirectory() as folder:
        flags = [
            "-s3",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
            f"-dir={folder}",
        ]
        flags += [
            "-master.volumeSizeLimitMB=16",
            "-volume.max=20",
            *(f"-{name}={port}" for name, port in ports.items()),
        ]
        with running([WEED.ensure(print).path, "server", *flags], ports["s3.port"], cwd=folder):
            shell = [
                str(WEED.ensure(print).path),
                "shell",
                f"-master=127.0.0.1:{ports['master.port']}",
            ]
            script = "s3.bucket.create -name state\ns3.bucket.list\n"
            eventually(
                lambda: (
                    "state\t"
                    in subprocess.run(
                        shell, input=script, capture_output=True, text=True, cwd=folder
                    ).stdout
                )
            )
            endpoint = f"http://127.0.0.1:{ports['s3.port']}"
            yield (
                f"s3://state?endpoint={endpoint}&use_path_style=true&disable_https=true&region=us-east-1"
            )


def registry_command(folder: Path, port: int) -> list[str | Path]:
    """Return the command of a registry whose only user is `me`, with the password `hunter22`."""
    (folder / "users").write_text(_REGISTRY_USERS)
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "registry")}},
        "http": {"addr": f"127.0.0.1:{port}"},
        "auth": {"htpasswd": {"realm": "test", "path": str(folder / "users")}},
    }
    (folder / "registry.json").write_text(json.dumps(settings))
    return [REGISTRY.ensure(print).path, "serve", folder / "registry.json"]


@contextmanager
def registry(folder: Path, port: int) -> Iterator[None]:
    with running(registry_command(folder, port), port):
        yield

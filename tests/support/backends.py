"""Real servers for state, on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import psutil

from stackwire_engine.sandbox.layout import free_port
from stackwire_engine.tools.conda import Conda
from stackwire_engine.tools.tool import Tool
from tests.support.project import eventually

WEED = Tool("weed", ("version",), None, (Conda("seaweedfs", "4.18"),))
POSTGRES = Tool("postgres", ("--version",), None, (Conda("postgresql", "17"),))


@contextmanager
def running(command, port, **options):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        eventually(lambda: process.poll() is not None or is_listening(port))
        assert process.poll() is None, f"{command[0]} did not start"
        yield
    finally:
        for each in (*psutil.Process(process.pid).children(recursive=True), process):
            each.kill()
        process.wait()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def postgres():
    """Debian's server where it is installed, and otherwise conda-forge's."""
    programs = next(Path("/usr/lib/postgresql").glob("*/bin/postgres"), None) or POSTGRES.ensure(print).path
    account = {"user": "nobody"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        if account:
            shutil.chown(folder, "nobody")
        initdb = [programs.with_name("initdb"), "-D", folder, "-U", "state", "--auth=trust", "--no-sync"]
        subprocess.run(initdb, check=True, capture_output=True, cwd=folder, **account)
        port = free_port()
        with running(
            [programs, "-D", folder, "-p", str(port), "-h", "127.0.0.1", "-k", "", "-F"], port, cwd=folder, **account
        ):
            ready = [programs.with_name("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(port)]
            eventually(lambda: subprocess.run(ready).returncode == 0)
            yield f"postgres://state@127.0.0.1:{port}/postgres?sslmode=disable"


@contextmanager
def s3():
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", f"-dir={folder}"]
        flags += [
            "-master.volumeSizeLimitMB=16",
            "-volume.max=20",
            *(f"-{name}={port}" for name, port in ports.items()),
        ]
        with running([WEED.ensure(print).path, "server", *flags], ports["s3.port"], cwd=folder):

            def put(path):
                connection = HTTPConnection("127.0.0.1", ports["s3.port"])
                connection.request("PUT", path, b"" if path == "/state" else b"x")
                return connection.getresponse().status in (200, 409)

            eventually(lambda: put("/state") and put("/state/warm"), 120)
            yield f"s3://state?endpoint=http://127.0.0.1:{ports['s3.port']}&use_path_style=true&disable_https=true&region=us-east-1"

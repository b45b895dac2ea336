"""Real providers and real servers for them, on loopback."""

import os
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import yaml

from harness.servers import postgres_program, running
from stackwire import Provider
from stackwire_engine.tools.catalogue import BRIDGE_PLUGIN
from stackwire_engine.tools.providers import tool_for
from stackwire_sandbox.layout import free_port
from tests.support.clusters import without_its_release
from tests.support.project import stackwire

RANDOM = "hashicorp/random@3.9.0"
POSTGRESQL = "cyrilgdn/postgresql@1.26.0"
AWS = "hashicorp/aws@6.46.0"
FORMAT_2 = {"format": 2}


@cache
def installed(address):
    """Install from the package registries alone, so that no command asks the makers' hosts."""
    for tool in (BRIDGE_PLUGIN, tool_for(Provider.terraform(address))):
        without_its_release(tool)
    return address


def add(project, *args, **options):
    if not (project.folder / "graph.yaml").exists():
        project.write(FORMAT_2)
    return stackwire("add", *args, "--json", cwd=project.folder, **options)


def write(project, top=None, **instances):
    """Like `Project.write`, and keeps what `add` has noted."""
    sources = yaml.safe_load((project.folder / "graph.yaml").read_text()).get("sources")
    return project.write(FORMAT_2 | {"sources": sources} | (top or {}), **instances)


def sql(port, statement, user="admin", password="first-password", database="postgres"):
    psql = postgres_program().with_name("psql")
    address = f"host=127.0.0.1 port={port} user={user} dbname={database}"
    env = os.environ | {"PGPASSWORD": password}
    return subprocess.check_output([psql, address, "-Atc", statement], text=True, env=env).strip()


def notes_plugin(folder):
    """Return the environment in which the native provider `notes` is on PATH."""
    program = folder / "plugins" / "pulumi-resource-notes"
    program.parent.mkdir(exist_ok=True)
    script = Path(__file__).with_name("notes_provider.py")
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -P "{script}" "$@"\n')
    program.chmod(0o755)
    return f"{program.parent}{os.pathsep}{os.environ['PATH']}"


class Moto:
    """AWS's API, as moto serves it."""

    def __init__(self, port):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.env = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "MOTO_KEY": "a-key-for-moto",
        }
        self.settings = {
            "region": "eu-west-1",
            "access_key": "moto",
            "secret_key": {"env": "MOTO_KEY"},
            "skip_metadata_api_check": "true",
            "s3_use_path_style": True,
            # S3 Control puts the account before the host's name.
            "http_proxy": self.url,
            "default_tags": {"tags": {"made-by": "a test"}},
        }

    def client(self, service):
        import boto3

        keys = {"aws_access_key_id": "moto", "aws_secret_access_key": "moto"}
        return boto3.client(service, "eu-west-1", endpoint_url=self.url, **keys)

    def buckets(self):
        return sorted(each["Name"] for each in self.client("s3").list_buckets()["Buckets"])


@contextmanager
def moto():
    port = free_port()
    program = Path(sys.executable).with_name("moto_server")
    with running([program, "-H", "127.0.0.1", "-p", str(port)], port):
        yield Moto(port)

"""Clients for a server's S3 and IAM APIs."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from stackwire import Secret, StackwireError
from stackwire.net import L7Endpoint
from stackwire.stores import StoreServer, StoreTenant
from stackwire_units.kit import ServerPod
from stackwire_units.stores import open_tunnel
from stackwire_units.stores.connections import is_loopback
from stackwire_units.stores.s3.server import PORT, S3

BACKUPS_FOLDER = "stackwire-backups/"
DEFAULT_REGION = "us-east-1"


@dataclass
class Clients:
    """S3 and IAM clients that sign with the connection's key, never with local AWS credentials."""

    connection: StoreServer | StoreTenant
    address: tuple[str, int]

    @cached_property
    def s3(self) -> Any:
        return self._client("s3", self._endpoint, region_of(self.connection))

    @cached_property
    def iam(self) -> Any:
        if self.connection.host.endswith(".amazonaws.com"):
            return self._client("iam", "https://iam.amazonaws.com", DEFAULT_REGION)
        return self._client("iam", self._endpoint, region_of(self.connection))

    @property
    def _endpoint(self) -> str:
        host, port = self.address
        scheme = "https" if self.connection.access.tls else "http"
        return str(L7Endpoint(scheme=scheme, host=host, port=port))

    def _client(self, service: str, endpoint: str, region: str) -> Any:
        password = self.connection.password
        assert isinstance(password, Secret)
        config = Config(
            s3={"addressing_style": "path"},
            proxies={} if is_loopback(self.address[0]) else None,
            connect_timeout=15,
            retries={"mode": "standard"},
            defaults_mode="standard",
            request_checksum_calculation="when_required",
        )
        without_a_profile = {"profile": (None, None, None, None)}
        return botocore.session.Session(without_a_profile).create_client(
            service,
            region,
            endpoint_url=endpoint,
            aws_access_key_id=self.connection.user,
            aws_secret_access_key=password.reveal(),
            config=config,
        )


@contextmanager
def clients_for(connection: StoreServer | StoreTenant, subject: str) -> Iterator[Clients]:
    try:
        with open_tunnel(connection) as address:
            yield Clients(connection, address)
    except (BotoCoreError, ClientError) as error:
        raise StackwireError(
            f"{subject} on {connection.host}:{connection.port}: {error}",
            "Check that the server is running, and the access key and its permissions. For a "
            "server without TLS, set `tls: false`.",
        ) from None


@contextmanager
def pod_clients(server: ServerPod) -> Iterator[Clients]:
    """Yield administrator clients for an S3 server in the cluster, using the key in its config."""
    [admin] = json.loads(server.run("cat", "/etc/server/s3.json"))["identities"]
    [key] = admin["credentials"]
    with closing(server.forward(PORT)) as forward:
        address = {"host": "127.0.0.1", "port": forward.local_port}
        login = {"user": key["accessKey"], "password": Secret(key["secretKey"]), "database": ""}
        connection = StoreServer(
            id=server.server_id, **S3.fields(False, ca=None, **address, **login)
        )
        with clients_for(connection, server.name) as clients:
            yield clients


@contextmanager
def ignore_errors(*codes: str) -> Iterator[None]:
    """Suppress a botocore `ClientError` that has one of these error codes."""
    try:
        yield
    except ClientError as error:
        if error.response["Error"]["Code"] not in codes:
            raise


def region_of(connection: StoreServer | StoreTenant) -> str:
    return connection.access.region or DEFAULT_REGION


def backups_label(bucket: str, folder: str) -> str:
    return f"Backups {bucket}/{folder}"

"""Reads and writes the files of a Pulumi backend in a folder, in PostgreSQL or in S3.

All three hold the same files under the same keys, such as `.pulumi/stacks/PROJECT/STACK.json`.
"""

import json
import os
import re
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from threading import Lock
from typing import Any, Protocol
from urllib.parse import parse_qsl, unquote, urlsplit

from stackwire import StackwireError
from stackwire.document.files import write_atomically

_TIMEOUT_SECONDS = 20
"""A lost connection must be noticed before the environment's lock expires."""


class BackendUnavailable(StackwireError):
    """The backend's server refused a request, or did not answer."""


class Storage(Protocol):
    def preload(self) -> None:
        """Load the client library without connecting, so that forked processes need not."""

    def keys(self, prefix: str) -> list[str]:
        """Return every key that starts with `prefix`."""

    def read(self, key: str) -> bytes | None:
        """Return a file's content, or None if there is no such file."""

    def write(self, key: str, content: bytes) -> None:
        """Replace a file atomically."""

    def delete(self, keys: Collection[str]) -> None:
        """Delete files in the given order. A missing file is not an error."""


@cache
def storage_at(url: str) -> Storage | None:
    """Return this process's connection to a backend, or None if only Pulumi understands the URL."""
    parts = urlsplit(url)
    if parts.scheme == "file":
        return FolderStorage(Path(unquote(url.removeprefix("file://").partition("?")[0])))
    servers: dict[str, type[_Server]] = {"postgres": PostgresStorage, "s3": S3Storage}
    server = servers.get(parts.scheme)
    settings = dict(parse_qsl(parts.query))
    return server(url, settings) if server and server.understands(settings) else None


class FolderStorage(Storage):
    def __init__(self, root: Path) -> None:
        self.root = root

    def preload(self) -> None:
        pass

    def keys(self, prefix: str) -> list[str]:
        folder, _, start = prefix.rpartition("/")
        keys = []
        for parent, children, names in os.walk(self.root / folder):
            relative = Path(parent).relative_to(self.root).as_posix()
            if relative == folder:
                children[:] = [name for name in children if name.startswith(start)]
            keys += [f"{relative}/{name}" for name in names]
        return [key for key in keys if key.startswith(prefix)]

    def read(self, key: str) -> bytes | None:
        try:
            return (self.root / key).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, key: str, content: bytes) -> None:
        write_atomically(self.root / key, content)

    def delete(self, keys: Collection[str]) -> None:
        for key in keys:
            (self.root / key).unlink(missing_ok=True)


class _Server(Storage):
    """The base class of remote storage. Pulumi puts the URL's path in front of every key."""

    known_settings: Collection[str] = ()

    def __init__(self, url: str, settings: dict[str, str]) -> None:
        self._url = url
        self._settings = settings
        path = unquote(urlsplit(url).path).lstrip("/")
        self._root = path and path.removesuffix("/") + "/"

    @classmethod
    def understands(cls, settings: dict[str, str]) -> bool:
        """Whether the URL has no setting, such as an encryption key, that this class would drop."""
        return all(name in cls.known_settings for name in settings)

    @contextmanager
    def _reporting(self, *kinds: type[Exception]) -> Iterator[None]:
        try:
            yield
        except kinds as error:
            cause = f"the state backend cannot be used: {str(error).strip()}"
            raise BackendUnavailable(cause, f"Check the backend {self._url}.") from None


class PostgresStorage(_Server):
    """Each file is a row, with the content in base64 inside a JSON object."""

    known_settings = (
        *("application_name", "connect_timeout", "host", "port", "table"),
        *("sslcert", "sslkey", "sslmode", "sslrootcert"),
    )

    def __init__(self, url: str, settings: dict[str, str]) -> None:
        super().__init__(url, settings)
        self._table = settings.pop("table", "pulumi_state")
        self._session: Any = None
        self._lock = Lock()

    @classmethod
    def understands(cls, settings: dict[str, str]) -> bool:
        is_plain_name = re.fullmatch(r"[A-Za-z_]\w*", settings.get("table", "t"), re.ASCII)
        return bool(is_plain_name) and super().understands(settings)

    def preload(self) -> None:
        import_module("psycopg")

    def keys(self, prefix: str) -> list[str]:
        pattern = re.sub(r"([\\%_])", r"\\\1", self._root + prefix) + "%"
        rows = self._execute("SELECT key FROM {table} WHERE key LIKE %s", pattern)
        return [key.removeprefix(self._root) for (key,) in rows]

    def read(self, key: str) -> bytes | None:
        rows = self._execute("SELECT data->>'data' FROM {table} WHERE key = %s", self._root + key)
        return b64decode(rows[0][0]) if rows else None

    def write(self, key: str, content: bytes) -> None:
        self._execute(
            "INSERT INTO {table} (key, data) VALUES (%s, %s) "
            "ON CONFLICT (key) DO UPDATE SET data = excluded.data, updated_at = now()",
            self._root + key,
            json.dumps({"data": b64encode(content).decode()}),
        )

    def delete(self, keys: Collection[str]) -> None:
        self._execute(
            "DELETE FROM {table} WHERE key = ANY (%s)", [self._root + key for key in keys]
        )

    def _execute(self, statement: str, *values: object) -> list[Any]:
        """Run a statement. Every statement is idempotent, so a dropped connection is retried."""
        import psycopg

        with self._lock, self._reporting(psycopg.Error):
            try:
                return self._execute_once(statement, values)
            except psycopg.OperationalError:
                if not (self._session and self._session.closed):
                    raise
                self._session = None
                return self._execute_once(statement, values)

    def _execute_once(self, statement: str, values: tuple[object, ...]) -> list[Any]:
        self._session = self._session or self._connect()
        cursor = self._session.execute(statement.format(table=self._table), values)
        return list(cursor.fetchall()) if cursor.description else []

    def _connect(self) -> Any:
        import ssl

        import certifi
        import psycopg

        # Pulumi's driver requires TLS by default, whereas libpq would fall back to plain text.
        defaults = {
            "sslmode": os.environ.get("PGSSLMODE", "require"),
            "connect_timeout": str(_TIMEOUT_SECONDS),
            "tcp_user_timeout": str(_TIMEOUT_SECONDS * 1000),
            "keepalives_idle": "5",
            "keepalives_interval": "5",
            "keepalives_count": "3",
        }
        settings = defaults | self._settings
        has_own_ca = (
            "PGSSLROOTCERT" in os.environ or (Path.home() / ".postgresql/root.crt").exists()
        )
        if settings["sslmode"].startswith("verify-") and not has_own_ca:
            # Pulumi's driver trusts the system's CAs, whereas libpq would refuse to connect.
            settings.setdefault(
                "sslrootcert", ssl.get_default_verify_paths().cafile or certifi.where()
            )
        conninfo = psycopg.conninfo.make_conninfo(self._url.partition("?")[0], **settings)
        # Prepared statements do not work through every connection pooler.
        session = psycopg.connect(conninfo, autocommit=True, prepare_threshold=None)
        if session.execute("SELECT to_regclass(%s)", [self._table]).fetchone() == (None,):
            with session.transaction():
                session.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [self._table])
                session.execute(
                    f"CREATE TABLE IF NOT EXISTS {self._table} (key text PRIMARY KEY, "
                    "data json NOT NULL, updated_at timestamptz NOT NULL DEFAULT now());"
                    f"CREATE INDEX IF NOT EXISTS {self._table}_key_prefix_idx "
                    f"ON {self._table} (key text_pattern_ops)"
                )
        return session


class S3Storage(_Server):
    known_settings = (
        *("awssdk", "endpoint", "profile", "region"),
        *("disable_https", "disableSSL", "s3ForcePathStyle", "use_path_style"),
    )

    def preload(self) -> None:
        with self._client() as client:
            client.get_paginator("list_objects_v2")

    def keys(self, prefix: str) -> list[str]:
        with self._client() as client:
            pages = client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=self._root + prefix
            )
            found = (item["Key"] for page in pages for item in page.get("Contents", ()))
            return [key.removeprefix(self._root) for key in found]

    def read(self, key: str) -> bytes | None:
        with self._client() as client:
            try:
                answer = client.get_object(Bucket=self._bucket, Key=self._root + key)
            except client.exceptions.NoSuchKey:
                return None
            return bytes(answer["Body"].read())

    def write(self, key: str, content: bytes) -> None:
        with self._client() as client:
            client.put_object(Bucket=self._bucket, Key=self._root + key, Body=content)

    def delete(self, keys: Collection[str]) -> None:
        with self._client() as client:
            for key in keys:
                client.delete_object(Bucket=self._bucket, Key=self._root + key)

    @property
    def _bucket(self) -> str:
        return urlsplit(self._url).netloc

    @contextmanager
    def _client(self) -> Iterator[Any]:
        from botocore.exceptions import BotoCoreError, ClientError

        with self._reporting(BotoCoreError, ClientError):
            yield self._connection

    @cached_property
    def _connection(self) -> Any:
        from botocore.config import Config
        from botocore.session import Session

        settings = self._settings
        is_plain = self._is_on("disable_https", "disableSSL")
        endpoint = settings.get("endpoint")
        if endpoint and "://" not in endpoint:
            endpoint = f"{'http' if is_plain else 'https'}://{endpoint}"
        style = "path" if self._is_on("use_path_style", "s3ForcePathStyle") else "virtual"
        # Many S3-compatible servers reject the checksums that AWS's SDK adds by default.
        config = Config(
            s3={"addressing_style": style},
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            retries={"mode": "standard"},
            connect_timeout=_TIMEOUT_SECONDS,
            read_timeout=_TIMEOUT_SECONDS,
        )
        return Session(profile=settings.get("profile")).create_client(
            "s3",
            region_name=settings.get("region") or os.environ.get("AWS_REGION"),
            endpoint_url=endpoint,
            use_ssl=not is_plain,
            config=config,
        )

    def _is_on(self, *names: str) -> bool:
        return any(self._settings.get(name, "").lower() in ("1", "t", "true") for name in names)

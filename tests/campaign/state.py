"""Keeps a campaign's state in each graph's folder, or in a PostgreSQL server."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from unittest.mock import patch

from harness import servers
from stackwire_engine.state.storage import storage_at

BACKENDS = ("folder", "postgres")
_SERVER_VARIABLE = "CAMPAIGN_STATE_SERVER"


@contextmanager
def using_backend(backend: str) -> Iterator[None]:
    if backend == "folder":
        yield
        return
    with servers.postgres() as url, patch.dict(os.environ, {_SERVER_VARIABLE: url}):
        yield


def backend_setting(folder: Path) -> dict[str, str]:
    """Return the `backend` key for the graph in `folder`. Each graph gets a table of its own."""
    server = os.environ.get(_SERVER_VARIABLE)
    table = f"state_{sha256(bytes(folder)).hexdigest()[:12]}"
    return {"backend": f"{server}&table={table}"} if server else {}


def state_files(folder: Path) -> dict[str, bytes]:
    storage = _storage(folder)
    return {key: storage.read(key) or b"" for key in storage.keys(".pulumi/")}


def delete_state(folder: Path) -> None:
    _storage(folder).delete(state_files(folder))
    shutil.rmtree(folder / ".stackwire")


def _storage(folder: Path):
    local = (folder / ".stackwire" / "state").as_uri()
    return storage_at(backend_setting(folder).get("backend", local))

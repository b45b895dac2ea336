"""Packs the files and unit definitions that a revision keeps.

Archives are compressed and encrypted, because a manifest or a values file may contain a secret.
"""

import io
import json
import zlib
from base64 import b64decode, b64encode
from pathlib import Path
from zipfile import ZipFile, ZipInfo

from stackwire.catalogue.definitions import Definition
from stackwire.document.files import MAX_BYTES, files_under
from stackwire_engine.secrets.state_key import StateKey

_ROOT = "content"


def unpack_path(content: bytes, path: Path) -> None:
    """Extract an archived file or folder to `path`, whose parent folder must be empty."""
    with ZipFile(io.BytesIO(content)) as archive:
        archive.extractall(path.parent)
    (path.parent / _ROOT).rename(path)


def unpack_definition(content: bytes) -> Definition:
    head, _, body = content.partition(b"\n")
    unit_type, kind, summary = json.loads(head)
    return Definition(unit_type, kind, summary, body)


def encrypt_archive(content: bytes, key: StateKey) -> str:
    return key.encrypt(b64encode(zlib.compress(content)).decode())


def decrypt_archive(archive: str, key: StateKey) -> bytes:
    return zlib.decompress(b64decode(key.decrypt(archive)))


def pack_path(path: Path) -> bytes | None:
    """Zip a file or a folder. Return None if it is too large to store in a revision."""
    files = list(files_under(path)) if path.is_dir() else [path]
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        return None
    with ZipFile(buffer := io.BytesIO(), "w") as archive:
        if path.is_dir():
            archive.mkdir(_ROOT)
        for file in files:
            archive.writestr(ZipInfo(str(_ROOT / file.relative_to(path))), file.read_bytes())
    return buffer.getvalue()


def pack_definition(definition: Definition) -> bytes:
    head = json.dumps([definition.type, definition.kind, definition.summary])
    return b"%s\n%s" % (head.encode(), definition.body)

"""Files, folders and definitions in the form in which revisions keep them: compressed and sealed.

A manifest or a values file may hold a secret, so all of it is sealed.
"""

import io
import json
import zlib
from base64 import b64decode, b64encode
from pathlib import Path
from zipfile import ZipFile, ZipInfo

from stackwire.catalogue.references import Definition
from stackwire.document.files import MAX_BYTES, files_under
from stackwire_engine.secrets.state_key import StateKey

_ROOT = "content"


def sealed(content: bytes, key: StateKey) -> str:
    return key.seal(b64encode(zlib.compress(content)).decode())


def opened(archive: str, key: StateKey) -> bytes:
    return zlib.decompress(b64decode(key.open(archive)))


def packed(path: Path) -> bytes | None:
    """Return a file or a folder as one, or None if it is too large to keep."""
    files = list(files_under(path)) if path.is_dir() else [path]
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        return None
    with ZipFile(buffer := io.BytesIO(), "w") as archive:
        if path.is_dir():
            archive.mkdir(_ROOT)
        for file in files:
            archive.writestr(ZipInfo(str(_ROOT / file.relative_to(path))), file.read_bytes())
    return buffer.getvalue()


def unpack(content: bytes, path: Path) -> None:
    """Make the file or the folder again, in a folder that holds nothing else."""
    with ZipFile(io.BytesIO(content)) as archive:
        archive.extractall(path.parent)
    (path.parent / _ROOT).rename(path)


def packed_definition(definition: Definition) -> bytes:
    head = json.dumps([definition.type, definition.kind, definition.summary])
    return b"%s\n%s" % (head.encode(), definition.body)


def unpacked_definition(content: bytes) -> Definition:
    head, _, body = content.partition(b"\n")
    unit_type, kind, summary = json.loads(head)
    return Definition(unit_type, kind, summary, body)

"""Reads the ownership markers, annotations and dumps that release 0.2.0 left in live systems."""

import hashlib
import json
import re
import zlib
from contextlib import suppress
from copy import deepcopy
from typing import Any

from stackwire.contract.claim import Content

UNKNOWN_LIFECYCLE = "keep"
"""Release 0.2.0 did not mark data as protected or kept, so its data counts as kept."""


_DUMP_SUFFIXES = {"postgres.database": "dump", "mysql.database": "sql.gz"}
_POSTGRES_HEADER = 47
"""The bytes before the database's name in a custom archive of version 1.15 or later."""


def old_backup_suffix(data_kind: str) -> str | None:
    return _DUMP_SUFFIXES.get(data_kind)


def is_old_incarnation(incarnation: str) -> bool:
    """Whether release 0.2.0 created the database, judging by the random id in its marker."""
    return len(incarnation) == 12


def old_backup_kind(suffix: str) -> str:
    return next(kind for kind, known in _DUMP_SUFFIXES.items() if known == suffix)


def dumped_database(head: bytes) -> str:
    """Return the name of the database that a dump is of, given the dump's first bytes."""
    if head.startswith(b"PGDMP"):
        # Before version 1.15, the compression took five bytes and not one.
        at = _POSTGRES_HEADER + 4 * (head[5:7] < bytes([1, 15]))
        length = int.from_bytes(head[at + 1 : at + 5], "little")
        return head[at + 5 : at + 5 + length].decode(errors="replace")
    with suppress(zlib.error, IndexError):
        text = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(head).decode(errors="replace")
        return str(re.findall(r"^-- Host: .*?    Database: (.*)$", text, re.MULTILINE)[0])
    return ""


def upgraded_mark(text: str) -> str:
    """Convert the ownership marker of a database or a bucket to the current format."""
    if left := re.fullmatch(r"stackwire left by (\S+)", text):
        return f"stackwire {left[1]}/  retained"
    return f"{text} {UNKNOWN_LIFECYCLE}" if re.fullmatch(r"stackwire \S+ \S+", text) else text


def kept_on_volume(annotations: dict[str, Any]) -> tuple[Content, ...]:
    """Return the kept databases and buckets that are listed in a volume claim's annotations."""
    notes = [note for name, note in annotations.items() if name.startswith("stackwire/kept-")]
    fields = (note.split("\n") for note in notes)
    return tuple(
        Content(key=lines[1], label=lines[0], owner=lines[2], holds_data=True, is_kept=True)
        for lines in fields
        if len(lines) == 3
    )


def old_job_digests(job: dict[str, Any]) -> list[str]:
    """Return the digests that a rollback may have stored for this Job, with or without retries."""
    without_retries = deepcopy(job)
    without_retries["spec"].pop("backoffLimit", None)
    texts = (json.dumps(spec, sort_keys=True, default=str) for spec in (job, without_retries))
    return [hashlib.sha256(text.encode()).hexdigest() for text in texts]

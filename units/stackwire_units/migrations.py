"""Reads the marks that release 0.2.0 left on live objects."""

import hashlib
import json
import re
from copy import deepcopy
from typing import Any

from stackwire import Content

UNKNOWN_LIFECYCLE = "keep"
"""Release 0.2.0 did not mark data as protected or kept, so its data counts as kept."""


def upgraded_mark(text: str) -> str:
    """Return a database's or a bucket's mark in today's form."""
    if left := re.fullmatch(r"stackwire left by (\S+)", text):
        return f"stackwire {left[1]}/  retained"
    return f"{text} {UNKNOWN_LIFECYCLE}" if re.fullmatch(r"stackwire \S+ \S+", text) else text


def kept_on_volume(annotations: dict[str, Any]) -> tuple[Content, ...]:
    """Return the kept databases and buckets that are listed in a volume claim's annotations."""
    notes = [note for name, note in annotations.items() if name.startswith("stackwire/kept-")]
    fields = (note.split("\n") for note in notes)
    return tuple(
        Content(key=each[1], label=each[0], owner=each[2], holds_data=True, is_kept=True)
        for each in fields
        if len(each) == 3
    )


def old_job_digests(job: dict[str, Any]) -> list[str]:
    """Return the digests that a rollback may have stored for this Job, with or without retries."""
    without_retries = deepcopy(job)
    without_retries["spec"].pop("backoffLimit", None)
    texts = (json.dumps(each, sort_keys=True, default=str) for each in (job, without_retries))
    return [hashlib.sha256(text.encode()).hexdigest() for text in texts]

"""Notes on a volume claim of what is kept in it, such as a database whose instance has gone.

The state has forgotten those, so this is how the guard learns that they would go with the volume.
"""

import json
from collections.abc import Iterator
from hashlib import sha256

from stackwire import Claim
from stackwire.contract.detailed_claim import Casualty
from stackwire_units.kit.k8s.access.api import Api, Live
from stackwire_units.kit.k8s.identity import annotations_of, owner_of

_PREFIX = "stackwire/kept-"
_MANAGER = "stackwire-kept"


def note_as_left(api: Api, volume: str, claim: Claim) -> None:
    """Note on the volume claim at that path that it keeps the claim's object."""
    note = json.dumps({"key": claim.key, "label": claim.label})
    api.merge(volume, {"metadata": {"annotations": {_annotation(claim): note}}}, _MANAGER)


def note_as_gone(api: Api, volume: str, claim: Claim) -> None:
    """Remove that note, if there is one."""
    live = api.get(volume)
    if live and _annotation(claim) in annotations_of(live):
        api.merge(volume, {"metadata": {"annotations": {_annotation(claim): None}}}, _MANAGER)


def left_in(live: Live) -> Iterator[Casualty]:
    for name, text in annotations_of(live).items():
        if name.startswith(_PREFIX):
            note = json.loads(text)
            mark = owner_of(live)
            yield Casualty(note["key"], note["label"], mark, holds_data=True, is_precious=True)


def _annotation(claim: Claim) -> str:
    return _PREFIX + sha256(claim.key.encode()).hexdigest()[:12]

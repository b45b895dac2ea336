"""Notes on a volume claim of what is to be kept in it, such as a database.

From them the guard learns what would go with the volume even when no instance of the graph claims
it: it has been left there, or forgotten, or is another graph's.
"""

from collections.abc import Iterator
from hashlib import sha256

from stackwire import Claim
from stackwire.contract.detailed_claim import Casualty
from stackwire_units.kit.k8s.access.api import Api, Live
from stackwire_units.kit.k8s.identity import annotations_of

_PREFIX = "stackwire/kept-"


def note_keeping(api: Api, volume: str, claim: Claim, owner: str, *, is_kept: bool) -> None:
    """Note on the volume claim at that path whether it keeps the claim's object."""
    name = _PREFIX + sha256(claim.key.encode()).hexdigest()[:12]
    note = f"{claim.label}\n{claim.key}\n{owner}" if is_kept else None
    live = api.get(volume)
    if live and annotations_of(live).get(name) != note:
        api.merge(volume, {"metadata": {"annotations": {name: note}}}, "stackwire-kept")


def kept_in(live: Live) -> Iterator[Casualty]:
    for name, note in annotations_of(live).items():
        if name.startswith(_PREFIX) and note:
            label, _, rest = note.partition("\n")
            key, _, owner = rest.rpartition("\n")
            yield Casualty(key, label, owner or "unknown", holds_data=True, is_precious=True)

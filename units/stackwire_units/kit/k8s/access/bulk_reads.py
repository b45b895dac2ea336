"""Reads a whole collection once, in place of many of its objects."""

from contextlib import suppress
from dataclasses import dataclass, field
from threading import Lock

from stackwire.contract.read_cache import READ_CACHE
from stackwire_units.kit.k8s.access.api import Api, Live
from stackwire_units.kit.k8s.access.refusals import Forbidden

# A collection may be large and mostly other people's, so a few objects are read one by one.
_MOST_SINGLE_READS = 2


@dataclass
class _Collection:
    objects: dict[str, Live | None] = field(default_factory=dict)
    is_whole: bool = False
    lock: Lock = field(default_factory=Lock)


def read_object(api: Api, path: str, name: str) -> Live | None:
    """Return the object at the path. While a command only looks, the answer may be cached."""
    if not (cache := READ_CACHE.get()):
        return api.get(path)
    collection_path = path.rpartition("/")[0]
    with cache.lock:
        collection: _Collection = cache.entries.setdefault((api, collection_path), _Collection())
    with collection.lock:
        if name not in collection.objects and len(collection.objects) == _MOST_SINGLE_READS:
            with suppress(Forbidden):  # A user may get objects and yet not list them.
                collection.objects |= _listed(api, collection_path)
                collection.is_whole = True
        if name not in collection.objects and not collection.is_whole:
            collection.objects[name] = api.get(path)
        return collection.objects.get(name)


def _listed(api: Api, path: str) -> dict[str, Live | None]:
    listing = api.get(path) or {"apiVersion": "", "kind": "", "items": []}
    kind = {"apiVersion": listing["apiVersion"], "kind": listing["kind"].removesuffix("List")}
    return {item["metadata"]["name"]: kind | item for item in listing["items"] or ()}

"""Claims on their way into the state, and out of it."""

from typing import Any

from stackwire import UNKNOWN, Claim, Credential
from stackwire._detailed_claim import DetailedClaim
from stackwire._late import is_output
from stackwire._model import TYPE_KEY
from stackwire._tree import Tree, map_leaves, to_tree, with_entities
from stackwire._unit import import_location, location_of
from stackwire_engine.state import codec
from stackwire_engine.state.record import StoredClaim
from stackwire_engine.worker.job import Job


def stored_claim(claim: Claim, job: Job) -> StoredClaim:
    # What a part was declared as is in the record of its whole.
    bare = claim.model_copy(update={"declared": None}) if whole_of(claim) else claim
    fields = codec.encode(foreseen(to_tree(bare)), job.key)
    return StoredClaim(location=location_of(type(claim)), fields=fields, serial=job.intent.serial)


def whole_of(claim: Claim | None) -> str:
    """The key of the claim that this one is a part of. Empty for most."""
    return claim.part_of if isinstance(claim, DetailedClaim) else ""


def foreseen(fields: Tree) -> Tree:
    """A claim's values are late only in a preview."""
    return map_leaves(fields, lambda leaf: UNKNOWN if is_output(leaf) else leaf)


def revived(stored: StoredClaim, job: Job) -> Claim | None:
    """None if its package is gone. Pulumi's own state must then do."""

    def filled(leaf: Any) -> Any:
        return (
            Credential(leaf.name, job.credentials.get(leaf.name))
            if isinstance(leaf, Credential)
            else leaf
        )

    try:
        claim_class: type[Claim] = import_location(stored.location)
    except (ImportError, AttributeError):
        return None
    fields = {
        name: _current(value, job)
        for name, value in codec.decode(stored.fields, lambda: job.key).items()
    }
    return claim_class.model_validate(with_entities(map_leaves(fields, filled)))


def _current(value: Tree, job: Job) -> Tree:
    """An entity, such as a server, may have another address by now."""

    def identity(tree: Tree) -> object:
        return (
            isinstance(tree, dict)
            and TYPE_KEY in tree
            and "id" in tree
            and (tree[TYPE_KEY], tree["id"])
        )

    given = (
        each
        for output in job.sources
        for each in (output if isinstance(output, list) else [output])
    )
    return (
        next((each for each in given if identity(each) == identity(value)), value)
        if identity(value)
        else value
    )

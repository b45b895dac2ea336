"""Claims on their way into the state, and out of it."""

from contextlib import suppress
from typing import Any

from stackwire import UNKNOWN, Claim, Credential, Invalid
from stackwire.catalogue.catalogue import Catalogue
from stackwire.contract.claim import CLAIMS
from stackwire.contract.late import is_output
from stackwire.contract.model import TYPE_KEY
from stackwire.contract.modules import import_location, location_of
from stackwire.contract.unit import program_of
from stackwire.values.tree import Tree, from_tree, map_leaves, to_tree
from stackwire_engine.state import codec
from stackwire_engine.state.record import StoredClaim
from stackwire_engine.worker.protocol import Target


def stored_claim(claim: Claim, target: Target) -> StoredClaim:
    # What a part was declared as is in the record of its whole.
    declared = None if claim.part_of else claim.declared
    bare = claim.model_copy(update={"declared": declared, "applied": None})
    fields = codec.encode(with_unknowns(to_tree(bare)), target.key)
    return StoredClaim(
        type=CLAIMS.name_of(type(claim)),
        location=location_of(type(claim)),
        fields=fields,
        serial=target.intent.serial,
    )


def with_unknowns(fields: Tree) -> Tree:
    """Return a claim's fields with late values as unknown. They are late only in a preview."""
    return map_leaves(fields, lambda leaf: UNKNOWN if is_output(leaf) else leaf)


def load_claim(stored: StoredClaim, target: Target) -> Claim | None:
    """Return a stored claim as its class, or None if its package is gone.

    Pulumi's own state must then do.
    """

    def filled(leaf: Any) -> Any:
        return (
            Credential(leaf.name, target.credentials.get(leaf.name))
            if isinstance(leaf, Credential)
            else leaf
        )

    claim_class = _class_of(stored, target.intent.unit)
    if claim_class is None:
        return None
    fields = {
        name: _current(value, target)
        for name, value in codec.decode(stored.fields, lambda: target.key).items()
    }
    return from_tree(claim_class, map_leaves(fields, filled))


def _class_of(stored: StoredClaim, unit_type: str) -> type[Claim] | None:
    """Find a claim's class where it was. If it has moved, its unit's program imports it."""
    with suppress(ImportError, AttributeError):
        claim_class: type[Claim] = import_location(stored.location)
        return claim_class
    with suppress(ImportError, Invalid):
        program_of(Catalogue().unit(unit_type))
    return CLAIMS.find(stored.type)


def _current(value: Tree, target: Target) -> Tree:
    """Return an entity as its source gives it now. A server, for one, may have another address."""
    identity = _identity(value)
    outputs = target.sources if identity else ()
    entities = (it for each in outputs for it in (each if isinstance(each, list) else [each]))
    # Two graphs may export entities with the same id.
    fitting = [each for each in entities if _identity(each) == identity]
    return value if not fitting or value in fitting else fitting[0]


def _identity(tree: Tree) -> tuple[str, object] | None:
    if isinstance(tree, dict) and TYPE_KEY in tree and "id" in tree:
        return tree[TYPE_KEY], tree["id"]
    return None

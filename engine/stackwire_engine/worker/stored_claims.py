"""Converts claims to and from the form in which the state stores them."""

from contextlib import suppress
from typing import Any

from stackwire import UNKNOWN, Claim, Credential, Invalid
from stackwire.catalogue.catalogue import Catalogue
from stackwire.contract.claim import CLAIMS
from stackwire.contract.entry_points import registered
from stackwire.contract.late import is_output
from stackwire.contract.model import TYPE_KEY
from stackwire.contract.modules import import_location, location_of
from stackwire.contract.unit import program_of
from stackwire.values.tree import Tree, from_tree, map_leaves, to_tree
from stackwire_engine.state import codec
from stackwire_engine.state.record import StoredClaim
from stackwire_engine.worker.protocol import Target


def stored_claim(claim: Claim, target: Target) -> StoredClaim:
    # The parent's claim, such as a Helm release's, already stores the declaration of a part.
    declared = None if claim.part_of else claim.declared
    bare = claim.model_copy(update={"declared": declared, "applied": None})
    fields = codec.encode(with_unknowns(to_tree(bare)), target.key)
    name = CLAIMS.name_of(type(claim))
    return StoredClaim(
        type=name,
        location="" if name in registered("claims") else location_of(type(claim)),
        fields=fields,
        serial=target.intent.serial,
    )


def with_unknowns(fields: Tree) -> Tree:
    """Replace the unresolved Pulumi outputs that a claim has during a preview with UNKNOWN."""
    return map_leaves(fields, lambda leaf: UNKNOWN if is_output(leaf) else leaf)


def load_claim(stored: StoredClaim, target: Target) -> Claim | None:
    """Rebuild a stored claim. Return None if the package of the claim's class is not installed."""

    def with_credential(leaf: Any) -> Any:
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
    return from_tree(claim_class, map_leaves(fields, with_credential))


def _class_of(stored: StoredClaim, unit_type: str) -> type[Claim] | None:
    """Find a claim's class by entry point, by module path, or by importing the unit's program."""
    entries = registered("claims").get(stored.type)
    with suppress(ImportError, AttributeError, ValueError):
        claim_class: type[Claim] = (
            entries[0].load() if entries else import_location(stored.location)
        )
        return claim_class
    with suppress(ImportError, Invalid):
        program_of(Catalogue().unit(unit_type))
    return CLAIMS.find(stored.type)


def _current(value: Tree, target: Target) -> Tree:
    """Return the current version of a stored entity, since a server's address can change."""
    identity = _identity(value)
    outputs = target.sources if identity else ()
    entities = (item for port in outputs for item in (port if isinstance(port, list) else [port]))
    # Two graphs may export entities with the same id.
    fitting = [entity for entity in entities if _identity(entity) == identity]
    return value if not fitting or value in fitting else fitting[0]


def _identity(tree: Tree) -> tuple[str, object] | None:
    if isinstance(tree, dict) and TYPE_KEY in tree and "id" in tree:
        return tree[TYPE_KEY], tree["id"]
    return None

"""Revisions as users see them, and how two differ."""

from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from stackwire import Secret
from stackwire.contract.wire import VALUE_PORT, map_wires, port_label
from stackwire.values.tree import Tree, map_leaves
from stackwire_engine.reporting.differences import differences
from stackwire_engine.reporting.events import ObjectChange
from stackwire_engine.reporting.results import Revision
from stackwire_engine.revisions.choosing import numbered
from stackwire_engine.revisions.chronicle import Chronicle
from stackwire_engine.state import codec
from stackwire_engine.state.revisions import ResolvedGraph, ResolvedInstance, StoredRevision


def as_shown(revision: StoredRevision) -> Revision:
    facts = {each.name: getattr(revision, each.name) for each in fields(Revision)}
    facts["started"] = revision.started.isoformat(timespec="seconds")
    facts["changed"] = tuple(revision.changed)
    return Revision(**facts)


def compared(chronicle: Chronicle, old: int | None, new: int) -> Iterator[ObjectChange]:
    """Yield a change for the vars, and one for each instance in which two revisions differ.

    Without `old`, it is the revision before. Of a file, only a digest is compared: it may hold
    secrets.
    """
    revisions = chronicle.revisions
    after = numbered(revisions, new)
    before = next((each for each in reversed(revisions) if each.number < new), None)
    if old is not None:
        before = numbered(revisions, old)
    if changed := tuple(differences(before.vars if before else {}, after.vars)):
        yield ObjectChange("(vars)", "update", changed)
    had = (chronicle.graph_of(before) if before else ResolvedGraph()).instances
    has = chronicle.graph_of(after).instances
    for each, instance in (had | has).items():
        if each not in had:
            yield ObjectChange(instance.name, "create")
        elif each not in has:
            yield ObjectChange(instance.name, "delete")
        elif changed := tuple(differences(_comparable(had[each]), _comparable(has[each]))):
            yield ObjectChange(instance.name, "update", changed)


def _comparable(instance: ResolvedInstance) -> Tree:
    def described(leaf: Any) -> Any:
        if isinstance(leaf, Secret):
            return ": ".join(leaf.source) if leaf.source else leaf
        if isinstance(leaf, Path):
            return {"path": str(leaf), "digest": instance.files.get(str(leaf), "")[:8] or None}
        return leaf

    wires = map_wires(instance.wires, lambda wire: wire.removesuffix("."))
    if VALUE_PORT in wires:
        wires[VALUE_PORT] = sorted(set(wires[VALUE_PORT].values()))
    return {
        "name": instance.name,
        "unit": instance.unit,
        "code": instance.code[:8],
        "protect": instance.protect,
        "inputs": {port_label(port): wiring for port, wiring in wires.items()},
        "args": map_leaves(codec.decode(instance.args), described),
    }

"""Revisions as users see them, and how two differ."""

from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from stackwire import Secret, StackwireError
from stackwire.contract.wire import VALUE_PORT, map_wires, port_label
from stackwire.values.tree import Tree, leaves_by_path, map_leaves
from stackwire_engine.reporting.differences import differences
from stackwire_engine.reporting.events import ObjectChange
from stackwire_engine.reporting.results import Revision
from stackwire_engine.revisions.choosing import numbered
from stackwire_engine.revisions.chronicle import Chronicle
from stackwire_engine.session.resolver import unit_in_the_state
from stackwire_engine.session.session import Session
from stackwire_engine.state import codec
from stackwire_engine.state.revisions import ResolvedGraph, ResolvedInstance, StoredRevision
from stackwire_engine.state.sensitive_args import may_be_sensitive


def as_shown(revision: StoredRevision) -> Revision:
    facts = {each.name: getattr(revision, each.name) for each in fields(Revision)}
    facts["started"] = revision.started.isoformat(timespec="seconds")
    facts["changed"] = tuple(revision.changed)
    return Revision(**facts)


def compared(session: Session, old: int | None, new: int) -> Iterator[ObjectChange]:
    """Yield a change for the vars, and one for each instance in which two revisions differ.

    Without `old`, it is the revision before. Of a file, only a digest is compared: it may hold
    secrets.
    """
    chronicle = Chronicle(session)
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
        elif had[each] != has[each]:
            sides = (
                _comparable(it[each], _shown_args(session, each, it[each])) for it in (had, has)
            )
            if changed := tuple(differences(next(sides), next(sides))):
                yield ObjectChange(instance.name, "update", changed)


def _shown_args(session: Session, instance_id: str, instance: ResolvedInstance) -> Tree:
    """Return an instance's args, masked where they may be sensitive.

    A revision does not say which values were. So only those show that the last run has found not
    to be, or that stand at their paths. A list's items may have moved, so their paths do not count.
    """
    args = codec.decode(instance.args)
    try:
        names = may_be_sensitive(unit_in_the_state(session, instance.unit))
    except StackwireError:
        names = set(args)
    last = session.completion(instance_id)
    known = codec.decode(last.spec.args) if last and last.sealed_args is not None else {}
    plain = {path: leaf for path, leaf in leaves_by_path(known) if not isinstance(leaf, Secret)}

    def masked(tree: Tree, path: tuple[str, ...] | None) -> Tree:
        if isinstance(tree, dict):
            return {key: masked(item, path and (*path, key)) for key, item in tree.items()}
        if isinstance(tree, list):
            return [masked(item, None) for item in tree]
        is_shown = type(tree) not in (str, int, float) or path in plain or tree in plain.values()
        return tree if is_shown else Secret(str(tree))

    return {name: masked(arg, (name,)) if name in names else arg for name, arg in args.items()}


def _comparable(instance: ResolvedInstance, args: Tree) -> Tree:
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
        "args": map_leaves(args, described),
    }

"""Shows how two revisions differ, with possibly sensitive values masked."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stackwire import Secret, StackwireError
from stackwire.contract.wire import VALUE_PORT, map_wires, port_label
from stackwire.values.tree import Tree, leaves_by_path, map_leaves
from stackwire_engine.reporting.diff import differences
from stackwire_engine.reporting.events import ObjectChange
from stackwire_engine.revisions.store import RevisionStore, find_revision
from stackwire_engine.session.resolver import find_recorded_unit
from stackwire_engine.session.session import Session
from stackwire_engine.state import codec
from stackwire_engine.state.metadata import (
    ResolvedGraph,
    ResolvedInstance,
)
from stackwire_engine.state.sensitive_args import maybe_sensitive_args


def compare_revisions(session: Session, old: int | None, new: int) -> Iterator[ObjectChange]:
    """Yield how two revisions differ: one change for the vars, and one per changed instance.

    `old` defaults to the revision before `new`. Files are compared by digest only, because they may
    contain secrets.
    """
    revision_store = RevisionStore(session)
    revisions = revision_store.revisions
    after = find_revision(revisions, new)
    before = next((revision for revision in reversed(revisions) if revision.number < new), None)
    if old is not None:
        before = find_revision(revisions, old)
    if changed := tuple(differences(before.vars if before else {}, after.vars)):
        yield ObjectChange("(vars)", "update", changed)
    had = (revision_store.graph_of(before) if before else ResolvedGraph()).instances
    has = revision_store.graph_of(after).instances
    for instance_id, instance in (had | has).items():
        if instance_id not in had:
            yield ObjectChange(instance.name, "create")
        elif instance_id not in has:
            yield ObjectChange(instance.name, "delete")
        elif had[instance_id] != has[instance_id]:
            sides = (
                _comparable(side[instance_id], _shown_args(session, instance_id, side[instance_id]))
                for side in (had, has)
            )
            if changed := tuple(differences(next(sides), next(sides))):
                yield ObjectChange(instance.name, "update", changed)


def _shown_args(session: Session, instance_id: str, instance: ResolvedInstance) -> Tree:
    """Return a revision's args for display, with possibly sensitive values masked.

    A revision does not record which values were sensitive. So a value is shown only if the last run
    found the same value, or the same field, not to be sensitive. List items may have moved, so they
    are matched only by value.
    """
    args = codec.decode(instance.args)
    try:
        names = maybe_sensitive_args(find_recorded_unit(session, instance.unit))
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
        "source": instance.fingerprint and instance.fingerprint[:8],
        "protect": instance.protect,
        "inputs": {port_label(port): wiring for port, wiring in wires.items()},
        "args": map_leaves(args, described),
    }

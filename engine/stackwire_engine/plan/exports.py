"""What a command would do to the graph's exports, and which other graphs read those."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from stackwire import UNKNOWN, Wire
from stackwire.contract.imported import IMPORTED
from stackwire.graph.model import graph_metadata_of
from stackwire.values.tree import Tree, leaves
from stackwire_engine.reporting.events import Step
from stackwire_engine.secrets.state_key import ExportCipher
from stackwire_engine.session.imports import credentials_to_withhold
from stackwire_engine.session.session import Session
from stackwire_engine.state import codec
from stackwire_engine.state.metadata import Export

_REMOVED = "is removed"
_CHANGES = "changes"
_MAY_CHANGE = "may change"
_LOSES_CREDENTIALS = "no longer carries the credentials of what it lies in, such as a kubeconfig"
_CONSEQUENCES = {
    _REMOVED: "which breaks",
    _CHANGES: "so run its readers next:",
    _MAY_CHANGE: "so run its readers next:",
    _LOSES_CREDENTIALS: "so readers that wire it need their own:",
}


@dataclass(frozen=True)
class ExportChange:
    instance: str
    """The id of the one whose step tells of it."""
    reason: str
    warning: str = ""


def declared_exports(session: Session) -> dict[str, Wire]:
    """Return the output behind each export, with its instance by id."""
    return {
        name: Wire(session.graph.instances[wire.instance].id, wire.output)
        for name, wire in graph_metadata_of(session.graph).exports.items()
    }


def recipients_of_exports(session: Session) -> list[str]:
    return sorted({*session.keyring.recipients(), *graph_metadata_of(session.graph).export_to})


def decrypt_export(session: Session, export: Export) -> Tree:
    """Return what the state has for one of this graph's own exports."""
    return codec.decode(export.content, lambda: ExportCipher(session.key))


def export_changes(session: Session, outputs: Mapping[str, Tree]) -> Iterator[ExportChange]:
    """Yield what a run changes, given the outputs of those instances that could be planned."""
    old = session.store.notebook.notes.exports
    declared = declared_exports(session)
    for name, wire in declared.items():
        value = outputs[wire.instance].get(wire.output) if wire.instance in outputs else UNKNOWN
        if name not in old:
            if value is not None:
                yield ExportChange(wire.instance, f"export {name} is new")
        elif how := _how_it_changes(session, old[name], value):
            yield _change(session, wire.instance, name, how)
    for name in sorted(old.keys() - declared.keys()):
        yield _change(session, old[name].instance, name, _REMOVED)


def exports_lost(session: Session, going: Collection[str]) -> Iterator[ExportChange]:
    """Yield the exports that go when these instances are destroyed."""
    for name, export in session.store.notebook.notes.exports.items():
        if export.instance in going:
            yield _change(session, export.instance, name, _REMOVED)


def with_export_changes(
    steps: Mapping[str, Step], changes: Iterable[ExportChange]
) -> dict[str, Step]:
    """Return the steps with these changes in them."""
    told = dict(steps)
    for change in changes:
        step = told.get(change.instance)
        if step and step.ok:
            if step.action == "none":
                step = replace(step, action="update", reason=change.reason)
            if change.warning and change.warning not in step.warnings:
                step = replace(step, warnings=(*step.warnings, change.warning))
            told[change.instance] = step
    return told


def _how_it_changes(session: Session, old: Export, value: Tree) -> str:
    if value is None:
        return _REMOVED
    if any(leaf is UNKNOWN for leaf in leaves(value)):
        return _MAY_CHANGE
    content = decrypt_export(session, old)
    if credentials_to_withhold(content):
        return _LOSES_CREDENTIALS
    if value != content[IMPORTED]:
        return _CHANGES
    if codec.has_secrets(old.content) and old.recipients != recipients_of_exports(session):
        return "gets other recipients"
    return ""


def _change(session: Session, instance_id: str, name: str, how: str) -> ExportChange:
    reason = f"export {name} {how}"
    readerships = session.store.notebook.readerships
    readers = ", ".join(each.reader for each in readerships if name in each.exports)
    if not readers or how not in _CONSEQUENCES:
        return ExportChange(instance_id, reason)
    return ExportChange(instance_id, reason, f"{reason}, {_CONSEQUENCES[how]} {readers}")

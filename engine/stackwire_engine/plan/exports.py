"""Works out how a command changes the graph's exports, and which graphs import them."""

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
_LOSES_CREDENTIALS = (
    "no longer includes the credentials of its parent, such as the cluster's kubeconfig"
)
_CONSEQUENCES = {
    _REMOVED: "which breaks the graphs that import it:",
    _CHANGES: "so next run the graphs that import it:",
    _MAY_CHANGE: "so next run the graphs that import it:",
    _LOSES_CREDENTIALS: "so the graphs that import it need their own credentials:",
}


@dataclass(frozen=True)
class ExportChange:
    instance: str
    """The id of the instance whose step reports the change."""
    reason: str
    warning: str = ""


def declared_exports(session: Session) -> dict[str, Wire]:
    """Return the output behind each export, as a wire that refers to an instance id."""
    return {
        name: Wire(session.graph.instances[wire.instance].id, wire.output)
        for name, wire in graph_metadata_of(session.graph).exports.items()
    }


def recipients_of_exports(session: Session) -> list[str]:
    return sorted({*session.keyring.recipients(), *graph_metadata_of(session.graph).export_to})


def decrypt_export(session: Session, export: Export) -> Tree:
    """Decrypt and return the stored content of one of this graph's own exports."""
    return codec.decode(export.content, lambda: ExportCipher(session.key))


def export_changes(session: Session, outputs: Mapping[str, Tree]) -> Iterator[ExportChange]:
    """Yield the changes to exports, given the outputs of the instances that could be planned."""
    old = session.store.metadata.document.exports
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


def exports_lost(session: Session, to_destroy: Collection[str]) -> Iterator[ExportChange]:
    """Yield a change for each export that is removed when these instances are destroyed."""
    for name, export in session.store.metadata.document.exports.items():
        if export.instance in to_destroy:
            yield _change(session, export.instance, name, _REMOVED)


def with_export_changes(
    steps: Mapping[str, Step], changes: Iterable[ExportChange]
) -> dict[str, Step]:
    """Return the steps, with each export change added to the step of its instance."""
    updated = dict(steps)
    for change in changes:
        step = updated.get(change.instance)
        if step and step.ok:
            if step.action == "none":
                step = replace(step, action="update", reason=change.reason)
            if change.warning and change.warning not in step.warnings:
                step = replace(step, warnings=(*step.warnings, change.warning))
            updated[change.instance] = step
    return updated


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
        return "is encrypted for different recipients"
    return ""


def _change(session: Session, instance_id: str, name: str, how: str) -> ExportChange:
    reason = f"export {name} {how}"
    consumers = session.store.metadata.consumers
    readers = ", ".join(consumer.reader for consumer in consumers if name in consumer.exports)
    if not readers or how not in _CONSEQUENCES:
        return ExportChange(instance_id, reason)
    return ExportChange(instance_id, reason, f"{reason}, {_CONSEQUENCES[how]} {readers}")

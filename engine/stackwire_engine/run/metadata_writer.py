"""Brings the notes up to date around a command: vars, exports, and what is read of others'."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from stackwire import Credential, Secret, StackwireError, Wire
from stackwire.contract.imported import IMPORTED, ImportUnit
from stackwire.graph.model import graph_metadata_of
from stackwire.values.tree import Tree, leaves
from stackwire_engine.plan.exports import declared_exports, decrypt_export, recipients_of_exports
from stackwire_engine.reporting.events import Step
from stackwire_engine.secrets.state_key import ExportCipher
from stackwire_engine.session.imports import (
    ACCESS,
    WITHHELD,
    credentials_to_withhold,
    imports_in_state,
)
from stackwire_engine.session.session import Session
from stackwire_engine.state import codec
from stackwire_engine.state.metadata import (
    ContainedObject,
    DeployedVar,
    Export,
    ExportConsumer,
    LastRollback,
    MetadataStore,
)
from stackwire_engine.state.record import StoredClaim


class MetadataWriter:
    """Made before a command changes anything."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._notebook = session.store.notebook
        self._earlier_imports = list(imports_in_state(session))

    def before_run(self) -> None:
        """Note the vars' new values, each to count once an instance has been deployed with it."""
        store = self._session.store
        earlier = self._notebook.deployed_vars(store.records)
        noted = _as_deployed_vars(earlier)
        for name, (value, users) in self._vars().items():
            if value != earlier.get(name):
                noted[name] = DeployedVar(
                    value=value, earlier=earlier.get(name), awaited=users, serial=store.serial
                )
        self._keep(noted, self._notebook.notes.exports)

    def after_run(self, steps: Mapping[str, Step]) -> None:
        """Settle the vars, and publish the exports of the instances that have had their turn."""
        session = self._session
        done = {each for each, step in steps.items() if step.ok}
        values = self._notebook.deployed_vars(session.store.records)
        for name, (value, users) in self._vars().items():
            # An instance that had nothing to change writes no record, but it has the value too.
            if done.issuperset(users):
                values[name] = value
        self._keep(_as_deployed_vars(values), self._exports(done))
        self._drop_reclaimed()
        self._register()
        if done == steps.keys():
            with suppress(StackwireError):  # It only saves time.
                session.store.summarise(session.notify)

    def after_removal(self) -> None:
        """Withdraw the exports of the instances that are gone. With the last, the notes go too."""
        self._register()
        if self._session.store.stamps:
            self._keep(self._notebook.notes.vars, self._exports(done=()))
            self.note_rotation()
        else:
            self._notebook.clear(self._session.notify)

    def note_retained(self, keys: Iterable[str], deleted: Collection[str] = ()) -> None:
        """Note these claimed objects, which are about to be left in their containers."""
        claims = self._session.store.claims()
        leaving = [claims[key] for key in keys if key in claims and claims[key][1].parent_key]
        retained = {
            each.key: each for each in self._notebook.notes.retained if each.key not in deleted
        }
        for holder, claim in leaving:
            is_kept = not claim.is_backup
            retained[claim.key] = self._contained(holder, claim).model_copy(
                update={"is_kept": is_kept}
            )
        notes = self._notebook.notes.model_copy(update={"retained": list(retained.values())})
        self._notebook.keep(notes, self._session.notify)

    def _drop_reclaimed(self) -> None:
        if retained := self._notebook.notes.retained:
            claims = self._session.store.claims()
            unclaimed = [each for each in retained if each.key not in claims]
            notes = self._notebook.notes.model_copy(update={"retained": unclaimed})
            self._notebook.keep(notes, self._session.notify)

    def _contained(self, holder: str, claim: StoredClaim) -> ContainedObject:
        session = self._session
        return ContainedObject(
            key=claim.key,
            label=claim.label,
            parent_key=claim.parent_key,
            owner=session.owner,
            is_protected=session.store.records[holder].intent.protect,
            is_kept=claim.is_kept,
            is_backup=claim.is_backup,
        )

    def _in_others_containers(self) -> list[ContainedObject]:
        claims = self._session.store.claims()
        claimed = [self._contained(*each) for each in claims.values() if each[1].parent_key]
        objects = {each.key: each for each in (*self._notebook.notes.retained, *claimed)}
        return [each for _, each in sorted(objects.items()) if each.parent_key not in claims]

    def note_rotation(self, begun: Iterable[str] = (), finished: Iterable[str] = ()) -> None:
        """Note a rotation before it changes anything, so that the next run can finish it."""
        rotating = {*self._notebook.notes.rotating, *begun} - set(finished)
        deployed = sorted(rotating & self._session.store.stamps.keys())
        notes = self._notebook.notes.model_copy(update={"rotating": deployed})
        self._notebook.keep(notes, self._session.notify)

    def note_rollback(self, rollback: LastRollback | None) -> None:
        notes = self._notebook.notes.model_copy(update={"rollback": rollback})
        self._notebook.keep(notes, self._session.notify)

    def _keep(self, noted: dict[str, DeployedVar], exports: dict[str, Export]) -> None:
        notes = self._notebook.notes.model_copy(update={"vars": noted, "exports": exports})
        self._notebook.keep(notes, self._session.notify)

    def _vars(self) -> dict[str, tuple[str, list[str]]]:
        """Return each var that has no default, with its value and the ids of its users."""
        graph = self._session.graph
        ids = {name: each.id for name, each in graph.instances.items()}
        return {
            name: (use.yaml, sorted(ids[each] for each in use.users if each in ids))
            for name, use in graph_metadata_of(graph).vars.items()
        }

    def _exports(self, done: Collection[str]) -> dict[str, Export]:
        session = self._session
        old = self._notebook.notes.exports
        declared = declared_exports(session)
        exports = {
            name: export
            for name, export in old.items()
            if export.instance in session.store.stamps
            and (name in declared or export.instance not in done)
        }
        for name, wire in declared.items():
            if wire.instance in done and session.completion(wire.instance):
                exports.pop(name, None)
                if export := self._export(wire, old.get(name)):
                    exports[name] = export
        return exports

    def _export(self, wire: Wire, old: Export | None) -> Export | None:
        session = self._session
        value = self._outputs(wire.instance).get(wire.output)
        if value is None:
            return None
        credentials = [leaf for leaf in leaves(value) if isinstance(leaf, Credential)]
        access = {each.name: self._access(each) for each in credentials}
        content = {IMPORTED: value, ACCESS: access}
        access |= dict.fromkeys(credentials_to_withhold(content), WITHHELD)
        recipients = recipients_of_exports(session)
        if old and (old.recipients, decrypt_export(session, old)) == (recipients, content):
            stored = old.content  # Sealing it again would give other bytes.
        else:
            stored = codec.encode(content, ExportCipher(session.key, recipients))
        return Export(instance=wire.instance, recipients=recipients, content=stored)

    def _access(self, credential: Credential) -> Tree:
        """Return how a reader comes by a credential."""
        completion = self._session.completion(credential.issuer)
        assert completion
        if sealed := completion.issued.get(credential.name):
            return {"content": codec.decode(sealed, lambda: self._session.key)}
        spec = completion.spec
        if spec.unit == ImportUnit.unit_type:
            return self._outputs(credential.issuer)[ACCESS][credential.name]
        args = codec.decode(spec.args)
        # A reader must never be made to send a secret of its own to where an exporter says.
        is_plain = not (spec.wires or any(isinstance(leaf, Secret) for leaf in leaves(args)))
        return {
            "unit": spec.unit,
            "name": credential.name.partition(".")[2],
            "identity": completion.identity,
            "args": args if is_plain else None,
        }

    def _outputs(self, instance_id: str) -> Tree:
        completion = self._session.completion(instance_id)
        assert completion
        return codec.decode(completion.outputs, lambda: self._session.key)

    def _register(self) -> None:
        """Tell each exporter what this environment reads, so that its plans can say so."""
        session = self._session
        present = list(imports_in_state(session))
        read: dict[MetadataStore, set[str]] = defaultdict(set)
        for source in (*self._earlier_imports, *present):
            with suppress(StackwireError):  # An exporter that is gone plans nothing.
                exports = read[session.exporters.notebook(source)]
                exports.update([source.export] if source in present else [])
        reader = f"{session.graph.name} ({session.graph.environment})"
        for notebook, exports in read.items():
            try:
                objects = self._in_others_containers()
                readership = ExportConsumer(reader=reader, exports=sorted(exports), objects=objects)
                notebook.register(readership, session.notify)
            except (StackwireError, OSError) as error:
                session.notify(f"An exporter's plans cannot be told about this reader: {error}")


def _as_deployed_vars(values: Mapping[str, str]) -> dict[str, DeployedVar]:
    return {name: DeployedVar(value=value) for name, value in values.items()}

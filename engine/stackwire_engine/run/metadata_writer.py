"""Updates the environment's metadata around a command: its vars, exports and imports."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from stackwire import Credential, Secret, StackwireError, Wire
from stackwire.contract.imported import IMPORTED
from stackwire.graph.model import graph_metadata_of
from stackwire.values.tree import Tree, leaves
from stackwire_engine.plan.exports import declared_exports, decrypt_export, recipients_of_exports
from stackwire_engine.reporting.events import Step
from stackwire_engine.secrets.state_key import ExportCipher
from stackwire_engine.session.imports import (
    ACCESS,
    WITHHELD,
    credentials_to_withhold,
    exporter_metadata,
    imports_in_state,
    is_import,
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
    """Updates the environment's metadata. Create it before the command changes anything."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._metadata = session.store.metadata
        self._earlier_imports = list(imports_in_state(session))

    def before_run(self) -> None:
        """Store the vars' new values as pending, until an instance is deployed with them."""
        store = self._session.store
        earlier = self._metadata.deployed_vars(store.records)
        deployed_vars = _as_deployed_vars(earlier)
        for name, (value, users) in self._vars().items():
            if value != earlier.get(name):
                deployed_vars[name] = DeployedVar(
                    value=value, earlier=earlier.get(name), awaited=users, serial=store.serial
                )
        self._save(deployed_vars, self._metadata.document.exports)

    def after_run(self, steps: Mapping[str, Step]) -> None:
        """Record the deployed vars, and publish the exports of the instances that succeeded."""
        session = self._session
        done = {instance_id for instance_id, step in steps.items() if step.ok}
        values = self._metadata.deployed_vars(session.store.records)
        for name, (value, users) in self._vars().items():
            # An unchanged instance writes no record, but it is deployed with the new value too.
            if done.issuperset(users):
                values[name] = value
        self._save(_as_deployed_vars(values), self._exports(done))
        self._drop_reclaimed()
        self._register()

    def after_removal(self) -> None:
        """Remove destroyed instances' exports, or all metadata if no instance is left."""
        self._register()
        if self._session.store.ids:
            self._save(self._metadata.document.vars, self._exports(done=()))
            self.record_rotation()
        else:
            self._metadata.clear(self._session.notify)

    def record_retained(self, keys: Iterable[str], deleted: Collection[str] = ()) -> None:
        """Record the claimed objects that are about to be released and left in their containers."""
        claims = self._session.store.claims()
        leaving = [claims[key] for key in keys if key in claims and claims[key][1].parent_key]
        retained = {
            contained.key: contained
            for contained in self._metadata.document.retained
            if contained.key not in deleted
        }
        for holder, claim in leaving:
            is_kept = not claim.is_backup
            retained[claim.key] = self._contained(holder, claim).model_copy(
                update={"is_kept": is_kept}
            )
        document = self._metadata.document.model_copy(update={"retained": list(retained.values())})
        self._metadata.save(document, self._session.notify)

    def _drop_reclaimed(self) -> None:
        if retained := self._metadata.document.retained:
            claims = self._session.store.claims()
            unclaimed = [contained for contained in retained if contained.key not in claims]
            document = self._metadata.document.model_copy(update={"retained": unclaimed})
            self._metadata.save(document, self._session.notify)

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
        claimed = [self._contained(*entry) for entry in claims.values() if entry[1].parent_key]
        objects = {
            contained.key: contained for contained in (*self._metadata.document.retained, *claimed)
        }
        return [
            contained
            for _, contained in sorted(objects.items())
            if contained.parent_key not in claims
        ]

    def record_rotation(self, begun: Iterable[str] = (), finished: Iterable[str] = ()) -> None:
        """Record which secret rotations are in progress, so that the next run can finish them."""
        rotating = {*self._metadata.document.rotating, *begun} - set(finished)
        deployed = sorted(rotating & self._session.store.ids)
        document = self._metadata.document.model_copy(update={"rotating": deployed})
        self._metadata.save(document, self._session.notify)

    def record_rollback(self, rollback: LastRollback | None) -> None:
        document = self._metadata.document.model_copy(update={"rollback": rollback})
        self._metadata.save(document, self._session.notify)

    def _save(self, deployed_vars: dict[str, DeployedVar], exports: dict[str, Export]) -> None:
        document = self._metadata.document.model_copy(
            update={"vars": deployed_vars, "exports": exports}
        )
        self._metadata.save(document, self._session.notify)

    def _vars(self) -> dict[str, tuple[str, list[str]]]:
        """Return each var that has no default, with its value and the ids of its users."""
        graph = self._session.graph
        ids = {name: instance.id for name, instance in graph.instances.items()}
        return {
            name: (use.yaml, sorted(ids[user] for user in use.users if user in ids))
            for name, use in graph_metadata_of(graph).vars.items()
        }

    def _exports(self, done: Collection[str]) -> dict[str, Export]:
        session = self._session
        old = self._metadata.document.exports
        declared = declared_exports(session)
        exports = {
            name: export
            for name, export in old.items()
            if export.instance in session.store.ids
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
        access = {credential.name: self._access(credential) for credential in credentials}
        content = {IMPORTED: value, ACCESS: access}
        access |= dict.fromkeys(credentials_to_withhold(content), WITHHELD)
        recipients = recipients_of_exports(session)
        if old and (old.recipients, decrypt_export(session, old)) == (recipients, content):
            stored = old.content  # Encrypting again would produce different bytes.
        else:
            stored = codec.encode(content, ExportCipher(session.key, recipients))
        return Export(instance=wire.instance, recipients=recipients, content=stored)

    def _access(self, credential: Credential) -> Tree:
        """Return the entry that tells an importing graph how to obtain a credential."""
        completion = self._session.completion(credential.issuer)
        assert completion
        if sealed := completion.issued.get(credential.name):
            return {"content": codec.decode(sealed, lambda: self._session.key)}
        spec = completion.spec
        if is_import(spec.unit):
            return self._outputs(credential.issuer)[ACCESS][credential.name]
        args = codec.decode(spec.args)
        # An exporter must never be able to make an importer send its own secrets somewhere.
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
        """Record in each exporting graph's state what this environment imports from it."""
        session = self._session
        present = list(imports_in_state(session))
        read: dict[MetadataStore, set[str]] = defaultdict(set)
        for source in (*self._earlier_imports, *present):
            with suppress(StackwireError):  # An exporter that no longer exists needs no update.
                exports = read[exporter_metadata(session, source)]
                exports.update([source.export] if source in present else [])
        reader = f"{session.graph.name} ({session.graph.environment})"
        for metadata, exports in read.items():
            try:
                objects = self._in_others_containers()
                consumer = ExportConsumer(reader=reader, exports=sorted(exports), objects=objects)
                metadata.register(consumer, session.notify)
            except (StackwireError, OSError) as error:
                session.notify(
                    "Could not record this graph's imports in an exporting graph's state, so "
                    f"that graph's plans will not warn about them: {error}"
                )


def _as_deployed_vars(values: Mapping[str, str]) -> dict[str, DeployedVar]:
    return {name: DeployedVar(value=value) for name, value in values.items()}

"""Implements imports: reads other graphs' exports, and obtains the credentials in them.

An export says how to obtain each credential. A credential that the exporter created is included,
encrypted, only in the export of the entity that it grants access to. For example, a cluster's
export has its kubeconfig, but a namespace's export withholds it. A credential that the exporter
looks up is never stored, so the importer needs its own.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from stackwire import Credential, Deferred, Entity, Graph, Instance, StackwireError, Unit
from stackwire.contract.context import ProgramResult
from stackwire.contract.imported import IMPORTED, ImportUnit
from stackwire.contract.model import ENTITIES, TYPE_KEY
from stackwire.contract.unit import Port
from stackwire.graph.model import catalogue_of, graph_metadata_of
from stackwire.values.tree import Tree, from_tree, leaves, map_leaves, maps_in
from stackwire_engine.reporting.events import Refused
from stackwire_engine.secrets.state_key import ExportCipher
from stackwire_engine.session.lookups import describe_identity, run_lookup
from stackwire_engine.session.session import Session
from stackwire_engine.state import codec
from stackwire_engine.state.metadata import MetadataStore

ACCESS = "access"
WITHHELD = {"withheld": True}
ENGINE_UNITS: tuple[type[Unit], ...] = (ImportUnit,)
"""The units that the engine runs itself. They are not in any catalogue."""


class ImportRunner:
    """Reads imports inside the engine. An import instance has no program of its own."""

    def __init__(self, session: Session, look_up: Callable[[Instance], ProgramResult]) -> None:
        self._session = session
        self._look_up = look_up
        self._found: dict[str, ProgramResult] = {}
        """The results of the lookups that were run to reach exported entities, by identity id."""

    def read(self, instance: Instance) -> ProgramResult:
        """Return the imported export as outputs. Raise `Deferred` if it is not deployed yet."""
        source = import_source(instance)
        exports = exporter_metadata(self._session, source).document.exports
        exporter = f"{source.graph or source.name} ({source.environment})"
        if source.export not in exports:
            deployed = f" Its deployed exports are: {', '.join(exports)}." if exports else ""
            raise Deferred(
                f"{exporter} has not deployed the export '{source.export}'",
                f"Run that graph first.{deployed}",
            )
        try:
            content = codec.decode(
                exports[source.export].content, lambda: ExportCipher(self._session.key)
            )
        except StackwireError as error:
            cause = f"cannot read the export '{source.export}' of {exporter}: {error.cause}"
            raise StackwireError(cause, error.remedy) from None
        outputs = _as_issued_by(instance.id, content)
        return ProgramResult(self.with_credentials(instance, outputs), identity=_identity(outputs))

    def with_credentials(self, instance: Instance, outputs: Tree) -> Tree:
        """Return an import's outputs with the content of each credential filled in."""

        def filled(leaf: Any) -> Any:
            if not isinstance(leaf, Credential) or is_withheld(outputs, leaf.name):
                return leaf
            return Credential(leaf.name, self._content(instance, outputs[ACCESS][leaf.name]))

        return map_leaves(outputs, filled)

    def replace_withheld(
        self, instance: Instance, outputs: Tree, name: str, outputs_of: Callable[[Instance], Tree]
    ) -> str:
        """Find a replacement for a credential that an export withholds.

        Returns the credential of another import or lookup in this graph that reaches the same
        entity.
        """
        session = self._session
        folders = catalogue_of(session.graph).folders
        holder, field = next(_holders_of(name, outputs[IMPORTED]))
        entity_type = holder.get(TYPE_KEY, Entity.entity_type)
        kind = ENTITIES.find(entity_type, folders) or Entity
        wanted = from_tree(kind, holder, folders)
        others = [
            candidate
            for candidate in session.instances.values()
            if candidate.unit.is_lookup and not candidate.inputs and candidate.id != instance.id
        ]
        hint = ""
        for other in others:
            try:
                found = outputs_of(other)
            except StackwireError as error:
                hint = f" The instance '{other.name}' might provide it, but fails: {error.cause}"
                continue
            for entity in maps_in(found, lambda fields: fields.get(TYPE_KEY) == entity_type):
                credential = entity.get(field)
                is_issued = isinstance(credential, Credential) and credential.is_issued
                if is_issued and from_tree(kind, entity, folders)._is_same_as(wanted):
                    return str(entity[field].read())
        raise StackwireError(
            f"the import '{instance.name}' needs the {field} of a {entity_type} that the "
            f"exporting graph creates, and only the export of that {entity_type} includes "
            f"it.{hint}",
            f"Add an instance that looks up the {entity_type} with your own {field}. That "
            f"instance needs no wire. Or import the {entity_type} too, and wire it to `after`.",
        )

    def _content(self, instance: Instance, access: Tree) -> str:
        if "content" in access:
            return str(access["content"].reveal())
        wanted = access["identity"].get("id", "")
        if wanted not in self._found:
            self._found[wanted] = self._local_lookup(access) or self._exporter_lookup(
                instance, access
            )
        issued = _issued_in(self._found[wanted].outputs)
        return next(
            credential.read()
            for credential in issued
            if credential.name.endswith(f".{access['name']}")
        )

    def _local_lookup(self, access: Tree) -> ProgramResult | None:
        """Return the result of this graph's own lookup of the exporter's cluster or account."""
        for lookup in self._session.instances.values():
            if lookup.unit.unit_type == access["unit"] and not lookup.inputs:
                with suppress(StackwireError):
                    if _has_same_identity(found := self._look_up(lookup), access):
                        return found
        return None

    def _exporter_lookup(self, instance: Instance, access: Tree) -> ProgramResult:
        """Run the exporting graph's lookup locally, with this user's own credentials."""
        place = describe_identity(access["identity"]) or access["unit"]
        remedy = (
            f"Add a {access['unit']} instance for it to this graph. That instance needs no wire."
        )
        if access["args"] is None:
            raise StackwireError(
                f"this graph has no credentials for {place}: the exporting graph reaches it with "
                "secrets that are not exported",
                remedy,
            )
        unit = catalogue_of(self._session.graph).unit(access["unit"])
        lookup = Instance(instance.name, instance.id, unit, instance.args, {}, False, 0)
        folder = self._folder_of(instance)
        try:
            found = run_lookup(
                self._session, lookup, access["args"], {}, folder=folder, known=access["identity"]
            )
        except StackwireError as error:
            cause = (
                f"cannot reach {place} from here with the exporting graph's settings: {error.cause}"
            )
            raise type(error)(cause, remedy) from None
        if not _has_same_identity(found, access):
            raise Refused(
                f"the import '{instance.name}' is in {place}, but on this machine the exporting "
                f"graph's settings lead to {describe_identity(found.identity)}",
                remedy,
            )
        return found

    def _folder_of(self, instance: Instance) -> Path:
        exporter = Path(import_source(instance).graph or ".").expanduser()
        path = self._session.graph.path.parent / exporter
        return path.parent if path.is_file() else path


def is_import(unit_type: str) -> bool:
    """Whether instances of this unit type are imports of another graph's exports."""
    return unit_type == ImportUnit.unit_type


def import_source(instance: Instance) -> ImportUnit.Args:
    """Return the graph, the environment and the export that an import instance reads."""
    assert isinstance(instance.args, ImportUnit.Args)
    return instance.args


def exporter_metadata(session: Session, source: ImportUnit.Args) -> MetadataStore:
    """Return the metadata of the environment that an import reads from."""
    graph = session.location.graph
    load_exporter = graph_metadata_of(graph).load_exporter
    if source.graph and load_exporter:
        exporter = load_exporter(source.graph, source.environment)
    elif session.location.sandbox_id:
        raise StackwireError(
            f"the sandbox cannot import from {source.backend}, because that backend holds real "
            "state",
            "In the `sandbox` environment, write the import with `graph: PATH`.",
        )
    else:
        exporter = Graph(source.name or "", graph.path, source.environment, source.backend, {})
    return session.exporters.metadata(exporter, source.environment)


def credentials_to_withhold(export: Tree) -> list[str]:
    """Return the names of the credentials that must be left out of an export.

    Those are the stored credentials that grant access to more than the exported entities.
    """
    entities = maps_in(export[IMPORTED], lambda fields: TYPE_KEY in fields)
    fields = (field for entity in entities for field in entity.values())
    own = {field.name for field in fields if isinstance(field, Credential)}
    return [
        name for name, access in export[ACCESS].items() if "content" in access and name not in own
    ]


def is_withheld(outputs: Tree, name: str) -> bool:
    return bool(outputs[ACCESS].get(name) == WITHHELD)


def require_matching_type(session: Session, port: Port, source: str, value: Tree) -> None:
    """Raise unless an imported value has the entity type that the input accepts.

    The type is known for certain only from the exporter's state.
    """
    is_one = not isinstance(value, list) and TYPE_KEY in value
    several = value.values() if isinstance(value, dict) else value
    for entity in [value] if is_one else several:
        found = ENTITIES.find(entity[TYPE_KEY], catalogue_of(session.graph).folders)
        # The class of a generated entity is known only through the ports that declare it.
        is_declared_type = port.entity.entity_type in (entity[TYPE_KEY], Entity.entity_type)
        fits = issubclass(found, port.entity) if found else is_declared_type
        if not (fits and (is_one or port.shape == "list")):
            kind = entity[TYPE_KEY] if is_one else f"a collection of {entity[TYPE_KEY]}"
            cause = (
                f"the input '{port.name}' takes {port}, but the import {session.name(source)} is "
                f"{kind}"
            )
            raise StackwireError(cause, "Wire an export of the right type to that input.")


def imports_in_state(session: Session) -> Iterator[ImportUnit.Args]:
    """Yield the args of each deployed import."""
    for record in list(session.store.records.values()):
        if record.completion and is_import(record.completion.spec.unit):
            yield ImportUnit.Args.model_validate(record.completion.spec.args)


def _holders_of(name: str, value: Tree) -> Iterator[tuple[Tree, str]]:
    """Yield each entity that contains the named credential, with the name of the field."""
    for entity in maps_in(value, lambda fields: Credential(name) in fields.values()):
        yield from ((entity, key) for key, field in entity.items() if field == Credential(name))


def _as_issued_by(instance_id: str, content: Tree) -> Tree:
    """Rename an export's credentials after the import's id, in place of the exporter's ids."""

    def own(name: str) -> str:
        return f"{instance_id}.{name.replace('.', '-')}"

    def renamed(leaf: Any) -> Any:
        return Credential(own(leaf.name)) if isinstance(leaf, Credential) else leaf

    return {
        IMPORTED: map_leaves(content[IMPORTED], renamed),
        ACCESS: {own(name): access for name, access in content[ACCESS].items()},
    }


def _identity(outputs: Tree) -> dict[str, str]:
    """Return the identity of the cluster or account that holds the import, if it has one."""
    identities = (access["identity"] for access in outputs[ACCESS].values() if "identity" in access)
    return dict(next(identities, {}))


def _issued_in(outputs: Tree) -> list[Credential]:
    return [leaf for leaf in leaves(outputs) if isinstance(leaf, Credential) and leaf.is_issued]


def _has_same_identity(found: ProgramResult, access: Tree) -> bool:
    return bool(found.identity.get("id") == access["identity"].get("id"))

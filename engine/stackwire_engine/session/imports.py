"""Reads other graphs' exports, and finds the credentials that these name.

An export says how to come by each. A credential that the exporter has made is sealed only in the
export of the thing that it opens: a kubeconfig is withheld from the export of a namespace.
A credential that the exporter looks up is never stored, so the reader must have its own.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from stackwire import Credential, Deferred, Entity, Instance, StackwireError
from stackwire.contract.context import ProgramResult
from stackwire.contract.imported import IMPORTED, ImportUnit
from stackwire.contract.model import ENTITIES, TYPE_KEY
from stackwire.contract.unit import Port
from stackwire.graph.model import catalogue_of
from stackwire.values.tree import Tree, from_tree, leaves, map_leaves, maps_in
from stackwire_engine.reporting.events import Refused
from stackwire_engine.secrets.state_key import ExportCipher
from stackwire_engine.session.lookups import describe_identity, run_lookup
from stackwire_engine.session.session import Session
from stackwire_engine.state import codec

ACCESS = "access"
WITHHELD = {"withheld": True}


class ImportRunner:
    """Stands in for the program of each import."""

    def __init__(self, session: Session, look_up: Callable[[Instance], ProgramResult]) -> None:
        self._session = session
        self._look_up = look_up
        self._found: dict[str, ProgramResult] = {}
        """What the exporters' lookups have found, by its identity."""

    def read(self, instance: Instance) -> ProgramResult:
        """Return an export as the import's outputs. Raises `Deferred` if it is not deployed."""
        source = instance.args
        assert isinstance(source, ImportUnit.Args)
        exports = self._session.exporters.notebook(source).notes.exports
        exporter = f"{source.graph or source.name} ({source.environment})"
        if source.export not in exports:
            deployed = f" It has {', '.join(exports)}." if exports else ""
            raise Deferred(
                f"{exporter} has not deployed the export '{source.export}'",
                f"Run that graph first.{deployed}",
            )
        try:
            content = codec.decode(
                exports[source.export].content, lambda: ExportCipher(self._session.key)
            )
        except StackwireError as error:
            cause = f"the export '{source.export}' of {exporter}: {error.cause}"
            raise StackwireError(cause, error.remedy) from None
        outputs = _as_issued_by(instance.id, content)
        return ProgramResult(self.with_credentials(instance, outputs), identity=_identity(outputs))

    def with_credentials(self, instance: Instance, outputs: Tree) -> Tree:
        """Return an import's outputs, with the content of each credential."""

        def filled(leaf: Any) -> Any:
            if not isinstance(leaf, Credential) or is_withheld(outputs, leaf.name):
                return leaf
            return Credential(leaf.name, self._content(instance, outputs[ACCESS][leaf.name]))

        return map_leaves(outputs, filled)

    def in_place_of_withheld(
        self, instance: Instance, outputs: Tree, name: str, outputs_of: Callable[[Instance], Tree]
    ) -> str:
        """Return the credential of another import or a lookup that leads to the same thing."""
        session = self._session
        folders = catalogue_of(session.graph).folders
        holder, field = next(_holders_of(name, outputs[IMPORTED]))
        entity_type = holder.get(TYPE_KEY, Entity.entity_type)
        kind = ENTITIES.find(entity_type, folders) or Entity
        wanted = from_tree(kind, holder, folders)
        others = [
            each
            for each in session.instances.values()
            if each.unit.is_lookup and not each.inputs and each.id != instance.id
        ]
        fault = ""
        for other in others:
            try:
                found = outputs_of(other)
            except StackwireError as error:
                fault = f" '{other.name}' fails: {error.cause}"
                continue
            for entity in maps_in(found, lambda it: it.get(TYPE_KEY) == entity_type):
                credential = entity.get(field)
                is_issued = isinstance(credential, Credential) and credential.is_issued
                if is_issued and from_tree(kind, entity, folders)._is_same_as(wanted):
                    return str(entity[field].read())
        raise StackwireError(
            f"'{instance.name}' lies in a {entity_type} that its exporter makes, and only the "
            f"export of that {entity_type} carries its {field}.{fault}",
            f"Add an instance that looks it up with a {field} of your own, as k8s.existing-cluster "
            "does. That instance needs no wire. Or import that export too, and wire it to `after`.",
        )

    def _content(self, instance: Instance, access: Tree) -> str:
        if "content" in access:
            return str(access["content"].reveal())
        wanted = access["identity"].get("id", "")
        if wanted not in self._found:
            self._found[wanted] = self._own_way(access) or self._exporters_way(instance, access)
        issued = _issued_in(self._found[wanted].outputs)
        return next(each.read() for each in issued if each.name.endswith(f".{access['name']}"))

    def _own_way(self, access: Tree) -> ProgramResult | None:
        """Return the result of a lookup of this graph that leads to the same thing."""
        for each in self._session.instances.values():
            if each.unit.unit_type == access["unit"] and not each.inputs:
                with suppress(StackwireError):
                    if _has_same_identity(found := self._look_up(each), access):
                        return found
        return None

    def _exporters_way(self, instance: Instance, access: Tree) -> ProgramResult:
        """Run the exporter's lookup here, with this user's own credentials."""
        thing = describe_identity(access["identity"]) or access["unit"]
        remedy = f"Add a {access['unit']} that reaches it to this graph. It needs no wire."
        if access["args"] is None:
            raise StackwireError(f"the exporter reaches {thing} with secrets of its own", remedy)
        unit = catalogue_of(self._session.graph).unit(access["unit"])
        lookup = Instance(instance.name, instance.id, unit, instance.args, {}, False, 0)
        folder = self._folder_of(instance)
        try:
            found = run_lookup(
                self._session, lookup, access["args"], {}, folder=folder, known=access["identity"]
            )
        except StackwireError as error:
            cause = f"the exporter's way to {thing} fails here: {error.cause}"
            raise type(error)(cause, remedy) from None
        if not _has_same_identity(found, access):
            raise Refused(
                f"'{instance.name}' lies in {thing}, "
                f"but here the exporter's args lead to {describe_identity(found.identity)}",
                remedy,
            )
        return found

    def _folder_of(self, instance: Instance) -> Path:
        assert isinstance(instance.args, ImportUnit.Args)
        path = self._session.graph.path.parent / Path(instance.args.graph or ".").expanduser()
        return path.parent if path.is_file() else path


def credentials_to_withhold(export: Tree) -> list[str]:
    """Return the sealed credentials in an export that open more than the exported entities."""
    entities = maps_in(export[IMPORTED], lambda it: TYPE_KEY in it)
    fields = (field for entity in entities for field in entity.values())
    own = {field.name for field in fields if isinstance(field, Credential)}
    return [name for name, way in export[ACCESS].items() if "content" in way and name not in own]


def is_withheld(outputs: Tree, name: str) -> bool:
    return bool(outputs[ACCESS].get(name) == WITHHELD)


def _holders_of(name: str, value: Tree) -> Iterator[tuple[Tree, str]]:
    """Yield each entity that has the credential, with the field that holds it."""
    for entity in maps_in(value, lambda it: Credential(name) in it.values()):
        yield from ((entity, key) for key, field in entity.items() if field == Credential(name))


def _require_matching_type(session: Session, port: Port, source: str, value: Tree) -> None:
    """Raise unless an input takes an import's value. Only the state tells its type for sure."""
    is_one = not isinstance(value, list) and TYPE_KEY in value
    several = value.values() if isinstance(value, dict) else value
    for entity in [value] if is_one else several:
        found = ENTITIES.find(entity[TYPE_KEY], catalogue_of(session.graph).folders)
        # A generated entity's class is known only by the ports that have it.
        is_its_own = port.entity.entity_type in (entity[TYPE_KEY], Entity.entity_type)
        fits = issubclass(found, port.entity) if found else is_its_own
        if not (fits and (is_one or port.shape == "list")):
            kind = entity[TYPE_KEY] if is_one else f"several of {entity[TYPE_KEY]}"
            cause = f"the input '{port.name}' takes {port}, but {session.name(source)} is {kind}"
            raise StackwireError(cause, "Wire another export.")


def imports_in_state(session: Session) -> Iterator[ImportUnit.Args]:
    """Yield the imports that have been deployed."""
    for record in list(session.store.records.values()):
        if record.completion and record.completion.spec.unit == ImportUnit.unit_type:
            yield ImportUnit.Args.model_validate(record.completion.spec.args)


def _as_issued_by(instance_id: str, content: Tree) -> Tree:
    """Name the credentials after the import, since the exporter's ids mean nothing here."""

    def own(name: str) -> str:
        return f"{instance_id}.{name.replace('.', '-')}"

    def renamed(leaf: Any) -> Any:
        return Credential(own(leaf.name)) if isinstance(leaf, Credential) else leaf

    return {
        IMPORTED: map_leaves(content[IMPORTED], renamed),
        ACCESS: {own(name): access for name, access in content[ACCESS].items()},
    }


def _identity(outputs: Tree) -> dict[str, str]:
    """Return the identity of what an import lies in, if the exporter has looked that up."""
    identities = (each["identity"] for each in outputs[ACCESS].values() if "identity" in each)
    return dict(next(identities, {}))


def _issued_in(outputs: Tree) -> list[Credential]:
    return [leaf for leaf in leaves(outputs) if isinstance(leaf, Credential) and leaf.is_issued]


def _has_same_identity(found: ProgramResult, access: Tree) -> bool:
    return bool(found.identity.get("id") == access["identity"].get("id"))

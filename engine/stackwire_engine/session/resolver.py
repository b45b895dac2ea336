"""Resolves what instances are given: secrets in args, entities on wires, and credentials."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from threading import RLock
from typing import Any

from stackwire import Args, Busy, Credential, Instance, Invalid, Secret, StackwireError, Unit, Wire
from stackwire.contract.context import ProgramResult
from stackwire.contract.imported import IMPORTED
from stackwire.contract.provider import LOGIN
from stackwire.contract.secret import SecretSource
from stackwire.contract.wire import map_wires, wires_in
from stackwire.graph.model import catalogue_of, resolved_args
from stackwire.values.tree import Tree, from_tree, leaves, map_leaves, to_tree
from stackwire_engine.reporting.events import Refused
from stackwire_engine.session.imports import (
    ACCESS,
    ENGINE_UNITS,
    ImportRunner,
    is_import,
    is_withheld,
    require_matching_type,
)
from stackwire_engine.session.lookups import describe_identity, run_lookup
from stackwire_engine.session.session import REMOVED_INSTANCE_TIMEOUT, Session, base_target
from stackwire_engine.state import codec
from stackwire_engine.state.record import Completion
from stackwire_engine.state.sensitive_args import decrypted_spec
from stackwire_engine.worker.programs import wired_inputs
from stackwire_engine.worker.protocol import Target


class Resolver:
    """Resolves each instance's secrets, inputs and credentials, and caches them for one command."""

    def __init__(self, session: Session, *, accept_rebuilt: bool = False) -> None:
        self._session = session
        self._catalogue = catalogue_of(session.graph)
        self._accept_rebuilt = accept_rebuilt
        self._imports = ImportRunner(session, self.current_result)
        self._secrets: dict[SecretSource, Secret] = {}
        self._credentials: dict[str, str] = {}
        self._planned_credentials: set[str] = set()
        self._lookups: dict[str, tuple[Tree, ProgramResult | StackwireError]] = {}
        self._locks: dict[str, RLock] = defaultdict(RLock)

    def read_secrets(self, instances: Iterable[Instance]) -> None:
        """Read the instances' secrets up front. Raise one error that names all missing ones."""
        errors = []
        for instance in instances:
            try:
                self._with_secrets(instance.args)
            except Invalid as error:
                errors.append(f"{instance.name}: {error}")
        if errors:
            raise Invalid("\n".join(errors))

    def args(self, instance: Instance, outputs_of: Callable[[str], Tree]) -> Tree:
        return self._with_secrets(resolved_args(instance, outputs_of))

    def inputs(self, instance: Instance, outputs_of: Callable[[str], Tree]) -> Tree:
        session = self._session
        for port in instance.unit.input_ports.values():
            for wire in wires_in(instance.inputs.get(port.name)):
                if is_import(session.unit_type(wire.instance)):
                    require_matching_type(
                        session, port, wire.instance, outputs_of(wire.instance)[IMPORTED]
                    )
        return self.with_credentials(
            wired_inputs(instance.unit, instance.inputs, outputs_of, session.name)
        )

    def recorded(self, instance_id: str) -> Tree:
        return codec.decode(self._completion(instance_id).outputs, lambda: self._session.key)

    def with_credentials(self, tree: Tree) -> Tree:
        def filled(leaf: Any) -> Any:
            return (
                Credential(leaf.name, self._credential(leaf.name))
                if isinstance(leaf, Credential)
                else leaf
            )

        return map_leaves(tree, filled)

    def credentials(self, instance_id: str, inputs: Tree) -> dict[str, str]:
        """Return the credentials in the inputs, and those for the instance's existing objects."""
        record = self._session.store.records.get(instance_id)
        names = {leaf.name for leaf in leaves(inputs) if isinstance(leaf, Credential)}
        names |= set(record.holdings.credentials if record else ())
        return {name: content for name in names if (content := self._credential(name)) is not None}

    def sources(self, instance_id: str) -> list[Tree]:
        """Return the current outputs of the instance's dependencies, to refresh its stored claims.

        The list is empty if the instance has no claims that could hold outdated copies of those
        outputs. The instance that now holds the claims' container, such as a database server's
        volume, comes first: it may have taken over the server from the recorded dependency.
        """
        store = self._session.store
        record = store.records.get(instance_id)
        if not record or all(claim.resource or claim.part_of for claim in record.holdings.claims):
            return []
        containers = [claim.parent_key for claim in record.holdings.claims if claim.parent_key]
        held = store.claims() if containers else {}
        hosts = [held[container][0] for container in containers if container in held]
        outputs: list[Tree] = []
        for source in dict.fromkeys([*hosts, *record.holdings.depends_on]):
            with suppress(StackwireError):  # The claim then uses its own stored copy.
                outputs += self._current_outputs(source).values()
        return outputs

    def remember_planned_credentials(self, instance_id: str, outputs: Tree) -> None:
        """Remember the credentials that an instance issued during planning.

        Those credentials are not valid yet. Until the instance runs, its recorded credentials are
        used, if it has any.
        """
        self._planned_credentials |= {
            credential.name for credential in _issued_by(instance_id, outputs)
        }

    def remember_credentials(self, instance_id: str, outputs: Tree) -> None:
        self._credentials |= {
            credential.name: credential.read()
            for credential in _issued_by(instance_id, outputs)
            if credential.is_issued
        }

    def has_created_credentials(self, inputs: Tree) -> bool:
        """Whether the inputs have a secret, or a credential for something the graph creates."""
        return any(
            isinstance(leaf, Secret)
            or (isinstance(leaf, Credential) and not self._as_lookup(leaf.issuer))
            for leaf in leaves(inputs)
        )

    def look_up(self, instance: Instance, args: Tree, inputs: Tree) -> ProgramResult:
        """Run a lookup, and return its result.

        The result is cached for the command, unless the lookup's args or inputs change.
        """
        given = args, inputs
        with self._locks[instance.id]:
            if instance.id not in self._lookups or self._lookups[instance.id][0] != given:
                try:
                    self._lookups[instance.id] = given, self._run_lookup(instance, args, inputs)
                except (Refused, Busy):
                    raise
                except StackwireError as error:
                    self._lookups[instance.id] = given, error
            result = self._lookups[instance.id][1]
        if isinstance(result, StackwireError):
            raise result
        return result

    def found(self) -> dict[str, ProgramResult]:
        """Return the results of the lookups that have succeeded so far, by instance id."""
        results = {instance_id: result for instance_id, (_, result) in self._lookups.items()}
        return {
            instance_id: result
            for instance_id, result in results.items()
            if isinstance(result, ProgramResult)
        }

    def forget_failed_lookups(self) -> None:
        self._lookups = {
            instance_id: seen
            for instance_id, seen in self._lookups.items()
            if isinstance(seen[1], ProgramResult)
        }

    def _with_secrets(self, args: Args) -> Tree:
        def read(leaf: Any) -> Any:
            if not (isinstance(leaf, Secret) and leaf.source):
                return leaf
            if leaf.source not in self._secrets:
                self._secrets[leaf.source] = self._session.keyring.resolve(leaf)
            return self._secrets[leaf.source]

        return map_leaves(to_tree(args), read)

    def _run_lookup(self, instance: Instance, args: Tree, inputs: Tree) -> ProgramResult:
        session = self._session
        completion = session.completion(instance.id)
        known = completion.identity if completion else {}
        if is_import(instance.unit.unit_type):
            result = self._imports.read(instance)
        else:
            folder = session.graph.path.parent
            result = run_lookup(session, instance, args, inputs, folder=folder, known=known)
        self._refuse_if_identity_changed(instance, known, result.identity)
        self.remember_credentials(instance.id, result.outputs)
        return result

    def _refuse_if_identity_changed(
        self, instance: Instance, known: dict[str, str], found: dict[str, str]
    ) -> None:
        records = list(self._session.store.records.values())
        is_used = any(instance.id in record.holdings.depends_on for record in records)
        if known and found and known["id"] != found["id"] and is_used and not self._accept_rebuilt:
            raise Refused(
                f"'{instance.name}' is no longer what this graph was deployed to\n"
                f"  deployed to: {describe_identity(known)}\n  found now:   "
                f"{describe_identity(found)}",
                "Point the instance back to the original. If the original was rebuilt, pass "
                "--accept-rebuilt to deploy from scratch: Stackwire then forgets whatever is "
                "left in the old one.",
            )

    def _credential(self, name: str) -> str | None:
        issuer = Credential(name).issuer
        if name not in self._credentials:
            record = self._session.store.records.get(issuer)
            if name.endswith(f".{LOGIN}") and self._is_former_lookup(issuer):
                return self._former_credentials(name)
            if lookup := self._as_lookup(issuer):
                self._issue(lookup, name)
            elif record and record.completion and (sealed := record.completion.issued.get(name)):
                self._credentials[name] = codec.decode(sealed, lambda: self._session.key).reveal()
            elif name in self._planned_credentials:
                return None
        if name not in self._credentials:
            remedy = (
                f"Restore '{issuer}' in the graph as it was, or remove the instances that depend "
                "on it from the state with `stackwire forget`."
            )
            raise StackwireError(f"'{issuer}' no longer provides the credential {name}", remedy)
        return self._credentials[name]

    def _is_former_lookup(self, instance_id: str) -> bool:
        record = self._session.store.records.get(instance_id)
        return (
            bool(record and record.intent.is_lookup) and instance_id not in self._session.instances
        )

    def _former_credentials(self, name: str) -> str | None:
        """Return the provider credentials of a lookup that was removed from the graph file.

        Returns None if the lookup fails. Each stack then uses the credentials that it was last
        deployed with.
        """
        with suppress(StackwireError):
            self._current_outputs(Credential(name).issuer)
        return self._credentials.get(name)

    def _issue(self, lookup: Instance, name: str) -> None:
        """Run a lookup or read an import, and cache the credential that it provides."""
        if not is_import(lookup.unit.unit_type):
            self.current_result(lookup)
            return
        outputs = self._last_outputs(lookup)
        if name not in outputs[ACCESS]:
            outputs = self._recorded_import(lookup)
        self.remember_credentials(lookup.id, outputs)
        if is_withheld(outputs, name):
            self._credentials[name] = self._imports.replace_withheld(
                lookup, outputs, name, self._last_outputs
            )

    def _last_outputs(self, lookup: Instance) -> Tree:
        """Return a lookup's current outputs, or the recorded outputs of an unreadable import.

        Objects that were deployed from an export must stay reachable after the export is removed.
        """
        try:
            return self.current_result(lookup).outputs
        except StackwireError as error:
            if isinstance(error, Refused | Busy) or not is_import(lookup.unit.unit_type):
                raise
        return self._recorded_import(lookup)

    def _recorded_import(self, lookup: Instance) -> Tree:
        return self._imports.with_credentials(lookup, self.recorded(lookup.id))

    def current_result(self, lookup: Instance) -> ProgramResult:
        outputs_of = self._current_outputs
        return self.look_up(lookup, self.args(lookup, outputs_of), self.inputs(lookup, outputs_of))

    def _current_outputs(self, instance_id: str) -> Tree:
        if lookup := self._as_lookup(instance_id):
            return self.current_result(lookup).outputs
        return self.recorded(instance_id)

    def _as_lookup(self, instance_id: str) -> Instance | None:
        """Return the lookup instance from the graph, or else rebuild it from its record.

        Returns None if the instance is not a lookup.
        """
        if instance := self._session.instances.get(instance_id):
            return instance if instance.unit.is_lookup else None
        completion = self._completion(instance_id)
        if not self._session.store.records[instance_id].intent.is_lookup:
            return None
        spec = (
            decrypted_spec(completion, self._session.key)
            if completion.sealed_args
            else completion.spec
        )
        unit = find_recorded_unit(self._session, spec.unit)
        args = from_tree(unit.Args, codec.decode(spec.args), self._catalogue.folders)
        wires = map_wires(spec.wires, lambda name: Wire(*name.split(".")))
        return Instance(
            instance_id, instance_id, unit, args, wires, spec.protect, REMOVED_INSTANCE_TIMEOUT
        )

    def _completion(self, instance_id: str) -> Completion:
        record = self._session.store.records.get(instance_id)
        if not (record and record.completion):
            raise StackwireError(
                f"'{self._session.name(instance_id)}' is not deployed", "Run the graph first."
            )
        return record.completion


def find_recorded_unit(session: Session, unit_type: str) -> type[Unit]:
    """Return the unit class for a type name that is recorded in the state.

    The import unit and the sandbox's substitute units are not in the catalogue, so the units in use
    are searched first.
    """
    in_use: list[type[Unit]] = [
        *ENGINE_UNITS,
        *(instance.unit for instance in session.instances.values()),
    ]
    for unit in in_use:
        if unit.unit_type == unit_type:
            return unit
    return catalogue_of(session.graph).recorded_unit(unit_type)


def target_of(
    session: Session,
    resolver: Resolver,
    instance_id: str,
    *,
    inputs: Tree = None,
    released: Iterable[str] = (),
) -> Target:
    """Build a worker job's target: the instance's checkpoint, record and credentials.

    The credentials are those in `inputs`, and those that the instance was deployed with.
    """
    return replace(
        base_target(session, instance_id, resolver.credentials(instance_id, inputs)),
        sources=resolver.sources(instance_id),
        checkpoint=session.store.checkpoint(instance_id),
        released=frozenset(released),
    )


def _issued_by(instance_id: str, outputs: Tree) -> list[Credential]:
    return [
        leaf
        for leaf in leaves(outputs)
        if isinstance(leaf, Credential) and leaf.issuer == instance_id
    ]

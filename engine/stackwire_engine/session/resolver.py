"""The values that instances are given: secrets in args, entities on wires, and credentials."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from threading import RLock
from typing import Any

from stackwire import Args, Busy, Credential, Instance, Invalid, Secret, StackwireError, Unit, Wire
from stackwire.contract.context import ProgramResult
from stackwire.contract.imported import IMPORTED, ImportUnit
from stackwire.contract.provider import LOGIN
from stackwire.contract.secret import SecretSource
from stackwire.contract.wire import map_wires, wires_in
from stackwire.graph.model import catalogue_of, resolved_args
from stackwire.values.tree import Tree, from_tree, leaves, map_leaves, to_tree
from stackwire_engine.reporting.events import Refused
from stackwire_engine.session.imports import (
    ACCESS,
    ImportRunner,
    _require_matching_type,
    is_withheld,
)
from stackwire_engine.session.lookups import describe_identity, run_lookup
from stackwire_engine.session.session import REMOVED_INSTANCE_TIMEOUT, Session, base_target
from stackwire_engine.state import codec
from stackwire_engine.state.record import Completion
from stackwire_engine.state.sensitive_args import decrypted_spec
from stackwire_engine.worker.programs import wired_inputs
from stackwire_engine.worker.protocol import Target

# MERGED stackwire_engine.session.resolver: The values that instances are given: secrets in args, entities on wires, and credentials.


class Resolver:
    """Finds the values that instances are given, and remembers them for one command."""

    def __init__(self, session: Session, *, accept_rebuilt: bool = False) -> None:
        self._session = session
        self._catalogue = catalogue_of(session.graph)
        self._accept_rebuilt = accept_rebuilt
        self._imports = ImportRunner(session, self.result_now)
        self._secrets: dict[SecretSource, Secret] = {}
        self._credentials: dict[str, str] = {}
        self._foreseen: set[str] = set()
        self._lookups: dict[str, tuple[Tree, ProgramResult | StackwireError]] = {}
        self._locks: dict[str, RLock] = defaultdict(RLock)

    def read_secrets(self, instances: Iterable[Instance]) -> None:
        """Fail before anything starts, and name every secret that is missing."""
        faults = []
        for instance in instances:
            try:
                self._with_secrets(instance.args)
            except Invalid as error:
                faults.append(f"{instance.name}: {error}")
        if faults:
            raise Invalid("\n".join(faults))

    def args(self, instance: Instance, outputs_of: Callable[[str], Tree]) -> Tree:
        return self._with_secrets(resolved_args(instance, outputs_of))

    def inputs(self, instance: Instance, outputs_of: Callable[[str], Tree]) -> Tree:
        session = self._session
        for port in instance.unit.input_ports.values():
            for wire in wires_in(instance.inputs.get(port.name)):
                if session.unit_type(wire.instance) == ImportUnit.unit_type:
                    _require_matching_type(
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
        """Return the credentials in the inputs, and those that the instance's existing objects are
        reached with.
        """
        record = self._session.store.records.get(instance_id)
        names = {leaf.name for leaf in leaves(inputs) if isinstance(leaf, Credential)}
        names |= set(record.holdings.credentials if record else ())
        return {name: content for name in names if (content := self._credential(name)) is not None}

    def sources(self, instance_id: str) -> list[Tree]:
        """Return the present outputs of what an instance was deployed from, if it has claims that
        may hold older ones.

        The instance that now holds their container, such as a database server's volume, comes
        first: it may have taken the server over from the instance that the record names.
        """
        store = self._session.store
        record = store.records.get(instance_id)
        if not record or all(claim.resource or claim.part_of for claim in record.holdings.claims):
            return []
        containers = [claim.parent_key for claim in record.holdings.claims if claim.parent_key]
        held = store.claims() if containers else {}
        hosts = [held[each][0] for each in containers if each in held]
        outputs: list[Tree] = []
        for source in dict.fromkeys([*hosts, *record.holdings.depends_on]):
            with suppress(StackwireError):  # The claim's own copy must then do.
                outputs += self._current_outputs(source).values()
        return outputs

    def foresee(self, instance_id: str, outputs: Tree) -> None:
        """Note the credentials that a plan has issued.

        What a plan issues opens nothing yet. Until the run, the credential is the recorded one, or
        else none.
        """
        self._foreseen |= {each.name for each in _issued_by(instance_id, outputs)}

    def harvest(self, instance_id: str, outputs: Tree) -> None:
        self._credentials |= {
            each.name: each.read() for each in _issued_by(instance_id, outputs) if each.is_issued
        }

    def has_made_credentials(self, inputs: Tree) -> bool:
        """Whether they have a password, or a credential of a thing that this graph makes."""
        return any(
            isinstance(leaf, Secret)
            or (isinstance(leaf, Credential) and not self._as_lookup(leaf.issuer))
            for leaf in leaves(inputs)
        )

    def look_up(self, instance: Instance, args: Tree, inputs: Tree) -> ProgramResult:
        """Run a lookup, and return its result.

        A lookup runs once in a command, unless what it is given changes meanwhile.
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
        """Return what the lookups that have run have found, by id."""
        results = {each: result for each, (_, result) in self._lookups.items()}
        return {
            each: result for each, result in results.items() if isinstance(result, ProgramResult)
        }

    def forget_failed_lookups(self) -> None:
        self._lookups = {
            each: seen for each, seen in self._lookups.items() if isinstance(seen[1], ProgramResult)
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
        if instance.unit is ImportUnit:
            result = self._imports.read(instance)
        else:
            folder = session.graph.path.parent
            result = run_lookup(session, instance, args, inputs, folder=folder, known=known)
        self._refuse_if_another(instance, known, result.identity)
        self.harvest(instance.id, result.outputs)
        return result

    def _refuse_if_another(
        self, instance: Instance, known: dict[str, str], found: dict[str, str]
    ) -> None:
        records = list(self._session.store.records.values())
        is_used = any(instance.id in record.holdings.depends_on for record in records)
        if known and found and known["id"] != found["id"] and is_used and not self._accept_rebuilt:
            raise Refused(
                f"'{instance.name}' is no longer what this graph was deployed to\n"
                f"  deployed to: {describe_identity(known)}\n  found now:   {describe_identity(found)}",
                "Point it back. If it was rebuilt, pass --accept-rebuilt to deploy afresh: "
                "whatever is left in the old one is forgotten.",
            )

    def _credential(self, name: str) -> str | None:
        issuer = Credential(name).issuer
        if name not in self._credentials:
            record = self._session.store.records.get(issuer)
            if name.endswith(f".{LOGIN}") and self._is_former_lookup(issuer):
                return self._former_login(name)
            if lookup := self._as_lookup(issuer):
                self._issue(lookup, name)
            elif record and record.completion and (sealed := record.completion.issued.get(name)):
                self._credentials[name] = codec.decode(sealed, lambda: self._session.key).reveal()
            elif name in self._foreseen:
                return None
        if name not in self._credentials:
            remedy = (
                "Put that instance back as it was, "
                "or drop what depends on it with `stackwire forget`."
            )
            raise StackwireError(f"'{issuer}' no longer provides the credential {name}", remedy)
        return self._credentials[name]

    def _is_former_lookup(self, instance_id: str) -> bool:
        record = self._session.store.records.get(instance_id)
        return (
            bool(record and record.intent.is_lookup) and instance_id not in self._session.instances
        )

    def _former_login(self, name: str) -> str | None:
        """Return the login of an instance that has left the file, if it can still be read.

        If not, each stack has the one that it was last deployed with.
        """
        with suppress(StackwireError):
            self._current_outputs(Credential(name).issuer)
        return self._credentials.get(name)

    def _issue(self, lookup: Instance, name: str) -> None:
        """Have a lookup issue its credentials."""
        if lookup.unit is not ImportUnit:
            self.result_now(lookup)
            return
        outputs = self._last_outputs(lookup)
        if name not in outputs[ACCESS]:
            outputs = self._recorded_import(lookup)
        self.harvest(lookup.id, outputs)
        if is_withheld(outputs, name):
            self._credentials[name] = self._imports.in_place_of_withheld(
                lookup, outputs, name, self._last_outputs
            )

    def _last_outputs(self, lookup: Instance) -> Tree:
        """Return a lookup's outputs, or the recorded ones of an import that cannot be read now.

        What was deployed from an export must be reachable when the export is gone.
        """
        try:
            return self.result_now(lookup).outputs
        except StackwireError as error:
            if isinstance(error, Refused | Busy) or lookup.unit is not ImportUnit:
                raise
        return self._recorded_import(lookup)

    def _recorded_import(self, lookup: Instance) -> Tree:
        return self._imports.with_credentials(lookup, self.recorded(lookup.id))

    def result_now(self, lookup: Instance) -> ProgramResult:
        outputs_of = self._current_outputs
        return self.look_up(lookup, self.args(lookup, outputs_of), self.inputs(lookup, outputs_of))

    def _current_outputs(self, instance_id: str) -> Tree:
        if lookup := self._as_lookup(instance_id):
            return self.result_now(lookup).outputs
        return self.recorded(instance_id)

    def _as_lookup(self, instance_id: str) -> Instance | None:
        """Return the lookup as the file has it, or else as it was recorded."""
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
    """Return a unit that the state names. The engine's own and the sandbox's are in no list."""
    in_use: list[type[Unit]] = [ImportUnit, *(each.unit for each in session.instances.values())]
    for unit in in_use:
        if unit.unit_type == unit_type:
            return unit
    return catalogue_of(session.graph).recorded_unit(unit_type)


def _issued_by(instance_id: str, outputs: Tree) -> list[Credential]:
    return [
        leaf
        for leaf in leaves(outputs)
        if isinstance(leaf, Credential) and leaf.issuer == instance_id
    ]


# MERGED stackwire_engine.session.targets: Gathers what a worker must know of an instance's stack.


def target_of(
    session: Session,
    resolver: Resolver,
    instance_id: str,
    *,
    inputs: Tree = None,
    released: Iterable[str] = (),
) -> Target:
    """Return the target of a job. It has the credentials in `inputs`, and the recorded ones."""
    return replace(
        base_target(session, instance_id, resolver.credentials(instance_id, inputs)),
        sources=resolver.sources(instance_id),
        checkpoint=session.store.checkpoint(instance_id),
        released=frozenset(released),
    )

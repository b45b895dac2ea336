"""The values that instances are given: secrets in args, entities on wires, and credentials."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from threading import RLock
from typing import Any

from stackwire import Busy, Credential, Instance, Invalid, Secret, StackwireError, Wire
from stackwire.contract.context import Report
from stackwire.contract.wire import map_wires
from stackwire.graph.model import catalogue_of
from stackwire.values.tree import Tree, from_tree, leaves, map_leaves, to_tree
from stackwire_engine.reporting.events import Progress, Refused
from stackwire_engine.reporting.failures import explain
from stackwire_engine.reporting.redaction import redact
from stackwire_engine.session.session import DEPARTED_TIMEOUT, Session
from stackwire_engine.state import codec
from stackwire_engine.state.record import Completion
from stackwire_engine.worker.programs import call_program, findings_of, wired_inputs
from stackwire_engine.worker.replies import Findings


class Resolver:
    """Finds the values that instances are given, and remembers them for one command."""

    def __init__(self, session: Session, *, accept_rebuilt: bool = False) -> None:
        self._session = session
        self._catalogue = catalogue_of(session.graph)
        self._accept_rebuilt = accept_rebuilt
        self._args: dict[str, Tree] = {}
        self._credentials: dict[str, str] = {}
        self._foreseen: set[str] = set()
        self._lookups: dict[str, tuple[Tree, Findings | StackwireError]] = {}
        self._locks: dict[str, RLock] = defaultdict(RLock)

    def read_secrets(self, instances: Iterable[Instance]) -> None:
        """Fail before anything starts, and name every secret that is missing."""
        faults = []
        for instance in instances:
            try:
                self.args(instance)
            except Invalid as error:
                faults.append(f"{instance.name}: {error}")
        if faults:
            raise Invalid("\n".join(faults))

    def args(self, instance: Instance) -> Tree:
        if instance.id not in self._args:
            resolve = self._session.keyring.resolve
            tree = to_tree(instance.args)
            self._args[instance.id] = map_leaves(
                tree, lambda leaf: resolve(leaf) if isinstance(leaf, Secret) else leaf
            )
        return self._args[instance.id]

    def inputs(self, instance: Instance, outputs_of: Callable[[str], Tree]) -> Tree:
        return self.with_credentials(
            wired_inputs(instance.unit, instance.inputs, outputs_of, self._session.name)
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
        """
        record = self._session.store.records.get(instance_id)
        if not record or all(claim.resource or claim.part_of for claim in record.holdings.claims):
            return []
        outputs: list[Tree] = []
        for source in record.holdings.depends_on:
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
        """Whether any of them opens a thing that this graph makes, and not one that it looks up."""
        return any(
            isinstance(leaf, Credential) and not self._as_lookup(leaf.issuer)
            for leaf in leaves(inputs)
        )

    def look_up(self, instance: Instance, inputs: Tree) -> Findings:
        """Run a lookup, and return its findings.

        A lookup runs once in a command, unless its inputs change meanwhile.
        """
        with self._locks[instance.id]:
            if instance.id not in self._lookups or self._lookups[instance.id][0] != inputs:
                try:
                    self._lookups[instance.id] = inputs, self._run_lookup(instance, inputs)
                except (Refused, Busy):
                    raise
                except StackwireError as error:
                    self._lookups[instance.id] = inputs, error
            result = self._lookups[instance.id][1]
        if isinstance(result, StackwireError):
            raise result
        return result

    def forget_failed_lookups(self) -> None:
        self._lookups = {
            each: seen for each, seen in self._lookups.items() if isinstance(seen[1], Findings)
        }

    def _run_lookup(self, instance: Instance, inputs: Tree) -> Findings:
        session = self._session
        args = self.args(instance)
        report = Report()
        record = session.store.records.get(instance.id)
        known = record.completion.identity if record and record.completion else {}
        try:
            tree = call_program(
                instance.unit,
                instance.id,
                args,
                inputs,
                folder=session.graph.path.parent,
                owner=session.owner,
                previous=Report(identity=known),
                report=report,
                module_folders=self._catalogue.folders,
                on_progress=lambda message: session.emit(
                    Progress(instance.name, redact(message, [args, inputs]))
                ),
            )
            findings = findings_of(
                instance.unit, tree, report, [args, inputs], self._catalogue.folders
            )
        except Exception as error:
            kind = type(error) if isinstance(error, StackwireError) else StackwireError
            raise kind(redact(explain(error), [args, inputs])) from None
        self._refuse_if_another(instance, known, findings.identity)
        self.harvest(instance.id, findings.outputs)
        return findings

    def _refuse_if_another(
        self, instance: Instance, known: dict[str, str], found: dict[str, str]
    ) -> None:
        records = list(self._session.store.records.values())
        is_used = any(instance.id in record.holdings.depends_on for record in records)
        if known and found and known["id"] != found["id"] and is_used and not self._accept_rebuilt:
            raise Refused(
                f"'{instance.name}' is no longer what this graph was deployed to\n"
                f"  deployed to: {_facts(known)}\n  found now:   {_facts(found)}",
                "Point it back. If it was rebuilt, pass --accept-rebuilt to deploy afresh: "
                "whatever is left in the old one is forgotten.",
            )

    def _credential(self, name: str) -> str | None:
        issuer = Credential(name).issuer
        if name not in self._credentials:
            record = self._session.store.records.get(issuer)
            if lookup := self._as_lookup(issuer):
                self._current_outputs(lookup.id)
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

    def _current_outputs(self, instance_id: str) -> Tree:
        if lookup := self._as_lookup(instance_id):
            return self.look_up(lookup, self.inputs(lookup, self._current_outputs)).outputs
        return self.recorded(instance_id)

    def _as_lookup(self, instance_id: str) -> Instance | None:
        """Return the lookup as the file has it, or else as it was recorded."""
        if instance := self._session.instances.get(instance_id):
            return instance if instance.unit.is_lookup else None
        spec = self._completion(instance_id).spec
        if not self._session.store.records[instance_id].intent.is_lookup:
            return None
        unit = self._catalogue.unit(spec.unit)
        args = from_tree(unit.Args, codec.decode(spec.args), self._catalogue.folders)
        wires = map_wires(spec.wires, lambda name: Wire(*name.split(".")))
        return Instance(instance_id, instance_id, unit, args, wires, spec.protect, DEPARTED_TIMEOUT)

    def _completion(self, instance_id: str) -> Completion:
        record = self._session.store.records.get(instance_id)
        if not (record and record.completion):
            raise StackwireError(
                f"'{self._session.name(instance_id)}' is not deployed", "Run the graph first."
            )
        return record.completion


def _issued_by(instance_id: str, outputs: Tree) -> list[Credential]:
    return [
        leaf
        for leaf in leaves(outputs)
        if isinstance(leaf, Credential) and leaf.issuer == instance_id
    ]


def _facts(identity: dict[str, str]) -> str:
    return ", ".join(f"{name} {value}" for name, value in identity.items() if name != "id")

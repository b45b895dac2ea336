"""Decides whether an instance must run, and why. A plan asks with what it foresees, a run with what came."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

from stackwire import UNKNOWN, Deferred, Instance, StackwireError
from stackwire._tree import Tree, leaves
from stackwire._unit import location_of
from stackwire_engine.code_digest import CodeDigests
from stackwire_engine.events import Action
from stackwire_engine.session import Session
from stackwire_engine.spec import digest, reasons, spec_of
from stackwire_engine.state import codec
from stackwire_engine.state.record import Record, StoredClaim
from stackwire_engine.values import Values
from stackwire_engine.worker.job import Call, Findings

_FOUND = "$found"
_LISTED_REASONS = 4


@dataclass(frozen=True)
class Need:
    action: Action
    reason: str
    call: Call
    findings: Findings | None
    """Known without running: a lookup's, or an unchanged instance's."""
    distrusts_state: bool = False


class Needs:
    def __init__(self, session: Session, values: Values) -> None:
        self._session = session
        self._values = values
        self._code = CodeDigests()
        self._claims: dict[str, tuple[str, StoredClaim]] = session.store.claims()

    def usual_action(self, instance_id: str) -> Action:
        record = self._session.store.records.get(instance_id)
        return "update" if record and record.completion else "create"

    def of(self, instance: Instance, outputs: dict[str, Tree], insistence: str = "") -> Need:
        """`insistence` is a reason to run even if nothing has changed."""
        session = self._session
        if damage := session.store.damaged.get(instance.id):
            raise damage
        call = self._call(instance, self._values.inputs(instance, outputs.__getitem__))
        record = session.store.records.get(instance.id)
        if record is None:
            return Need("create", "new", call, call.findings)
        doubts = [*filter(None, [insistence]), *self._doubts(instance.id, record)]
        changes = list(reasons(record.completion.spec, call.spec)) if record.completion else []
        if _FOUND in call.spec.inputs:
            changes = [each.replace(f"input {_FOUND}", "what it found") for each in changes]
        if not doubts and not changes:
            return Need(
                "none", "unchanged", call, call.findings or self._recorded(instance.id, record)
            )
        why = changes + doubts
        more = [f"and {len(why) - _LISTED_REASONS} more"] if len(why) > _LISTED_REASONS else []
        reason = "; ".join(why[:_LISTED_REASONS] + more)
        return Need(self.usual_action(instance.id), reason, call, call.findings, bool(doubts))

    def is_as_deployed(self, instance: Instance) -> bool:
        """Whether its unit, args, files and wires are those of its last run, which finished."""
        session = self._session
        record = session.store.records.get(instance.id)
        if not (record and record.completion and record.is_complete):
            return False
        old = record.completion.spec
        try:
            new = spec_of(
                instance,
                self._values.args(instance),
                {},
                old.code,
                session.graph.path.parent,
                session.key,
            )
        except StackwireError:
            return False
        return new.wires == old.wires and not any(
            reasons(old, new.model_copy(update={"inputs": old.inputs}))
        )

    def _call(self, instance: Instance, inputs: Tree) -> Call:
        session, args = self._session, self._values.args(instance)
        spec = spec_of(
            instance,
            args,
            inputs,
            self._code.of(instance.unit),
            session.graph.path.parent,
            session.key,
        )
        depends_on = sorted({wire.instance for wire in instance.wires()})
        call = Call(location_of(instance.unit), args, inputs, spec, depends_on)
        if not instance.unit.is_lookup:
            return call
        if any(leaf is UNKNOWN for leaf in leaves(inputs)):
            raise Deferred("its inputs are known only after apply")
        findings = self._values.look_up(instance, inputs)
        found = digest([findings.outputs, findings.identity.get("id")], session.key)
        spec = spec.model_copy(update={"inputs": spec.inputs | {_FOUND: found}})
        return replace(call, spec=spec, findings=findings)

    def _doubts(self, instance_id: str, record: Record) -> list[str]:
        if not record.is_complete:
            return ["its last run did not finish"]
        if (
            record.completion
            and record.completion.due
            and record.completion.due <= datetime.now(UTC)
        ):
            return ["it is due for renewal"]
        holders = (
            (claim, self._claims.get(claim.key, (instance_id,))[0])
            for claim in record.holdings.claims
        )
        return [
            f"{claim.label} had passed to {self._session.name(holder)}"
            for claim, holder in holders
            if holder != instance_id
        ]

    def _recorded(self, instance_id: str, record: Record) -> Findings:
        assert record.completion
        status = codec.decode(record.completion.status)
        return Findings(
            self._values.recorded(instance_id),
            status,
            warnings=record.completion.warnings,
            looked_up=record.completion.looked_up,
        )

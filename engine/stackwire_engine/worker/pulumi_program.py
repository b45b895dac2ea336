"""What Pulumi runs: the intent, then the unit's program, then the completion."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NoReturn

import pulumi

from stackwire import UNKNOWN, Claim, Credential, StackwireError
from stackwire.catalogue.references import unit_at
from stackwire.contract.context import Occasion, Report
from stackwire.contract.detailed_claim import DetailedClaim
from stackwire.contract.late import is_output
from stackwire.contract.resource_claim import ResourceClaim
from stackwire.contract.unit import providers_of
from stackwire.values.tree import Tree, leaves, map_leaves, to_tree
from stackwire_engine.state import codec
from stackwire_engine.state.checkpoint import resource_name
from stackwire_engine.state.record import COMPLETION_TYPE, INTENT_TYPE, Holdings
from stackwire_engine.worker.admission import Admission, Adoption
from stackwire_engine.worker.channel import Channel
from stackwire_engine.worker.completion import completion_of, may_be_handed_over
from stackwire_engine.worker.deletions import dropped, see_off, spare_parts
from stackwire_engine.worker.foreign_objects import news_of_taking, refusal_to_take
from stackwire_engine.worker.job import Call, ProgramJob, Target, UpdateJob
from stackwire_engine.worker.late_values import as_pulumi_input, settled
from stackwire_engine.worker.ownership import Reconciled, existing_elsewhere
from stackwire_engine.worker.programs import call_program, findings_of
from stackwire_engine.worker.reach import Reach
from stackwire_engine.worker.recording import confirm_stored, hold_back_until, record
from stackwire_engine.worker.replies import Findings, Vigil
from stackwire_engine.worker.sdk_internals import all_settled, stand_in_for_the_stack
from stackwire_engine.worker.stored_claims import stored_claim, whole_of


class NeedsPulumi(BaseException):
    """A surveyed program waits for something.

    It is no `Exception`, so that the program does not catch it.
    """


class Superseded(StackwireError):
    """Objects have other resources now.

    Pulumi must forget the old ones first, or it would delete the objects.
    """

    claims: Sequence[Claim] = ()


class _StillLoop(asyncio.SelectorEventLoop):
    def run_until_complete(self, future: Any) -> NoReturn:
        raise NeedsPulumi


@dataclass
class PulumiProgram:
    """One run of a unit's program, and what it has come to so far."""

    job: ProgramJob
    reconciled: Reconciled
    channel: Channel
    report: Report = field(default_factory=Report)
    findings: Findings = field(default_factory=Findings)
    holdings: Holdings = field(default_factory=Holdings)
    taken: list[Claim] = field(default_factory=list)
    """The claims on objects that exist, and that someone else or another instance has made."""
    as_they_were: dict[str, Tree] = field(default_factory=dict)
    """By key, the objects that exist although no resource stands for them yet."""
    vigil: Vigil | None = None

    @property
    def target(self) -> Target:
        return self.job.target

    @property
    def call(self) -> Call:
        return self.job.program.call

    @property
    def claimed(self) -> set[str]:
        """The keys of the objects that stay. One that went by id may have a better claim now."""
        resources = {claim.resource for claim in self.report.claims}
        staying = [claim for claim in self.reconciled.by_id if claim.resource in resources]
        return {claim.key for claim in (*self.report.claims, *staying)}

    @property
    def postponed(self) -> frozenset[str]:
        return self.job.postponed if isinstance(self.job, UpdateJob) else frozenset()

    @property
    def unclaimed(self) -> list[Claim]:
        """The objects that the instance held, and is to delete now."""
        claimed = self.claimed | self.postponed
        return [claim for claim in self.reconciled.claims if claim.key not in claimed]

    def survey(self) -> None:
        """Run the program without Pulumi.

        Resources are declared to an event loop that never runs, so none is registered.
        """
        asyncio.set_event_loop(_StillLoop())
        stand_in_for_the_stack()
        pending = self._declare()
        self._conclude(map_leaves(pending, lambda leaf: UNKNOWN if is_output(leaf) else leaf))

    async def run(self) -> None:
        intent_text: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        intent = record(INTENT_TYPE, intent_text)
        hold_back_until(intent.urn.apply(lambda _: self._begin()))
        try:
            pending = self._declare()
            self._refuse_to_delete_by_mistake()
            generated = self.target.intent.generated | codec.encode(
                self.report.generated, self.target.key
            )
            update = {
                "holdings": self.target.intent.holdings | self._with_postponed(self.holdings),
                "generated": generated,
                # Until these are adopted, they are as much in doubt as before.
                "cut_off": self.target.intent.cut_off if self.job.program.adopted else [],
            }
            intent_text.set_result(self.target.intent.model_copy(update=update).model_dump_json())
        except BaseException as error:
            intent_text.set_exception(
                error if isinstance(error, Exception) else RuntimeError(repr(error))
            )
            raise
        await all_settled()
        self._admission.identify(await self._admission.ids())
        self.holdings = self._holdings()
        self._conclude(await settled(pending))
        waits = self.report.last_waits if isinstance(self.job, UpdateJob) else []
        is_handed_over = bool(waits) and may_be_handed_over(self.job, self.reconciled, self.report)
        if isinstance(self.job, UpdateJob):
            if not is_handed_over:
                await self._wait_here()
            strays = [claim for claim in self.unclaimed if claim.key in self.reconciled.unrecorded]
            see_off(strays, self.reconciled, self.channel)
        for name, value in self.findings.outputs.items():
            pulumi.export(
                name, codec.displayable(value, lambda secret: pulumi.Output.secret(secret.reveal()))
            )
        holdings = self._with_postponed(self.holdings)
        completion = completion_of(self.job, self.findings, holdings, self.postponed)
        if not is_handed_over:
            record(COMPLETION_TYPE, completion)
            return
        self.vigil = Vigil(waits, completion, self.channel.secrets)
        if earlier := self.reconciled.checkpoint.record_text(COMPLETION_TYPE):
            record(COMPLETION_TYPE, earlier)  # Or Pulumi would delete it.

    async def _wait_here(self) -> None:
        for wait in self.report.last_waits:
            self.channel.note_long_wait()
            await asyncio.to_thread(wait, self.channel.progress)

    @cached_property
    def _reach(self) -> Reach:
        return Reach(self.call.inputs)

    @cached_property
    def _admission(self) -> Admission:
        intent = self.target.intent
        recorded = self.reconciled.checkpoint.ids()
        adoption = Adoption(intent.name, self.job.program.adopted, recorded, tuple(intent.cut_off))
        return Admission(self._reach.stewards, self.report, adoption)

    def _begin(self) -> None:
        """Prepare the objects, once the intent is stored and before any is applied."""
        confirm_stored(self.job)
        if isinstance(self.job, UpdateJob):
            spare_parts(self.reconciled, self.report.claims, self.postponed)
            for claim in self.taken:
                if isinstance(claim, DetailedClaim):
                    claim.take_over()

    def _declare(self) -> Tree:
        target = self.target
        call = self.call
        program = self.job.program
        previous = Report(
            generated=codec.decode(target.intent.generated, lambda: target.key),
            claims=self.reconciled.claims,
        )
        self.channel.secrets += [call.args, call.inputs, previous.generated, self.report.generated]
        if program.is_confined:
            confine = partial(self._reach.confine, target.credentials)
            pulumi.runtime.register_stack_transformation(confine)
        pending = call.findings or call_program(
            unit_at(call.unit),
            target.intent.id,
            map_leaves(call.args, as_pulumi_input),
            map_leaves(call.inputs, as_pulumi_input),
            folder=target.folder,
            owner=target.owner,
            previous=previous,
            report=self.report,
            on_progress=self.channel.progress,
            occasion=self._occasion(),
            earlier_outputs=target.recorded_outputs,
            on_long_wait=self.channel.note_long_wait,
            prepare=self._admission.begin,
        )
        self._admission.claim_the_rest(target.intent.id)
        self.holdings = self._holdings()
        if not program.is_only_asked:
            self._take_what_exists()
            self._announce_adoptions()
        return pending

    def _holdings(self) -> Holdings:
        used = leaves([self.call.inputs, to_tree(self.report.claims)])
        unit = unit_at(self.call.unit)
        return Holdings(
            depends_on=self.call.depends_on,
            credentials=sorted({leaf.name for leaf in used if isinstance(leaf, Credential)}),
            claims=[stored_claim(claim, self.target) for claim in self.report.claims],
            providers=[] if unit.is_lookup else list(providers_of(unit)),
        )

    def _occasion(self) -> Occasion:
        program = self.job.program
        reconciled = self.reconciled
        remaining = frozenset(
            key
            for key in reconciled.ours
            if not program.recreate or reconciled.standing(key).is_kept
        )
        return Occasion(
            program.rotate,
            program.recreate,
            self.call.spec.protect,
            program.is_confined,
            remaining,
            program.repeats_no_work,
            program.redoes_work,
        )

    def _announce_adoptions(self) -> None:
        """Say what is taken over by its id, or raise if another instance holds that."""
        adoption = self._admission.adoption
        new = adoption.given.keys() - adoption.recorded.keys()
        for claim in self.report.claims:
            if not (isinstance(claim, ResourceClaim) and claim.resource in new):
                continue
            if other := self.target.others.get(claim.identity):
                remedy = "First drop that one's instance with `stackwire forget`."
                raise StackwireError(f"'{claim.id}' is this graph's {other.label} already", remedy)
            if not isinstance(self.job, UpdateJob):
                self.channel.notify(f"{adoption.instance} takes over {claim.label}: '{claim.id}'.")

    def _take_what_exists(self) -> None:
        target = self.target
        program = self.job.program
        reconciled = self.reconciled
        claims = self.report.claims
        found = existing_elsewhere(claims, target, program, reconciled.ours)
        if foreign := [claim for claim in claims if found.get(claim.key)]:
            if not program.adopt:
                raise refusal_to_take(foreign, target)
            if not isinstance(self.job, UpdateJob):
                self.channel.notify(news_of_taking(foreign, target))
        for claim in claims:
            earlier = reconciled.ours.get(claim.key)
            is_taken = claim.key in found or bool(earlier and whole_of(earlier) != whole_of(claim))
            if is_taken:
                self.taken.append(claim)
            is_unrecorded = (
                claim.key in reconciled.unrecorded and claim.resource and not program.recreate
            )
            if (is_taken or is_unrecorded) and (live := claim.look()):
                self.as_they_were[claim.key] = live
        for whole in self.taken:
            reconciled.add_parts(whole, target)

    def _refuse_to_delete_by_mistake(self) -> None:
        """Check for the last time, before Pulumi deletes every resource that the program has not
        declared.
        """
        reconciled = self.reconciled
        resources = {claim.key: claim.resource for claim in self.report.claims}
        recorded = {resource_name(each["urn"]) for each in reconciled.checkpoint.objects()} - {
            *resources.values()
        }
        if renamed := [
            each
            for each in reconciled.claims
            if each.key in resources and each.resource in recorded
        ]:
            superseded = Superseded("its objects have other resources now")
            superseded.claims = renamed
            raise superseded
        if not isinstance(self.job, UpdateJob):
            return
        for deletion in dropped(
            self.target, reconciled, self.claimed | self.job.permitted | self.postponed
        ):
            raise StackwireError(
                f"it would now delete {deletion.change.object}, which its plan did not",
                "Run again.",
            )

    def _conclude(self, concluded: Tree) -> None:
        self.channel.secrets.append(concluded)
        unit = unit_at(self.call.unit)
        self.findings = self.call.findings or findings_of(
            unit, concluded, self.report, self.channel.secrets
        )

    def _with_postponed(self, holdings: Holdings) -> Holdings:
        """Add the claims that it holds on to. Any other instance's claim counts as later."""
        if not self.postponed:
            return holdings
        kept = [
            stored_claim(claim, self.target).model_copy(update={"serial": 0})
            for claim in self.reconciled.claims
            if claim.key in self.postponed
        ]
        return self.target.intent.holdings.model_copy(update={"claims": kept}) | holdings

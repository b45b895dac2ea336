"""What Pulumi runs: the intent, then the unit's program, then the completion."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NoReturn

import pulumi

from stackwire import UNKNOWN, Claim, Credential, StackwireError
from stackwire.catalogue.references import unit_at
from stackwire.contract.context import ProgramResult
from stackwire.contract.late import is_output
from stackwire.contract.resource_claim import ResourceClaim
from stackwire.contract.unit import providers_of
from stackwire.values.tree import Tree, leaves, map_leaves, to_tree
from stackwire_engine.state import codec
from stackwire_engine.state.checkpoint import resource_name
from stackwire_engine.state.record import COMPLETION_TYPE, INTENT_TYPE, Holdings, StoredClaim
from stackwire_engine.worker.admission import Admission, Adoption
from stackwire_engine.worker.channel import Channel
from stackwire_engine.worker.completion import completion_of, may_be_handed_over
from stackwire_engine.worker.data_moves import DataMove, possible_moves
from stackwire_engine.worker.deletions import delete_and_wait, detach_parts, dropped
from stackwire_engine.worker.foreign_objects import news_of_taking, refusal_to_take
from stackwire_engine.worker.job import Call, ProgramJob, Target, UpdateJob
from stackwire_engine.worker.late_values import as_pulumi_input, settled
from stackwire_engine.worker.ownership import ObservedState, find_takeovers, orphans_among
from stackwire_engine.worker.programs import call_program, settled_result
from stackwire_engine.worker.reach import Reach
from stackwire_engine.worker.recording import confirm_stored, hold_back_until, record
from stackwire_engine.worker.replies import Vigil
from stackwire_engine.worker.sdk_internals import all_settled, stand_in_for_the_stack
from stackwire_engine.worker.stored_claims import stored_claim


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
    observed: ObservedState
    channel: Channel
    result: ProgramResult = field(default_factory=ProgramResult)
    settled: ProgramResult = field(default_factory=ProgramResult)
    """The result with its late values resolved."""
    holdings: Holdings = field(default_factory=Holdings)
    taken: list[Claim] = field(default_factory=list)
    """The claims on objects that exist, and that someone else or another instance has made."""
    previous_keys: dict[str, str] = field(default_factory=dict)
    orphans: tuple[str, ...] = ()
    as_they_were: dict[str, Tree] = field(default_factory=dict)
    """By key, the objects that exist although no resource stands for them yet."""
    possible_moves: list[DataMove] = field(default_factory=list)
    vigil: Vigil | None = None

    @property
    def target(self) -> Target:
        return self.job.target

    @property
    def call(self) -> Call:
        return self.job.call

    @property
    def claims(self) -> list[Claim]:
        return list(self.result.claims.values())

    @property
    def stored_claims(self) -> list[StoredClaim]:
        """The claims for the engine. An object whose key has changed is claimed under both keys."""
        renamed = [
            each.model_copy(update={"fields": each.fields | {"key": self.previous_keys[each.key]}})
            for each in self.holdings.claims
            if each.key in self.previous_keys
        ]
        return [*self.holdings.claims, *renamed]

    @property
    def claimed(self) -> set[str]:
        """The keys of the objects that stay. One that went by id may have a better claim now."""
        resources = {claim.resource for claim in self.claims}
        staying = [claim for claim in self.observed.by_id if claim.resource in resources]
        return {claim.key for claim in (*self.claims, *staying)} | {*self.previous_keys.values()}

    @property
    def moves(self) -> list[DataMove]:
        return self.possible_moves if self.job.flags.move_data else []

    @property
    def postponed(self) -> frozenset[str]:
        return self.job.postponed if isinstance(self.job, UpdateJob) else frozenset()

    @property
    def unclaimed(self) -> list[Claim]:
        """The objects that the instance held, and is to delete now."""
        claimed = self.claimed | self.postponed
        return [claim for claim in self.observed.claims if claim.key not in claimed]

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
                self.result.generated, self.target.key
            )
            update = {
                "holdings": self.target.intent.holdings | self._with_postponed(self.holdings),
                "generated": generated,
                # Until these are adopted, they are as much in doubt as before.
                "cut_off": self.target.intent.cut_off if self.job.flags.adopted_ids else [],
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
        waits = self.result.waits if isinstance(self.job, UpdateJob) else []
        is_handed_over = bool(waits) and may_be_handed_over(self.job, self.observed, self.claims)
        if isinstance(self.job, UpdateJob):
            if not is_handed_over:
                await self._wait_here()
            strays = [claim for claim in self.unclaimed if claim.key in self.observed.unrecorded]
            delete_and_wait(self.job, strays, self.observed, self.channel)
        for name, value in self.settled.outputs.items():
            pulumi.export(
                name, codec.displayable(value, lambda secret: pulumi.Output.secret(secret.reveal()))
            )
        holdings = self._with_postponed(self.holdings)
        moved = {*self.target.moved_keys(), *(move.old.key for move in self.moves)}
        completion = completion_of(self.job, self.settled, self.holdings, holdings, moved)
        if not is_handed_over:
            record(COMPLETION_TYPE, completion)
            return
        self.vigil = Vigil(waits, completion, self.channel.secrets)
        if earlier := self.observed.checkpoint.record_text(COMPLETION_TYPE):
            record(COMPLETION_TYPE, earlier)  # Or Pulumi would delete it.

    async def _wait_here(self) -> None:
        for wait in self.result.waits:
            self.channel.note_long_wait()
            await asyncio.to_thread(wait, self.channel.progress)

    @cached_property
    def _reach(self) -> Reach:
        return Reach(self.call.inputs)

    @cached_property
    def _admission(self) -> Admission:
        intent = self.target.intent
        recorded = self.observed.checkpoint.ids()
        adoption = Adoption(
            intent.name, self.job.flags.adopted_ids, recorded, tuple(intent.cut_off)
        )
        return Admission(self._reach.stewards, self.result, adoption)

    def _begin(self) -> None:
        """Prepare the objects, once the intent is stored and before any is applied."""
        confirm_stored(self.job)
        if isinstance(self.job, UpdateJob):
            detach_parts(self.job, self.observed, self.claims)
            for claim in self.taken:
                claim.adopt()
            for move in self.moves:
                move.perform(self.channel)

    def _declare(self) -> Tree:
        target = self.target
        call = self.call
        flags = self.job.flags
        previous = ProgramResult(
            outputs={} if flags.recreate else target.recorded_outputs(),
            generated=codec.decode(target.intent.generated, lambda: target.key),
            claims={claim.key: claim for claim in self.observed.claims if self._remains(claim)},
        )
        self.channel.secrets += [call.args, call.inputs, previous.generated, self.result.generated]
        self.channel.secrets.append(self.result.sensitive)
        if flags.is_confined:
            confine = partial(self._reach.confine, target.credentials)
            pulumi.runtime.register_stack_transformation(confine)
        pending = call.result or call_program(
            unit_at(call.unit),
            target.intent.id,
            map_leaves(call.args, as_pulumi_input),
            map_leaves(call.inputs, as_pulumi_input),
            name=target.intent.name,
            folder=target.folder,
            owner=target.owner,
            previous=previous,
            result=self.result,
            derive_key=target.key.derived,
            key_outlasts_state=target.key_outlasts_state,
            on_progress=self.channel.progress,
            flags=flags,
            on_long_wait=self.channel.note_long_wait,
            prepare=self._admission.begin,
        )
        self._admission.claim_the_rest(target.intent.id)
        self.holdings = self._holdings()
        if not target.is_only_asked:
            self._take_what_exists()
            self._announce_adoptions()
            self.possible_moves = possible_moves(self.claims, self.taken, self.observed, target)
        elif not target.known:
            self.orphans = tuple(orphans_among(self.claims, target))
        return pending

    def _holdings(self) -> Holdings:
        used = leaves([self.call.inputs, to_tree(self.claims)])
        unit = unit_at(self.call.unit)
        return Holdings(
            depends_on=self.call.depends_on,
            credentials=sorted({leaf.name for leaf in used if isinstance(leaf, Credential)}),
            claims=[stored_claim(claim, self.target) for claim in self.claims],
            providers=[] if unit.is_lookup else list(providers_of(unit)),
        )

    def _remains(self, claim: Claim) -> bool:
        """Whether the object is still there when the program's resources are applied."""
        flags = self.job.flags
        return not flags.recreate or (self.observed.is_kept(claim) and not flags.allow_data_loss)

    def _announce_adoptions(self) -> None:
        """Say what is taken over by its id, or raise if another instance holds that."""
        adoption = self._admission.adoption
        new = adoption.given.keys() - adoption.recorded.keys()
        for claim in self.claims:
            if not (isinstance(claim, ResourceClaim) and claim.resource in new):
                continue
            if other := self.target.others.get(claim.identity):
                remedy = "First drop that one's instance with `stackwire forget`."
                raise StackwireError(f"'{claim.id}' is this graph's {other} already", remedy)
            if not isinstance(self.job, UpdateJob):
                self.channel.notify(f"{adoption.instance} takes over {claim.label}: '{claim.id}'.")

    def _take_what_exists(self) -> None:
        target = self.target
        flags = self.job.flags
        observed = self.observed
        found = find_takeovers(self.claims, target, observed.ours)
        self.previous_keys = found.previous_keys
        if found.foreign and not flags.adopt:
            raise refusal_to_take(found.foreign, target)
        if found.foreign and not isinstance(self.job, UpdateJob):
            self.channel.notify(news_of_taking(found.foreign, target))

        existing = {claim.key for claim in found.claims}
        for claim in self.claims:
            earlier = observed.ours.get(claim.key)
            is_taken = claim.key in existing or bool(earlier and earlier.part_of != claim.part_of)
            if is_taken:
                self.taken.append(claim)
            is_unrecorded = (
                claim.key in observed.unrecorded and claim.resource and not flags.recreate
            )
            if (is_taken or is_unrecorded) and (live := claim.look()):
                self.as_they_were[claim.key] = live
        for whole in self.taken:
            observed.add_parts(whole, target)

    def _refuse_to_delete_by_mistake(self) -> None:
        """Check for the last time, before Pulumi deletes every resource that the program has not
        declared.
        """
        observed = self.observed
        resources = {claim.key: claim.resource for claim in self.claims}
        recorded = {resource_name(each["urn"]) for each in observed.checkpoint.objects()}
        undeclared = recorded.difference(resources.values())
        renamed = [
            it for it in observed.claims if it.key in resources and it.resource in undeclared
        ]
        # Pulumi would replace an object that a move is about to make anew.
        renamed += (move.old for move in self.moves if move.old.resource in recorded)
        if renamed:
            superseded = Superseded("its objects have other resources now")
            superseded.claims = renamed
            raise superseded
        if not isinstance(self.job, UpdateJob):
            return
        settled_keys = self.claimed | self.job.permitted | self.job.retained | self.postponed
        for deletion in dropped(self.target, observed, settled_keys):
            raise StackwireError(
                f"it would now delete {deletion.object.label}, which its plan did not",
                "Run again.",
            )

    def _conclude(self, concluded: Tree) -> None:
        self.channel.secrets.append(concluded)
        unit = unit_at(self.call.unit)
        self.settled = self.call.result or settled_result(
            unit, concluded, self.result, self.channel.secrets
        )

    def _with_postponed(self, holdings: Holdings) -> Holdings:
        """Add the claims that it holds on to. Any other instance's claim counts as later."""
        if not self.postponed:
            return holdings
        kept = [
            stored_claim(claim, self.target).model_copy(update={"serial": 0})
            for claim in self.observed.claims
            if claim.key in self.postponed
        ]
        return self.target.intent.holdings.model_copy(update={"claims": kept}) | holdings

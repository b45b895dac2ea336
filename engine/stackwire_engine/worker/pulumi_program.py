"""The Pulumi program that wraps a unit's program.

It stores the intent record, runs the unit's program, and then stores the completion record.
"""

import asyncio
import json
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any, NoReturn

import pulumi

from stackwire import UNKNOWN, Claim, Credential, Secret, StackwireError
from stackwire.catalogue.definitions import unit_at
from stackwire.contract.claim import ResourceClaim
from stackwire.contract.context import ProgramResult
from stackwire.contract.late import is_output
from stackwire.contract.unit import providers_of
from stackwire.values.tree import Tree, leaves, map_leaves, to_tree
from stackwire_engine.state import codec
from stackwire_engine.state import sensitive_args as leaks
from stackwire_engine.state.checkpoint import Checkpoint, resource_name
from stackwire_engine.state.record import (
    COMPLETION_TYPE,
    INTENT_TYPE,
    Completion,
    Inventory,
    StoredClaim,
)
from stackwire_engine.state.sensitive_args import maybe_sensitive_args, without_values
from stackwire_engine.tools.catalogue import find_tool
from stackwire_engine.worker.deletions import delete_and_wait, detach_parts, dropped_objects
from stackwire_engine.worker.ownership import (
    ObservedState,
    adoption_notice,
    find_takeovers,
    foreign_objects_error,
    orphans_among,
)
from stackwire_engine.worker.programs import LATE_FIELDS, call_program, resolved_result
from stackwire_engine.worker.protocol import (
    Channel,
    Job,
    PendingReadiness,
    PreviewJob,
    ProgramCall,
    ProgramJob,
    Target,
    UpdateJob,
)
from stackwire_engine.worker.pulumi_sdk import (
    as_pulumi_input,
    export,
    resolve_outputs,
    set_placeholder_stack,
    wait_for_resources,
)
from stackwire_engine.worker.shared_update import NeedsOwnUpdate, SharedUpdate, shareable_resources
from stackwire_engine.worker.stored_claims import stored_claim
from stackwire_engine.worker.transformations import AdoptionById, ProviderScope, ResourceTracker

_PLAIN_FIELDS = ("identity", "warnings", "due", "warn_from", "looked_up")


@dataclass(frozen=True)
class _DataMove:
    """A copy of data from an old object to its replacement. Both may have the same claim key."""

    old: Claim
    new: Claim

    def perform(self, channel: Channel) -> None:
        for name in self.new.move_tools:
            folder = find_tool(name, channel.progress).parent
            os.environ["PATH"] = os.pathsep.join([str(folder), os.environ["PATH"]])
        self.new.move_from(self.old, channel.progress)


def store_record(resource_type: str, text: pulumi.Input[str]) -> pulumi.Resource:
    """Store a record in Pulumi's state, as the input of a component, which is written at once."""
    return pulumi.ComponentResource(resource_type, "record", {"record": text})


def confirm_intent_stored(job: Job) -> None:
    """Raise unless the job's intent record has reached the backend. A preview stores no intent."""
    if not isinstance(job, PreviewJob):
        job.target.backend.keep_recovery_copy(job.target.stack, job.target.intent.attempt)


class NeedsPulumi(BaseException):
    """Raised when a program that runs without Pulumi waits for a provider's answer.

    This is not an `Exception`, so that the program does not catch it.
    """


class ResourcesRenamed(StackwireError):
    """Raised when a program declares existing objects under new Pulumi resource names.

    The old resources must first be removed from Pulumi's state, or Pulumi would delete the objects.
    """

    claims: Sequence[Claim] = ()


class _NeverRunningLoop(asyncio.SelectorEventLoop):
    def run_until_complete(self, future: Any) -> NoReturn:
        raise NeedsPulumi


@dataclass
class PulumiProgram:
    """One run of a unit's program, with the claims and results collected so far."""

    job: ProgramJob
    observed: ObservedState
    channel: Channel
    shared: SharedUpdate | None = None
    result: ProgramResult = field(default_factory=ProgramResult)
    settled: ProgramResult = field(default_factory=ProgramResult)
    """The program's result, with its Pulumi outputs resolved."""
    holdings: Inventory = field(default_factory=Inventory)
    taken: list[Claim] = field(default_factory=list)
    """The claims on existing objects that this run takes over from another owner or instance."""
    previous_keys: dict[str, str] = field(default_factory=dict)
    orphans: tuple[str, ...] = ()
    live_before: dict[str, Tree] = field(default_factory=dict)
    """The live fields of objects that exist but are not in Pulumi's state yet, by claim key."""
    possible_moves: list[_DataMove] = field(default_factory=list)
    pending_readiness: PendingReadiness | None = None

    @property
    def target(self) -> Target:
        return self.job.target

    @property
    def call(self) -> ProgramCall:
        return self.job.call

    @property
    def claims(self) -> list[Claim]:
        return list(self.result.claims.values())

    @property
    def stored_claims(self) -> list[StoredClaim]:
        """The claims in stored form. An object whose key has changed is listed under both keys."""
        renamed = [
            claim.model_copy(
                update={"fields": claim.fields | {"key": self.previous_keys[claim.key]}}
            )
            for claim in self.holdings.claims
            if claim.key in self.previous_keys
        ]
        return [*self.holdings.claims, *renamed]

    @property
    def claimed(self) -> set[str]:
        """The claim keys of the objects that the program still declares.

        This includes an object's old key, such as that of a default claim that a specific claim
        replaces.
        """
        resources = {claim.resource for claim in self.claims}
        staying = [claim for claim in self.observed.by_id if claim.resource in resources]
        return {claim.key for claim in (*self.claims, *staying)} | {*self.previous_keys.values()}

    @property
    def moves(self) -> list[_DataMove]:
        return self.possible_moves if self.job.flags.move_data else []

    @property
    def postponed(self) -> frozenset[str]:
        return self.job.postponed if isinstance(self.job, UpdateJob) else frozenset()

    @property
    def unclaimed(self) -> list[Claim]:
        """The claims on objects that the program has dropped, and that this job deletes."""
        claimed = self.claimed | self.postponed
        return [claim for claim in self.observed.claims if claim.key not in claimed]

    def discover(self) -> None:
        """Run the program without Pulumi, to collect its claims.

        Resources are declared on an event loop that never runs, so none is registered.
        """
        asyncio.set_event_loop(_NeverRunningLoop())
        set_placeholder_stack()
        pending = self._declare()
        self._set_final_result(
            map_leaves(pending, lambda leaf: UNKNOWN if is_output(leaf) else leaf)
        )

    async def run(self) -> None:
        intent_text: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        intent = store_record(INTENT_TYPE, intent_text)
        _delay_resources_until(intent.urn.apply(lambda _: self._begin()))
        try:
            pending = self._declare()
            self._refuse_unplanned_deletions()
            generated = self.target.intent.generated | codec.encode(
                self.result.generated, self.target.key
            )
            update = {
                "holdings": self.target.intent.holdings | self._with_postponed(self.holdings),
                "generated": generated,
                # Interrupted creations stay listed until their adoption has succeeded.
                "cut_off": self.target.intent.cut_off if self.job.flags.adopted_ids else [],
            }
            is_first_run = not self.observed.checkpoint.record_text(COMPLETION_TYPE)
            if is_first_run and not any(map(is_output, leaves(logs := to_tree(self.result.logs)))):
                update["logs"] = codec.encode(logs, self.target.key)
            text = self.target.intent.model_copy(update=update).model_dump_json()
            if self.shared:
                self.shared.begin(text, self._shareable_resources())
            intent_text.set_result(text)
        except BaseException as error:
            intent_text.set_exception(
                error if isinstance(error, Exception) else RuntimeError(repr(error))
            )
            raise
        await wait_for_resources()
        self._tracker.identify(await self._tracker.ids())
        self.holdings = self._holdings()
        self._set_final_result(await resolve_outputs(pending))
        waits = self.result.waits if isinstance(self.job, UpdateJob) else []
        is_handed_over = bool(waits) and _can_hand_over_waits(self.result, self.observed)
        if isinstance(self.job, UpdateJob):
            if not is_handed_over:
                await self._wait_in_worker()
            unrecorded = [
                claim for claim in self.unclaimed if claim.key in self.observed.unrecorded
            ]
            delete_and_wait(self.job, unrecorded, self.observed, self.channel)
        export(
            codec.displayable(
                self.settled.outputs, lambda secret: pulumi.Output.secret(secret.reveal())
            )
        )
        holdings = self._with_postponed(self.holdings)
        moved = {*self.target.moved_keys(), *(move.old.key for move in self.moves)}
        completion = _completion_json(self.job, self.settled, self.holdings, holdings, moved)
        if not is_handed_over:
            store_record(COMPLETION_TYPE, completion)
            return
        self.pending_readiness = PendingReadiness(waits, completion, self.channel.secrets)
        if earlier := self.observed.checkpoint.record_text(COMPLETION_TYPE):
            store_record(COMPLETION_TYPE, earlier)  # Otherwise Pulumi would delete the record.

    async def _wait_in_worker(self) -> None:
        for wait in self.result.waits:
            self.channel.note_long_wait()
            await asyncio.to_thread(wait, self.channel.progress)

    @cached_property
    def _scope(self) -> ProviderScope:
        return ProviderScope(self.call.inputs)

    @cached_property
    def _tracker(self) -> ResourceTracker:
        intent = self.target.intent
        recorded = self.observed.checkpoint.ids()
        adoption = AdoptionById(
            intent.name, self.job.flags.adopted_ids, recorded, tuple(intent.cut_off)
        )
        return ResourceTracker(self._scope.adapters, self.result, adoption)

    def _shareable_resources(self) -> set[str]:
        if self.moves or any(adapter.has_own_waits for adapter in self._scope.adapters.values()):
            raise NeedsOwnUpdate
        return shareable_resources([*self.observed.claims, *self.claims])

    def _begin(self) -> None:
        """Adopt objects and move data, after the intent is stored and before any apply."""
        if not self.shared:
            confirm_intent_stored(self.job)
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
            outputs={} if flags.recreate else call.earlier_outputs or target.recorded_outputs(),
            generated=codec.decode(target.intent.generated, lambda: target.key),
            claims={claim.key: claim for claim in self.observed.claims if self._remains(claim)},
        )
        self.channel.secrets += [call.args, call.inputs, previous.generated, self.result.generated]
        self.channel.secrets.append(self.result.sensitive)
        if flags.is_confined:
            confine = partial(self._scope.confine, target.credentials)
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
            fingerprint=call.spec.source,
            find_tool=partial(find_tool, progress=self.channel.progress),
            prepare=self._tracker.begin,
        )
        self._tracker.claim_unclaimed(target.intent.id)
        self.holdings = self._holdings()
        if not target.is_claims_only:
            self._take_over_existing()
            self._announce_adoptions()
            self.possible_moves = _find_possible_moves(
                self.claims, self.taken, self.observed, target
            )
        elif not target.known:
            self.orphans = tuple(orphans_among(self.claims, target))
        return pending

    def _holdings(self) -> Inventory:
        used = leaves([self.call.inputs, to_tree(self.claims)])
        unit = unit_at(self.call.unit)
        return Inventory(
            depends_on=self.call.depends_on,
            credentials=sorted({leaf.name for leaf in used if isinstance(leaf, Credential)}),
            claims=[stored_claim(claim, self.target) for claim in self.claims],
            providers=[] if unit.is_lookup else list(providers_of(unit)),
        )

    def _remains(self, claim: Claim) -> bool:
        """Whether the object still exists when the program is applied, given `--recreate`."""
        flags = self.job.flags
        return not flags.recreate or (self.observed.is_kept(claim) and not flags.allow_data_loss)

    def _announce_adoptions(self) -> None:
        """Announce each resource that is adopted by id.

        Raise if another instance already owns it.
        """
        adoption = self._tracker.adoption
        new = adoption.given.keys() - adoption.recorded.keys()
        for claim in self.claims:
            if not (isinstance(claim, ResourceClaim) and claim.resource in new):
                continue
            if other := self.target.other_objects.get(claim.identity):
                remedy = (
                    "First remove the instance that manages it from the state, with "
                    "`stackwire forget`."
                )
                raise StackwireError(
                    f"'{claim.id}' cannot be adopted: this graph already manages it as {other}",
                    remedy,
                )
            if not isinstance(self.job, UpdateJob):
                self.channel.notify(f"{adoption.instance} takes over {claim.label}: '{claim.id}'.")

    def _take_over_existing(self) -> None:
        target = self.target
        flags = self.job.flags
        observed = self.observed
        found = find_takeovers(self.claims, target, observed.ours)
        self.previous_keys = found.previous_keys
        if found.foreign and not flags.adopt:
            raise foreign_objects_error(found.foreign, target)
        if found.foreign and not isinstance(self.job, UpdateJob):
            self.channel.notify(adoption_notice(found.foreign, target))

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
                self.live_before[claim.key] = live
        for parent in self.taken:
            observed.add_parts(parent, target)

    def _refuse_unplanned_deletions(self) -> None:
        """Raise if Pulumi would delete an object that is still declared, or that the plan keeps.

        This is the last check before Pulumi deletes every resource that the program has not
        declared.
        """
        observed = self.observed
        resources = {claim.key: claim.resource for claim in self.claims}
        recorded = {resource_name(resource["urn"]) for resource in observed.checkpoint.objects()}
        undeclared = recorded.difference(resources.values())
        renamed = [
            claim
            for claim in observed.claims
            if claim.key in resources and claim.resource in undeclared
        ]
        # Pulumi would also replace an object that a data move is about to recreate.
        renamed += (move.old for move in self.moves if move.old.resource in recorded)
        if renamed:
            error = ResourcesRenamed(
                "the program declares existing objects under new resource names"
            )
            error.claims = renamed
            raise error
        if not isinstance(self.job, UpdateJob):
            return
        planned_keys = self.claimed | self.job.permitted | self.job.retained | self.postponed
        for deletion in dropped_objects(self.target, observed, planned_keys):
            raise StackwireError(
                f"{self.target.intent.name} would delete {deletion.object.label}, which was not "
                "in the plan",
                "Run again.",
            )

    def _set_final_result(self, resolved: Tree) -> None:
        self.channel.secrets.append(resolved)
        unit = unit_at(self.call.unit)
        self.settled = self.call.result or resolved_result(
            unit, resolved, self.result, self.channel.secrets
        )

    def _with_postponed(self, holdings: Inventory) -> Inventory:
        """Return the inventory plus the claims on objects whose deletion is postponed.

        Those claims get serial 0, so that any other instance's claim on the same object wins.
        """
        if not self.postponed:
            return holdings
        kept = [
            stored_claim(claim, self.target).model_copy(update={"serial": 0})
            for claim in self.observed.claims
            if claim.key in self.postponed
        ]
        return self.target.intent.holdings.model_copy(update={"claims": kept}) | holdings


def _can_hand_over_waits(result: ProgramResult, observed: ObservedState) -> bool:
    """Whether the worker may exit, and leave the program's readiness waits to the engine.

    Pulumi deletes old objects at the end of an update, and that must not happen before the new
    objects are ready. So the update must delete nothing. The waits must also be declared safe to
    run in the engine's process.
    """
    claims = result.claims.values()
    keys = {claim.key for claim in claims}
    resources = {claim.resource for claim in claims}
    deletes_nothing = observed.ours.keys() <= keys and observed.checkpoint.ids().keys() <= resources
    return deletes_nothing and not result.waits_need_worker


def _completion_json(
    job: ProgramJob,
    result: ProgramResult,
    declared: Inventory,
    holdings: Inventory,
    moved: set[str],
) -> str:
    intent = job.target.intent
    key = job.target.key
    postponed = job.postponed if isinstance(job, UpdateJob) else ()
    issued = {
        leaf.name: Secret(leaf.read())
        for leaf in leaves(result.outputs)
        if isinstance(leaf, Credential)
        and leaf.issuer == intent.id
        and leaf.is_issued
        and not intent.is_lookup
    }
    sensitive = {secret.reveal() for secret in result.sensitive}
    spec, sealed_args = without_values(job.call.spec, sensitive, key)
    earlier = job.target.checkpoint or Checkpoint()
    leaked = leaks.values_in_the_clear(
        earlier, maybe_sensitive_args(unit_at(job.call.unit)), sensitive
    )
    return Completion(
        attempt=intent.attempt,
        finished=datetime.now(UTC),
        fingerprint=spec.fingerprint,
        spec=spec,
        sealed_args=sealed_args,
        leaked=key.encrypt(json.dumps(sorted(leaked))) if leaked else "",
        holdings=holdings,
        postponed=sorted(postponed),
        moved=sorted(moved.intersection(postponed)),
        declared=declared if postponed else None,
        issued=codec.encode(issued, key),
        **{name: codec.encode(getattr(result, name), key) for name in LATE_FIELDS},
        **{name: getattr(result, name) for name in _PLAIN_FIELDS},
    ).model_dump_json()


def _find_possible_moves(
    claims: Collection[Claim], existing: Iterable[Claim], observed: ObservedState, target: Target
) -> list[_DataMove]:
    """Return the data moves that are possible from the deployed objects to the claimed objects.

    A move overwrites the new object. So that object must be absent, or hold only what an earlier
    move has put there. `existing` lists the claimed objects that the instance takes over.
    """
    record = target.checkpoint and target.checkpoint.record()
    if not (record and record.completion):
        return []
    deployed = target.deployed_keys()
    in_use = deployed.difference(record.completion.postponed)
    occupied = deployed.difference(record.completion.moved).union(claim.key for claim in existing)
    claimed = {claim.key for claim in claims}
    return [
        _DataMove(old, new)
        for old in observed.claims
        if old.key in in_use and old.holds_data and not observed.status(old.key).has_lost_data
        for new in claims
        if new.key == old.key or not (old.key in claimed or new.key in occupied)
        if new.can_move_from(old)
    ]


def _delay_resources_until(intent_stored: pulumi.Output[None]) -> None:
    """Make every resource wait until the run's intent record is stored.

    Providers do not wait: they change no object, and a program may need them early.
    """
    stored: pulumi.Output[list[pulumi.Resource]] = intent_stored.apply(lambda _: [])

    def delay(
        args: pulumi.ResourceTransformationArgs,
    ) -> pulumi.ResourceTransformationResult | None:
        if isinstance(args.resource, pulumi.ProviderResource):
            return None
        options = pulumi.ResourceOptions.merge(args.opts, pulumi.ResourceOptions(depends_on=stored))
        return pulumi.ResourceTransformationResult(args.props, options)

    pulumi.runtime.register_stack_transformation(delay)

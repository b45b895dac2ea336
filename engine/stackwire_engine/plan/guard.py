"""The one guard before every deletion: does the graph still want the object, is it protected, what
dies with it?

A plan asks it with what it foresees. The run asks it again, with what is there by then.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from stackwire import StackwireError
from stackwire.contract.detailed_claim import Casualty
from stackwire_engine.plan.plan import Wants
from stackwire_engine.reporting.events import FieldChange, ObjectChange
from stackwire_engine.session.roster import Roster
from stackwire_engine.worker.replies import Deletion


@dataclass(frozen=True)
class Guard:
    """Judges deletions by what the graph wants and by what the state holds. It changes nothing."""

    roster: Roster
    wants: Wants

    def doubt(self, instance_id: str, deletions: Iterable[Deletion]) -> str | None:
        """Return why the instance must wait for another run, if the graph still wants what it would
        delete, or might.
        """
        name = self.roster.name
        for deletion in deletions:
            if doubt := self._doubt_about_casualties(instance_id, deletion):
                return doubt
            label = deletion.change.object
            maker = self.wants.makers.get(deletion.key)
            if maker == instance_id or deletion.change.action == "replace":
                continue
            if maker and maker in self.wants.idle:
                return f"{name(maker)} takes over {label}, and has not run\nRun both together."
            if maker:
                continue
            if user := self.wants.users.get(deletion.key):
                remedy = (
                    f"To keep the object, first run `stackwire forget GRAPH {name(instance_id)}`."
                )
                return f"this would delete {label}, which {name(user)} looks up\n{remedy}"
            if other := next((each for each in self.wants.unplanned if each != instance_id), None):
                cause = (
                    f"this would delete {label}, and {name(other)}, which could not be planned, "
                    "might want it"
                )
                return f"{cause}\nMend that first."
        return None

    def objections(
        self, instance_id: str, deletions: Iterable[Deletion]
    ) -> Iterator[StackwireError]:
        """Yield what the user must settle before these objects go."""
        name = self.roster.name(instance_id)
        if instance_id in self.wants.going:
            yield from self._objections_to_leaving(instance_id)
        for deletion in self.wants.remaining(instance_id, deletions):
            change = deletion.change
            holds_data = change.holds_data or any(each.holds_data for each in deletion.casualties)
            if instance_id in self.wants.going:
                # To destroy or prune an instance is otherwise consent enough for its own objects.
                if holds_data and self._is_yet_to_keep(instance_id):
                    yield StackwireError(
                        f"'{name}' has `keep: true`, but that is not deployed yet, "
                        f"so this would delete {change.object}",
                        "Run the graph first, or remove its `keep: true`.",
                    )
            elif self.roster.is_protected(instance_id):
                cause = f"'{name}' is protected, and this would {change.action} {change.object}"
                yield StackwireError(cause, "Undo the change, or remove its `protect: true`.")
            elif holds_data and instance_id not in self.wants.consents:
                yield self._unconsented(
                    f"this would {change.action} {change.object}, which holds data", instance_id
                )
            for casualty in deletion.casualties:
                yield from self._objections_for(casualty, change.object, instance_id)

    def enforce(self, instance_id: str, deletions: Iterable[Deletion]) -> None:
        """Fail the instance if there is any objection. This is asked at the moment of deleting."""
        if objections := list(dict.fromkeys(map(str, self.objections(instance_id, deletions)))):
            raise StackwireError("\n".join(objections))

    def losers(self, instance_id: str, deletions: Iterable[Deletion]) -> dict[str, str]:
        """Return the other instances whose objects die with these, each with the reason."""
        return {
            holder: f"{casualty.label} goes with {deletion.change.object}"
            for deletion in self.wants.remaining(instance_id, deletions)
            for casualty in deletion.casualties
            if (holder := self._holder(casualty)) and holder != instance_id
        }

    def losers_that_stay(self, instance_id: str, deletions: Iterable[Deletion]) -> list[str]:
        """Return the instances that stay, and whose objects die with these."""
        holders = self.losers(instance_id, deletions)
        return [each for each in holders if each not in self.wants.going]

    def in_words(self, instance_id: str, deletions: Iterable[Deletion]) -> tuple[ObjectChange, ...]:
        """List for the plan each claimed object that is deleted, and all that dies with it or with
        a replaced one.
        """
        remaining = self.wants.remaining(instance_id, deletions)
        changes = {
            each.change.object: each.change
            for each in remaining
            if each.key and each.change.action == "delete"
        }
        for deletion in remaining:
            cause = (FieldChange("goes with", None, deletion.change.object),)
            for casualty in deletion.casualties:
                changes.setdefault(
                    casualty.label,
                    ObjectChange(casualty.label, "delete", cause, casualty.holds_data),
                )
        return tuple(changes.values())

    def _is_yet_to_keep(self, instance_id: str) -> bool:
        """Whether the file asks that its data be kept, and what is deployed does not."""
        instance = self.roster.instances.get(instance_id)
        if instance is None or getattr(instance.args, "keep", None) is not True:
            return False
        record = self.roster.store.records.get(instance_id)
        if not (record and record.completion and record.is_complete):
            return True  # A run that has failed may have taken `keep` back.
        return record.completion.spec.args.get("keep") is not True

    def _doubt_about_casualties(self, instance_id: str, deletion: Deletion) -> str | None:
        roster = self.roster
        wants = self.wants
        damaged = [each for each in roster.store.damaged if each not in wants.going]
        if not wants.remaining(instance_id, [deletion]):
            return None
        for casualty in deletion.casualties:
            holder = self._holder(casualty)
            loss = f"{casualty.label} would go with {deletion.change.object}"
            is_made_again = holder and holder not in wants.going
            if (user := wants.users.get(casualty.key)) and not is_made_again:
                return (
                    f"{loss}, and {roster.name(user)} looks it up\nKeep both, "
                    "or remove that lookup."
                )
            if self._is_left_with_a_mark(casualty) and instance_id not in wants.consents:
                return str(self._unconsented(f"{loss}, and is to be kept", instance_id))
            if damaged and holder is None and casualty.mark == roster.owner:
                suspect = roster.name(damaged[0])
                return (
                    f"{loss}, and may belong to {suspect}, whose state is damaged\nMend that first."
                )
        return None

    def _is_left_with_a_mark(self, casualty: Casualty) -> bool:
        """Whether the object is to outlast its instance, which goes, and bears the graph's mark.

        By that mark later commands know it too. So its instance may go, and only what holds it
        must stay.
        """
        holder, claim = self.roster.store.claims().get(casualty.key, (None, None))
        return bool(casualty.mark and claim and claim.is_kept and holder in self.wants.going)

    def _objections_to_leaving(self, instance_id: str) -> Iterator[StackwireError]:
        """Yield a fault for each object that is to be kept inside one that goes.

        It goes by the state alone, so that nothing is changed even if the cluster cannot be asked.
        """
        wants = self.wants
        store = self.roster.store
        record = store.records.get(instance_id)
        for claim in record.holdings.claims if record else ():
            if not (claim.is_kept and claim.lies_in) or claim.lies_in in wants.makers:
                continue
            held = store.claims()
            if held[claim.key][0] != instance_id or claim.lies_in not in held:
                continue
            host, container = held[claim.lies_in]
            if host in wants.going and not (container.is_kept or host in wants.consents):
                name = self.roster.name(host)
                yield StackwireError(
                    f"{claim.label} is to be kept, and would go with {container.label}",
                    f"Deploy '{name}' with `keep: true` first. "
                    f"To accept the loss instead, pass `--allow-data-loss {name}`.",
                )

    def _holder(self, casualty: Casualty) -> str | None:
        """Return the instance of this graph that the object belongs to."""
        if casualty.key in self.wants.makers:
            return self.wants.makers[casualty.key]
        claim = self.roster.store.claims().get(casualty.key)
        return claim[0] if claim and casualty.mark in ("", self.roster.owner) else None

    def _objections_for(
        self, casualty: Casualty, container: str, instance_id: str
    ) -> Iterator[StackwireError]:
        roster = self.roster
        holder = self._holder(casualty)
        loss = f"{casualty.label} would go with {container}"
        if holder is None:
            if casualty.mark and casualty.is_precious and instance_id not in self.wants.consents:
                whose = (
                    "no instance claims it"
                    if casualty.mark == roster.owner
                    else "it is not this graph's"
                )
                yield self._unconsented(f"{loss}, and {whose}", instance_id)
        elif holder == instance_id:
            return
        elif roster.is_protected(holder):
            cause = f"'{roster.name(holder)}' is protected, and its {loss}"
            yield StackwireError(cause, "Undo the change, or remove its `protect: true`.")
        elif (
            holder not in self.wants.going
            and instance_id not in self.wants.consents
            and holder not in self.wants.consents
        ):
            yield self._unconsented(f"{loss}, and '{roster.name(holder)}' stays", instance_id)

    def _unconsented(self, cause: str, instance_id: str) -> StackwireError:
        return StackwireError(
            cause, f"To accept the loss, pass `--allow-data-loss {self.roster.name(instance_id)}`."
        )

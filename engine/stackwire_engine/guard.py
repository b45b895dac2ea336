"""The one guard before every deletion: does the graph still want the object, is it protected, what dies with it?

A plan asks it with what it foresees. The run asks it again, with what is there by then.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from stackwire import StackwireError
from stackwire._detailed_claim import Casualty
from stackwire_engine.events import FieldChange, ObjectChange
from stackwire_engine.session import Session
from stackwire_engine.worker.job import Deletion


@dataclass(frozen=True)
class Guard:
    """Instances go by id, and objects by the keys of their claims."""

    session: Session
    consents: Collection[str]
    """The instances that may lose data."""
    going: Collection[str]
    """The instances that the command destroys."""
    makers: Mapping[str, str] = field(default_factory=dict)
    """For each object that the graph is known to want, the instance that makes it."""
    users: Mapping[str, str] = field(default_factory=dict)
    """For each object that the graph looks up, an instance that does."""
    idle: Collection[str] = ()
    """The instances that do not run, or have failed, and so take nothing over."""
    unplanned: Collection[str] = ()
    """The instances of which nobody can say what they would make."""

    def remaining(self, instance_id: str, deletions: Iterable[Deletion]) -> tuple[Deletion, ...]:
        """Without the objects that pass to another instance, and so are not deleted at all."""
        return tuple(
            each for each in deletions if self.makers.get(each.key, instance_id) == instance_id
        )

    def doubt(self, instance_id: str, deletions: Iterable[Deletion]) -> str | None:
        """Why the instance must wait for another run, if the graph still wants what it would delete, or might."""
        name = self.session.name
        for deletion in deletions:
            label, maker = deletion.change.object, self.makers.get(deletion.key)
            if maker == instance_id or deletion.change.action == "replace":
                continue
            if maker and maker in self.idle:
                return f"{name(maker)} takes over {label}, and has not run\nRun both together."
            if maker:
                continue
            if user := self.users.get(deletion.key):
                remedy = (
                    f"To keep the object, first run `stackwire forget GRAPH {name(instance_id)}`."
                )
                return f"this would delete {label}, which {name(user)} looks up\n{remedy}"
            if other := next((each for each in self.unplanned if each != instance_id), None):
                cause = f"this would delete {label}, and {name(other)}, which could not be planned, might want it"
                return f"{cause}\nMend that first."
        return None

    def objections(
        self, instance_id: str, deletions: Iterable[Deletion]
    ) -> Iterator[StackwireError]:
        """What the user must settle before these objects go."""
        name = self.session.name(instance_id)
        for deletion in self.remaining(instance_id, deletions):
            change = deletion.change
            holds_data = change.holds_data or any(each.holds_data for each in deletion.casualties)
            if instance_id in self.going:
                pass  # To destroy or prune an instance is consent enough for its own objects.
            elif self.session.is_protected(instance_id):
                cause = f"'{name}' is protected, and this would {change.action} {change.object}"
                yield StackwireError(cause, "Undo the change, or remove its `protect: true`.")
            elif holds_data and instance_id not in self.consents:
                yield self._unconsented(
                    f"this would {change.action} {change.object}, which holds data", instance_id
                )
            for casualty in deletion.casualties:
                yield from self._objections_for(casualty, change.object, instance_id)

    def insist(self, instance_id: str, deletions: Iterable[Deletion]) -> None:
        """At the moment of deleting: fail the instance if there is any objection."""
        if objections := list(dict.fromkeys(map(str, self.objections(instance_id, deletions)))):
            raise StackwireError("\n".join(objections))

    def bereaved(self, instance_id: str, deletions: Iterable[Deletion]) -> dict[str, str]:
        """The other instances whose objects die with these, each with the reason in words."""
        return {
            holder: f"{casualty.label} goes with {deletion.change.object}"
            for deletion in self.remaining(instance_id, deletions)
            for casualty in deletion.casualties
            if (holder := self._holder(casualty)) and holder != instance_id
        }

    def in_words(self, instance_id: str, deletions: Iterable[Deletion]) -> tuple[ObjectChange, ...]:
        """For the plan: each claimed object that is deleted, and all that dies with it or with a replaced one."""
        remaining = self.remaining(instance_id, deletions)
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

    def unsettle(self, instance_ids: Iterable[str]) -> None:
        """Before an instance's objects go with another's, its state stops saying that they are deployed."""
        session, store = self.session, self.session.store
        for instance_id in instance_ids:
            if instance_id not in self.going and (checkpoint := store.checkpoint(instance_id)):
                session.backend.rewrite(
                    store.stack_of(instance_id), checkpoint.unfinished(), session.notify
                )
                store.reload(instance_id)

    def _holder(self, casualty: Casualty) -> str | None:
        """The instance of this graph that the object belongs to."""
        if casualty.key in self.makers:
            return self.makers[casualty.key]
        claim = self.session.store.claims().get(casualty.key)
        return claim[0] if claim and casualty.mark in ("", self.session.owner) else None

    def _objections_for(
        self, casualty: Casualty, container: str, instance_id: str
    ) -> Iterator[StackwireError]:
        session, holder = self.session, self._holder(casualty)
        loss = f"{casualty.label} would go with {container}"
        if holder is None:
            if casualty.mark and casualty.is_precious and instance_id not in self.consents:
                whose = (
                    "no instance claims it"
                    if casualty.mark == session.owner
                    else "it is not this graph's"
                )
                yield self._unconsented(f"{loss}, and {whose}", instance_id)
        elif holder == instance_id:
            return
        elif session.is_protected(holder):
            cause = f"'{session.name(holder)}' is protected, and its {loss}"
            yield StackwireError(cause, "Undo the change, or remove its `protect: true`.")
        elif (
            holder not in self.going
            and instance_id not in self.consents
            and holder not in self.consents
        ):
            yield self._unconsented(f"{loss}, and '{session.name(holder)}' stays", instance_id)

    def _unconsented(self, cause: str, instance_id: str) -> StackwireError:
        return StackwireError(
            cause, f"To accept the loss, pass `--allow-data-loss {self.session.name(instance_id)}`."
        )

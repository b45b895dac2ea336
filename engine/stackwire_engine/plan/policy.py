"""The deletion policy: a pure function that decides whether a plan's deletions are allowed.

The planner calls `review` on the whole plan. The applier calls it again before each deletion, with
the objects as they are at that time. docs/concepts/safety.md states the rules.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from stackwire import Content, deployment_of
from stackwire.graph.model import matches_instance_pattern, with_parent_names
from stackwire_engine.reporting.events import DataLoss
from stackwire_engine.worker.protocol import Deletion

Disposition = Literal["lost", "moved", "retained", "handed over"]
Deletions = Mapping[str, Sequence[Deletion]]
"""For each instance, the objects that it would delete or replace, and its missing data."""


@dataclass(frozen=True)
class Consent:
    """The data loss that the user has allowed."""

    names: Collection[str] = ()
    """The values of `--allow-data-loss`."""
    accept_rebuilt: bool = False
    is_disposable: bool = False
    approved: Collection[str] = ()
    """The keys of the objects whose loss the approved plan has listed."""


@dataclass(frozen=True, kw_only=True)
class PolicyInput:
    """What the deletion policy knows about the graph, the state and the command.

    Instances are identified by id, and objects by claim key.
    """

    owner: str
    """The ownership marker on this environment's objects."""
    names: Mapping[str, Sequence[str]]
    """Each instance's current name, followed by the name it was deployed under if that differs."""
    consent: Consent = Consent()
    is_destroy: bool = False
    to_destroy: Collection[str] = ()
    """The instances that the command destroys."""
    recreated: Collection[str] = ()
    protected: Collection[str] = ()
    holders: Mapping[str, str] = field(default_factory=dict)
    """For each object, the instance that claims it in the state."""
    parts: Collection[str] = ()
    """The objects that an instance creates indirectly, such as those of a Helm release."""
    future_holders: Mapping[str, str] = field(default_factory=dict)
    """For each object, the instance that will claim it after the command."""
    users: Mapping[str, str] = field(default_factory=dict)
    """For each object that a lookup reads, one of the instances that looks it up."""
    readers: Mapping[str, Collection[str]] = field(default_factory=dict)
    """For each instance, its deployed dependents that the command does not rewire."""
    idle: Collection[str] = ()
    """The instances that stay but do not run, or have failed, and so cannot take over an object."""
    unplanned: Collection[str] = ()
    """The instances whose objects are unknown, because they could not be planned."""
    damaged: Collection[str] = ()
    """The instances whose state cannot be read."""

    def name(self, instance_id: str) -> str:
        return self.names[instance_id][0]

    @cached_property
    def deployed_names(self) -> set[str]:
        """The names of the instances that have objects, and of their loops and composites."""
        names = (
            name for instance_id in set(self.holders.values()) for name in self.names[instance_id]
        )
        return {whole for name in names for whole in with_parent_names(name)}


@dataclass(frozen=True)
class Refusal:
    """A reason why an instance must not carry out its deletions."""

    instance: str
    cause: str
    remedy: str = ""
    stops_command: bool = True
    """Whether the whole command is refused. If False, only this instance is blocked."""
    flag: str = ""
    """The flag that overrides the refusal, if there is one."""
    is_confirmable: bool = False
    """Whether a person who confirms the plan interactively also overrides the refusal."""


@dataclass(frozen=True)
class LostObject:
    """An object that one instance's step deletes or replaces, or finds missing."""

    instance: str
    deletion: Deletion
    object: Content
    """The deleted object itself, or one of the objects inside it."""
    holder: str | None
    """The instance of this graph that the object belongs to."""
    container: "LostObject | None" = None

    @property
    def action(self) -> str:
        return "delete" if self.container else self.deletion.action


def review(facts: PolicyInput, deletions: Deletions) -> list[Refusal]:
    """Return every reason why these deletions must not go ahead."""
    blocks = _blocked_instances(facts, deletions)
    refusals = [*blocks.values(), *_protected_instances(facts, deletions)]
    for occurrences in _by_object(facts, deletions, blocks):
        if refusal := _review_object(facts, occurrences):
            if flag := _move_flag(facts, occurrences[0]):
                refusal = replace(refusal, remedy=f"To keep the data, add `{flag}`.")
            refusals.append(refusal)
    return refusals


def data_losses(facts: PolicyInput, deletions: Deletions) -> list[DataLoss]:
    """List the data that the plan loses, allowed or not, and other deletions that need consent."""
    losses = []
    for occurrences in _by_object(facts, deletions, _blocked_instances(facts, deletions)):
        lost = occurrences[0]
        refusal = _review_object(facts, occurrences)
        if lost.object.holds_data or (refusal and refusal.flag):
            flag = refusal.flag if refusal else _flag(facts, lost)
            name = facts.name(lost.instance)
            label = lost.object.label
            move_flag = _move_flag(facts, lost)
            losses.append(DataLoss(name, label, lost.action, flag, not refusal, move_flag))
    return losses


def disposition_of(facts: PolicyInput, instance_id: str, deletion: Deletion) -> Disposition:
    """Return what happens to an object that the instance stops claiming."""
    if facts.future_holders.get(deletion.key, instance_id) != instance_id:
        return "handed over"
    content = deletion.object
    is_named = _is_named(facts, LostObject(instance_id, deletion, content, instance_id))
    is_retained = content.is_backup or (content.is_kept and not is_named)
    if deletion.action == "delete" and is_retained:
        return "retained"
    return "moved" if deletion.is_moved else "lost"


def lost_objects(facts: PolicyInput, deletions: Deletions) -> Iterator[LostObject]:
    """Yield each object that is really lost, followed by all the objects inside it."""
    moved = moved_keys(deletions)

    def with_contents(lost: LostObject) -> Iterator[LostObject]:
        if lost.object.key in moved and not lost.object.is_kept:
            return
        yield lost
        for content in lost.object.contents.objects:
            holder = facts.future_holders.get(content.key) or facts.holders.get(content.key)
            holder = holder if content.owner in ("", facts.owner) else None
            yield from with_contents(replace(lost, object=content, holder=holder, container=lost))

    for instance_id, own in deletions.items():
        for deletion in own:
            disposition = disposition_of(facts, instance_id, deletion)
            content = deletion.object
            if disposition == "lost":
                yield from with_contents(LostObject(instance_id, deletion, content, instance_id))
            elif (
                disposition == "retained"
                and deletion.has_successor
                and not deletion.is_moved
                and content.holds_data
                and not content.is_backup
            ):
                # The retained object stays behind, so the instance would continue without its data.
                yield LostObject(
                    instance_id, replace(deletion, action="missing"), content, instance_id
                )


def moved_keys(deletions: Deletions) -> set[str]:
    """Return the keys of the objects whose data is copied to the objects that replace them."""
    return {deletion.key for own in deletions.values() for deletion in own if deletion.is_moved}


def object_names(facts: PolicyInput, content: Content) -> list[str]:
    """Return the names by which `--allow-data-loss` can refer to an object, not to its instance."""
    qualified = re.sub(r"[^\w./-]", "_", content.label.replace(" ", "/", 1))
    bare = qualified.rpartition("/")[2]
    is_ambiguous = bare in facts.deployed_names
    return [qualified] if is_ambiguous else [qualified, bare]


def _by_object(
    facts: PolicyInput, deletions: Deletions, blocked: Collection[str]
) -> list[list[LostObject]]:
    """Group the losses by object. In each group, a direct deletion comes first.

    A retained object that is left behind comes last, because deleting its container may still
    delete it.
    """
    unblocked = {
        instance_id: own for instance_id, own in deletions.items() if instance_id not in blocked
    }
    found = defaultdict(list)
    for lost in lost_objects(facts, unblocked):
        found[lost.object.key].append(lost)
    return [
        sorted(occurrences, key=lambda lost: (lost.action == "missing", _depth(lost)))
        for occurrences in found.values()
    ]


def _depth(lost: LostObject) -> int:
    return 1 + _depth(lost.container) if lost.container else 0


def _review_object(facts: PolicyInput, occurrences: list[LostObject]) -> Refusal | None:
    """Return a refusal if the loss of one object is not allowed.

    `occurrences` lists every way in which the plan loses the object.
    """
    lost = occurrences[0]
    content = lost.object
    is_gone = lost.action == "missing" and not lost.deletion.has_successor
    if refusal := None if is_gone else _protection_refusal(facts, lost):
        return refusal
    if lost.action == "missing":
        return _review_missing(facts, lost)
    if content.is_kept:
        if _is_named(facts, lost):
            return None
        remedy = (
            "Keep its container too, or name the kept object itself in `--allow-data-loss`."
            * bool(lost.container)
        )
        return Refusal(
            lost.instance, f"{_describe_loss(lost)}, and is kept", remedy, flag=_flag(facts, lost)
        )
    if content.key in facts.consent.approved or _is_disposable(facts, lost):
        return None
    if content.is_backup:
        is_allowed = _is_named(facts, lost) or (lost.container and _is_named(facts, lost.container))
        why = "backups are deleted only if `--allow-data-loss` names them"
    else:
        is_allowed = any(_is_matched(facts, loss) for loss in occurrences)
        why = _why_consent_is_needed(facts, lost)
    if is_allowed or not why:
        return None
    cause = f"{_describe_loss(lost)}: {why}"
    return Refusal(
        lost.instance,
        cause,
        _rename_hint(facts, lost),
        flag=_flag(facts, lost),
        is_confirmable=True,
    )


def _review_missing(facts: PolicyInput, lost: LostObject) -> Refusal | None:
    consent = facts.consent
    if consent.accept_rebuilt or lost.object.key in consent.approved or _is_matched(facts, lost):
        return None
    cause = (
        f"{lost.object.label} of '{facts.name(lost.instance)}' is not where the graph points, and "
        "would be recreated without its data"
    )
    remedy = "If the data still exists somewhere else, point the graph back to it."
    return Refusal(lost.instance, cause, remedy, flag=_flag(facts, lost))


def _protection_refusal(facts: PolicyInput, lost: LostObject) -> Refusal | None:
    if lost.holder and lost.holder in facts.protected:
        cause = f"'{facts.name(lost.holder)}' is protected, and {_describe_loss(lost)}"
        return Refusal(
            lost.instance, cause, "Undo the change, or remove the instance's `protect: true`."
        )
    if lost.holder is None and lost.object.is_protected:
        graph = _graph_of(lost.object.owner)
        remedy = f"First deploy {graph} with that object and without its `protect: true`."
        return Refusal(lost.instance, f"{_describe_loss(lost)}, and {graph} protects it", remedy)
    return None


def _protected_instances(facts: PolicyInput, deletions: Deletions) -> Iterator[Refusal]:
    for instance_id in deletions:
        is_emptied = instance_id in facts.to_destroy or instance_id in facts.recreated
        if is_emptied and instance_id in facts.protected:
            remedy = (
                "Remove the instance's `protect: true` first. If the instance is no longer in "
                "the graph file, put it back without `protect` and run once, or remove it from "
                "the state with `stackwire forget`."
            )
            yield Refusal(
                instance_id,
                f"'{facts.name(instance_id)}' is protected, and cannot be destroyed or recreated",
                remedy,
            )


def _why_consent_is_needed(facts: PolicyInput, lost: LostObject) -> str:
    content = lost.object
    if lost.holder is None and content.owner not in ("", facts.owner):
        return f"it belongs to {_graph_of(content.owner)}"
    if content.holds_data:
        return "it holds data" if lost.holder else "it holds data, and no instance manages it"
    if lost.holder is None:
        return "no instance manages it any more" if content.owner else ""
    is_made_again = lost.instance not in facts.to_destroy and lost.holder not in facts.idle
    stays = lost.holder != lost.instance and lost.holder not in facts.to_destroy
    return (
        f"it belongs to '{facts.name(lost.holder)}', which stays"
        if stays and not is_made_again
        else ""
    )


def _own_names(facts: PolicyInput, lost: LostObject) -> Sequence[str]:
    if lost.holder and lost.object.key not in facts.parts:
        return facts.names[lost.holder]
    return object_names(facts, lost.object)


def _is_named(facts: PolicyInput, lost: LostObject) -> bool:
    """Whether `--allow-data-loss` names the object exactly, not by pattern or by container."""
    return any(name in facts.consent.names for name in _own_names(facts, lost))


def _is_matched(facts: PolicyInput, lost: LostObject) -> bool:
    """Whether a name or pattern in `--allow-data-loss` matches the object or a container of it."""
    names = facts.names[lost.holder] if lost.holder else ()
    return (
        _is_named(facts, lost)
        or any(
            matches_instance_pattern(name, given) for name in names for given in facts.consent.names
        )
        or bool(lost.container and _is_matched(facts, lost.container))
    )


def _is_disposable(facts: PolicyInput, lost: LostObject) -> bool:
    """Whether a destroy or a prune deletes the object, and a disposable environment owns it."""
    if not (facts.consent.is_disposable and lost.instance in facts.to_destroy):
        return False
    if lost.holder:
        return lost.holder in facts.to_destroy
    if lost.object.owner:
        return lost.object.owner == facts.owner
    # An unowned object that an application put inside the environment's own data, such as a
    # database on the environment's server.
    container = lost.container
    is_inside_data = container and container.object.holds_data and _is_disposable(facts, container)
    return bool(is_inside_data) and not lost.object.is_backup


def _flag(facts: PolicyInput, lost: LostObject) -> str:
    if lost.action == "missing" and lost.deletion.has_successor:
        # `--allow-data-loss` with the instance's name would delete the retained data.
        return "--accept-rebuilt"
    if lost.object.is_backup and not lost.holder and lost.container:
        name = _own_names(facts, lost.container)[0]
    elif lost.object.is_kept or lost.object.is_backup:
        name = _own_names(facts, lost)[0]
    else:
        name = facts.name(lost.instance)
    return f"--allow-data-loss {shlex.quote(name)}"


def _move_flag(facts: PolicyInput, lost: LostObject) -> str:
    is_offered = lost.deletion.is_movable and not lost.deletion.is_moved
    return f"--move-data {shlex.quote(facts.name(lost.instance))}" if is_offered else ""


def _rename_hint(facts: PolicyInput, lost: LostObject) -> str:
    if facts.is_destroy or lost.container or lost.instance not in facts.to_destroy:
        return ""
    name = lost.object.label.partition(" ")[2].rpartition("/")[2]
    return (
        f"If '{facts.name(lost.instance)}' was renamed, or moved into a composite or a loop, you "
        f"can keep its data: give the new instance `name: {name}` in its args, or "
        f"`id: {lost.instance}`."
    )


def _describe_loss(lost: LostObject) -> str:
    if lost.container:
        return f"{lost.object.label} would be deleted with {lost.container.object.label}"
    verb = "leave behind" if lost.action == "missing" else lost.action
    return f"this would {verb} {lost.object.label}"


def _graph_of(owner: str) -> str:
    graph, _, environment = deployment_of(owner).partition("/")
    return f"the graph '{graph}' ({environment})"


def _blocked_instances(facts: PolicyInput, deletions: Deletions) -> dict[str, Refusal]:
    """Return the instances that are blocked, because the graph needs what they would delete."""
    blocks = {}
    for instance_id, own in deletions.items():
        needs = (*_blockers(facts, instance_id, own), *_content_blockers(facts, instance_id, own))
        for cause, remedy in needs[:1]:
            blocks[instance_id] = Refusal(instance_id, cause, remedy, stops_command=False)

    while still_read := {
        instance_id: reader
        for instance_id in deletions
        if instance_id in facts.to_destroy and instance_id not in blocks
        for reader in facts.readers.get(instance_id, ())
        if reader in blocks or reader not in facts.to_destroy
    }:
        for instance_id, reader in still_read.items():
            cause = f"{facts.name(reader)} still depends on {facts.name(instance_id)}"
            is_left_out = facts.is_destroy and reader not in facts.to_destroy
            remedy = "Add --dependents to destroy the dependent instances too." * is_left_out
            blocks[instance_id] = Refusal(instance_id, cause, remedy, stops_command=is_left_out)
    return blocks


def _blockers(
    facts: PolicyInput, instance_id: str, own: Sequence[Deletion]
) -> Iterator[tuple[str, str]]:
    for deletion in own:
        label = deletion.object.label
        future_holder = facts.future_holders.get(deletion.key)
        if future_holder and future_holder != instance_id and future_holder in facts.idle:
            yield (
                f"{facts.name(future_holder)} takes over {label}, but has not run yet",
                f"Run {facts.name(future_holder)} and {facts.name(instance_id)} in the same "
                "command.",
            )
        if (
            future_holder
            or deletion.action != "delete"
            or disposition_of(facts, instance_id, deletion) != "lost"
        ):
            continue
        if user := facts.users.get(deletion.key):
            remedy = (
                f"To keep the object, first run `stackwire forget GRAPH {facts.name(instance_id)}`."
            )
            yield f"this would delete {label}, which {facts.name(user)} looks up", remedy
        for other in (
            facts.name(other_id) for other_id in facts.unplanned if other_id != instance_id
        ):
            cause = f"this would delete {label}, but {other} could not be planned and might need it"
            yield cause, f"Fix {other} first."


def _content_blockers(
    facts: PolicyInput, instance_id: str, own: Sequence[Deletion]
) -> Iterator[tuple[str, str]]:
    damaged = [
        facts.name(other_id) for other_id in facts.damaged if other_id not in facts.to_destroy
    ]
    for lost in lost_objects(facts, {instance_id: own}):
        content = lost.object
        if not lost.container:
            continue
        is_made_again = lost.holder and lost.holder not in facts.to_destroy
        if (user := facts.users.get(content.key)) and not is_made_again:
            yield (
                f"{_describe_loss(lost)}, and {facts.name(user)} looks it up",
                "Keep the object and its container, or remove that lookup.",
            )
        if damaged and lost.holder is None and content.owner == facts.owner:
            cause = (
                f"{_describe_loss(lost)}, and may belong to {damaged[0]}, whose state is damaged"
            )
            yield cause, f"Restore the state of {damaged[0]} first."
        # A namespace stays if it holds one of the environment's retained volumes. The other
        # instances are still destroyed.
        is_own = deployment_of(content.owner) == deployment_of(facts.owner)
        is_in_the_way = content.is_kept and is_own and not _is_named(facts, lost)
        if (
            is_in_the_way
            and instance_id in facts.to_destroy
            and not lost.container.object.holds_data
        ):
            yield (
                f"{_describe_loss(lost)}, and is kept",
                f"To delete both, add `{_flag(facts, lost)}`.",
            )

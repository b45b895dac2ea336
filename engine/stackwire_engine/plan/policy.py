"""The rule for data, and what else stops a deletion: a pure function of a plan's facts.

The planner calls `review` on the whole plan. The applier calls it again before each deletion, with
the objects as they are by then. docs/concepts/safety.md states the rule.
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
"""By instance, the objects that it would delete or replace, and its data that is missing."""


@dataclass(frozen=True)
class Consent:
    """What the user has allowed."""

    names: Collection[str] = ()
    """The values of `--allow-data-loss`."""
    accept_rebuilt: bool = False
    is_disposable: bool = False
    approved: Collection[str] = ()
    """The keys of the objects whose loss the approved plan has listed."""


@dataclass(frozen=True, kw_only=True)
class PolicyInput:
    """What the graph, the state and the command say. Instances go by id, and objects by key."""

    owner: str
    """The mark on this environment's objects."""
    names: Mapping[str, Sequence[str]]
    """Each instance's name, and then the name that it was deployed under."""
    consent: Consent = Consent()
    is_destroy: bool = False
    going: Collection[str] = ()
    """The instances that the command destroys."""
    recreated: Collection[str] = ()
    protected: Collection[str] = ()
    holders: Mapping[str, str] = field(default_factory=dict)
    """The instance that has each object in the state."""
    parts: Collection[str] = ()
    """The objects that a whole, such as a Helm release, makes for their instance."""
    makers: Mapping[str, str] = field(default_factory=dict)
    """The instance that makes each object after the command."""
    users: Mapping[str, str] = field(default_factory=dict)
    """An instance that looks each object up."""
    readers: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The deployed instances that read each instance, and that the command does not rewire."""
    idle: Collection[str] = ()
    """The instances that stay and do not run, or have failed, and so take nothing over."""
    unplanned: Collection[str] = ()
    """The instances whose objects are not known, because they could not be planned."""
    damaged: Collection[str] = ()
    """The instances whose state cannot be read."""

    def name(self, instance_id: str) -> str:
        return self.names[instance_id][0]

    @cached_property
    def deployed_names(self) -> set[str]:
        """The names of the instances that have objects, and of their loops and composites."""
        names = (name for each in set(self.holders.values()) for name in self.names[each])
        return {whole for name in names for whole in with_parent_names(name)}


@dataclass(frozen=True)
class Refusal:
    """A reason why an instance must not delete."""

    instance: str
    cause: str
    remedy: str = ""
    stops_command: bool = True
    """If False, the command goes on without the instance."""
    flag: str = ""
    """The flag that overrides the refusal, if there is one."""
    is_confirmable: bool = False
    """A person who confirms the plan overrides the refusal too."""


@dataclass(frozen=True)
class LostObject:
    """An object that one instance's step deletes or replaces, or finds missing."""

    instance: str
    deletion: Deletion
    object: Content
    """The deletion's object, or one of its contents."""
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
    """Return the data that is lost, allowed or not, and the other objects that need consent."""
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
    """Return what becomes of an object that the instance lets go of."""
    if facts.makers.get(deletion.key, instance_id) != instance_id:
        return "handed over"
    content = deletion.object
    is_named = _is_named(facts, LostObject(instance_id, deletion, content, instance_id))
    is_retained = content.is_backup or (content.is_kept and not is_named)
    if deletion.action == "delete" and is_retained:
        return "retained"
    return "moved" if deletion.is_moved else "lost"


def lost_objects(facts: PolicyInput, deletions: Deletions) -> Iterator[LostObject]:
    """Yield each object that is really lost, followed by all that the object contains."""
    moved = moved_keys(deletions)

    def with_contents(lost: LostObject) -> Iterator[LostObject]:
        if lost.object.key in moved and not lost.object.is_kept:
            return
        yield lost
        for content in lost.object.contents.objects:
            holder = facts.makers.get(content.key) or facts.holders.get(content.key)
            holder = holder if content.owner in ("", facts.owner) else None
            yield from with_contents(replace(lost, object=content, holder=holder, container=lost))

    for instance_id, own in deletions.items():
        for each in own:
            fate = disposition_of(facts, instance_id, each)
            content = each.object
            if fate == "lost":
                yield from with_contents(LostObject(instance_id, each, content, instance_id))
            elif (
                fate == "retained"
                and each.has_successor
                and not each.is_moved
                and content.holds_data
                and not content.is_backup
            ):
                # The kept data stays behind, and the instance would go on without it.
                yield LostObject(instance_id, replace(each, action="missing"), content, instance_id)


def moved_keys(deletions: Deletions) -> set[str]:
    """Return the keys of the objects whose data is copied to the objects that replace them."""
    return {each.key for own in deletions.values() for each in own if each.is_moved}


def object_names(facts: PolicyInput, content: Content) -> list[str]:
    """Return what `--allow-data-loss` calls an object that has no instance to itself."""
    qualified = re.sub(r"[^\w./-]", "_", content.label.replace(" ", "/", 1))
    bare = qualified.rpartition("/")[2]
    is_ambiguous = bare in facts.deployed_names
    return [qualified] if is_ambiguous else [qualified, bare]


def _by_object(
    facts: PolicyInput, deletions: Deletions, blocked: Collection[str]
) -> list[list[LostObject]]:
    """Return the ways in which each object is lost, with a direct deletion first.

    A kept object that is left behind comes last, because its container may still delete it.
    """
    unblocked = {each: own for each, own in deletions.items() if each not in blocked}
    found = defaultdict(list)
    for lost in lost_objects(facts, unblocked):
        found[lost.object.key].append(lost)
    return [
        sorted(each, key=lambda lost: (lost.action == "missing", _depth(lost)))
        for each in found.values()
    ]


def _depth(lost: LostObject) -> int:
    return 1 + _depth(lost.container) if lost.container else 0


def _review_object(facts: PolicyInput, occurrences: list[LostObject]) -> Refusal | None:
    """Apply the rule for data to one object."""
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
        remedy = "Keep its container too, or name the kept object itself." * bool(lost.container)
        return Refusal(
            lost.instance, f"{_describe_loss(lost)}, and is kept", remedy, flag=_flag(facts, lost)
        )
    if content.key in facts.consent.approved or _is_disposable(facts, lost):
        return None
    if content.is_backup:
        is_allowed = _is_named(facts, lost) or (lost.container and _is_named(facts, lost.container))
        why = "backups go only when they are named"
    else:
        is_allowed = any(_is_matched(facts, each) for each in occurrences)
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
        f"{lost.object.label} of '{facts.name(lost.instance)}' is not where the graph points, "
        "and would be made anew"
    )
    remedy = "If the data is still somewhere else, point the graph back to it."
    return Refusal(lost.instance, cause, remedy, flag=_flag(facts, lost))


def _protection_refusal(facts: PolicyInput, lost: LostObject) -> Refusal | None:
    if lost.holder and lost.holder in facts.protected:
        cause = f"'{facts.name(lost.holder)}' is protected, and {_describe_loss(lost)}"
        return Refusal(lost.instance, cause, "Undo the change, or remove its `protect: true`.")
    if lost.holder is None and lost.object.is_protected:
        graph = _graph_of(lost.object.owner)
        remedy = f"Deploy {graph} with that object and without its `protect: true` first."
        return Refusal(lost.instance, f"{_describe_loss(lost)}, and {graph} protects it", remedy)
    return None


def _protected_instances(facts: PolicyInput, deletions: Deletions) -> Iterator[Refusal]:
    for instance_id in deletions:
        is_emptied = instance_id in facts.going or instance_id in facts.recreated
        if is_emptied and instance_id in facts.protected:
            remedy = (
                "Remove its `protect: true` first. If it has left the file, put it back without "
                "that and run once, or drop it with `stackwire forget`."
            )
            yield Refusal(instance_id, f"'{facts.name(instance_id)}' is protected", remedy)


def _why_consent_is_needed(facts: PolicyInput, lost: LostObject) -> str:
    content = lost.object
    if lost.holder is None and content.owner not in ("", facts.owner):
        return f"it belongs to {_graph_of(content.owner)}"
    if content.holds_data:
        return "it holds data" if lost.holder else "it holds data, and no instance manages it"
    if lost.holder is None:
        return "no instance manages it any more" if content.owner else ""
    is_made_again = lost.instance not in facts.going and lost.holder not in facts.idle
    stays = lost.holder != lost.instance and lost.holder not in facts.going
    return f"'{facts.name(lost.holder)}' stays" if stays and not is_made_again else ""


def _own_names(facts: PolicyInput, lost: LostObject) -> Sequence[str]:
    if lost.holder and lost.object.key not in facts.parts:
        return facts.names[lost.holder]
    return object_names(facts, lost.object)


def _is_named(facts: PolicyInput, lost: LostObject) -> bool:
    """Whether the consent names the object itself, and not by a pattern or by its container."""
    return any(name in facts.consent.names for name in _own_names(facts, lost))


def _is_matched(facts: PolicyInput, lost: LostObject) -> bool:
    """Whether a name or a pattern in the consent means the object or one of its containers."""
    names = facts.names[lost.holder] if lost.holder else ()
    return (
        _is_named(facts, lost)
        or any(
            matches_instance_pattern(name, given) for name in names for given in facts.consent.names
        )
        or bool(lost.container and _is_matched(facts, lost.container))
    )


def _is_disposable(facts: PolicyInput, lost: LostObject) -> bool:
    """Whether the object is a disposable environment's own, and a destroy or a prune deletes it."""
    if not (facts.consent.is_disposable and lost.instance in facts.going):
        return False
    if lost.holder:
        return lost.holder in facts.going
    if lost.object.owner:
        return lost.object.owner == facts.owner
    # What an application has put into the environment's own data, such as a database on its server.
    container = lost.container
    is_inside_data = container and container.object.holds_data and _is_disposable(facts, container)
    return bool(is_inside_data) and not lost.object.is_backup


def _flag(facts: PolicyInput, lost: LostObject) -> str:
    if lost.action == "missing" and lost.deletion.has_successor:
        return "--accept-rebuilt"  # Naming the instance would delete the kept data.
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
    if facts.is_destroy or lost.container or lost.instance not in facts.going:
        return ""
    name = lost.object.label.partition(" ")[2].rpartition("/")[2]
    return (
        f"If '{facts.name(lost.instance)}' was renamed, or moved into a composite or a loop, keep "
        f"its data: give the new instance `name: {name}` in its args, or `id: {lost.instance}`."
    )


def _describe_loss(lost: LostObject) -> str:
    if lost.container:
        return f"{lost.object.label} would go with {lost.container.object.label}"
    verb = "leave behind" if lost.action == "missing" else lost.action
    return f"this would {verb} {lost.object.label}"


def _graph_of(owner: str) -> str:
    graph, _, environment = deployment_of(owner).partition("/")
    return f"the graph '{graph}' ({environment})"


def _blocked_instances(facts: PolicyInput, deletions: Deletions) -> dict[str, Refusal]:
    """Return the instances that must wait, because the graph still needs what they would delete."""
    blocks = {}
    for instance_id, own in deletions.items():
        needs = (*_blockers(facts, instance_id, own), *_content_blockers(facts, instance_id, own))
        for cause, remedy in needs[:1]:
            blocks[instance_id] = Refusal(instance_id, cause, remedy, stops_command=False)

    while still_read := {
        instance_id: reader
        for instance_id in deletions
        if instance_id in facts.going and instance_id not in blocks
        for reader in facts.readers.get(instance_id, ())
        if reader in blocks or reader not in facts.going
    }:
        for instance_id, reader in still_read.items():
            cause = f"{facts.name(reader)} still depends on {facts.name(instance_id)}"
            is_left_out = facts.is_destroy and reader not in facts.going
            remedy = "Add --dependents to destroy what depends on it too." * is_left_out
            blocks[instance_id] = Refusal(instance_id, cause, remedy, stops_command=is_left_out)
    return blocks


def _blockers(
    facts: PolicyInput, instance_id: str, own: Sequence[Deletion]
) -> Iterator[tuple[str, str]]:
    for deletion in own:
        label = deletion.object.label
        maker = facts.makers.get(deletion.key)
        if maker and maker != instance_id and maker in facts.idle:
            yield f"{facts.name(maker)} takes over {label}, and has not run", "Run both together."
        if (
            maker
            or deletion.action != "delete"
            or disposition_of(facts, instance_id, deletion) != "lost"
        ):
            continue
        if user := facts.users.get(deletion.key):
            remedy = f"To keep it, first run `stackwire forget GRAPH {facts.name(instance_id)}`."
            yield f"this would delete {label}, which {facts.name(user)} looks up", remedy
        for other in (facts.name(each) for each in facts.unplanned if each != instance_id):
            cause = (
                f"this would delete {label}, and {other}, which could not be planned, might want it"
            )
            yield cause, f"Fix {other} first."


def _content_blockers(
    facts: PolicyInput, instance_id: str, own: Sequence[Deletion]
) -> Iterator[tuple[str, str]]:
    damaged = [facts.name(each) for each in facts.damaged if each not in facts.going]
    for lost in lost_objects(facts, {instance_id: own}):
        content = lost.object
        if not lost.container:
            continue
        is_made_again = lost.holder and lost.holder not in facts.going
        if (user := facts.users.get(content.key)) and not is_made_again:
            yield (
                f"{_describe_loss(lost)}, and {facts.name(user)} looks it up",
                "Keep both, or remove that lookup.",
            )
        if damaged and lost.holder is None and content.owner == facts.owner:
            cause = (
                f"{_describe_loss(lost)}, and may belong to {damaged[0]}, whose state is damaged"
            )
            yield cause, f"Restore the state of {damaged[0]} first."
        # A namespace stays for the environment's kept volume, and all else is destroyed.
        is_own = deployment_of(content.owner) == deployment_of(facts.owner)
        is_in_the_way = content.is_kept and is_own and not _is_named(facts, lost)
        if is_in_the_way and instance_id in facts.going and not lost.container.object.holds_data:
            yield (
                f"{_describe_loss(lost)}, and is kept",
                f"To delete both, add `{_flag(facts, lost)}`.",
            )

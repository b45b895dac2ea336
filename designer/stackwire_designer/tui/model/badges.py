"""Computes the status badge on each card from validation, the state and live health."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from stackwire import Args, Graph, Health, Problem
from stackwire.contract.health import NOT_YET_REPORTED, combined_health
from stackwire_designer.formatting import format_status_value
from stackwire_engine import InstanceStatus, Step

State = Literal[
    "invalid",
    "failed",
    "running",
    "gone",
    "unwell",
    "drifted",
    "changed",
    "new",
    "left",
    "unknown",
    "deployed",
    "disabled",
    "imported",
]
"""The states that a card can show, from the most to the least urgent."""

GLYPHS: dict[State, str] = {
    "invalid": "!",
    "failed": "✗",
    "running": "▶",
    "gone": "∅",
    "unwell": "▲",
    "drifted": "≠",
    "changed": "~",
    "new": "+",
    "left": "-",
    "unknown": "?",
    "deployed": "✓",
    "disabled": "○",
    "imported": "↳",
}
SOURCE_DOWN = "↯"
_SUBJECT = re.compile(
    r"^(?:the pod \S+ |[A-Z]\w+ \S+(?: is not ready)?: |[^:]*?[;:] a (?:new )?pod )+"
)
_RANKS = {state: rank for rank, state in enumerate(GLYPHS)}


@dataclass(frozen=True)
class Badge:
    """The status shown on an instance's card, such as "changed" or "failed", and its reason."""

    state: State
    reason: str = ""
    fields: tuple[str, ...] = ()
    health: Health | None = None
    source_down: str = ""
    """The name of a direct or indirect dependency that is down, or empty if there is none."""

    @property
    def label(self) -> str:
        return "left the file" if self.state == "left" else self.state

    @property
    def cause(self) -> str:
        """The reason without the name of the pod or object, so that the reason fits on a card."""
        return _SUBJECT.sub("", self.reason.partition("\n")[0]) or self.reason

    @property
    def summary_text(self) -> str:
        """The badge's short text: the state's symbol and name, ready pods and restart count."""
        health = self.health
        summary = health.summary if health else ""
        label = "" if summary and self.state == "deployed" else self.label
        restarts = f"↻{health.restarts}" if health and health.restarts else ""
        return " ".join(filter(None, [GLYPHS[self.state], label, summary, restarts]))


def _merge_badges(badges: Mapping[str, Badge]) -> Badge:
    """Combine the badges of several instances, keyed by label. The most urgent state wins."""
    part, worst = min(badges.items(), key=lambda item: _RANKS[item[1].state])
    fields = (text for badge in badges.values() for text in badge.fields)
    healths = [badge.health for badge in badges.values() if badge.health]
    sources = (badge.source_down for badge in badges.values())
    return Badge(
        worst.state,
        f"{worst.reason} ({part})" if part and worst.reason else worst.reason,
        tuple(sorted(fields, key=lambda text: not text.startswith("url"))),
        combined_health(healths),
        next(filter(None, sources), ""),
    )


def folded_badge(card: str, folded: list[str], badges: Mapping[str, Badge]) -> Badge:
    """Return the combined badge of a card and the instances folded into it."""
    own = {"": badges[card]} if card in badges else {}
    merged = _merge_badges(own | {part: badges[part] for part in folded})
    return replace(merged, source_down="") if merged.source_down in (card, *folded) else merged


@dataclass
class InstanceFacts:
    """What the designer knows about each instance: errors, deploy status, drift and health."""

    problems: dict[str, list[Problem]] = field(default_factory=dict)
    statuses: Mapping[str, InstanceStatus] = field(default_factory=dict)
    running: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    drift: dict[str, str] = field(default_factory=dict)
    planned: dict[str, str] = field(default_factory=dict)
    healths: Mapping[str, Health] | None = None
    """The live health of each instance. None until the health watch has started."""
    sources_down: Mapping[str, str] = field(default_factory=dict)
    disabled: Collection[str] = ()
    """The instances in the graph file that the current environment disables."""
    args_of: Callable[[Graph, str], Args | None] = lambda _graph, _name: None
    """Returns an instance's args with unknown values filled in from the state, or None."""

    @property
    def has_deployed(self) -> bool:
        return any(status.state != "not deployed" for status in self.statuses.values())

    def record_step(self, step: Step) -> None:
        """Update an instance's status after its step finishes, without re-reading the state."""
        self.planned.pop(step.instance, None)
        if (status := self.statuses.get(step.instance)) and step.action != "none":
            self.drift.pop(step.instance, None)
            done = replace(
                status,
                state="not deployed" if step.action == "delete" else "deployed",
                status=step.status,
                edits="",
            )
            self.statuses = {**self.statuses, step.instance: done}

    def set_health(
        self, healths: Mapping[str, Health], sources_down: Mapping[str, str]
    ) -> set[str]:
        """Store new health data. Return the affected instances and their parent composites."""
        changed = [
            name
            for name in self.statuses
            if self.healths is None
            or self.healths.get(name) is not healths.get(name)
            or self.sources_down.get(name) != sources_down.get(name)
        ]
        self.healths = healths
        self.sources_down = sources_down
        return {*changed, *(name.partition("/")[0] for name in changed)}

    def badges(self, names: Iterable[str]) -> dict[str, Badge]:
        """Return the status badge of each named instance.

        A composite gets the most urgent state among its children.
        """
        children: dict[str, list[str]] = {}
        for name in self.statuses:
            children.setdefault(name.partition("/")[0], []).append(name)
        return {name: self._badge_with_children(name, children.get(name, [])) for name in names}

    def _badge_with_children(self, name: str, parts: list[str]) -> Badge:
        if name in self.problems or parts in ([], [name]):
            return self._own_badge(name)
        merged = _merge_badges({part.partition("/")[2]: self._own_badge(part) for part in parts})
        return replace(merged, source_down="") if merged.source_down in parts else merged

    def _own_badge(self, name: str) -> Badge:
        badge = self._badge_without_health(name)
        if badge.state == "new" or name not in self.statuses:
            return badge
        health = NOT_YET_REPORTED if self.healths is None else self.healths.get(name)
        badge = replace(badge, health=health, source_down=self.sources_down.get(name, ""))
        is_unexplained = name not in self.failures and health and health.cause
        if health and badge.state == "failed" and (health.is_serving or is_unexplained):
            return replace(badge, reason=health.cause)
        if health and health.condition != "well" and _RANKS[health.condition] < _RANKS[badge.state]:
            return replace(badge, state=health.condition, reason=health.cause)
        return badge

    def _badge_without_health(self, name: str) -> Badge:
        status = self.statuses.get(name)
        fields = (
            tuple(
                f"{key}: {format_status_value(value)}"
                for key, value in status.status.items()
                if value != []
            )
            if status
            else ()
        )
        if name in self.problems:
            return Badge("invalid", _problem_summary(self.problems[name][0]), fields)
        live: dict[State, dict[str, str]] = {
            "running": self.running,
            "failed": self.failures,
            "drifted": self.drift,
        }
        for state, reasons in live.items():
            if name in reasons:
                return Badge(state, reasons[name], fields)
        if status is None and name in self.disabled:
            return Badge("disabled")
        if status is None or status.state == "not deployed":
            return Badge("new")
        if status.left_the_file:
            return Badge("left", "prune to destroy it", fields)
        if status.state == "unfinished":
            return Badge("failed", "last run did not finish", fields)
        reason = status.edits or self.planned.get(name, "")
        return Badge("changed" if reason else "deployed", reason, fields)


def _problem_summary(problem: Problem) -> str:
    """Return a problem's short text, prefixed with its field unless the text names the field."""
    field = next((step for step in reversed(problem.path) if isinstance(step, str)), None)
    is_named = field is None or f"'{field}'" in problem.detail
    return problem.detail if is_named else f"{field}: {problem.detail}"

"""A card: an instance with what is folded into it, its ports, and its lines of text."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stackwire import Unit
from stackwire.document.writing import flow_text
from stackwire_designer.tui.model.links import Link
from stackwire_designer.tui.model.outline import OutlinedInstance
from stackwire_designer.tui.model.roles import WireKind

_MOST_DETAILS = 2


@dataclass(frozen=True)
class PortAt:
    """A port of an instance."""

    name: str
    port: str | None
    """None where the zoom, or the place, does not tell which."""
    is_output: bool


class Outlet(NamedTuple):
    """An output on a card: its own, or that of an instance which is folded into it."""

    instance: str
    output: str


class Line(NamedTuple):
    """A wire as it is drawn, between two cards."""

    source: str
    target: str
    link: Link
    kind: WireKind

    @property
    def outlet(self) -> Outlet:
        """Lines from one outlet run together. No others do."""
        return Outlet(self.link.source, self.link.output)


class Inlet(NamedTuple):
    """A row on a card's left edge, where one line ends or is missing."""

    instance: str
    port: str
    label: str
    line: Line | None = None


@dataclass
class Card:
    node: OutlinedInstance
    is_frame: bool = False
    frame: str | None = None
    folded: list[str] = field(default_factory=list)
    inlets: list[Inlet] = field(default_factory=list)
    outlets: list[Outlet] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def kind(self) -> str:
        return self.node.unit_type + " ▣" * self.node.opens

    @property
    def short_kind(self) -> str:
        return self.kind.removeprefix("k8s.")

    @property
    def details(self) -> list[str]:
        return details_of(self.node.unit, self.node.body.get("args"))

    @property
    def fold_summary(self) -> str:
        return "▸ " + ", ".join(map(self._within, self.folded)) if self.folded else ""

    def label_of(self, outlet: Outlet) -> str:
        return outlet.output if outlet.instance == self.name else self._within(outlet.instance)

    def _within(self, part: str) -> str:
        return part.removeprefix(f"{self.name}-")


def details_of(unit: type[Unit] | None, args: Any) -> list[str]:
    """Return the args that the unit declares to matter, or else the first that are written."""
    if not isinstance(args, dict):
        return []
    if not (unit and unit.unit_shows):
        return [f"{key}: {_brief(value)}" for key, value in args.items()][:_MOST_DETAILS]

    texts = []
    for path in unit.unit_shows:
        value: Any = args
        for step in path.split("."):
            value = value.get(step) if isinstance(value, dict) else None
        if value not in (None, [], {}, False, "false"):
            texts.append(_shown(path.rpartition(".")[2], value))
    return texts[:_MOST_DETAILS]


def _shown(name: str, value: Any) -> str:
    if value in (True, "true"):
        return name
    if isinstance(value, dict):
        return ", ".join(map(str, value))
    # An image's registry is the same for most, and the longest part.
    return _brief(value).rpartition("/")[2] if name == "image" else _brief(value)


def _brief(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_brief, value))
    return value if isinstance(value, str) else flow_text(value).strip("{}") or "yes"

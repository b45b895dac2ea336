"""All that is known of the selected card, as a text."""

from collections.abc import Iterable

from rich.text import Text

from stackwire import Member, Problem
from stackwire.document.writing import block_lines
from stackwire.graph.model import review_of
from stackwire_designer.tui.canvas.palette import Palette
from stackwire_designer.tui.dialogs import plain
from stackwire_designer.tui.model.states import GLYPHS, SOURCE_DOWN
from stackwire_designer.tui.model.workspace import Workspace

_MOST_IN_A_SECTION = 40


def details(workspace: Workspace, palette: Palette) -> Text:
    name = workspace.selection.cursor
    if name is None:
        return plain("Select a card: press an arrow, or click one.", "dim")

    card = workspace.cards[name]
    badge = workspace.badges[name]
    parts = {name, *card.folded}
    lines = [
        Text.assemble(plain(name, "bold"), "  ", plain(card.node.unit_type, "dim")),
        Text(plain(badge.verdict).plain, palette.state(badge.state)),
    ]
    problems = workspace.knowledge.problems.get(name, [])
    remarks = [f"{each.cause}\n{each.remedy}" for each in problems] or [badge.reason]
    remarks += (f"warning: {each.cause}\n{each.remedy}" for each in _warnings(workspace, parts))
    if badge.source_down:
        remarks.append(f"{SOURCE_DOWN} It reads {badge.source_down}, which is down.")
    lines += map(plain, filter(None, remarks))

    def state_of(instance: str) -> str:
        return GLYPHS[workspace.badges[instance].state]

    links = [
        link for link in workspace.shown.links() if (link.source in parts) != (link.target in parts)
    ]
    status = workspace.knowledge.statuses.get(name)
    args = card.node.body.get("args")
    sections: dict[str, Iterable[str]] = {
        "Pods": map(_in_words, badge.health.members if badge.health else ()),
        "Events": badge.health.events if badge.health else (),
        "Forwarded": workspace.forwards.get(name, ()),
        "Status": [
            *badge.fields,
            *(f"warning: {each}" for each in (status.warnings if status else ())),
        ],
        "Folded in": (f"{state_of(each)} {each}" for each in card.folded),
        "Inputs": (f"{each.port} ← {each.source}" for each in links if each.target in parts),
        "Read by": (
            f"{state_of(each.target)} {each.target} ({each.port})"
            for each in links
            if each.source in parts
        ),
        "Args": block_lines(args, 0) if isinstance(args, dict) else (),
    }
    for title, found in sections.items():
        texts = list(found)
        if len(texts) > _MOST_IN_A_SECTION and title != "Args":
            texts[_MOST_IN_A_SECTION:] = [f"and {len(texts) - _MOST_IN_A_SECTION} more"]
        lines += [Text(f"\n{title}", palette.accent), *map(plain, texts)] if texts else []
    return Text("\n").join(lines)


def _warnings(workspace: Workspace, names: set[str]) -> list[Problem]:
    """Return what `check` warns of in these instances."""
    if workspace.problems or not workspace.graph:
        return []
    found = review_of(workspace.graph).warnings
    return [each for each in found if workspace.outline.owner_of(each) in names]


def _in_words(member: Member) -> str:
    restarts = f" ↻{member.restarts}" if member.restarts else ""
    return f"{'✓' if member.is_ready else '·'} {member.name} {member.state}{restarts}"

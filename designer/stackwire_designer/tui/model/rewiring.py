"""Edits that move wires: to another source, or a card into another frame."""

from stackwire import Invalid
from stackwire.document.editing import with_value
from stackwire.graph.expressions.syntax import OPENING, with_source_renamed
from stackwire.values.tree import leaves_by_path
from stackwire_designer.tui.model import edits
from stackwire_designer.tui.model.links import FROM, Link, as_given, wires_of
from stackwire_designer.tui.model.outline import Outline
from stackwire_designer.tui.model.roles import PLACING_PORTS

ArgPath = tuple[str | int, ...]

_NAMING_KEYS = {
    "config": ("config", "env_from", "mounts", "source"),
    "volumes": ("mounts", "source"),
    "backends": ("to", "paths"),
}
"""By port, the args whose values are names of its wires. Others go by the port's singular."""
_MAPS_OF_NAMES = ("mounts", "paths")


def names_wires_of(port: str, path: ArgPath) -> bool:
    """Whether the arg at that path holds the name of one of the port's wires."""
    keys = _NAMING_KEYS.get(port, (port.removesuffix("s"),))
    names = ["", "", *(step for step in path if isinstance(step, str))]
    outer, last = names[-2:]
    return last in keys or (outer in keys and outer in _MAPS_OF_NAMES)


def mentions(outline: Outline, old: Link, source: str) -> dict[ArgPath, str]:
    """Return the args that name a wire's source, each with what it would say of another."""
    goes_by_source = old.label in (None, old.source)
    found = {}
    for path, text in leaves_by_path(outline.nodes[old.target].body.get("args"), ("args",)):
        if goes_by_source and text == old.source and names_wires_of(old.port, path):
            found[path] = source
        elif outline.has_expressions and isinstance(text, str) and OPENING in text:
            reworded = with_source_renamed(text, old.source, source)
            found |= {path: reworded} if reworded != text else {}
    return found


def with_new_source(
    text: str, outline: Outline, old: Link, new: Link, *, updates_args: bool
) -> str:
    """Return the text with one wire in the place of another.

    Unless it updates the args, the wire keeps the name that they know it by.
    """
    if old.is_default:
        return edits.wired(text, outline, new)
    body = outline.nodes[old.target].body
    if old.port != FROM:
        is_named = outline.unit_of(old.target).input_ports.get(old.port)
        label = old.label or (old.source if is_named and is_named.shape == "map" else None)
        if updates_args and label == old.source:
            label = None
        given = body["inputs"][old.port]
        pairs = [
            (label, edits.wire_text(outline, new)) if edits.is_written_as(old, *pair) else pair
            for pair in wires_of(given)
        ]
        body = with_value(body, ("inputs", old.port), as_given(pairs, given))
    for path, reworded in mentions(outline, old, new.source).items() if updates_args else ():
        body = with_value(body, path, reworded)
    return edits.with_body(text, old.target, body)


def placing_link(outline: Outline, name: str, frame: str) -> Link | None:
    """Return the wire that would put an instance into a frame, if it has a port for that."""
    if name not in outline.nodes or frame not in outline.nodes:
        return None
    pairs = edits.fitting_ports(outline.unit_of(frame), outline.unit_of(name))
    return next(
        (Link(frame, output, name, port) for output, port in pairs if port in PLACING_PORTS), None
    )


def moved_into(text: str, outline: Outline, names: list[str], frame: str) -> str:
    """Return the text with those of the instances in the frame that are placed by a wire."""
    links = list(filter(None, (placing_link(outline, name, frame) for name in names)))
    if not links:
        cause = f"{names[0]} has no wire that could put it into {frame}"
        raise Invalid(cause, "It goes where the thing that it stands on is.")
    for link in links:
        if link.source in outline.downstream(link.target):
            raise Invalid(f"{frame} itself depends on {link.target}")
        body = outline.nodes[link.target].body
        inputs = body.get("inputs", {})
        # A port that stays keeps its place among the others.
        kept = {
            port: each
            for port, each in inputs.items()
            if port == link.port or port not in PLACING_PORTS
        }
        body = body | {"inputs": kept | {link.port: edits.wire_text(outline, link)}}
        if "namespace" in body.get("args", ()):
            body = with_value(body, ("args", "namespace"), None)
        text = edits.with_body(text, link.target, body)
    return text

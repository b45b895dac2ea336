"""What can be done to a graph.

Each function takes a text, and returns the new one or raises `Invalid`.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from stackwire import Invalid, Unit
from stackwire.document.editing import updated, with_value, written
from stackwire.document.nodes import parse
from stackwire.graph.dag import shortest_path
from stackwire.graph.expressions.syntax import OPENING, with_source_renamed
from stackwire.graph.neighbours import resolve
from stackwire.graph.settings import check_name
from stackwire.graph.wiring import ports_of
from stackwire.values.tree import map_leaves
from stackwire_designer.tui.model.links import FROM, Link, as_given, source_of, wires_of
from stackwire_designer.tui.model.outline import Outline, body_of

Bodies = dict[str, dict[str, Any]]
_KEY_ORDER = ("unit", "id", "for_each", "enabled", "protect", "timeout", "inputs", "args")


def fresh_name(wanted: str, taken: Collection[str]) -> str:
    stem = wanted.rstrip("0123456789").rstrip("-")[:58] or "node"
    return (
        wanted
        if wanted not in taken
        else next(name for n in range(2, len(taken) + 3) if (name := f"{stem}-{n}") not in taken)
    )


def names_in_use(outline: Outline) -> set[str]:
    return {
        *outline.nodes,
        *outline.imports,
        *(str(node.body["id"]) for node in outline.nodes.values() if "id" in node.body),
    }


def with_body(text: str, name: str, body: dict[str, Any]) -> str:
    ordered = {key: body[key] for key in (*_KEY_ORDER, *body) if body.get(key) not in (None, {})}
    return updated(text, ("instances", name), ordered)


def added(text: str, outline: Outline, name: str, unit: type[Unit]) -> str:
    if check_name(name) in names_in_use(outline):
        raise Invalid(f"there already is an instance '{name}'", "Choose another name.")
    return with_body(text, name, {"unit": unit.unit_type})


def refusal(outline: Outline, link: Link, downstream: Collection[str] | None = None) -> str | None:
    """Return why that wire cannot be.

    `downstream` is what lies after its target, for callers that ask about many.
    """
    source = outline.nodes[link.source]
    target = outline.nodes[link.target]
    if not (source.unit and target.unit):
        return "its unit is not known"
    output = source.unit.output_ports[link.output]
    port = ports_of(target.unit).get(link.port)
    if port is None:
        return f"{link.target} has no input {link.port}"
    if not port.accepts(output):
        return (
            f"{link.target}.{link.port} takes {port}, but {link.source}.{link.output} is {output}"
        )
    if link.source in (outline.downstream(link.target) if downstream is None else downstream):
        cycle = [link.source, *shortest_path(outline.dag, link.target, link.source)]
        return f"that would make a cycle: {' → '.join(cycle)}"
    if any(
        not each.is_default
        and (each.source, each.output, each.port) == (link.source, link.output, link.port)
        for each in target.links
    ):
        return "these two are wired already"
    return None


def possible_links(outline: Outline, name: str, *, outgoing: bool) -> Iterator[Link]:
    """Yield every wire that could start, or else end, at that node."""
    barred = outline.upstream(name) if outgoing else outline.downstream(name)
    for other in outline.nodes.values():
        source, target = (outline.nodes[name], other) if outgoing else (other, outline.nodes[name])
        if other.name not in barred and source.unit and target.unit:
            for output, port in fitting_ports(source.unit, target.unit):
                if not refusal(outline, link := Link(source.name, output, target.name, port), ()):
                    yield link


def fitting_ports(source: type[Unit], target: type[Unit]) -> list[tuple[str, str]]:
    """Return the pairs of an output and an input that fit.

    Required ports are first, and those that only order are last.
    """
    pairs = [
        (output, port)
        for port in ports_of(target).values()
        for output in source.output_ports.values()
        if port.accepts(output)
    ]
    pairs.sort(
        key=lambda pair: (
            pair[1].entity.entity_type == "entity",
            not pair[1].required,
            pair[0].shape != "one",
        )
    )
    return [(output.name, port.name) for output, port in pairs]


def wired(text: str, outline: Outline, link: Link) -> str:
    if reason := refusal(outline, link):
        raise Invalid(reason)
    node = outline.nodes[link.target]
    assert node.unit
    port = ports_of(node.unit)[link.port]
    given = node.body.get("inputs", {}).get(link.port)
    others = wires_of(given) if port.shape in ("list", "map") else []
    labels = [label or source_of(wire) for label, wire in others]
    is_taken = port.shape == "map" and link.source in labels
    label = fresh_name(link.source, labels) if is_taken else None
    value = as_given([*others, (label, wire_text(outline, link))], given if others else None)
    return with_body(text, link.target, with_value(node.body, ("inputs", link.port), value))


def wire_text(outline: Outline, link: Link) -> str:
    """Return a wire as it is written, without its output where that is plain."""
    port = ports_of(outline.unit_of(link.target))[link.port]
    units = {name: each.unit for name, each in outline.nodes.items()}
    with suppress(Invalid):
        if (short := resolve(link.source, port, units)) and short.output == link.output:
            return link.source
    return f"{link.source}.{link.output}"


def is_written_as(link: Link, label: str | None, wire: str) -> bool:
    output = wire.partition(".")[2]
    is_its_output = not link.output or output in ("", link.output)
    return (label, source_of(wire)) == (link.label, link.source) and is_its_output


def unwired(text: str, outline: Outline, link: Link) -> str:
    if link.port == FROM:
        raise Invalid("An expression makes this wire.", f"Edit the args of {link.target}.")
    if link.is_default or link.target not in outline.nodes:
        raise Invalid("A default or an environment makes this wire.", "Edit it in the file.")
    body = outline.nodes[link.target].body
    return with_body(
        text,
        link.target,
        with_value(
            body,
            ("inputs", link.port),
            _without(body["inputs"][link.port], partial(is_written_as, link)),
        ),
    )


def deleted(text: str, outline: Outline, names: Collection[str]) -> str:
    """Return the text without these instances.

    Wires from them go too, and so do their overrides in environments. An expression, a default or
    an export that names one is left for the user to mend.
    """
    for node in outline.nodes.values():
        own = [link for link in node.links if link.port != FROM and not link.is_default]
        if node.name not in names and any(link.source in names for link in own):
            inputs = {
                port: _without(given, lambda _, wire: source_of(wire) in names)
                for port, given in node.body["inputs"].items()
            }
            text = with_body(
                text,
                node.name,
                node.body | {"inputs": {port: given for port, given in inputs.items() if given}},
            )
    for name in names:
        for environment in outline.environments:
            text = updated(text, ("environments", environment, "instances", name), None)
    for name in sorted(names, key=lambda name: -outline.nodes[name].line):
        text = updated(text, ("instances", name), None)
    return text


def pasted(text: str, outline: Outline, bodies: Bodies) -> tuple[str, dict[str, str]]:
    """Return the text with copies of these instances, and the names that they got.

    Wires among the copies lead to the copies.
    """
    taken = names_in_use(outline)
    names = {}
    for name in bodies:
        names[name] = fresh_name(name, taken)
        taken.add(names[name])

    def moved(wire: str) -> str:
        source = source_of(wire)
        return names.get(source, source) + wire.removeprefix(source)

    def reworded(leaf: Any) -> Any:
        for old, new in names.items() if outline.has_expressions else ():
            if isinstance(leaf, str) and OPENING in leaf:
                leaf = with_source_renamed(leaf, old, new)
        return leaf

    for name, body in bodies.items():
        ports = outline.catalogue.unit(str(body["unit"])).input_ports
        inputs: dict[str, Any] = {}
        for port, given in (body.get("inputs") or {}).items():
            pairs = [(label or source_of(wire), moved(wire)) for label, wire in wires_of(given)]
            if not pairs:
                inputs[port] = given
            elif port in ports and ports[port].shape == "map":
                inputs[port] = dict(pairs)
            else:
                wires = [wire for _, wire in pairs]
                inputs[port] = wires if isinstance(given, list) else wires[0]
        args = {key: value for key, value in (body.get("args") or {}).items() if key != "name"}
        copy = body | {"id": None, "inputs": inputs, "args": map_leaves(args, reworded)}
        text = with_body(text, names[name], copy)
    return text, names


def bodies_in(clipboard: str) -> Bodies:
    """Return instances in YAML, with or without the rest of a graph round them."""
    data = [written(node) for node in parse(clipboard, [])][:1]
    found = data[0].get("instances", data[0]) if data and isinstance(data[0], dict) else None
    if not (
        isinstance(found, dict)
        and found
        and all(isinstance(body, dict) and "unit" in body for body in found.values())
    ):
        raise Invalid("there are no instances to paste", "Copy some first.")
    bodies = {name: body_of(body) for name, body in found.items()}
    for name, body in bodies.items():
        for key in ("inputs", "args"):
            if not isinstance(body.get(key, {}), dict):
                raise Invalid(
                    f"{name}.{key} is not a map; nothing was pasted", f"Write `{key}: {{…}}`."
                )
    return bodies


def _without(given: Any, is_gone: Callable[[str | None, str], bool]) -> Any:
    kept = [(label, wire) for label, wire in wires_of(given) if not is_gone(label, wire)]
    return given if len(kept) == len(wires_of(given)) else as_given(kept, given)

"""Edits to a graph's YAML text: adding, deleting, pasting and rewiring instances.

Each edit takes the text and returns the new text, or raises `Invalid`.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from stackwire import Invalid, Unit
from stackwire.document.editing import node_data, set_in_text, with_value
from stackwire.document.nodes import parse
from stackwire.graph.dag import shortest_path
from stackwire.graph.expand.expressions import OPENING, with_source_renamed
from stackwire.graph.outline import (
    FROM,
    Link,
    Outline,
    body_of,
    outline_of,
    source_of,
    wires_of,
    wires_to_input,
)
from stackwire.graph.read.settings import check_name
from stackwire.graph.read.wiring import ports_of, resolve_wire
from stackwire.values.tree import leaves_by_path, map_leaves
from stackwire_designer.tui.model.folding import PLACEMENT_PORTS

Bodies = dict[str, dict[str, Any]]
_KEY_ORDER = ("unit", "id", "for_each", "enabled", "protect", "timeout", "inputs", "args")


ArgPath = tuple[str | int, ...]

_NAMING_KEYS = {
    "config": ("config", "env_from", "mounts", "source"),
    "volumes": ("mounts", "source"),
    "backends": ("to", "paths"),
}
"""For each input, the arg keys whose values name one of that input's wires.

For an input that is not listed, the arg key is the input's name in the singular.
"""
_MAPS_OF_NAMES = ("mounts", "paths")


def unique_name(wanted: str, taken: Collection[str]) -> str:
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
    return set_in_text(text, ("instances", name), ordered)


def add_instance(text: str, outline: Outline, name: str, unit: type[Unit]) -> str:
    if check_name(name) in names_in_use(outline):
        raise Invalid(f"an instance named '{name}' already exists", "Choose another name.")
    return with_body(text, name, {"unit": unit.unit_type})


def with_cluster(text: str, outline: Outline) -> str:
    """Return the graph's text with an existing cluster, if the graph has no instances yet."""
    return text if outline.nodes else with_body(text, "cluster", {"unit": "k8s.existing-cluster"})


def wire_error(
    outline: Outline, link: Link, downstream: Collection[str] | None = None
) -> str | None:
    """Return why the wire cannot be added, such as a type mismatch or a cycle, or else None.

    Callers that check many wires can pass the target's precomputed dependents as `downstream`.
    """
    source = outline.nodes[link.source]
    target = outline.nodes[link.target]
    if not (source.unit and target.unit):
        return f"the unit of {link.target if source.unit else link.source} is unknown"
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
        return f"the wire would create a cycle: {' → '.join(cycle)}"
    if any(
        not existing.is_default
        and (existing.source, existing.output, existing.port)
        == (link.source, link.output, link.port)
        for existing in target.links
    ):
        return f"{link.source} is already wired to {link.target}.{link.port}"
    return None


def possible_links(outline: Outline, name: str, *, outgoing: bool) -> Iterator[Link]:
    """Yield every valid new wire from (if `outgoing`) or to the named instance."""
    would_cycle = outline.upstream(name) if outgoing else outline.downstream(name)
    for other in outline.nodes.values():
        source, target = (outline.nodes[name], other) if outgoing else (other, outline.nodes[name])
        if other.name not in would_cycle and source.unit and target.unit:
            for output, port in compatible_ports(source.unit, target.unit):
                link = Link(source.name, output, target.name, port)
                if not wire_error(outline, link, ()):
                    yield link


def compatible_ports(source: type[Unit], target: type[Unit]) -> list[tuple[str, str]]:
    """Return the (source output, target input) name pairs whose types are compatible.

    Required inputs come first. Inputs that only order deployment, such as `after`, come last.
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


def add_wire(text: str, outline: Outline, link: Link) -> str:
    if reason := wire_error(outline, link):
        raise Invalid(reason)
    node = outline.nodes[link.target]
    assert node.unit
    port = ports_of(node.unit)[link.port]
    given = node.body.get("inputs", {}).get(link.port)
    others = wires_of(given) if port.shape in ("list", "map") else []
    labels = [label or source_of(wire) for label, wire in others]
    is_taken = port.shape == "map" and link.source in labels
    label = unique_name(link.source, labels) if is_taken else None
    value = wires_to_input([*others, (label, _wire_text(outline, link))], given if others else None)
    text = with_body(text, link.target, with_value(node.body, ("inputs", link.port), value))
    return _with_output_enabled(text, outline, link)


def with_wire_names_following(text: str, outline: Outline, source: str, old: str) -> str:
    """Rename each wire that still has the old name of `source`, and the args that use the wire."""
    for link in outline.links():
        if (link.source, link.label) == (source, old):
            body = outline_of(text).nodes[link.target].body
            given = body["inputs"][link.port]
            pairs = [(None if label == old else label, wire) for label, wire in wires_of(given)]
            body = with_value(body, ("inputs", link.port), wires_to_input(pairs, given))
            for path, leaf in leaves_by_path(body.get("args"), ("args",)):
                if leaf == old and is_wire_name_arg(link.port, path):
                    body = with_value(body, path, source)
            text = with_body(text, link.target, body)
    return text


def remove_wire(text: str, outline: Outline, link: Link) -> str:
    if link.port == FROM:
        raise Invalid(
            "cannot remove a wire that comes from a `from` expression",
            f"Edit the expression in the args of {link.target}.",
        )
    if link.is_default or link.target not in outline.nodes:
        raise Invalid(
            "cannot remove a wire that comes from `defaults` or an environment",
            "Edit that section of the graph file.",
        )
    body = outline.nodes[link.target].body
    return with_body(
        text,
        link.target,
        with_value(
            body,
            ("inputs", link.port),
            _without(body["inputs"][link.port], partial(_is_written_as, link)),
        ),
    )


def delete_instances(text: str, outline: Outline, names: Collection[str]) -> str:
    """Return the graph's text without these instances, their wires and environment overrides.

    Expressions, defaults and exports that refer to a deleted instance are left for the user to fix.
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
            text = set_in_text(text, ("environments", environment, "instances", name), None)
    for name in sorted(names, key=lambda name: -outline.nodes[name].line):
        text = set_in_text(text, ("instances", name), None)
    return text


def paste_instances(text: str, outline: Outline, bodies: Bodies) -> tuple[str, dict[str, str]]:
    """Return the graph's text with copies of these instances, and a map of old to new names.

    Wires between the copied instances are redirected to the copies.
    """
    taken = names_in_use(outline)
    names = {}
    for name in bodies:
        names[name] = unique_name(name, taken)
        taken.add(names[name])

    def moved(wire: str) -> str:
        source = source_of(wire)
        return names.get(source, source) + wire.removeprefix(source)

    def with_renamed_sources(leaf: Any) -> Any:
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
        copy = body | {"id": None, "inputs": inputs, "args": map_leaves(args, with_renamed_sources)}
        text = with_body(text, names[name], copy)
    return text, names


def parse_clipboard(clipboard: str) -> Bodies:
    """Parse pasted YAML, a whole graph or only its `instances` map, into bodies by name."""
    data = [node_data(node) for node in parse(clipboard, [])][:1]
    found = data[0].get("instances", data[0]) if data and isinstance(data[0], dict) else None
    if not (
        isinstance(found, dict)
        and found
        and all(isinstance(body, dict) and "unit" in body for body in found.values())
    ):
        raise Invalid(
            "the clipboard has no instances to paste", "Select a card and press c to copy it."
        )
    bodies = {name: body_of(body) for name, body in found.items()}
    for name, body in bodies.items():
        for key in ("inputs", "args"):
            if not isinstance(body.get(key, {}), dict):
                raise Invalid(
                    f"nothing was pasted, because {name}.{key} is not a YAML map",
                    f"Write `{key}: {{…}}`.",
                )
    return bodies


def is_wire_name_arg(port: str, path: ArgPath) -> bool:
    """Return True if the arg at `path` refers by name to a wire of the input `port`."""
    keys = _NAMING_KEYS.get(port, (port.removesuffix("s"),))
    names = ["", "", *(step for step in path if isinstance(step, str))]
    outer, last = names[-2:]
    return last in keys or (outer in keys and outer in _MAPS_OF_NAMES)


def arg_renames(outline: Outline, old: Link, source: str) -> dict[ArgPath, str]:
    """Return the new values, by path, of the args that refer to the source of wire `old`.

    Each new value refers to the instance `source` instead.
    """
    is_named_after_source = old.label in (None, old.source)
    found = {}
    for path, text in leaves_by_path(outline.nodes[old.target].body.get("args"), ("args",)):
        if is_named_after_source and text == old.source and is_wire_name_arg(old.port, path):
            found[path] = source
        elif outline.has_expressions and isinstance(text, str) and OPENING in text:
            new_text = with_source_renamed(text, old.source, source)
            found |= {path: new_text} if new_text != text else {}
    return found


def replace_wire_source(
    text: str, outline: Outline, old: Link, new: Link, *, updates_args: bool
) -> str:
    """Return the graph's text with the wire `old` replaced by the wire `new`.

    With `updates_args`, args that name the old source are rewritten. Otherwise the new wire keeps
    the old name as its label, so that those args stay valid.
    """
    if old.is_default:
        return add_wire(text, outline, new)
    body = outline.nodes[old.target].body
    if old.port != FROM:
        port = outline.unit_of(old.target).input_ports.get(old.port)
        label = old.label or (old.source if port and port.shape == "map" else None)
        if updates_args and label == old.source:
            label = None
        given = body["inputs"][old.port]
        pairs = [
            (label, _wire_text(outline, new)) if _is_written_as(old, *pair) else pair
            for pair in wires_of(given)
        ]
        body = with_value(body, ("inputs", old.port), wires_to_input(pairs, given))
    for path, new_text in arg_renames(outline, old, new.source).items() if updates_args else ():
        body = with_value(body, path, new_text)
    return with_body(text, old.target, body)


def placement_link(outline: Outline, name: str, frame: str) -> Link | None:
    """Return the wire that would place an instance in the cluster or namespace `frame`.

    Return None if the instance has no compatible input.
    """
    if name not in outline.nodes or frame not in outline.nodes:
        return None
    pairs = compatible_ports(outline.unit_of(frame), outline.unit_of(name))
    return next(
        (Link(frame, output, name, port) for output, port in pairs if port in PLACEMENT_PORTS), None
    )


def move_into_frame(text: str, outline: Outline, names: list[str], frame: str) -> str:
    """Return the graph's text with these instances wired to the cluster or namespace `frame`.

    Instances with no `cluster` or `namespace` input are left unchanged.
    """
    links = list(filter(None, (placement_link(outline, name, frame) for name in names)))
    if not links:
        cause = f"cannot move {names[0]} into {frame}: it has no input that accepts {frame}"
        raise Invalid(cause, "Move the instance that it depends on instead.")
    for link in links:
        if link.source in outline.downstream(link.target):
            raise Invalid(f"cannot move {link.target} into {frame}, which depends on {link.target}")
        body = outline.nodes[link.target].body
        inputs = body.get("inputs", {})
        # Keep the input that is being rewired, so that its position in the YAML stays.
        kept = {
            port: given
            for port, given in inputs.items()
            if port == link.port or port not in PLACEMENT_PORTS
        }
        body = body | {"inputs": kept | {link.port: _wire_text(outline, link)}}
        if "namespace" in body.get("args", ()):
            body = with_value(body, ("args", "namespace"), None)
        text = with_body(text, link.target, body)
    return text


def _with_output_enabled(text: str, outline: Outline, link: Link) -> str:
    """Add the arg that makes a source produce an output, like the `service` of a workload."""
    source = outline.nodes[link.source]
    args = source.body.get("args", {})
    is_optional = source.unit and link.output in source.unit.Args.model_fields
    is_implied = "route" in args or "existing" in source.body.get("inputs", ())
    if link.output != "service" or not is_optional or is_implied or link.output in args:
        return text
    return with_body(text, link.source, source.body | {"args": args | {link.output: {}}})


def _wire_text(outline: Outline, link: Link) -> str:
    """Return the wire's YAML value: `source`, or `source.output` if that would be ambiguous."""
    port = ports_of(outline.unit_of(link.target))[link.port]
    units = {name: node.unit for name, node in outline.nodes.items()}
    with suppress(Invalid):
        if (short := resolve_wire(link.source, port, units)) and short.output == link.output:
            return link.source
    return f"{link.source}.{link.output}"


def _is_written_as(link: Link, label: str | None, wire: str) -> bool:
    output = wire.partition(".")[2]
    has_same_output = not link.output or output in ("", link.output)
    return (label, source_of(wire)) == (link.label, link.source) and has_same_output


def _without(given: Any, should_remove: Callable[[str | None, str], bool]) -> Any:
    kept = [(label, wire) for label, wire in wires_of(given) if not should_remove(label, wire)]
    return given if len(kept) == len(wires_of(given)) else wires_to_input(kept, given)

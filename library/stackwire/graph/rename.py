"""Renames an instance in the graph's file, and touches nothing else in it."""

from collections.abc import Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from stackwire.catalogue.catalogue import Catalogue
from stackwire.contract.errors import GraphError, Invalid
from stackwire.document.editing import source_lines, updated, written
from stackwire.document.files import read_text, write_atomically
from stackwire.document.nodes import Position, Scalar, YamlMap, YamlNode, parse
from stackwire.graph.load import load, load_text
from stackwire.graph.model import catalogue_of
from stackwire.graph.settings import check_name
from stackwire.graph.wiring import wire_nodes


class _Edit(NamedTuple):
    start: Position
    end: Position
    text: str


def rename(path: str | PathLike[str], old: str, new: str) -> None:
    """Rename an instance in its file.

    The instance keeps its id, so its stack and its objects stay as they are.
    """
    graph = load(path)
    if graph.instance(old).name not in graph.declared:
        raise Invalid(f"'{old}' is part of a composite", "Rename the composite.")
    file = read_text(graph.path)
    text = renamed(file.text, old, new, catalogue_of(graph), keep_id=True)
    _verify(
        text, graph.path, {each.id for each in graph.declared.values()}, new, graph.declared[old].id
    )
    write_atomically(graph.path, file._replace(text=text).encoded())


def renamed(text: str, old: str, new: str, catalogue: Catalogue, *, keep_id: bool) -> str:
    """Return the text with an instance renamed wherever it is mentioned."""
    if check_name(new) in _child(parse(text, [])[0], "instances").keys:
        raise Invalid(f"the graph already has an instance '{new}'", "Choose another name.")
    text = _with_labels_spelt_out(text, old, catalogue)
    [root] = parse(text, [])
    lines = source_lines(text)
    edits = {_reworded(lines, mention, old, new) for mention in _mentions(root, old)}
    body = _child(_child(root, "instances"), old)
    if keep_id and not body.get("id"):
        edits.add(_id_added(lines, body, old))
    for edit in sorted(edits, reverse=True):
        line = lines[edit.start.line - 1]
        lines[edit.start.line - 1] = line[: edit.start.column] + edit.text + line[edit.end.column :]
    return "".join(lines)


def _with_labels_spelt_out(text: str, source: str, catalogue: Catalogue) -> str:
    """Give a name to each wire that goes by its source's, as in `services: [db]`, so that args
    still find it.
    """
    for name, body in written(_child(parse(text, [])[0], "instances")).items():
        with suppress(Invalid, KeyError, TypeError, AttributeError):
            ports = catalogue.unit(body["unit"]).input_ports
            for port, given in body["inputs"].items():
                wires = given if isinstance(given, list) else [given]
                if ports[port].shape == "map" and not isinstance(given, dict):
                    labelled = {wire.partition(".")[0]: wire for wire in wires}
                    if source in labelled:
                        text = updated(text, ("instances", name, "inputs", port), labelled)
    return text


def _child(node: YamlNode, key: str) -> YamlMap:
    child = node.get(key) if isinstance(node, YamlMap) else None
    return child if isinstance(child, YamlMap) else YamlMap()


def _mentions(root: YamlNode, name: str) -> Iterator[Scalar]:
    instances = _child(root, "instances")
    for holder in (root, *_child(root, "environments").values.values()):
        if key := _child(holder, "instances").keys.get(name):
            yield key
    for body in instances.values.values():
        yield from (
            wire
            for wire in wire_nodes(_child(body, "inputs"))
            if wire.text.partition(".")[0] == name
        )


def _reworded(lines: list[str], node: Scalar, old: str, new: str) -> _Edit:
    # Search from the end: the node starts at its anchor, if it has one.
    column = lines[node.end.line - 1].rfind(node.text, 0, node.end.column)
    return _Edit(Position(node.end.line, column), Position(node.end.line, column + len(old)), new)


def _id_added(lines: list[str], body: YamlMap, instance_id: str) -> _Edit:
    own_keys = [key for key in body.keys.values() if key.start >= body.start]
    at = min((key.start for key in own_keys), default=body.start)
    line = lines[at.line - 1]
    if body.flow:
        quote = '"' if line[at.column] == '"' else ""
        return _Edit(at, at, f"{quote}id{quote}: {quote}{instance_id}{quote}, ")
    newline = line[len(line.rstrip("\r\n")) :] or "\n"
    return _Edit(at, at, f"id: {instance_id}{newline}{' ' * at.column}")


def _verify(text: str, path: Path, ids: set[str], name: str, instance_id: str) -> None:
    try:
        instances = load_text(text, path).declared
        intact = {each.id for each in instances.values()} == ids and instances[
            name
        ].id == instance_id
    except (GraphError, Invalid, KeyError):
        intact = False
    if not intact:
        remedy = f"Rename it by hand, and give it `id: {instance_id}`. The file is unchanged."
        raise Invalid("this instance shares its text with others, through an anchor", remedy)

"""Edits a graph's file without changing what it deploys: `stackwire rename` and `upgrade`.

Each edit is verified by loading every environment before and after, and comparing the results.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from stackwire.catalogue.catalogue import Catalogue
from stackwire.contract.errors import Invalid, suggest
from stackwire.contract.wire import VALUE_PORT, Wire, map_wires, wires_in
from stackwire.document.editing import (
    SourceText,
    Splice,
    node_data,
    root_of,
    source_lines,
)
from stackwire.document.files import read_text, write_atomically
from stackwire.document.nodes import Scalar, YamlList, YamlMap, parse, walk
from stackwire.document.writing import flow_text
from stackwire.graph.expand.expressions import with_source_renamed
from stackwire.graph.load import load, load_text
from stackwire.graph.model import Graph, catalogue_of, graph_metadata_of
from stackwire.graph.read.environments import example_name, section
from stackwire.graph.read.reader import untyped
from stackwire.graph.read.settings import check_name
from stackwire.graph.read.wiring import wire_nodes
from stackwire.migrations import graph_file
from stackwire.values.tree import to_tree


def rename(path: str | PathLike[str], old: str, new: str) -> None:
    """Rename an instance in a graph file, and update every reference to it.

    The instance keeps its id, so its stack and its live objects do not change.
    """
    graph = load(path)
    file = read_text(graph.path)
    names = _names_in(_root(file.text))
    if old not in names:
        if old in graph.instances or old in graph.declared:
            raise Invalid(
                f"'{old}' is part of a composite or a loop",
                "Rename the composite or the loop instead.",
            )
        raise Invalid(f"there is no instance {old!r}", suggest(old, names))
    text = renamed(file.text, old, new, catalogue_of(graph), keep_id=True)
    _verify(file.text, text, graph.path, old)
    write_atomically(graph.path, file._replace(text=text).encoded())


def renamed(text: str, old: str, new: str, catalogue: Catalogue, *, keep_id: bool) -> str:
    """Return a graph's text with an instance renamed in its declaration and every reference."""
    imports = (section(layer, "imports").keys for layer in _layers(_root(text)).values())
    if any(new in names for names in imports):
        raise Invalid(f"the graph already has an import '{new}'", "Choose another name.")
    if check_name(new) in _names_in(_root(text)):
        raise Invalid(f"the graph already has an instance '{new}'", "Choose another name.")
    text = _with_explicit_wire_names(text, old, catalogue)
    root = _root(text)
    source = SourceText(text)
    splices = {
        source.edit_scalar(mention, lambda words: words.replace(old, new, 1))
        for mention in _mentions(root)
        if _head(mention.text) == old
    }
    if not graph_file.is_format_1(root):
        reword = partial(with_source_renamed, old=old, new=new)
        scalars = (node for node in walk(root) if isinstance(node, Scalar))
        splices |= {
            source.edit_scalar(node, reword) for node in scalars if reword(node.text) != node.text
        }
    if keep_id:
        bodies = (body for body in _declarations(root, old) if not body.get("id"))
        splices |= {_id_added(source_lines(text), body, old) for body in bodies}
    return source.with_splices(splices)


def upgrade(path: str | PathLike[str]) -> bool:
    """Rewrite a graph file in the newest format. Returns False if it already has that format."""
    graph = load(path)
    file = read_text(graph.path)
    if not graph_file.is_format_1(root_of(file.text)):
        return False
    text = _upgraded(file.text, graph.path, catalogue_of(graph))
    write_atomically(graph.path, file._replace(text=text).encoded())
    return True


def effective_config(text: str, path: Path) -> dict[str, Any]:
    """Return everything in a graph's text that affects a plan, for each environment.

    Instance names and YAML formatting are left out. Raises if the text is invalid.
    """
    keys = graph_metadata_of(load_text(text, path)).backends
    return {key: _effective_graph(load_text(text, path, example_name(key))) for key in keys}


def _effective_graph(graph: Graph) -> Any:
    def by_id(wire: Wire) -> Wire:
        return Wire(graph.instances[wire.instance].id, wire.output)

    instances = {}
    for instance in graph.instances.values():
        inputs = map_wires(dict(instance.inputs), by_id)
        inputs[VALUE_PORT] = set(wires_in(inputs.get(VALUE_PORT)))
        settings = instance.protect, instance.timeout
        instances[instance.id] = instance.unit.unit_type, to_tree(instance.args), inputs, settings
    metadata = graph_metadata_of(graph)
    exports = map_wires(dict(metadata.exports), by_id)
    return graph.name, graph.backend, metadata.is_disposable, instances, exports


def _root(text: str) -> YamlMap:
    root = parse(text, [])[0]
    return root if isinstance(root, YamlMap) else YamlMap()


def _layers(root: YamlMap) -> dict[tuple[str, ...], YamlMap]:
    """Return the graph's top-level map and each environment's map, by their key paths."""
    environments = section(root, "environments")
    return {
        (): root,
        **{("environments", key): section(environments, key) for key in environments.keys},
    }


def _names_in(root: YamlMap) -> set[str]:
    keys = (name for layer in _layers(root).values() for name in section(layer, "instances").keys)
    return {name for name in keys if "/" not in name}


def _head(mention: str) -> str:
    """Return the top-level instance name in text like `db.service` or `loop/key`."""
    return re.split(r"[./]", mention)[0]


def _mentions(root: YamlMap) -> Iterator[Scalar]:
    """Yield each scalar that starts with an instance's name: instance keys, wires and exports."""
    for layer in _layers(root).values():
        instances = section(layer, "instances")
        yield from instances.keys.values()
        yield from wire_nodes(layer.get("exports"))
        for body in (section(layer, "defaults"), *map(partial(section, instances), instances.keys)):
            yield from wire_nodes(body.get("inputs"))


def _declarations(root: YamlMap, name: str) -> list[YamlMap]:
    """Return the maps that declare an instance: the graph's, or else the environments' own."""
    own, *overrides = (
        section(section(layer, "instances"), name) for layer in _layers(root).values()
    )
    return [own] if own.keys else [override for override in overrides if override.get("unit")]


def _with_explicit_wire_names(text: str, source: str, catalogue: Catalogue) -> str:
    """Give explicit names to the wires from `source`, so `[db]` becomes `[{db: db}]`.

    Args refer to a wire by its name, which must not change when the source is renamed.
    """
    root = _root(text)
    own = section(root, "instances")
    splices = set()
    for layer in _layers(root).values():
        instances = section(layer, "instances")
        for name in instances.keys:
            body = section(instances, name)
            unit = node_data(body.get("unit") or section(own, name).get("unit"))
            with suppress(Invalid):
                ports = catalogue.unit(str(unit)).input_ports
                for port, given in section(body, "inputs").values.items():
                    if port in ports and ports[port].shape == "map":
                        wires = given.items if isinstance(given, YamlList) else [given]
                        splices |= {
                            _labelled(source_lines(text), wire, source)
                            for wire in wires
                            if isinstance(wire, Scalar) and _head(wire.text) == source
                        }
    return SourceText(text).with_splices(splices)


def _labelled(lines: list[str], wire: Scalar, label: str) -> Splice:
    quote = '"' if lines[wire.start.line - 1][wire.start.column] == '"' else ""
    words = json.dumps(wire.text) if quote else flow_text(wire.text)
    return Splice(wire.start, wire.end, f"{{{quote}{label}{quote}: {words}}}")


def _id_added(lines: list[str], body: YamlMap, instance_id: str) -> Splice:
    own_keys = [key for key in body.keys.values() if key.start >= body.start]
    at = min((key.start for key in own_keys), default=body.start)
    line = lines[at.line - 1]
    if body.flow:
        quote = '"' if line[at.column] == '"' else ""
        return Splice(at, at, f"{quote}id{quote}: {quote}{instance_id}{quote}, ")
    newline = line[len(line.rstrip("\r\n")) :] or "\n"
    return Splice(at, at, f"id: {instance_id}{newline}{' ' * at.column}")


def _verify(before: str, after: str, path: Path, old: str) -> None:
    with suppress(Invalid):
        if effective_config(after, path) == effective_config(before, path):
            return
    raise Invalid(
        f"'{old}' cannot be renamed automatically, because an anchor, a var, a default or a `*` "
        "pattern shares its name or its text",
        f"Rename the instance by hand, and give it `id: {old}`. The file is unchanged.",
    )


def _upgraded(text: str, path: Path, catalogue: Catalogue) -> str:
    """Return a format 1 text in format 2. Raises if any environment's meaning would change."""
    with suppress(Invalid):
        new = graph_file.with_overrides_upgraded(text, catalogue)
        if new != text and path.suffix == ".json":
            new = json.dumps(untyped(root_of(new)), indent=2, ensure_ascii=False) + "\n"
        new = graph_file.with_format_upgraded(new)
        if effective_config(new, path) == effective_config(text, path):
            return new
    raise Invalid(
        "an override would mean something else in format 2, and cannot be rewritten",
        "Write the override in full, without aliases or nulls, and try again. "
        "The file is unchanged.",
    )

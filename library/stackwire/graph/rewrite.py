"""Renames an instance in the graph's file, and touches nothing else in it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from stackwire.catalogue.catalogue import Catalogue
from stackwire.catalogue.overlay import (
    SECTION,
    deep_merged,
    is_replaced_whole,
    removes,
    shape_within,
)
from stackwire.catalogue.shapes import ANYTHING, NULL, MapOf, RecordOf, Shape, alternatives
from stackwire.contract.errors import Invalid, suggest
from stackwire.contract.wire import VALUE_PORT, Wire, map_wires, wires_in
from stackwire.document.editing import (
    KeyPath,
    SourceText,
    Splice,
    node_data,
    root_of,
    set_in_text,
    source_lines,
)
from stackwire.document.files import read_text, write_atomically
from stackwire.document.nodes import Scalar, YamlList, YamlMap, YamlNode, parse, walk
from stackwire.document.writing import EXPLICIT_NULL, TAGGED_NULL, flow_text
from stackwire.graph.expand.expressions import OPENING, escaped, with_source_renamed
from stackwire.graph.link.wiring import wire_nodes
from stackwire.graph.load import load, load_text
from stackwire.graph.model import FORMAT, Graph, catalogue_of, graph_metadata_of
from stackwire.graph.read.environments import example_name, section
from stackwire.graph.read.reader import untyped
from stackwire.graph.read.settings import GraphSettings, check_name, settings_in
from stackwire.values.tree import to_tree

# MERGED stackwire.graph.essence: What a graph's text comes to, whatever its names and its spelling. Rewrites are checked by it.


def effective_config(text: str, path: Path) -> dict[str, Any]:
    """Return all that a plan depends on, for each environment. Raises if the text is invalid."""
    keys = graph_metadata_of(load_text(text, path)).backends
    return {key: _effective_graph(load_text(text, path, example_name(key))) for key in keys}


def _effective_graph(graph: Graph) -> Any:
    def by_id(wire: Wire) -> Wire:
        return Wire(graph.instances[wire.instance].id, wire.output)

    instances = {}
    for each in graph.instances.values():
        inputs = map_wires(dict(each.inputs), by_id)
        inputs[VALUE_PORT] = set(wires_in(inputs.get(VALUE_PORT)))
        settings = each.protect, each.timeout
        instances[each.id] = each.unit.unit_type, to_tree(each.args), inputs, settings
    particulars = graph_metadata_of(graph)
    exports = map_wires(dict(particulars.exports), by_id)
    return graph.name, graph.backend, particulars.is_disposable, instances, exports


# MERGED stackwire.graph.rename: Renames an instance in the graph's file, and touches nothing else in it.


def rename(path: str | PathLike[str], old: str, new: str) -> None:
    """Rename an instance in its file.

    The instance keeps its id, so its stack and its objects stay as they are.
    """
    graph = load(path)
    file = read_text(graph.path)
    names = _names_in(_root(file.text))
    if old not in names:
        if old in graph.instances or old in graph.declared:
            raise Invalid(f"'{old}' is part of a composite or a loop", "Rename the whole.")
        raise Invalid(f"there is no instance {old!r}", suggest(old, names))
    text = renamed(file.text, old, new, catalogue_of(graph), keep_id=True)
    _verify(file.text, text, graph.path, old)
    write_atomically(graph.path, file._replace(text=text).encoded())


def renamed(text: str, old: str, new: str, catalogue: Catalogue, *, keep_id: bool) -> str:
    """Return the text with an instance renamed wherever it is mentioned."""
    imports = (section(layer, "imports").keys for layer in _layers(_root(text)).values())
    if any(new in names for names in imports):
        raise Invalid(f"the graph has an import '{new}'", "Choose another name.")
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
    if node_data(root.get("format")) != "1":
        reword = partial(with_source_renamed, old=old, new=new)
        scalars = (each for each in walk(root) if isinstance(each, Scalar))
        splices |= {
            source.edit_scalar(each, reword) for each in scalars if reword(each.text) != each.text
        }
    if keep_id:
        bodies = (each for each in _declarations(root, old) if not each.get("id"))
        splices |= {_id_added(source_lines(text), body, old) for body in bodies}
    return source.with_splices(splices)


def _root(text: str) -> YamlMap:
    root = parse(text, [])[0]
    return root if isinstance(root, YamlMap) else YamlMap()


def _layers(root: YamlMap) -> dict[tuple[str, ...], YamlMap]:
    """Return the graph's own map and each environment's, by their paths."""
    environments = section(root, "environments")
    return {
        (): root,
        **{("environments", key): section(environments, key) for key in environments.keys},
    }


def _names_in(root: YamlMap) -> set[str]:
    keys = (name for layer in _layers(root).values() for name in section(layer, "instances").keys)
    return {name for name in keys if "/" not in name}


def _head(mention: str) -> str:
    """Return the instance that a wire, or the name of a member or a child, starts with."""
    return re.split(r"[./]", mention)[0]


def _mentions(root: YamlMap) -> Iterator[Scalar]:
    """Yield each scalar that starts with an instance's name."""
    for layer in _layers(root).values():
        instances = section(layer, "instances")
        yield from instances.keys.values()
        yield from wire_nodes(layer.get("exports"))
        for body in (section(layer, "defaults"), *map(partial(section, instances), instances.keys)):
            yield from wire_nodes(body.get("inputs"))


def _declarations(root: YamlMap, name: str) -> list[YamlMap]:
    """Return an instance's body, or else those of the environments that add it."""
    own, *overrides = (section(section(each, "instances"), name) for each in _layers(root).values())
    return [own] if own.keys else [each for each in overrides if each.get("unit")]


def _with_explicit_wire_names(text: str, source: str, catalogue: Catalogue) -> str:
    """Give a name to each wire that goes by its source's, as in `services: [db]`.

    Args refer to it by that name.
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
        "this instance shares its text with others, through an anchor, a var, a default or a `*`",
        f"Rename it by hand, and give it `id: {old}`. The file is unchanged.",
    )


# MERGED stackwire.graph.upgrade: Rewrites a file of format 1 in format 2, with the same meaning.
# MERGED
# MERGED These are read differently there: `${{` starts an expression; in an override, null removes and a
# MERGED blank does nothing; and an override's map replaces one of another kind, where it was merged into it.


class _Overlay(NamedTuple):
    """A map in an override, with what it is laid over."""

    path: KeyPath
    base: YamlMap
    override: YamlMap
    shape: Shape


def upgrade(path: str | PathLike[str]) -> bool:
    """Bring a graph's file to the newest format. Returns whether that has changed it."""
    graph = load(path)
    file = read_text(graph.path)
    if node_data(root_of(file.text).get("format")) == str(FORMAT):
        return False
    text = upgraded(file.text, graph.path, catalogue_of(graph))
    write_atomically(graph.path, file._replace(text=text).encoded())
    return True


def upgraded(text: str, path: Path, catalogue: Catalogue) -> str:
    """Return the text in format 2. Raises unless every environment stays exactly as it is."""
    with suppress(Invalid):
        new = _with_explicit_merges(_with_nulls_kept(text, catalogue), catalogue)
        if new != text and path.suffix == ".json":
            new = json.dumps(untyped(root_of(new)), indent=2, ensure_ascii=False) + "\n"
        new = _escaped_and_renumbered(new)
        if effective_config(new, path) == effective_config(text, path):
            return new
    raise Invalid(
        "an override would mean something else in format 2, and cannot be rewritten",
        "Write it out in full, with no alias and no null, and try again. The file is unchanged.",
    )


def _escaped_and_renumbered(text: str) -> str:
    root = root_of(text)
    source = SourceText(text)
    read = (node for key, node in root.values.items() if key != "modules")
    scalars = (each for node in read for each in walk(node) if isinstance(each, Scalar))
    splices = [source.edit_scalar(each, escaped) for each in scalars if OPENING in each.text]
    number = root.values["format"]
    assert isinstance(number, Scalar)
    splices.append(source.edit_scalar(number, lambda words: words.replace("1", str(FORMAT))))
    return source.with_splices(splices)


def _with_nulls_kept(text: str, catalogue: Catalogue) -> str:
    source = SourceText(text)
    overlays = _overlays(root_of(text), catalogue)
    return source.with_splices(
        each for overlay in overlays for each in _kept_nulls(source, overlay)
    )


def _kept_nulls(source: SourceText, overlay: _Overlay) -> Iterator[Splice]:
    for key, value in overlay.override.values.items():
        shape = shape_within(overlay.shape, key)
        is_inherited = key in overlay.base.values
        is_ignored = value.is_blank and is_inherited
        if not isinstance(value, Scalar):
            continue
        if not _is_entry(overlay.shape):
            # To a record, a field that is null is one that is not there.
            if is_ignored:
                yield source.replace_scalar(value, EXPLICIT_NULL)
        elif is_ignored or removes(value, shape, is_inherited=is_inherited):
            was_text = {NULL, ANYTHING}.isdisjoint(alternatives(shape))
            yield source.replace_scalar(value, json.dumps(value.text) if was_text else TAGGED_NULL)


def _is_entry(holder: Shape) -> bool:
    return any(isinstance(each, MapOf) or each == ANYTHING for each in alternatives(holder))


def _with_explicit_merges(text: str, catalogue: Catalogue) -> str:
    for path, base, override, shape in _overlays(root_of(text), catalogue):
        if base.values and is_replaced_whole(shape):
            text = set_in_text(text, path, node_data(deep_merged(base, override)))
    return text


def _overlays(root: YamlMap, catalogue: Catalogue) -> Iterator[_Overlay]:
    environments = section(root, "environments")
    for environment in environments.keys:
        own = section(environments, environment)
        yield _Overlay(
            ("environments", environment), root, settings_in(own, GraphSettings), SECTION
        )
        overrides = section(own, "instances")
        for name in overrides.keys:
            body = section(section(root, "instances"), name)
            shape = RecordOf(catalogue.unit(node_data(body.get("unit"))).Args)
            path = ("environments", environment, "instances", name)
            override = section(overrides, name)
            yield from _within((*path, "args"), body.get("args"), override.get("args"), shape)
            yield _Overlay(path, body, override, SECTION)


def _within(
    path: KeyPath, base: YamlNode | None, override: YamlNode | None, shape: Shape
) -> Iterator[_Overlay]:
    """Yield the inner maps first, since an outer one may be written anew as a whole."""
    if isinstance(override, YamlMap):
        base = base if isinstance(base, YamlMap) else YamlMap()
        for key, value in override.values.items():
            yield from _within((*path, key), base.get(key), value, shape_within(shape, key))
        yield _Overlay(path, base, override, shape)

"""Renames an instance in the graph's file, and touches nothing else in it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from os import PathLike
from pathlib import Path

from stackwire.catalogue.catalogue import Catalogue
from stackwire.contract.errors import Invalid, suggest
from stackwire.document.editing import source_lines, written
from stackwire.document.files import read_text, write_atomically
from stackwire.document.nodes import Scalar, YamlList, YamlMap, parse, walk
from stackwire.document.splices import SourceText, Splice
from stackwire.document.writing import flow_text
from stackwire.graph.environments import section
from stackwire.graph.essence import essence_of
from stackwire.graph.expressions.syntax import with_source_renamed
from stackwire.graph.load import load
from stackwire.graph.model import catalogue_of
from stackwire.graph.settings import check_name
from stackwire.graph.wiring import wire_nodes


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
    text = _with_labels_spelt_out(text, old, catalogue)
    root = _root(text)
    source = SourceText(text)
    splices = {
        source.reworded(mention, lambda words: words.replace(old, new, 1))
        for mention in _mentions(root)
        if _head(mention.text) == old
    }
    if written(root.get("format")) != "1":
        reword = partial(with_source_renamed, old=old, new=new)
        scalars = (each for each in walk(root) if isinstance(each, Scalar))
        splices |= {
            source.reworded(each, reword) for each in scalars if reword(each.text) != each.text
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


def _with_labels_spelt_out(text: str, source: str, catalogue: Catalogue) -> str:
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
            unit = written(body.get("unit") or section(own, name).get("unit"))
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
        if essence_of(after, path) == essence_of(before, path):
            return
    raise Invalid(
        "this instance shares its text with others, through an anchor, a var, a default or a `*`",
        f"Rename it by hand, and give it `id: {old}`. The file is unchanged.",
    )

"""Converts graph files of format 1 to format 2, with the same meaning.

`converted` runs on the parsed nodes whenever such a file is loaded, so the graph loader knows only
format 2. `with_overrides_upgraded` and `with_format_upgraded` edit the file's text, for
`stackwire upgrade`.

The formats differ in these ways:

- Format 2 has more keys, environment name patterns, and overrides of child instances.
- `${{` is plain text in format 1, and starts an expression in format 2.
- In a format 1 override, a null or a blank is a value. In format 2, a null removes the key and a
  blank changes nothing.
- A format 1 override always merges into a map. In format 2, it replaces a map in a union field.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from stackwire.catalogue.catalogue import Catalogue
from stackwire.catalogue.overlay import (
    SECTION,
    deep_merged,
    is_replaced_whole,
    removes,
    shape_within,
)
from stackwire.catalogue.shapes import ANYTHING, NULL, MapOf, RecordOf, Shape, alternatives
from stackwire.contract.errors import Problem
from stackwire.document.editing import KeyPath, SourceText, Splice, node_data, root_of, set_in_text
from stackwire.document.nodes import Scalar, YamlList, YamlMap, YamlNode, walk
from stackwire.document.writing import EXPLICIT_NULL, TAGGED_NULL

_OPENING = "${{"
_NEW_SECTIONS = ("vars", "defaults", "imports", "exports", "export_to")
_NEW_GRAPH_KEYS = ("sources", "units", *_NEW_SECTIONS)
_NEW_ENVIRONMENT_KEYS = ("extends", "disposable", *_NEW_SECTIONS)
_NEW_INSTANCE_KEYS = ("enabled", "for_each")
_NEW_OVERRIDE_KEYS = ("unit", "inputs", *_NEW_INSTANCE_KEYS)

_Escape = Callable[[YamlNode], YamlNode]


class _Overlay(NamedTuple):
    """A map in an environment's override, with the base map that it is merged into."""

    path: KeyPath
    base: YamlMap
    override: YamlMap
    shape: Shape


def is_format_1(root: YamlMap) -> bool:
    number = root.get("format")
    return isinstance(number, Scalar) and number.text == "1"


def format_2_only_keys(root: YamlMap, file: str) -> Iterator[Problem]:
    """Yield a problem for each key in a format 1 graph that only format 2 allows."""

    def problem(key: Scalar, path: KeyPath, instance: str | None = None) -> Problem:
        label = instance or ".".join(path) or "the graph"
        detail = f"has no key {key.text!r} in format 1"
        remedy = "First run `stackwire upgrade`."
        return Problem(
            file, key.line, f"{label} {detail}", remedy, instance, (*path, key.text), detail
        )

    yield from (problem(key, ()) for key in _keys_among(root, _NEW_GRAPH_KEYS))
    instances = _section(root, "instances")
    for name in instances.keys:
        for key in _keys_among(_section(instances, name), _NEW_INSTANCE_KEYS):
            yield problem(key, (), name)
    environments = _section(root, "environments")
    for environment, environment_key in environments.keys.items():
        if "*" in environment:
            yield problem(environment_key, ("environments",))
        body = _section(environments, environment)
        for key in _keys_among(body, _NEW_ENVIRONMENT_KEYS):
            yield problem(key, ("environments", environment))
        overrides = _section(body, "instances")
        path = ("environments", environment, "instances")
        for name, name_key in overrides.keys.items():
            if "/" in name:
                yield problem(name_key, path)
            for key in _keys_among(_section(overrides, name), _NEW_OVERRIDE_KEYS):
                yield problem(key, (*path, name))


def converted(root: YamlMap) -> YamlMap:
    """Return the nodes of a format 2 graph that means the same as a format 1 graph.

    Every node keeps its position, so errors still point at the right line of the original file.
    """

    @cache  # Convert an aliased node only once.
    def escape(node: YamlNode) -> YamlNode:
        return _escaped_node(node, escape)

    root = _changed(root, "backend", escape)
    root = _changed(root, "instances", partial(_each_body, partial(_escaped_body, escape)))
    convert = partial(_converted_environment, _section(root, "instances"), escape)
    return _changed(root, "environments", partial(_each_body, convert))


def with_overrides_upgraded(text: str, catalogue: Catalogue) -> str:
    """Rewrite the overrides in a format 1 text, so that they mean the same in format 2."""
    source = SourceText(text)
    overlays = _overlays(root_of(text), catalogue)
    text = source.with_splices(
        splice for overlay in overlays for splice in _null_edits(source, overlay)
    )
    for path, base, override, shape in _overlays(root_of(text), catalogue):
        if base.values and is_replaced_whole(shape):
            text = set_in_text(text, path, node_data(deep_merged(base, override)))
    return text


def with_format_upgraded(text: str) -> str:
    """Set `format: 2` in a format 1 text, and escape each `${{` so that it stays plain text."""
    root = root_of(text)
    source = SourceText(text)
    sections = (node for key, node in root.values.items() if key != "modules")
    scalars = (inner for node in sections for inner in walk(node) if isinstance(inner, Scalar))
    splices = [
        source.edit_scalar(scalar, _escaped) for scalar in scalars if _OPENING in scalar.text
    ]
    number = root.values["format"]
    assert isinstance(number, Scalar)
    splices.append(source.edit_scalar(number, lambda spelling: spelling.replace("1", "2")))
    return source.with_splices(splices)


def _section(body: YamlMap, key: str) -> YamlMap:
    node = body.get(key)
    return node if isinstance(node, YamlMap) else YamlMap()


def _keys_among(body: YamlMap, names: tuple[str, ...]) -> list[Scalar]:
    return [key for name, key in body.keys.items() if name in names]


def _changed(body: YamlMap, key: str, change: Callable[[YamlNode], YamlNode]) -> YamlMap:
    """Return a copy of a map with `change` applied to one key's value, if the key is there."""
    if key not in body.values:
        return body
    return replace(body, values=body.values | {key: change(body.values[key])})


def _each_body(change: Callable[[str, YamlMap], YamlMap], node: YamlNode) -> YamlNode:
    """Apply `change` to each name and body in `instances` or `environments`.

    Anything that is not a map stays as it is, for the graph loader to report.
    """
    if not isinstance(node, YamlMap):
        return node
    values = {
        name: change(name, body) if isinstance(body, YamlMap) else body
        for name, body in node.values.items()
    }
    return replace(node, values=values)


def _escaped(text: str) -> str:
    return text.replace(_OPENING, f"${_OPENING}")


def _escaped_node(node: YamlNode, escape: _Escape) -> YamlNode:
    """Return a node with each `${{` escaped in its keys and values. `escape` converts children."""
    if isinstance(node, YamlList):
        return replace(node, items=list(map(escape, node.items)))
    if isinstance(node, YamlMap):
        keys = {_escaped(name): _escaped_scalar(key) for name, key in node.keys.items()}
        values = {_escaped(name): escape(value) for name, value in node.values.items()}
        return replace(node, keys=keys, values=values)
    assert isinstance(node, Scalar)
    return _escaped_scalar(node)


def _escaped_scalar(node: Scalar) -> Scalar:
    return replace(node, text=_escaped(node.text)) if _OPENING in node.text else node


def _escaped_body(escape: _Escape, _name: str, body: YamlMap) -> YamlMap:
    """Escape `${{` in an instance's body, except in `unit`, which never holds expressions."""
    values = {key: node if key == "unit" else escape(node) for key, node in body.values.items()}
    return replace(body, values=values)


def _null_if_blank(node: YamlNode) -> YamlNode:
    return Scalar("null", start=node.start) if node.is_blank else node


def _converted_environment(
    instances: YamlMap, escape: _Escape, _name: str, body: YamlMap
) -> YamlMap:
    body = _changed(body, "backend", lambda node: _null_if_blank(escape(node)))
    convert = partial(_converted_override, instances, escape)
    return _changed(body, "instances", partial(_each_body, convert))


def _converted_override(instances: YamlMap, escape: _Escape, name: str, body: YamlMap) -> YamlMap:
    """Return an override whose `args` are merged by format 1's rules, and replace the base's."""
    escaped = _escaped_body(escape, name, body)
    values = {key: _null_if_blank(node) for key, node in escaped.values.items()}
    if "args" in values:
        args = deep_merged(_section(instances, name).get("args"), values["args"])
        values["args"] = replace(args, replaces_base=True) if isinstance(args, YamlMap) else args
    return replace(body, values=values)


def _null_edits(source: SourceText, overlay: _Overlay) -> Iterator[Splice]:
    """Yield the edits that keep the meaning of an override's nulls and blanks in format 2."""
    for key, value in overlay.override.values.items():
        shape = shape_within(overlay.shape, key)
        is_inherited = key in overlay.base.values
        is_ignored = value.is_blank and is_inherited
        if not isinstance(value, Scalar):
            continue
        if not _takes_any_key(overlay.shape):
            # In a model, a null field is the same as a missing one.
            if is_ignored:
                yield source.replace_scalar(value, EXPLICIT_NULL)
        elif is_ignored or removes(value, shape, is_inherited=is_inherited):
            was_text = {NULL, ANYTHING}.isdisjoint(alternatives(shape))
            yield source.replace_scalar(value, json.dumps(value.text) if was_text else TAGGED_NULL)


def _takes_any_key(shape: Shape) -> bool:
    return any(isinstance(choice, MapOf) or choice == ANYTHING for choice in alternatives(shape))


def _overlays(root: YamlMap, catalogue: Catalogue) -> Iterator[_Overlay]:
    environments = _section(root, "environments")
    for environment in environments.keys:
        own = _section(environments, environment)
        backend = YamlMap({key: node for key, node in own.values.items() if key == "backend"})
        yield _Overlay(("environments", environment), root, backend, SECTION)
        overrides = _section(own, "instances")
        for name in overrides.keys:
            body = _section(_section(root, "instances"), name)
            shape = RecordOf(catalogue.unit(node_data(body.get("unit"))).Args)
            path = ("environments", environment, "instances", name)
            override = _section(overrides, name)
            yield from _nested((*path, "args"), body.get("args"), override.get("args"), shape)
            yield _Overlay(path, body, override, SECTION)


def _nested(
    path: KeyPath, base: YamlNode | None, override: YamlNode | None, shape: Shape
) -> Iterator[_Overlay]:
    """Yield every map in an override, innermost first, since an outer map may be rewritten."""
    if isinstance(override, YamlMap):
        base = base if isinstance(base, YamlMap) else YamlMap()
        for key, value in override.values.items():
            yield from _nested((*path, key), base.get(key), value, shape_within(shape, key))
        yield _Overlay(path, base, override, shape)

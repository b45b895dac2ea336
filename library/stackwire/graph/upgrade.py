"""Rewrites a file of format 1 in format 2, with the same meaning.

These are read differently there: `${{` starts an expression; in an override, null removes and a
blank does nothing; and an override's map replaces one of another kind, where it was merged into it.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from stackwire.catalogue.catalogue import Catalogue
from stackwire.catalogue.shapes import ANYTHING, NULL, MapOf, RecordOf, Shape, alternatives
from stackwire.contract.errors import Invalid
from stackwire.document.editing import KeyPath, root_of, updated, written
from stackwire.document.files import read_text, write_atomically
from stackwire.document.nodes import Scalar, YamlMap, YamlNode, walk
from stackwire.document.splices import SourceText, Splice
from stackwire.document.writing import SPELT_NULL, TAGGED_NULL
from stackwire.graph.environments import section
from stackwire.graph.essence import essence_of
from stackwire.graph.expressions.syntax import OPENING, escaped
from stackwire.graph.load import load
from stackwire.graph.model import FORMAT, catalogue_of
from stackwire.graph.overlay import SECTION, is_replaced_whole, merged, removes, shape_within
from stackwire.graph.reader import untyped
from stackwire.graph.settings import GraphSettings, settings_in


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
    if written(root_of(file.text).get("format")) == str(FORMAT):
        return False
    text = upgraded(file.text, graph.path, catalogue_of(graph))
    write_atomically(graph.path, file._replace(text=text).encoded())
    return True


def upgraded(text: str, path: Path, catalogue: Catalogue) -> str:
    """Return the text in format 2. Raises unless every environment stays exactly as it is."""
    with suppress(Invalid):
        new = _with_merges_spelt_out(_with_nulls_kept(text, catalogue), catalogue)
        if new != text and path.suffix == ".json":
            new = json.dumps(untyped(root_of(new)), indent=2, ensure_ascii=False) + "\n"
        new = _escaped_and_renumbered(new)
        if essence_of(new, path) == essence_of(text, path):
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
    splices = [source.reworded(each, escaped) for each in scalars if OPENING in each.text]
    number = root.values["format"]
    assert isinstance(number, Scalar)
    splices.append(source.reworded(number, lambda words: words.replace("1", str(FORMAT))))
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
                yield source.respelt(value, SPELT_NULL)
        elif is_ignored or removes(value, shape, is_inherited=is_inherited):
            was_text = {NULL, ANYTHING}.isdisjoint(alternatives(shape))
            yield source.respelt(value, json.dumps(value.text) if was_text else TAGGED_NULL)


def _is_entry(holder: Shape) -> bool:
    return any(isinstance(each, MapOf) or each == ANYTHING for each in alternatives(holder))


def _with_merges_spelt_out(text: str, catalogue: Catalogue) -> str:
    for path, base, override, shape in _overlays(root_of(text), catalogue):
        if base.values and is_replaced_whole(shape):
            text = updated(text, path, written(merged(base, override)))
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
            shape = RecordOf(catalogue.unit(written(body.get("unit"))).Args)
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

"""Lays what an environment says over what it inherits."""

from dataclasses import replace

from stackwire.catalogue.shapes import (
    ANYTHING,
    SECRET,
    MapOf,
    OneOf,
    RecordOf,
    Shape,
    alternatives,
)
from stackwire.document.nodes import Scalar, YamlMap, YamlNode
from stackwire.graph.read.reader import is_secret_reference

SECTION = OneOf(())
"""The shape of what is no unit's arg, such as `vars`. A null in it is never a value."""


def overlaid(base: YamlNode | None, override: YamlNode, shape: Shape = SECTION) -> YamlNode:
    """Return one node laid over another, for a field of that shape.

    Maps merge key by key, unless the field takes several kinds of map. A blank changes nothing,
    as it is what remains when the lines below a key are commented out. Anything else replaces.
    """
    if not isinstance(override, YamlMap):
        return base if base and override.is_blank else override
    if (
        ANYTHING in alternatives(shape)
        and is_secret_reference(base)
        and is_secret_reference(override)
    ):
        return override
    if not isinstance(base, YamlMap) or is_replaced_whole(shape):
        base = YamlMap(start=override.start, is_tagged=override.is_tagged)
    values = dict(base.values)
    for key, value in override.values.items():
        inner = shape_within(shape, key)
        if removes(value, inner, is_inherited=key in values):
            values.pop(key, None)
        else:
            values[key] = overlaid(values.get(key), value, inner)
    keys = base.keys | override.keys
    return replace(base, values=values, keys={key: keys[key] for key in values})


def without_blanks(mapping: YamlMap) -> YamlMap:
    values = {key: node for key, node in mapping.values.items() if not node.is_blank}
    return replace(mapping, values=values, keys={key: mapping.keys[key] for key in values})


def deep_merged(base: YamlNode | None, override: YamlNode, shape: Shape = ANYTHING) -> YamlNode:
    """Like `overlaid`, by the rules of format 1: all maps merge, and null is a value."""
    if not (isinstance(base, YamlMap) and isinstance(override, YamlMap)):
        return override
    values = {key: deep_merged(base.values.get(key), each) for key, each in override.values.items()}
    return replace(base, values=base.values | values, keys=base.keys | override.keys)


def removes(value: YamlNode, shape: Shape, *, is_inherited: bool) -> bool:
    """Whether an override's value removes its key.

    A null does, unless it is written `!!null`. Free-form data keeps one with nothing to remove.
    """
    if not (isinstance(value, Scalar) and value.is_null) or value.is_tagged or value.is_blank:
        return False
    return is_inherited or ANYTHING not in alternatives(shape)


def is_replaced_whole(shape: Shape) -> bool:
    """Whether a map in such a field is one of several kinds, which must not be mixed."""
    choices = alternatives(shape)
    return SECRET in choices or sum(isinstance(each, MapOf | RecordOf) for each in choices) > 1


def shape_within(shape: Shape, key: str) -> Shape:
    for choice in alternatives(shape):
        if isinstance(choice, MapOf):
            return choice.value
        if isinstance(choice, RecordOf) and (field := choice.field(key)):
            return field.shape
    return shape if shape == SECTION else ANYTHING

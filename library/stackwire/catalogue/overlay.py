"""Merges an environment's overrides into the YAML that they override, by each field's type."""

from dataclasses import replace

from stackwire.catalogue.shapes import (
    ANYTHING,
    SECRET,
    MapOf,
    OneOf,
    RecordOf,
    Shape,
    alternatives,
    is_secret_reference,
)
from stackwire.document.nodes import Scalar, YamlMap, YamlNode

SECTION = OneOf(())
"""The shape of graph sections that are not args, such as `vars`. A null there removes its key."""


def overlaid(base: YamlNode | None, override: YamlNode, shape: Shape = SECTION) -> YamlNode:
    """Return `override` merged into `base`, for a field of the given shape.

    Maps merge key by key, unless the field is a union of several kinds of map. A blank value
    changes nothing, because commenting out the lines below a key leaves one. Any other value
    replaces the base.
    """
    if not isinstance(override, YamlMap):
        return base if base and override.is_blank else override
    if override.replaces_base:
        return override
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
    """Merge nested maps key by key, whatever the field's shape, and keep nulls as values.

    Unlike `overlaid`, this never removes a key. Graph format 1 merges overrides this way.
    """
    if not (isinstance(base, YamlMap) and isinstance(override, YamlMap)):
        return override
    values = {key: deep_merged(base.values.get(key), node) for key, node in override.values.items()}
    return replace(base, values=base.values | values, keys=base.keys | override.keys)


def removes(value: YamlNode, shape: Shape, *, is_inherited: bool) -> bool:
    """Whether a value in an override removes its key from the base.

    A null does, unless it is written `!!null`. In free-form data, a null is kept as a value if the
    base has no such key.
    """
    if not (isinstance(value, Scalar) and value.is_null) or value.is_tagged or value.is_blank:
        return False
    return is_inherited or ANYTHING not in alternatives(shape)


def is_replaced_whole(shape: Shape) -> bool:
    """Whether an override replaces a map in this field, instead of merging into it.

    That is so for a secret reference and for a union of map types, whose keys must not be mixed.
    """
    choices = alternatives(shape)
    return SECRET in choices or sum(isinstance(choice, MapOf | RecordOf) for choice in choices) > 1


def shape_within(shape: Shape, key: str) -> Shape:
    for choice in alternatives(shape):
        if isinstance(choice, MapOf):
            return choice.value
        if isinstance(choice, RecordOf) and (field := choice.field(key)):
            return field.shape
    return shape if shape == SECTION else ANYTHING

"""Turns pydantic's errors into faults that say what to write instead."""

import re
from collections.abc import Iterable

from pydantic_core import ErrorDetails

from stackwire.contract.errors import Invalid
from stackwire.document.nodes import Scalar, YamlList, YamlMap, YamlNode
from stackwire.graph.spot import Location, Spot, descend

_EXPECTED = {
    "string": "text",
    "path": "a path",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "list": "a list, like [a, b]",
    "dict": "a map, like {name: value}",
    "model": "a map, like {name: value}",
}


def most_telling(errors: Iterable[ErrorDetails], root: YamlNode) -> Iterable[ErrorDetails]:
    """Keep one error for each place. A union fails once for each member, and one was meant."""
    best: dict[Location, ErrorDetails] = {}
    for error in errors:
        node, spot = descend(root, error["loc"], Spot())
        place = (*spot.path, error["loc"][-1]) if error["type"] == "missing" else spot.path
        if place not in best or (_is_wrong_shape(best[place]) and _fits_better(error, node)):
            best[place] = error
    for place, error in best.items():
        has_deeper = any(other != place and other[: len(place)] == place for other in best)
        if not (has_deeper and _is_wrong_shape(error)):
            yield error


def explained(error: ErrorDetails, root: YamlNode) -> Invalid:
    """Return an error in the user's words."""
    node, spot = descend(root, error["loc"], Spot())
    location = spot.path
    context = error.get("ctx", {})
    if isinstance(raised := context.get("error"), Invalid):
        return Invalid(raised.cause, raised.remedy, (*location, *raised.at))
    found = _in_words(node)
    match error["type"]:
        case "missing":
            return _missing(error["loc"][-1], location)
        case "literal_error" | "enum":
            remedy = f"Choose from: {_listed(context['expected'])}."
            return Invalid(f"{found} is not a choice", remedy, location)
        case "union_tag_not_found":
            return _missing(_quoted_words(context["discriminator"])[-1], location)
        case "union_tag_invalid":
            remedy = f"Choose from: {_listed(context['expected_tags'])}."
            at = (*location, *_quoted_words(context["discriminator"])[-1:])
            return Invalid(f"{context['tag']!r} is not a choice", remedy, at)
    if _is_wrong_shape(error) and (expected := _EXPECTED.get(error["type"].partition("_")[0])):
        remedy = f"Write {expected}."
        if expected == "text":
            remedy += " Text that holds ': ' or starts with a bracket needs quotes."
        return Invalid(f"{found} is the wrong kind of value", remedy, location)
    rule = re.sub(
        r"^(Input|String|List|Dictionary) should|^Value error,", "It should", error["msg"]
    )
    return Invalid(f"{found} is not allowed", f"{rule.removesuffix(', not 0')}.", location)


def _missing(key: str | int, within: Location) -> Invalid:
    return Invalid(f"'{key}' is required", f"Add `{key}:` with a value.", (*within, key))


def _is_wrong_shape(error: ErrorDetails) -> bool:
    return error["type"].endswith(("_type", "_parsing"))


def _fits_better(error: ErrorDetails, node: YamlNode) -> bool:
    return not _is_wrong_shape(error) and not isinstance(node, YamlList)


def _in_words(node: YamlNode) -> str:
    if isinstance(node, Scalar):
        return repr(node.text[:60])
    return "a map" if isinstance(node, YamlMap) else "a list"


def _quoted_words(text: str) -> list[str]:
    return re.findall(r"'([^']*)'", text) or [text]


def _listed(expected: str) -> str:
    return ", ".join(_quoted_words(expected))

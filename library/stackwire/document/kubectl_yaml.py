"""What kubectl and Helm take YAML to mean: YAML 1.1, in which `no` and `on` are booleans."""

import re
from contextlib import suppress
from typing import Any

from stackwire.document.files import BadText
from stackwire.document.nodes import Scalar, YamlList, YamlMap, YamlNode

_BOOLEANS = {
    spelling: meaning
    for meaning, words in ((True, ("y", "yes", "true", "on")), (False, ("n", "no", "false", "off")))
    for word in words
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|0|[1-9][0-9]{0,19})")
_OLD_OCTAL = re.compile(r"[-+]?0[0-7]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_MISPLACED_UNDERSCORE = re.compile(r"_|\.(_|.*[^0-9]_|.*_(?![0-9]))")
_NOT_IN_JSON = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")


def as_kubectl_reads(node: YamlNode, *, keeps_nulls: bool = False) -> Any:
    """Return a node as the plain data that kubectl makes of it.

    A field that is null is left out, unless nulls are kept, as Helm keeps them in its values.
    """
    if isinstance(node, YamlList):
        return [as_kubectl_reads(item, keeps_nulls=keeps_nulls) for item in node.items]
    if isinstance(node, YamlMap):
        return {
            key_as_kubectl_reads(node.keys[key]): as_kubectl_reads(value, keeps_nulls=keeps_nulls)
            for key, value in node.values.items()
            if keeps_nulls or not value.is_null
        }
    assert isinstance(node, Scalar)
    return None if node.is_null else _scalar(node)


def is_boolean(node: YamlNode | None) -> bool:
    return isinstance(node, Scalar) and node.plain and node.text in _BOOLEANS


def key_as_kubectl_reads(node: Scalar) -> str:
    value = _scalar(node)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _scalar(node: Scalar) -> object:
    if not node.plain:
        return node.text
    if node.text in _BOOLEANS:
        return _BOOLEANS[node.text]
    if _NOT_IN_JSON.fullmatch(node.text):
        raise BadText(
            node.line,
            f"{node.text} is a number that Kubernetes cannot store",
            "If it is text, put it in quotes.",
        )
    digits = node.text if _MISPLACED_UNDERSCORE.match(node.text) else node.text.replace("_", "")
    if _OLD_OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    if _FLOAT.fullmatch(digits):
        with suppress(OverflowError):  # Beyond the range of a float, it is text.
            number = float(digits)
            return int(number) if int(number) == number and abs(number) <= 2**53 else number
    return node.text

"""Refuses the vars that would hold a secret. Plans, history and the state show every var."""

import re
from collections.abc import Iterator, Mapping, Sequence

from stackwire.contract.errors import Invalid
from stackwire.document.nodes import Scalar, YamlList, YamlMap, YamlNode
from stackwire.graph.expressions.variables import from_outside
from stackwire.graph.reader import Reader, core_value
from stackwire.graph.spot import Spot
from stackwire.values.secret_names import names_a_secret

_TAKES_A_NAME = re.compile(r"secret|env|file|name|existing\w*Secret|\w*[sS]ecret_?[nN]ame")


def refuse_secret_vars(
    reader: Reader, root: YamlMap, sections: Sequence[YamlMap], given: Mapping[str, str]
) -> None:
    """`sections` are the file's `vars`, and then those of its environments."""
    for name, key in sections[0].keys.items():
        if not names_a_secret(name) or _is_only_a_name(name, root):
            continue
        values = [node for each in sections if (node := each.get(name)) and not node.is_null]
        if (text := from_outside(name, given)) is not None:
            values.append(Scalar(text, plain=True))
        if not values or any(map(_may_be_a_secret, values)):
            variable = name.upper().replace("-", "_")
            fault = Invalid(
                "its name says that it is a secret, and plans, history and the state show vars",
                f"Remove the var, and write {{env: {variable}}} or {{secret: {name}}} where it is "
                "read. If it has been deployed, change the secret. If it is no secret, rename it.",
            )
            reader.reject(fault, (Spot() / "vars" / name).on(key.line))


def _may_be_a_secret(node: YamlNode) -> bool:
    """Whether the value is neither a boolean nor a map, such as `{secret: NAME}`."""
    return isinstance(node, Scalar) and not (node.plain and isinstance(core_value(node.text), bool))


def _is_only_a_name(name: str, root: YamlMap) -> bool:
    """Whether the file reads the var, and only to name a Secret, a variable or a file."""
    reference = re.compile(rf"""\bvars(\.|\[\s*["']){re.escape(name)}(?![\w-])""")
    keys = {key for key, text in _texts_in(root, "", set()) if reference.search(text)}
    return bool(keys) and all(map(_TAKES_A_NAME.fullmatch, keys))


def _texts_in(node: YamlNode, key: str, seen: set[tuple[str, int]]) -> Iterator[tuple[str, str]]:
    """Yield each text after its key. A node with many aliases is visited once for each key."""
    if (key, id(node)) in seen:
        return
    seen.add((key, id(node)))
    if isinstance(node, Scalar):
        yield key, node.text
    elif isinstance(node, YamlMap):
        for inner, value in node.values.items():
            yield from _texts_in(value, inner, seen)
    elif isinstance(node, YamlList):
        for item in node.items:
            yield from _texts_in(item, f"{key}[]", seen)

"""The values of a graph's vars, and of a YAML composite's."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from stackwire.catalogue.overlay import overlaid
from stackwire.contract.errors import Invalid
from stackwire.document.nodes import Scalar, YamlList, YamlMap, YamlNode, is_boolean
from stackwire.graph.expand.expressions import (
    ONLY_IN_ARGS,
    OutputReference,
    PendingValue,
    Scope,
    Var,
    pending_in,
    unset_value,
)
from stackwire.graph.read.reader import Reader, SourceLocation, core_value
from stackwire.graph.read.settings import TooLarge
from stackwire.values.redaction import is_secret_name

# MERGED stackwire.graph.expressions.variables: The values of a graph's vars, and of a YAML composite's.


_MAX_CHAIN = 20


class Vars(Mapping[str, Var]):
    """Works each var out when it is first read, since one may be made of others."""

    def __init__(
        self,
        reader: Reader,
        written: Mapping[str, Sequence[YamlNode]],
        given: Mapping[str, Var],
        scope: Scope,
    ) -> None:
        """`written` has each var's value, and then the maps that environments lay over it.

        These may hold expressions. `given` comes first, and is never scanned.
        """
        self._reader = reader
        self._written = written
        self._known = dict(given)
        self._names = dict.fromkeys([*written, *given])
        self._scope = replace(scope, vars=self)
        self._chain: list[str] = []
        for name in written:
            self[name]  # A mistake counts even in a var that nothing reads.

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Var:
        if name in self._known:
            return self._known[name]
        node, *overrides = self._written[name]
        if name in self._chain:
            cycle = " → ".join([*self._chain[self._chain.index(name) :], name])
            fault = Invalid(f"the vars form a cycle: {cycle}", "Give one of them a value.")
            return Var(PendingValue(name, plain=False, parts=(fault,), start=node.start))
        if len(self._chain) >= _MAX_CHAIN:
            raise TooLarge(node.line, f"more than {_MAX_CHAIN} vars are made of one another")
        scope = replace(self._scope, used=set())
        self._chain.append(name)
        value = scope.filled(_keep_trailing_zero(node))
        for override in overrides:
            if not isinstance(value, PendingValue):
                value = overlaid(value, scope.filled(override))
        self._chain.pop()
        if not self._is_sound(name, value):
            value = unset_value("")  # Its readers need not say so again.
        self._known[name] = Var(value, frozenset([name, *scope.used]))
        return self._known[name]

    def _is_sound(self, name: str, value: YamlNode) -> bool:
        # A composite's vars are its args, and so may be made of what `from` reads.
        refused = (Invalid,) if self._scope.neighbours.prefix else (Invalid, OutputReference)
        faults = [
            (part if isinstance(part, Invalid) else ONLY_IN_ARGS, pending.line)
            for pending in pending_in(value)
            for part in pending.parts
            if isinstance(part, refused)
        ]
        for fault, line in faults:
            self._reader.reject(fault, (SourceLocation() / "vars" / name).on(line))
        return not faults


def declared_vars(reader: Reader, root: YamlMap) -> YamlMap:
    """Return what a file has under `vars`."""
    spot = SourceLocation() / "vars"
    declared = reader.mapping(root.get("vars"), spot)
    for name, key in declared.keys.items():
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name):
            fault = Invalid(f"{name!r} is not a valid name", "Use letters, digits, '_' and '-'.")
            reader.reject(fault, spot.on(key.line))
    return declared


def layers_of(name: str, sections: Sequence[YamlMap]) -> list[YamlNode]:
    """Return what a var is made of in an environment, given each `vars` that this inherits."""
    declared, *overrides = sections
    layers = list(filter(None, [declared.get(name)]))
    for node in (each.values[name] for each in overrides if name in each.values):
        if isinstance(node, YamlMap):
            layers = [*(layers or [YamlMap(start=node.start)]), node]
        elif not node.is_blank:
            layers = [] if node.is_null else [node]
    return layers


def _keep_trailing_zero(node: YamlNode) -> YamlNode:
    """Return a version such as 1.10 as text, since a number would lose its last digit."""
    if isinstance(node, Scalar) and node.plain and re.fullmatch(r"[0-9]+\.[0-9]+0", node.text):
        return replace(node, plain=False)
    return node


def variable_for(name: str) -> str:
    """Return the name of the process variable that sets a var."""
    return f"STACKWIRE_VAR_{name.upper().replace('-', '_')}"


def external_value(name: str, given: Mapping[str, str]) -> str | None:
    """Return a var's value from the caller or the process. An empty variable counts as unset."""
    if name in given:
        return given[name]
    return os.environ.get(variable_for(name)) or os.environ.get(f"STACKWIRE_VAR_{name}") or None


def external_scalar(text: str, in_file: YamlNode | None) -> Scalar:
    """Return a value from outside the file.

    It is text, unless it replaces an integer or a boolean of the file by another.
    """
    usual = core_value(in_file.text) if isinstance(in_file, Scalar) and in_file.plain else ""
    value = core_value(text)
    is_alike = (
        isinstance(usual, int) and type(value) is type(usual) and str(value).lower() == text.lower()
    )
    are_booleans = is_boolean(in_file) and is_boolean(Scalar(text))
    return Scalar(text, plain=is_alike or are_booleans)


# MERGED stackwire.graph.expressions.secret_vars: Refuses the vars that would hold a secret. Plans, history and the state show every var.


_TAKES_A_NAME = re.compile(r"secret|env|file|name|existing\w*Secret|\w*[sS]ecret_?[nN]ame")


def refuse_secret_vars(
    reader: Reader, root: YamlMap, sections: Sequence[YamlMap], given: Mapping[str, str]
) -> None:
    """`sections` are the file's `vars`, and then those of its environments."""
    for name, key in sections[0].keys.items():
        if not is_secret_name(name) or _is_only_a_name(name, root):
            continue
        values = [node for each in sections if (node := each.get(name)) and not node.is_null]
        if (text := external_value(name, given)) is not None:
            values.append(Scalar(text, plain=True))
        if not values or any(map(_may_be_a_secret, values)):
            variable = name.upper().replace("-", "_")
            fault = Invalid(
                "its name says that it is a secret, and plans, history and the state show vars",
                f"Remove the var, and write {{env: {variable}}} or {{secret: {name}}} where it is "
                "read. If it has been deployed, change the secret. If it is no secret, rename it.",
            )
            reader.reject(fault, (SourceLocation() / "vars" / name).on(key.line))


def _may_be_a_secret(node: YamlNode) -> bool:
    """Whether the value is neither a boolean nor a map, such as `{secret: NAME}`."""
    return isinstance(node, Scalar) and not (node.plain and isinstance(core_value(node.text), bool))


def _is_only_a_name(name: str, root: YamlMap) -> bool:
    """Whether the file reads the var, and only to name a Secret, a variable or a file."""
    reference = re.compile(rf"""\bvars(\.|\[\s*["']){re.escape(name)}(?![\w-])""")
    keys = {key for key, text in _keyed_texts(root, "", set()) if reference.search(text)}
    return bool(keys) and all(map(_TAKES_A_NAME.fullmatch, keys))


def _keyed_texts(node: YamlNode, key: str, seen: set[tuple[str, int]]) -> Iterator[tuple[str, str]]:
    """Yield each text after its key. A node with many aliases is visited once for each key."""
    if (key, id(node)) in seen:
        return
    seen.add((key, id(node)))
    if isinstance(node, Scalar):
        yield key, node.text
    elif isinstance(node, YamlMap):
        for inner, value in node.values.items():
            yield from _keyed_texts(value, inner, seen)
    elif isinstance(node, YamlList):
        for item in node.items:
            yield from _keyed_texts(item, f"{key}[]", seen)

"""Evaluates the vars of a graph or a YAML composite, and rejects vars that would hold secrets."""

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

_MAX_CHAIN = 20

_TAKES_A_NAME = re.compile(r"secret|env|file|name|existing\w*Secret|\w*[sS]ecret_?[nN]ame")


class Vars(Mapping[str, Var]):
    """The evaluated vars of one scope. Each is evaluated on first use, as vars may use others."""

    def __init__(
        self,
        reader: Reader,
        written: Mapping[str, Sequence[YamlNode]],
        given: Mapping[str, Var],
        scope: Scope,
    ) -> None:
        """Evaluate all the vars, and report their errors.

        `written` has each var's YAML value followed by the environments' overrides, which may hold
        expressions. A value in `given` takes precedence, and is used literally.
        """
        self._reader = reader
        self._written = written
        self._known = dict(given)
        self._names = dict.fromkeys([*written, *given])
        self._scope = replace(scope, vars=self)
        self._chain: list[str] = []
        for name in written:
            self[name]  # Report errors even in vars that nothing reads.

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
            error = Invalid(
                f"the vars form a cycle: {cycle}", "Give one of these vars a literal value."
            )
            return Var(PendingValue(name, plain=False, parts=(error,), start=node.start))
        if len(self._chain) >= _MAX_CHAIN:
            raise TooLarge(
                node.line, f"vars refer to each other more than {_MAX_CHAIN} levels deep"
            )
        scope = replace(self._scope, used=set())
        self._chain.append(name)
        value = scope.filled(_keep_trailing_zero(node))
        for override in overrides:
            if not isinstance(value, PendingValue):
                value = overlaid(value, scope.filled(override))
        self._chain.pop()
        if not self._is_valid(name, value):
            value = unset_value("")  # Do not report the error again wherever the var is used.
        self._known[name] = Var(value, frozenset([name, *scope.used]))
        return self._known[name]

    def _is_valid(self, name: str, value: YamlNode) -> bool:
        # A composite's vars are its args, so they may use `from`.
        refused = (Invalid,) if self._scope.symbols.prefix else (Invalid, OutputReference)
        errors = [
            (part if isinstance(part, Invalid) else ONLY_IN_ARGS, pending.line)
            for pending in pending_in(value)
            for part in pending.parts
            if isinstance(part, refused)
        ]
        for error, line in errors:
            self._reader.reject(error, (SourceLocation() / "vars" / name).on(line))
        return not errors


def declared_vars(reader: Reader, root: YamlMap) -> YamlMap:
    """Return a file's `vars` section, and report any invalid var names."""
    location = SourceLocation() / "vars"
    declared = reader.mapping(root.get("vars"), location)
    for name, key in declared.keys.items():
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name):
            error = Invalid(f"{name!r} is not a valid name", "Use letters, digits, '_' and '-'.")
            reader.reject(error, location.on(key.line))
    return declared


def layers_of(name: str, sections: Sequence[YamlMap]) -> list[YamlNode]:
    """Return the YAML values to merge for a var: its base value, then any map overrides.

    `sections` has the graph's `vars`, followed by each environment's `vars` in `extends` order.
    """
    declared, *overrides = sections
    layers = list(filter(None, [declared.get(name)]))
    for node in (override.values[name] for override in overrides if name in override.values):
        if isinstance(node, YamlMap):
            layers = [*(layers or [YamlMap(start=node.start)]), node]
        elif not node.is_blank:
            layers = [] if node.is_null else [node]
    return layers


def variable_for(name: str) -> str:
    """Return the name of the environment variable that sets a var, like `STACKWIRE_VAR_TAG`."""
    return f"STACKWIRE_VAR_{name.upper().replace('-', '_')}"


def external_value(name: str, given: Mapping[str, str]) -> str | None:
    """Return a var's value from `--var` or else from its environment variable, if not empty."""
    if name in given:
        return given[name]
    return os.environ.get(variable_for(name)) or os.environ.get(f"STACKWIRE_VAR_{name}") or None


def external_scalar(text: str, in_file: YamlNode | None) -> Scalar:
    """Return a YAML node for a var's value from `--var` or an environment variable.

    The value is text, unless both it and the value in the file are integers, or both are booleans.
    """
    usual = core_value(in_file.text) if isinstance(in_file, Scalar) and in_file.plain else ""
    value = core_value(text)
    is_alike = (
        isinstance(usual, int) and type(value) is type(usual) and str(value).lower() == text.lower()
    )
    are_booleans = is_boolean(in_file) and is_boolean(Scalar(text))
    return Scalar(text, plain=is_alike or are_booleans)


def refuse_secret_vars(
    reader: Reader, root: YamlMap, sections: Sequence[YamlMap], given: Mapping[str, str]
) -> None:
    """Report each var whose name suggests a secret, because plans and the state show vars.

    `sections` has the graph's `vars`, followed by each environment's `vars`.
    """
    for name, key in sections[0].keys.items():
        if not is_secret_name(name) or _is_only_a_name(name, root):
            continue
        values = [node for section in sections if (node := section.get(name)) and not node.is_null]
        if (text := external_value(name, given)) is not None:
            values.append(Scalar(text, plain=True))
        if not values or any(map(_may_be_a_secret, values)):
            variable = name.upper().replace("-", "_")
            error = Invalid(
                "the var's name suggests a secret, but plans, history and the state show vars in "
                "plain text",
                f"Remove the var, and write {{env: {variable}}} or {{secret: {name}}} where it is "
                "used. If the value has been deployed, change the secret. If the value is not "
                "secret, rename the var.",
            )
            reader.reject(error, (SourceLocation() / "vars" / name).on(key.line))


def _keep_trailing_zero(node: YamlNode) -> YamlNode:
    """Return a version such as 1.10 as text, since a number would lose its last digit."""
    if isinstance(node, Scalar) and node.plain and re.fullmatch(r"[0-9]+\.[0-9]+0", node.text):
        return replace(node, plain=False)
    return node


def _may_be_a_secret(node: YamlNode) -> bool:
    """Whether a var's value could be a literal secret: any scalar other than a boolean."""
    return isinstance(node, Scalar) and not (node.plain and isinstance(core_value(node.text), bool))


def _is_only_a_name(name: str, root: YamlMap) -> bool:
    """Whether the var is used, and only as the name of a Secret, environment variable or file."""
    reference = re.compile(rf"""\bvars(\.|\[\s*["']){re.escape(name)}(?![\w-])""")
    keys = {key for key, text in _keyed_texts(root, "", set()) if reference.search(text)}
    return bool(keys) and all(map(_TAKES_A_NAME.fullmatch, keys))


def _keyed_texts(node: YamlNode, key: str, seen: set[tuple[str, int]]) -> Iterator[tuple[str, str]]:
    """Yield each scalar's text with its map key. An aliased node is visited once per key."""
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

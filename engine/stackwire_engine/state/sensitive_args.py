"""Keeps out of a record the plain args that a program has marked as sensitive."""

import json
from collections.abc import Collection

from stackwire import MayBeSensitive, Secret, Unit
from stackwire.values.tree import Tree
from stackwire_engine.secrets.state_key import StateKey
from stackwire_engine.state import codec
from stackwire_engine.state.record import Completion, Spec

_UNSOURCED = codec.encode_reference(Secret(None))


def may_be_sensitive(unit: type[Unit]) -> set[str]:
    """Return the names of the args whose values only the program can tell from secrets."""
    fields = unit.Args.model_fields
    return {name for name, field in fields.items() if MayBeSensitive in field.metadata}


def is_one_of(leaf: Tree, values: Collection[str]) -> bool:
    return type(leaf) in (str, int, float) and str(leaf) in values


def without_values(spec: Spec, values: Collection[str], key: StateKey) -> tuple[Spec, str]:
    """Return the spec with a digest for each of these values, and its own args sealed."""

    def hidden(tree: Tree) -> Tree:
        if isinstance(tree, dict) and not codec.is_marked(tree):
            return {name: hidden(item) for name, item in tree.items()}
        if isinstance(tree, list):
            return list(map(hidden, tree))
        return _digest(tree, key) if is_one_of(tree, values) else tree

    args = hidden(spec.args)
    sealed = "" if args == spec.args else key.seal(json.dumps(spec.args))
    return spec.model_copy(update={"args": args}), sealed


def whole_spec(completion: Completion, key: StateKey) -> Spec:
    """Return the spec as it was asked for."""
    if not completion.sealed_args:
        return completion.spec
    return completion.spec.model_copy(update={"args": json.loads(key.open(completion.sealed_args))})


def hidden_like(recorded: Tree, args: Tree, key: StateKey | None) -> Tree:
    """Return args with a digest wherever the recorded args have one for a plain value.

    Without a key, those values are taken to be as they were.
    """
    if isinstance(recorded, dict) and _UNSOURCED.items() <= recorded.items():
        if type(args) not in (str, int, float):
            return args
        return _digest(args, key) if key else recorded
    if isinstance(recorded, dict) and isinstance(args, dict):
        return {name: hidden_like(recorded.get(name), item, key) for name, item in args.items()}
    if isinstance(recorded, list) and isinstance(args, list):
        pairs = zip(recorded, args, strict=False)
        return [*(hidden_like(*pair, key) for pair in pairs), *args[len(recorded) :]]
    return args


def _digest(value: Tree, key: StateKey) -> Tree:
    return _UNSOURCED | {"digest": key.digest(json.dumps(value).encode())}

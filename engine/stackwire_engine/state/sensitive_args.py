"""Keeps the plain arg values that a program marks as sensitive out of the stored record."""

import json
from collections.abc import Collection

from stackwire import MayBeSensitive, Secret, Unit
from stackwire.migrations import leaks
from stackwire.values.tree import Tree, leaves
from stackwire_engine.secrets.state_key import StateKey
from stackwire_engine.state import codec
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.record import Completion, Spec

_SECRET_WITHOUT_SOURCE = codec.encode_reference(Secret(None))


def maybe_sensitive_args(unit: type[Unit]) -> set[str]:
    """Return the names of the args that may contain sensitive plain values.

    Only the unit's program can determine which of those values are sensitive.
    """
    fields = unit.Args.model_fields
    return {name for name, field in fields.items() if MayBeSensitive in field.metadata}


def is_one_of(leaf: Tree, values: Collection[str]) -> bool:
    return type(leaf) in (str, int, float) and str(leaf) in values


def without_values(spec: Spec, values: Collection[str], key: StateKey) -> tuple[Spec, str]:
    """Replace these sensitive values in a spec's args with digests.

    Returns the new spec, and the original args encrypted, or an empty string if nothing was
    replaced.
    """

    def hidden(tree: Tree) -> Tree:
        if isinstance(tree, dict) and not codec.is_tagged(tree):
            return {name: hidden(item) for name, item in tree.items()}
        if isinstance(tree, list):
            return list(map(hidden, tree))
        return _digest(tree, key) if is_one_of(tree, values) else tree

    args = hidden(spec.args)
    sealed = "" if args == spec.args else key.encrypt(json.dumps(spec.args))
    return spec.model_copy(update={"args": args}), sealed


def decrypted_spec(completion: Completion, key: StateKey) -> Spec:
    """Return the recorded spec with its sensitive args decrypted."""
    if not completion.sealed_args:
        return completion.spec
    return completion.spec.model_copy(
        update={"args": json.loads(key.decrypt(completion.sealed_args))}
    )


def masked_like(recorded: Tree, args: Tree, key: StateKey | None) -> Tree:
    """Replace values in `args` with digests wherever the recorded args have a digest.

    This makes the two comparable. Without a key, those values are assumed to be unchanged.
    """
    if isinstance(recorded, dict) and _SECRET_WITHOUT_SOURCE.items() <= recorded.items():
        if type(args) not in (str, int, float):
            return args
        return _digest(args, key) if key else recorded
    if isinstance(recorded, dict) and isinstance(args, dict):
        return {name: masked_like(recorded.get(name), item, key) for name, item in args.items()}
    if isinstance(recorded, list) and isinstance(args, list):
        pairs = zip(recorded, args, strict=False)
        return [*(masked_like(*pair, key) for pair in pairs), *args[len(recorded) :]]
    return args


def values_in_the_clear(
    checkpoint: Checkpoint, arg_names: Collection[str], sensitive: Collection[str]
) -> set[str]:
    """Return the sensitive values that a checkpoint stores unencrypted.

    The recorded args named in `arg_names` are searched, and the values of Helm releases.
    """
    if not sensitive:
        return set()
    record = checkpoint.record()
    args = codec.decode(record.completion.spec.args) if record and record.completion else {}
    stored = [[args.get(name) for name in arg_names], leaks.helm_values(checkpoint.objects())]
    return {str(leaf) for leaf in leaves(stored) if is_one_of(leaf, sensitive)}


def _digest(value: Tree, key: StateKey) -> Tree:
    return _SECRET_WITHOUT_SOURCE | {"digest": key.digest(json.dumps(value).encode())}

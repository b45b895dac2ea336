"""Keeps out of a record the plain args that a program has marked as sensitive."""

import json
from collections.abc import Collection, Iterator

from stackwire import MayBeSensitive, Secret, Unit
from stackwire.values.redaction import is_manifest_copy
from stackwire.values.tree import Tree, leaves
from stackwire_engine.secrets.state_key import StateKey
from stackwire_engine.state import codec
from stackwire_engine.state.checkpoint import SECRET_SIGNATURE, Checkpoint, Resource, resource_name
from stackwire_engine.state.record import COMPLETION_TYPE, Completion, Spec

# MERGED stackwire_engine.state.sensitive_args: Keeps out of a record the plain args that a program has marked as sensitive.


_SECRET_WITHOUT_SOURCE = codec.encode_reference(Secret(None))


def maybe_sensitive_args(unit: type[Unit]) -> set[str]:
    """Return the names of the args whose values only the program can tell from secrets."""
    fields = unit.Args.model_fields
    return {name for name, field in fields.items() if MayBeSensitive in field.metadata}


def is_one_of(leaf: Tree, values: Collection[str]) -> bool:
    return type(leaf) in (str, int, float) and str(leaf) in values


def without_values(spec: Spec, values: Collection[str], key: StateKey) -> tuple[Spec, str]:
    """Return the spec with a digest for each of these values, and its own args sealed."""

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
    """Return the spec as it was asked for."""
    if not completion.sealed_args:
        return completion.spec
    return completion.spec.model_copy(update={"args": json.loads(key.open(completion.sealed_args))})


def masked_like(recorded: Tree, args: Tree, key: StateKey | None) -> Tree:
    """Return args with a digest wherever the recorded args have one for a plain value.

    Without a key, those values are taken to be as they were.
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


def _digest(value: Tree, key: StateKey) -> Tree:
    return _SECRET_WITHOUT_SOURCE | {"digest": key.digest(json.dumps(value).encode())}


# MERGED stackwire_engine.state.leaks: Cleans the secrets that a stack has in the clear.
# MERGED
# MERGED Release 0.1.0 stored the copy of a Secret that kubectl leaves in its annotations. Up to 0.2.0, plain
# MERGED values were stored as they are, although they went into a Secret or a sensitive attribute.


_SECRET_TYPE = "kubernetes:core/v1:Secret"
_RELEASE_TYPE = "kubernetes:helm.sh/v3:Release"
_SECRET_MARK = "1b47061264138c4ac30d75fd1eb44270"


def may_have_leaked(checkpoint: Checkpoint) -> bool:
    """Whether it has a Secret whose metadata is not encrypted, as only 0.1.0 stored them."""
    metadata = (each.get("outputs", {}).get("metadata", {}) for each in _secrets(checkpoint))
    return any(SECRET_SIGNATURE not in each for each in metadata)


def leaked_secret_names(checkpoint: Checkpoint) -> set[str]:
    """Return the names of the Secrets that it holds a copy of."""
    return {
        resource_name(each["urn"]).partition("::")[2]
        for each in _secrets(checkpoint)
        if _cleaned(each) != each
    }


def without_leaks(checkpoint: Checkpoint) -> Checkpoint:
    if not leaked_secret_names(checkpoint):
        return checkpoint
    return checkpoint.edited(lambda each: _cleaned(each) if each["type"] == _SECRET_TYPE else each)


def values_in_the_clear(
    checkpoint: Checkpoint, arg_names: Collection[str], sensitive: Collection[str]
) -> set[str]:
    """Return the sensitive values that are plain in these recorded args, or in a Helm release."""
    if not sensitive:
        return set()
    record = checkpoint.record()
    args = codec.decode(record.completion.spec.args) if record and record.completion else {}
    releases = (each for each in checkpoint.objects() if each["type"] == _RELEASE_TYPE)
    stored = [
        [args.get(name) for name in arg_names],
        [each.get("inputs", {}).get("values") for each in releases],
    ]
    return {str(leaf) for leaf in leaves(stored) if is_one_of(leaf, sensitive)}


def with_values_encrypted(checkpoint: Checkpoint, values: Collection[str]) -> Checkpoint:
    """Mark these values of a Helm release as secrets, and note that none is leaked any more.

    Pulumi keeps the old outputs of a resource that has not changed.
    """

    def marked(tree: Tree, *, is_value: bool) -> Tree:
        if isinstance(tree, dict) and SECRET_SIGNATURE not in tree:
            return {
                key: marked(it, is_value=is_value or key == "values") for key, it in tree.items()
            }
        if isinstance(tree, list):
            return [marked(item, is_value=is_value) for item in tree]
        if is_value and is_one_of(tree, values):
            return {SECRET_SIGNATURE: _SECRET_MARK, "plaintext": json.dumps(tree)}
        return tree

    def edit(resource: Resource) -> Resource:
        if resource["type"] == COMPLETION_TYPE:
            completion = json.loads(resource["inputs"]["record"]) | {"leaked": ""}
            return resource | {"inputs": {"record": json.dumps(completion)}}
        return marked(resource, is_value=False) if resource["type"] == _RELEASE_TYPE else resource

    return checkpoint.edited(edit)


def _secrets(checkpoint: Checkpoint) -> Iterator[Resource]:
    return (each for each in checkpoint.objects() if each["type"] == _SECRET_TYPE)


def _cleaned(tree: Tree) -> Tree:
    if not isinstance(tree, dict):
        return tree
    fields = {key: _cleaned(value) for key, value in tree.items()}
    if isinstance(annotations := fields.get("annotations"), dict):
        fields["annotations"] = {
            name: text for name, text in annotations.items() if not is_manifest_copy(name, text)
        }
    return fields

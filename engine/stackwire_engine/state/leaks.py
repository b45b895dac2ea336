"""Cleans the secrets that a stack has in the clear.

Release 0.1.0 stored the copy of a Secret that kubectl leaves in its annotations. Up to 0.2.0, plain
values were stored as they are, although they went into a Secret or a sensitive attribute.
"""

import json
from collections.abc import Collection, Iterator

from stackwire.values.copies import is_copy
from stackwire.values.tree import Tree, leaves
from stackwire_engine.state import codec
from stackwire_engine.state.checkpoint import SECRET_SIGNATURE, Checkpoint, Resource, resource_name
from stackwire_engine.state.record import COMPLETION_TYPE
from stackwire_engine.state.sensitive_args import is_one_of

_SECRET_TYPE = "kubernetes:core/v1:Secret"
_RELEASE_TYPE = "kubernetes:helm.sh/v3:Release"
_SECRET_MARK = "1b47061264138c4ac30d75fd1eb44270"


def may_have_leaked(checkpoint: Checkpoint) -> bool:
    """Whether it has a Secret whose metadata is not encrypted, as only 0.1.0 stored them."""
    metadata = (each.get("outputs", {}).get("metadata", {}) for each in _secrets(checkpoint))
    return any(SECRET_SIGNATURE not in each for each in metadata)


def leaked(checkpoint: Checkpoint) -> set[str]:
    """Return the names of the Secrets that it holds a copy of."""
    return {
        resource_name(each["urn"]).partition("::")[2]
        for each in _secrets(checkpoint)
        if _cleaned(each) != each
    }


def cleaned(checkpoint: Checkpoint) -> Checkpoint:
    if not leaked(checkpoint):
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
            name: text for name, text in annotations.items() if not is_copy(name, text)
        }
    return fields

"""Cleans what release 0.1.0 could store in the clear: the copy of a Secret that kubectl leaves in
its annotations.
"""

from collections.abc import Iterator

from stackwire.values.copies import is_copy
from stackwire.values.tree import Tree
from stackwire_engine.state.checkpoint import SECRET_SIGNATURE, Checkpoint, Resource, resource_name

_SECRET_TYPE = "kubernetes:core/v1:Secret"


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

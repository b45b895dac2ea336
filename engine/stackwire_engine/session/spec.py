"""Builds and compares specs. A spec is an instance's desired configuration.

An instance whose spec has not changed does not need to run.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from stackwire import UNKNOWN, Args, Credential, Instance, Invalid, Secret, Unit
from stackwire.contract.unit import tracks_files
from stackwire.contract.wire import ORDER_PORT, VALUE_PORT, map_wires, wires_in
from stackwire.document.files import files_under
from stackwire.values.tree import Tree, leaves, map_leaves, to_tree
from stackwire_engine.reporting.diff import describe_change, differences
from stackwire_engine.secrets.state_key import StateKey
from stackwire_engine.state import codec
from stackwire_engine.state.record import SOURCE_INPUT, Spec
from stackwire_engine.state.sensitive_args import masked_like, maybe_sensitive_args

_NOT_KNOWN = "unknown"
_OTHER_FORM = "args changed in order or form"
_UNDECLARED_PORTS = {ORDER_PORT: "input after", VALUE_PORT: "`from`"}


def spec_of(
    instance: Instance,
    args: Tree,
    inputs: Tree,
    code: str,
    folder: Path,
    key: StateKey,
    earlier_files: Mapping[Path, Path] | None = None,
) -> Spec:
    """Build an instance's spec.

    In a rollback, `earlier_files` maps paths in the args to the revision's copies of those files.
    """

    def with_digest(leaf: Any) -> Any:
        if leaf is UNKNOWN:
            return str(UNKNOWN)
        stored = codec.encode_reference(leaf)
        # A lookup is compared by its result, so that new credentials do not cause a rerun.
        is_read = isinstance(leaf, Secret) or (
            isinstance(leaf, Path) and tracks_files(instance.unit)
        )
        if instance.unit.is_lookup or not is_read:
            return stored
        content = (
            leaf.reveal().encode()
            if isinstance(leaf, Secret)
            else content_of((earlier_files or {}).get(leaf) or folder / leaf.expanduser())
        )
        return stored | {"digest": key.digest(content)}

    return Spec(
        unit=instance.unit.unit_type,
        code=code,
        args=map_leaves(args, with_digest),
        wires=_wires_of(instance),
        inputs={port: digest(value, key) for port, value in inputs.items()},
        protect=instance.protect,
    )


def digest(tree: Tree, key: StateKey) -> str:
    def plain(leaf: Any) -> str:
        if isinstance(leaf, Secret):
            return key.digest(leaf.reveal().encode())
        return leaf.name if isinstance(leaf, Credential) else str(leaf)

    if any(leaf is UNKNOWN for leaf in leaves(tree)):
        return _NOT_KNOWN
    return hashlib.sha256(json.dumps(to_tree(tree), default=plain).encode()).hexdigest()


def spec_changes(old: Spec, new: Spec, unit: type[Unit], key: StateKey | None) -> Iterator[str]:
    """Describe each difference between an instance's recorded spec and its new spec."""
    if old.unit != new.unit:
        yield f"unit {old.unit} → {new.unit}"
        return
    args = masked_like(old.args, new.args, key)
    maybe_sensitive = maybe_sensitive_args(unit)
    changed_args = list(differences(_comparable(old.args), _comparable(args), "args"))
    for change in changed_args:
        is_hidden = change.after and re.split(r"[.\[]", change.path)[1] in maybe_sensitive
        yield f"{change.path} changed" if is_hidden else describe_change(change)
    if not changed_args and json.dumps(old.args) != json.dumps(args):
        yield _OTHER_FORM
    for port in {**new.inputs, **old.inputs}:
        if old.wires.get(port) != new.wires.get(port):
            yield f"input {port} rewired"
        elif new.inputs.get(port) == _NOT_KNOWN:
            yield f"input {port} may change (known after apply)"
        elif old.inputs.get(port) != new.inputs.get(port):
            yield "source files changed" if port == SOURCE_INPUT else f"input {port} changed"
    for port, words in _UNDECLARED_PORTS.items():
        if old.wires.get(port) != new.wires.get(port):
            yield f"{words} rewired"
    if old.protect != new.protect:
        yield f"protect turned {'on' if new.protect else 'off'}"
    if old.code != new.code:
        yield "the unit's code changed"


def undeployed_edits(old: Spec, instance: Instance, resolved_args: Args | None) -> Iterator[str]:
    """Yield the differences from the recorded spec that can be found without a key or a cluster.

    If `resolved_args` is None, the args are assumed to be unchanged.
    """
    args = map_leaves(to_tree(resolved_args), codec.encode_reference)
    old_args = _with_later_defaults(without_digests(old.args), resolved_args)
    args = old_args if resolved_args is None else masked_like(old_args, args, None)
    written = {
        "unit": instance.unit.unit_type,
        "args": args,
        "wires": _wires_of(instance),
    }
    found = spec_changes(
        old.model_copy(update={"args": old_args}),
        old.model_copy(update=written | {"protect": instance.protect}),
        instance.unit,
        None,
    )
    # When a release drops an optional arg, every instance's stored args change shape. That is not
    # an edit by the user.
    is_same = json.dumps(without_nulls(old_args)) == json.dumps(without_nulls(args))
    return (reason for reason in found if not (is_same and reason == _OTHER_FORM))


def with_new_defaults(old: Spec, new: Spec, args: Args | None) -> Spec:
    """Return the old spec, with defaults filled in for the args that its unit has gained since."""
    if old.code == new.code:
        return old
    return old.model_copy(update={"args": _with_later_defaults(old.args, args)})


def _with_later_defaults(old: Tree, new: object) -> Tree:
    if isinstance(old, dict) and isinstance(new, BaseModel):
        known = {}
        for name, value in new:
            if name in old:
                known[name] = _with_later_defaults(old[name], value)
            elif name not in new.model_fields_set:
                known[name] = map_leaves(to_tree(value), codec.encode_reference)
            elif isinstance(value, BaseModel):
                known[name] = _with_later_defaults({}, value)
        return {key: item for key, item in old.items() if key not in known} | known
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: _with_later_defaults(item, new.get(key)) for key, item in old.items()}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(_with_later_defaults, old, new))
    return old


def without_digests(args: Tree) -> Tree:
    """Return a spec's args without the content digests of their secrets and files."""
    return codec.map_tagged(
        args, lambda stored: {key: value for key, value in stored.items() if key != "digest"}
    )


def _wires_of(instance: Instance) -> dict[str, Any]:
    wires: dict[str, Any] = map_wires(instance.inputs, str)
    if VALUE_PORT in wires:
        # These keys contain instance names, and renaming an instance must not cause a rerun.
        wires[VALUE_PORT] = sorted(set(map(str, wires_in(instance.inputs[VALUE_PORT]))))
    return wires


def without_nulls(tree: Tree) -> Tree:
    if isinstance(tree, dict):
        return {key: without_nulls(item) for key, item in tree.items() if item is not None}
    return list(map(without_nulls, tree)) if isinstance(tree, list) else tree


def _comparable(args: Tree) -> Tree:
    def leaf(stored: dict[str, Any]) -> Any:
        if "path" in stored:
            return {"path": stored["path"], "content": Secret(stored.get("digest"))}
        return Secret(json.dumps(stored))

    return codec.map_tagged(args, leaf)


def content_of(path: Path) -> bytes:
    """Return the bytes to digest: a file's content, or a folder's file names and hashes."""
    try:
        if not path.is_dir():
            return path.read_bytes()
        files = files_under(path)
        listing = [
            (str(file.relative_to(path)), hashlib.sha256(file.read_bytes()).hexdigest())
            for file in files
        ]
        return json.dumps(listing).encode()
    except OSError as error:
        raise Invalid(
            f"{path} cannot be read: {error.strerror}",
            "Check the path. A relative path starts from the graph's folder.",
        ) from None

"""What an instance is asked to be. While its spec stays the same, it need not run."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from stackwire import UNKNOWN, Args, Credential, Instance, Invalid, Secret, Unit
from stackwire.contract.wire import ORDER_PORT, VALUE_PORT, map_wires, wires_in
from stackwire.document.files import files_under
from stackwire.values.tree import Tree, leaves, map_leaves, to_tree
from stackwire_engine.reporting.diff import describe_change, differences
from stackwire_engine.secrets.state_key import StateKey
from stackwire_engine.state import codec
from stackwire_engine.state.record import Spec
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
    """Return an instance's spec. `earlier_files` says where some of its paths are read instead."""

    def stamped(leaf: Any) -> Any:
        if leaf is UNKNOWN:
            return str(UNKNOWN)
        stored = codec.encode_reference(leaf)
        # A lookup is judged by what it finds, so that fresh credentials rerun nothing.
        if instance.unit.is_lookup or not isinstance(leaf, Secret | Path):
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
        args=map_leaves(args, stamped),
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
    """Yield every way in which a recorded spec and a new one, of that unit, differ."""
    if old.unit != new.unit:
        yield f"unit {old.unit} → {new.unit}"
        return
    args = masked_like(old.args, new.args, key)
    unshown = maybe_sensitive_args(unit)
    changed_args = list(differences(_comparable(old.args), _comparable(args), "args"))
    for change in changed_args:
        is_unshown = change.after and re.split(r"[.\[]", change.path)[1] in unshown
        yield f"{change.path} changed" if is_unshown else describe_change(change)
    if not changed_args and json.dumps(old.args) != json.dumps(args):
        yield _OTHER_FORM
    for port in {**new.inputs, **old.inputs}:
        if old.wires.get(port) != new.wires.get(port):
            yield f"input {port} rewired"
        elif new.inputs.get(port) == _NOT_KNOWN:
            yield f"input {port} may change (known after apply)"
        elif old.inputs.get(port) != new.inputs.get(port):
            yield f"input {port} changed"
    for port, words in _UNDECLARED_PORTS.items():
        if old.wires.get(port) != new.wires.get(port):
            yield f"{words} rewired"
    if old.protect != new.protect:
        yield f"protect turned {'on' if new.protect else 'off'}"
    if old.code != new.code:
        yield "the unit's code changed"


def undeployed_edits(old: Spec, instance: Instance, settled: Args | None) -> Iterator[str]:
    """Yield those of the reasons that show without a key or a cluster.

    Args that could not be settled are taken to be as they were.
    """
    args = map_leaves(to_tree(settled), codec.encode_reference)
    bare = _with_later_defaults(without_digests(old.args), settled)
    args = bare if settled is None else masked_like(bare, args, None)
    written = {
        "unit": instance.unit.unit_type,
        "args": args,
        "wires": _wires_of(instance),
    }
    found = spec_changes(
        old.model_copy(update={"args": bare}),
        old.model_copy(update=written | {"protect": instance.protect}),
        instance.unit,
        None,
    )
    # A release that drops an optional arg changes the form of every instance's args, and nobody has
    # edited those.
    is_same = json.dumps(without_nulls(bare)) == json.dumps(without_nulls(args))
    return (reason for reason in found if not (is_same and reason == _OTHER_FORM))


def with_new_defaults(old: Spec, new: Spec, args: Args | None) -> Spec:
    """Return the old spec, with the defaults of the args that its unit has gained since."""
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
    """Return a spec's args with its secrets and files as mere references."""
    return codec.map_tagged(
        args, lambda stored: {key: value for key, value in stored.items() if key != "digest"}
    )


def _wires_of(instance: Instance) -> dict[str, Any]:
    wires: dict[str, Any] = map_wires(instance.inputs, str)
    if VALUE_PORT in wires:
        # Their keys are made of names, and a new name must rerun nothing.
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
    """Return what a file's digest is taken of, or a folder's."""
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
            f"{path} cannot be read: {error.strerror}", "Paths start from the graph's folder."
        ) from None

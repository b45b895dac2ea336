"""Reads the CLI's stream of events into progress, errors and changes to objects."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from stackwire import UNKNOWN, Secret
from stackwire.contract.secret import MASK
from stackwire.values.tree import Tree, map_leaves
from stackwire_engine.reporting.differences import counterpart, differences
from stackwire_engine.reporting.events import FieldChange, ObjectChange
from stackwire_engine.state.checkpoint import SECRET_SIGNATURE, is_object, label_of, resource_name
from stackwire_engine.state.record import StoredClaim
from stackwire_engine.worker.channel import Channel

_UNKNOWN_MARK = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
_ACTIONS: dict[str, Literal["create", "update", "replace", "delete"]] = {
    "create": "create",
    "import": "create",
    "update": "update",
    "replace": "replace",
    "delete": "delete",
}
# Stackwire chose the plug-in, so its place and its version are no news to the user.
_NOISE = re.compile(r"from \$PATH at|is expected to have version|^(update|preview|refresh) failed$")
_BOOKKEEPING = re.compile(r'metadata\.annotations\["(pulumi\.com|stackwire)/')


class PulumiEvents:
    def __init__(self, channel: Channel, is_preview: bool) -> None:
        self._channel = channel
        self._is_preview = is_preview
        self._steps: list[dict[str, Any]] = []
        self.errors: list[str] = []

    def read(self, line: str) -> None:
        try:
            event = json.loads(line)
        except ValueError:
            self._channel.say("log", line.rstrip())
            return
        if diagnostic := event.get("diagnosticEvent"):
            self._diagnose(
                diagnostic["severity"], re.sub(r"<\{%.*?%\}>", "", diagnostic["message"]).strip()
            )
        elif step := event.get("resourcePreEvent", {}).get("metadata"):
            state = step.get("new") or step.get("old") or {}
            if step["op"] in _ACTIONS and is_object(step["type"]) and state.get("custom"):
                self._steps.append(step)
                if not self._is_preview:
                    self._channel.say(
                        "progress", f"{step['op'].removesuffix('e')}ing {label_of(step['urn'])}"
                    )

    def changes(
        self, claims: Iterable[StoredClaim], taken: Mapping[str, Tree]
    ) -> list[tuple[str, ObjectChange]]:
        """Return each change after its resource.

        `taken` has the objects that exist although Pulumi creates them, as they were.
        """
        holding_data = {claim.resource for claim in claims if claim.holds_data}

        def change(step: dict[str, Any]) -> tuple[str, ObjectChange]:
            resource = resource_name(step["urn"])
            action = _ACTIONS[step["op"]]
            if action == "create" and resource in taken:
                declared = decoded(step["new"].get("inputs"))
                action = "update"
                fields = differences(counterpart(taken[resource], declared), declared)
            else:
                fields = _fields(step)
            shown = visible(fields, self._channel)
            return resource, ObjectChange(
                label_of(step["urn"]), action, shown, resource in holding_data
            )

        return list(map(change, self._steps))

    def _diagnose(self, severity: str, message: str) -> None:
        if severity == "debug" or not message or _NOISE.search(message):
            return
        self._channel.say("log", f"{severity}: {message}")
        # The provider's error says only that a cluster is out of reach. Why is in a warning.
        if severity == "error" or "cluster is unreachable: " in message:
            self.errors.append(re.sub(r"^\d+ errors? occurred:\s*\* ", "", message))


def decoded(properties: Tree) -> Tree:
    """Return a resource's inputs or outputs as a tree, without the provider's own notes."""
    return _read(
        {key: item for key, item in (properties or {}).items() if not key.startswith("__")}
    )


def _read(value: Tree) -> Tree:
    """Return a value with Pulumi's marks for secret and unknown values read."""
    if isinstance(value, list):
        return list(map(_read, value))
    if not isinstance(value, dict):
        return UNKNOWN if value == _UNKNOWN_MARK else value
    if SECRET_SIGNATURE not in value:
        return {key: _read(item) for key, item in value.items()}
    if "plaintext" not in value:
        return Secret(json.dumps(value, sort_keys=True))
    opened = _read(json.loads(value["plaintext"]))
    return map_leaves(
        opened, lambda leaf: leaf if isinstance(leaf, Secret) else Secret(json.dumps(leaf))
    )


def visible(changes: Iterable[FieldChange], channel: Channel) -> tuple[FieldChange, ...]:
    def masked(text: str | None) -> str | None:
        return text and channel.redact(text)

    return tuple(
        FieldChange(each.path, masked(each.before), masked(each.after))
        for each in changes
        if not _BOOKKEEPING.match(each.path)
    )


def _fields(step: dict[str, Any]) -> Iterator[FieldChange]:
    if step["op"] == "delete":
        return
    before, after = (decoded((step.get(side) or {}).get("inputs")) for side in ("old", "new"))
    yield from differences(before, after)
    # Events mask secrets, so only the provider can say that one has changed.
    for path, detail in (step.get("detailedDiff") or {}).items():
        root = re.split(r"[.\[]", path)[0]
        if isinstance(before.get(root), Secret) and isinstance(after.get(root), Secret):
            kind = detail["diffKind"].partition("-")[0]
            yield FieldChange(
                path, None if kind == "add" else MASK, None if kind == "delete" else MASK
            )

"""Parses the Pulumi CLI's JSON events into progress messages, errors and object changes."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from stackwire import UNKNOWN, Secret
from stackwire.contract.provider import is_local_resource
from stackwire.contract.provider_adapter import has_adapter
from stackwire.contract.secret import MASK
from stackwire.values.redaction import Redactor, redactor
from stackwire.values.tree import Tree, map_leaves
from stackwire_engine.reporting.diff import declared_fields_of, differences
from stackwire_engine.reporting.events import FieldChange, ObjectChange
from stackwire_engine.state.checkpoint import SECRET_SIGNATURE, is_object, label_of, resource_name
from stackwire_engine.state.record import StoredClaim
from stackwire_engine.worker.protocol import Channel

_UNKNOWN_SENTINEL = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
_ACTIONS: dict[str, Literal["create", "update", "replace", "delete"]] = {
    "create": "create",
    "import": "create",
    "update": "update",
    "replace": "replace",
    "delete": "delete",
}
# Messages to hide. Stackwire chooses the plug-in and its settings, so the user cannot act on them.
_NOISE = re.compile(
    r"from \$PATH at|is expected to have version|allowNullValues.*deprecated"
    r"|^(update|preview|refresh) failed$|^Resource monitor has terminated"
)
# A bridged Terraform provider reports each error twice, and the copies differ only in this text.
_WRAPPING = re.compile(r"^\d+ errors? occurred:\s*\* |^\[ERROR\] : |:$")
_IMPORT_MISMATCH = "previously-imported resources that still specify an ID may not be replaced"
# After this warning, the Kubernetes provider may wait until its timeout for an object that is gone.
_DELETION_NOT_CHECKED = "unexpected error while checking cluster state"
_INTERNAL_ANNOTATIONS = re.compile(r'metadata\.annotations\["(pulumi\.com|stackwire)/')


class PulumiEvents:
    def __init__(self, channel: Channel, is_preview: bool) -> None:
        self._channel = channel
        self._is_preview = is_preview
        self._steps: list[dict[str, Any]] = []
        self._refreshing: set[str] = set()
        self.errors: list[str] = []
        self.cancel: Callable[[], None] | None = None
        """Cancels the update when the provider is stuck. Called at most once."""
        self.creating: set[str] = set()
        """The resources whose creation has begun, and has not succeeded."""
        self.vanished: set[str] = set()
        """The resources that a refresh did not find."""
        self.drifted: dict[str, list[str]] = {}
        """For each resource, the properties that its provider has found to differ in a refresh."""
        self.mismatched_imports: set[str] = set()
        """The imported resources that Pulumi would have to replace to match their args."""

    def read(self, line: str) -> None:
        try:
            event = json.loads(line)
        except ValueError:
            self._channel.report("log", line.rstrip())
            return
        diagnostic = event.get("diagnosticEvent")
        if diagnostic and _IMPORT_MISMATCH in diagnostic["message"]:
            self.mismatched_imports.add(resource_name(diagnostic["urn"]))
        elif diagnostic:
            self.diagnose(
                diagnostic["severity"], re.sub(r"<\{%.*?%\}>", "", diagnostic["message"]).strip()
            )
        elif step := event.get("resourcePreEvent", {}).get("metadata"):
            state = step.get("new") or step.get("old") or {}
            is_creation = step["op"] in ("create", "create-replacement") and not self._is_preview
            if is_creation and is_object(step["type"]) and state.get("custom"):
                self.creating.add(resource_name(step["urn"]))
            elif step["op"] == "refresh":
                self._refreshing.add(step["urn"])
            if step["op"] in _ACTIONS and is_object(step["type"]) and state.get("custom"):
                self._steps.append(step)
                is_retained = step["op"] == "delete" and state.get("retainOnDelete")
                if not (self._is_preview or is_retained):
                    self._channel.report(
                        "progress", f"{step['op'].removesuffix('e')}ing {label_of(step['urn'])}"
                    )
        elif step := event.get("resOutputsEvent", {}).get("metadata"):
            self._finish_step(step)

    @property
    def changing(self) -> set[str]:
        """The resources that Pulumi has changed, or would."""
        return {resource_name(step["urn"]) for step in self._steps}

    def changes(
        self, claims: Sequence[StoredClaim], taken: Mapping[str, Tree]
    ) -> list[tuple[str, ObjectChange]]:
        """Return a (resource, change) pair for each step that Pulumi has reported.

        `taken` has the live fields of objects that already exist although Pulumi creates them.
        Those steps are shown as updates.
        """
        holding_data = {claim.resource for claim in claims if claim.holds_data}
        latest = {claim.resource: claim for claim in claims}
        redact = redactor(self._channel.secrets)

        def change(step: dict[str, Any]) -> tuple[str, ObjectChange]:
            resource = resource_name(step["urn"])
            action = _ACTIONS[step["op"]]
            if action == "create" and resource in taken:
                declared = decode_properties(step["new"].get("inputs"))
                action = "update"
                fields = differences(declared_fields_of(taken[resource], declared), declared)
            else:
                fields = _changed_fields(step)
            claim = latest.get(resource)
            is_unknown = not (claim or has_adapter(resource))
            holds_data = resource in holding_data or (
                is_unknown and not is_local_resource(resource)
            )
            shown = visible_changes(with_provider_spelling(fields, spelling_of(claim)), redact)
            label = claim.label if claim else label_of(step["urn"])
            return resource, ObjectChange(label, action, shown, holds_data)

        return list(map(change, self._steps))

    def _finish_step(self, step: dict[str, Any]) -> None:
        resource = resource_name(step["urn"])
        if step["op"] in ("create", "create-replacement"):
            self.creating.discard(resource)
        if step["urn"] in self._refreshing:
            self._refreshing.remove(step["urn"])
            self.drifted[resource] = step.get("diffs") or []
            if not step.get("new"):
                self.vanished.add(resource)

    def diagnose(self, severity: str, message: str) -> None:
        if severity == "debug" or not message or _NOISE.search(message):
            return
        self._channel.report("log", f"{severity}: {message}")
        # The provider's error says only that the cluster is unreachable. The reason is in a
        # warning.
        if severity == "error" or "cluster is unreachable: " in message:
            self.errors.append(_WRAPPING.sub("", message))
        elif _DELETION_NOT_CHECKED in message and (cancel := self.cancel):
            self.errors.append(message)
            self.cancel = None
            cancel()


def decode_properties(properties: Tree) -> Tree:
    """Decode a resource's inputs or outputs from Pulumi's JSON, without the internal `__` keys."""
    return _decode_value(
        {key: item for key, item in (properties or {}).items() if not key.startswith("__")}
    )


def _decode_value(value: Tree) -> Tree:
    """Convert Pulumi's encodings of secret and unknown values to `Secret` and `UNKNOWN`."""
    if isinstance(value, list):
        return list(map(_decode_value, value))
    if not isinstance(value, dict):
        return UNKNOWN if value == _UNKNOWN_SENTINEL else value
    if SECRET_SIGNATURE not in value:
        return {key: _decode_value(item) for key, item in value.items() if key != "__defaults"}
    if "plaintext" not in value:
        return Secret(json.dumps(value, sort_keys=True))
    plaintext = _decode_value(json.loads(value["plaintext"]))
    return map_leaves(
        plaintext, lambda leaf: leaf if isinstance(leaf, Secret) else Secret(json.dumps(leaf))
    )


def spelling_of(claim: StoredClaim | None) -> Mapping[str, str]:
    return claim.fields.get("spelling", {}) if claim and claim.is_tracked_by_id else {}


def with_provider_spelling(
    changes: Iterable[FieldChange], spelling: Mapping[str, str]
) -> Iterator[FieldChange]:
    """Yield the changes with field names as the provider's documentation spells them."""
    for change in changes:
        path = re.sub(r"(?<![^.])\w+", lambda word: spelling.get(word[0], word[0]), change.path)
        yield replace(change, path=path)


def visible_changes(changes: Iterable[FieldChange], redact: Redactor) -> tuple[FieldChange, ...]:
    def masked(text: str | None) -> str | None:
        return text and redact(text)

    return tuple(
        FieldChange(change.path, masked(change.before), masked(change.after))
        for change in changes
        if not _INTERNAL_ANNOTATIONS.match(change.path)
    )


def _changed_fields(step: dict[str, Any]) -> Iterator[FieldChange]:
    if step["op"] == "delete":
        return
    before, after = (
        decode_properties((step.get(side) or {}).get("inputs")) for side in ("old", "new")
    )
    yield from differences(before, after)
    # Events mask secret values, so only the provider's diff shows that a secret has changed.
    for path, detail in (step.get("detailedDiff") or {}).items():
        root = re.split(r"[.\[]", path)[0]
        if isinstance(before.get(root), Secret) and isinstance(after.get(root), Secret):
            kind = detail["diffKind"].partition("-")[0]
            yield FieldChange(
                path, None if kind == "add" else MASK, None if kind == "delete" else MASK
            )

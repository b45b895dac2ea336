"""Reads and edits a stack's state, in the format of `pulumi stack export`."""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from secrets import token_hex
from typing import Any

from stackwire import StackwireError
from stackwire.migrations.records import upgrade_record
from stackwire_engine.state.record import (
    COMPLETION_TYPE,
    FORMAT,
    INTENT_TYPE,
    Completion,
    Intent,
    Record,
)

Resource = dict[str, Any]
SECRET_SIGNATURE = "4dabf18193072939515e22adb298388d"
ROOT_TYPE = "pulumi:pulumi:Stack"
EMPTY_MANIFEST = {"time": "0001-01-01T00:00:00Z", "magic": "", "version": ""}


def resource_name(urn: str) -> str:
    """Return a URN's `TYPE::NAME`, the form in which claims refer to Pulumi resources."""
    _, _, types, name = urn.split("::", 3)
    return f"{types.rpartition('$')[2]}::{name}"


def label_of(urn: str) -> str:
    resource_type, _, name = resource_name(urn).partition("::")
    return f"{resource_type.rpartition(':')[2]} {name}"


def is_default_provider(urn: str) -> bool:
    resource_type, _, name = resource_name(urn).partition("::")
    return resource_type.startswith("pulumi:providers:") and name.partition("_")[0] == "default"


def is_object(resource_type: str) -> bool:
    """Whether resources of this type are real objects, not Pulumi's or Stackwire's bookkeeping."""
    return not resource_type.startswith(("pulumi:", "stackwire:"))


@dataclass(frozen=True)
class Checkpoint:
    deployment: dict[str, Any] = field(default_factory=dict)

    @property
    def resources(self) -> list[Resource]:
        return self.deployment.get("resources") or []

    @property
    def has_secrets(self) -> bool:
        return SECRET_SIGNATURE in json.dumps(self.deployment)

    @property
    def has_plaintext(self) -> bool:
        """Whether the checkpoint has unencrypted secrets. Only the Pulumi CLI may store those."""
        return '"plaintext":' in json.dumps(self.deployment)

    def objects(self) -> Iterator[Resource]:
        return (
            resource
            for resource in self.resources
            if resource.get("custom") and is_object(resource["type"])
        )

    def ids(self) -> dict[str, str]:
        """Return each object's provider id, by the `TYPE::NAME` of its resource."""
        current = (resource for resource in self.objects() if not resource.get("delete"))
        return {resource_name(resource["urn"]): resource.get("id", "") for resource in current}

    def record(self) -> Record | None:
        resources = self._with_pending_recorded().resources
        texts = {
            resource["type"]: resource.get("inputs", {}).get("record")
            for resource in reversed(resources)
        }
        if not texts.get(INTENT_TYPE):
            return None
        stored_intent = json.loads(texts[INTENT_TYPE])
        if stored_intent["format"] > FORMAT:
            raise StackwireError(
                "the state was written by a newer version of Stackwire", "Upgrade Stackwire."
            )
        stored_completion = json.loads(texts.get(COMPLETION_TYPE, "null"))
        upgrade_record(stored_intent, stored_completion)
        intent = Intent.model_validate(stored_intent)
        completion = Completion.model_validate(stored_completion) if stored_completion else None
        # Pulumi deletes resources last, and until then lists them after the resources that stay. So
        # the update has finished only if the completion is the last resource.
        is_complete = (
            completion is not None
            and completion.attempt == intent.attempt
            and self.resources[-1]["type"] == COMPLETION_TYPE
            and not self.deployment.get("pending_operations")
        )
        return Record(intent, completion, is_complete)

    def record_text(self, record_type: str) -> str | None:
        found = (resource for resource in self.resources if resource["type"] == record_type)
        return next((found_resource["inputs"]["record"] for found_resource in found), None)

    def completed(self, completion: str) -> "Checkpoint | None":
        """Return the checkpoint with a completion record appended, as Pulumi would store it.

        Returns None if the checkpoint's intent belongs to another attempt than the completion.
        """
        record = self.record()
        if not record or record.intent.attempt != json.loads(completion)["attempt"]:
            return None
        [intent] = (resource for resource in self.resources if resource["type"] == INTENT_TYPE)
        resource = {
            "urn": intent["urn"].replace(INTENT_TYPE, COMPLETION_TYPE),
            "custom": False,
            "type": COMPLETION_TYPE,
            "inputs": {"record": completion},
            "parent": intent["parent"],
        }
        others = [resource for resource in self.resources if resource["type"] != COMPLETION_TYPE]
        return Checkpoint(self.deployment | {"resources": [*others, resource]})

    def without(self, names: Collection[str]) -> "Checkpoint":
        """Return the checkpoint without these resources, and without pending operations.

        Pending creations are recorded in the intent as interrupted.
        """
        removed = {
            resource["urn"]
            for resource in self.objects()
            if resource_name(resource["urn"]) in names
        }
        kept = [
            _without_references(resource, removed, self.resources[0]["urn"])
            for resource in self._with_pending_recorded().resources
            if resource["urn"] not in removed
        ]
        rest = {key: value for key, value in self.deployment.items() if key != "pending_operations"}
        return Checkpoint(rest | {"resources": kept}) if self.resources else self

    def marked_for_reapply(self, *, but: Collection[str] = ()) -> "Checkpoint":
        """Return the checkpoint with every object marked so that Pulumi applies it again.

        Pulumi does that for resources with `initErrors`. The resources in `but` are not marked.
        """
        urns = {
            resource["urn"]
            for resource in self.objects()
            if resource_name(resource["urn"]) not in but
        }
        return self.edited(
            lambda resource: (
                resource | {"initErrors": ["to be applied again"]}
                if resource["urn"] in urns
                else resource
            )
        )

    def unfinished(self) -> "Checkpoint":
        """Return the checkpoint marked as unfinished, so the next run applies it again."""
        return self._with_pending_recorded()._with_intent(lambda _: {"attempt": token_hex(8)})

    def with_interrupted_creates(self, resources: Collection[str]) -> "Checkpoint":
        """Record in the intent that creating these resources was interrupted, so they may exist."""

        def with_resources(intent: dict[str, Any]) -> dict[str, Any]:
            return {"cut_off": sorted({*intent.get("cut_off", ()), *resources})}

        return self._with_intent(with_resources) if resources else self

    def edited(self, edit: Callable[[Resource], Resource]) -> "Checkpoint":
        return (
            Checkpoint(self.deployment | {"resources": list(map(edit, self.resources))})
            if self.resources
            else self
        )

    def _with_pending_recorded(self) -> "Checkpoint":
        """Copy Pulumi's pending creations to the intent, because `stack import` discards them."""
        operations = self.deployment.get("pending_operations") or ()
        creating = (
            operation["resource"] for operation in operations if operation["type"] == "creating"
        )
        objects = Checkpoint({"resources": list(creating)}).objects()
        return self.with_interrupted_creates(
            [resource_name(resource["urn"]) for resource in objects]
        )

    def _with_intent(self, change: Callable[[dict[str, Any]], dict[str, Any]]) -> "Checkpoint":
        def changed(resource: Resource) -> Resource:
            if resource["type"] != INTENT_TYPE:
                return resource
            intent = json.loads(resource["inputs"]["record"])
            return resource | {"inputs": {"record": json.dumps(intent | change(intent))}}

        return self.edited(changed)


def _without_references(resource: Resource, removed: set[str], root: str) -> Resource:
    edited = dict(resource)
    if edited.get("parent") in removed:
        edited["parent"] = root
    if edited.get("deletedWith") in removed:
        del edited["deletedWith"]
    if edited.get("dependencies"):
        edited["dependencies"] = [urn for urn in edited["dependencies"] if urn not in removed]
    if by_property := edited.get("propertyDependencies"):
        edited["propertyDependencies"] = {
            name: urns and [urn for urn in urns if urn not in removed]
            for name, urns in by_property.items()
        }
    return edited

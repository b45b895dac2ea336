"""Reads and edits a stack's state, in the form that `pulumi stack export` gives."""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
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


def resource_name(urn: str) -> str:
    """Return `TYPE::NAME`, as a claim gives it."""
    _, _, types, name = urn.split("::", 3)
    return f"{types.rpartition('$')[2]}::{name}"


def label_of(urn: str) -> str:
    resource_type, _, name = resource_name(urn).partition("::")
    return f"{resource_type.rpartition(':')[2]} {name}"


def is_default_provider(urn: str) -> bool:
    resource_type, _, name = resource_name(urn).partition("::")
    return resource_type.startswith("pulumi:providers:") and name.partition("_")[0] == "default"


def is_object(resource_type: str) -> bool:
    """Whether resources of this type stand for something in the world."""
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
        """Whether it has secrets that are yet to be encrypted, which only the CLI may store."""
        return '"plaintext":' in json.dumps(self.deployment)

    def objects(self) -> Iterator[Resource]:
        return (each for each in self.resources if each.get("custom") and is_object(each["type"]))

    def ids(self) -> dict[str, str]:
        """Return the provider's id of each object, by its resource."""
        current = (each for each in self.objects() if not each.get("delete"))
        return {resource_name(each["urn"]): each.get("id", "") for each in current}

    def record(self) -> Record | None:
        resources = self._with_pending_noted().resources
        texts = {each["type"]: each.get("inputs", {}).get("record") for each in reversed(resources)}
        if not texts.get(INTENT_TYPE):
            return None
        stored_intent = json.loads(texts[INTENT_TYPE])
        if stored_intent["format"] > FORMAT:
            raise StackwireError(
                "the state is newer than this Stackwire reads", "Upgrade Stackwire."
            )
        stored_completion = json.loads(texts.get(COMPLETION_TYPE, "null"))
        upgrade_record(stored_intent, stored_completion)
        intent = Intent.model_validate(stored_intent)
        completion = Completion.model_validate(stored_completion) if stored_completion else None
        # Pulumi deletes last of all, and until then it keeps what is to go behind all that stays.
        is_complete = (
            completion is not None
            and completion.attempt == intent.attempt
            and self.resources[-1]["type"] == COMPLETION_TYPE
            and not self.deployment.get("pending_operations")
        )
        return Record(intent, completion, is_complete)

    def record_text(self, record_type: str) -> str | None:
        found = (each for each in self.resources if each["type"] == record_type)
        return next((each["inputs"]["record"] for each in found), None)

    def completed(self, completion: str) -> "Checkpoint | None":
        """Return the state with this completion as its last resource, as Pulumi would store it.

        None if the state is not that of the completion's attempt.
        """
        record = self.record()
        if not record or record.intent.attempt != json.loads(completion)["attempt"]:
            return None
        [intent] = (each for each in self.resources if each["type"] == INTENT_TYPE)
        resource = {
            "urn": intent["urn"].replace(INTENT_TYPE, COMPLETION_TYPE),
            "custom": False,
            "type": COMPLETION_TYPE,
            "inputs": {"record": completion},
            "parent": intent["parent"],
        }
        others = [each for each in self.resources if each["type"] != COMPLETION_TYPE]
        return Checkpoint(self.deployment | {"resources": [*others, resource]})

    def stamped(self) -> "Checkpoint":
        """Return the state as of now. By that time, other checkouts tell that it has changed."""
        manifest = self.deployment.get("manifest", {}) | {"time": datetime.now(UTC).isoformat()}
        return Checkpoint(self.deployment | {"manifest": manifest}) if self.deployment else self

    def without(self, names: Collection[str]) -> "Checkpoint":
        """Forget these resources. Of the operations that were under way, creations are noted."""
        gone = {each["urn"] for each in self.objects() if resource_name(each["urn"]) in names}
        kept = [
            _without_references(each, gone, self.resources[0]["urn"])
            for each in self._with_pending_noted().resources
            if each["urn"] not in gone
        ]
        rest = {key: value for key, value in self.deployment.items() if key != "pending_operations"}
        return Checkpoint(rest | {"resources": kept}) if self.resources else self

    def marked_for_reapply(self, *, but: Collection[str] = ()) -> "Checkpoint":
        """Have Pulumi apply every object again, as it does one that failed to initialise."""
        urns = {each["urn"] for each in self.objects() if resource_name(each["urn"]) not in but}
        return self.edited(
            lambda each: (
                each | {"initErrors": ["to be applied again"]} if each["urn"] in urns else each
            )
        )

    def unfinished(self) -> "Checkpoint":
        """Return the state with its instance marked unfinished.

        As if a run had begun since the last completion, so that the next one does not skip the
        instance.
        """
        return self._with_pending_noted()._with_intent(lambda _: {"attempt": token_hex(8)})

    def with_interrupted_creates(self, resources: Collection[str]) -> "Checkpoint":
        """Note that these resources may have been made."""

        def noted(intent: dict[str, Any]) -> dict[str, Any]:
            return {"cut_off": sorted({*intent.get("cut_off", ()), *resources})}

        return self._with_intent(noted) if resources else self

    def edited(self, edit: Callable[[Resource], Resource]) -> "Checkpoint":
        return (
            Checkpoint(self.deployment | {"resources": list(map(edit, self.resources))})
            if self.resources
            else self
        )

    def _with_pending_noted(self) -> "Checkpoint":
        """Copy the creations that were under way to the intent. Pulumi's import drops its own."""
        operations = self.deployment.get("pending_operations") or ()
        begun = (each["resource"] for each in operations if each["type"] == "creating")
        objects = Checkpoint({"resources": list(begun)}).objects()
        return self.with_interrupted_creates([resource_name(each["urn"]) for each in objects])

    def _with_intent(self, change: Callable[[dict[str, Any]], dict[str, Any]]) -> "Checkpoint":
        def changed(resource: Resource) -> Resource:
            if resource["type"] != INTENT_TYPE:
                return resource
            intent = json.loads(resource["inputs"]["record"])
            return resource | {"inputs": {"record": json.dumps(intent | change(intent))}}

        return self.edited(changed)


def _without_references(resource: Resource, gone: set[str], root: str) -> Resource:
    edited = dict(resource)
    if edited.get("parent") in gone:
        edited["parent"] = root
    if edited.get("deletedWith") in gone:
        del edited["deletedWith"]
    if edited.get("dependencies"):
        edited["dependencies"] = [urn for urn in edited["dependencies"] if urn not in gone]
    if by_property := edited.get("propertyDependencies"):
        edited["propertyDependencies"] = {
            name: urns and [urn for urn in urns if urn not in gone]
            for name, urns in by_property.items()
        }
    return edited

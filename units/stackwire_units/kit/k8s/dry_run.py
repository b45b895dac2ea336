"""Asks the API server how an object can be updated, and prepares the object for Pulumi's apply.

There is no list of which fields are immutable. Instead the server gets up to three dry runs, and
the first that it accepts decides: a plain apply, a replacement without the undeclared fields, and
the creation of a new object.
"""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto

from stackwire import Busy, StackwireError
from stackwire.kit.manifests import is_custom
from stackwire.values.redaction import is_manifest_copy
from stackwire_units.kit.k8s import managed_fields
from stackwire_units.kit.k8s.api import Api, Conflict, Forbidden, Live, Rejected
from stackwire_units.kit.k8s.managed_fields import FieldPath, field_names
from stackwire_units.kit.k8s.manifests import (
    FIELD_MANAGER,
    OWNER_ANNOTATION,
    Manifest,
    annotations_of,
    identity,
    is_subset,
    label_of,
    merged,
)

_CONFLICT_ATTEMPTS = 8
_NEW_KIND_TIMEOUT_SECONDS = 20


class UpdateMethod(Enum):
    IN_PLACE = auto()
    AFTER_CLEARING_FIELDS = auto()
    """The update must also remove fields that the server defaulted or an earlier manager set."""
    RECREATE = auto()


@dataclass(frozen=True)
class DryRunResult:
    method: UpdateMethod
    refusal: str = ""
    blocking_fields: tuple[FieldPath, ...] = ()


@dataclass(frozen=True)
class DryRun:
    api: Api
    manifest: Manifest
    owner: str
    applied_before: Manifest | None

    def predict(self) -> DryRunResult:
        """Predict how the object can be updated, without changing anything.

        Raises `Rejected` if the manifest is invalid both as an update and as a new object.
        """
        live = self.api.get(self._path)
        if live and self._in_served_versions(live) != managed_fields.entries_of(live):
            return DryRunResult(UpdateMethod.AFTER_CLEARING_FIELDS)
        result = self._try_update(live)
        # The dry run of a replacement drops unknown fields, but the real apply would reject them.
        self._refuse_unknown_fields(result.refusal)
        return result

    def wait_for_kind(self) -> None:
        """Wait until the API server serves the object's kind, shortly after its CRD is created."""
        deadline = time.monotonic() + _NEW_KIND_TIMEOUT_SECONDS
        api_version, kind, _, _ = identity(self.manifest)
        while kind not in self.api.kinds(api_version) and time.monotonic() < deadline:
            time.sleep(0.2)

    def prepare_apply(self) -> None:
        """Become the field manager of the fields that the coming apply must remove.

        An invalid manifest raises here, before Pulumi replaces anything.
        """
        for _ in range(_CONFLICT_ATTEMPTS):
            with suppress(Conflict):
                if live := self.api.get(self._path):
                    self._take_over_fields(live)
                elif not is_custom(self.manifest["apiVersion"]):
                    self._check_fields()
                return
        raise Busy(f"{label_of(self.manifest)} keeps being changed by something else", "Run again.")

    @property
    def _path(self) -> str:
        return self.api.path(*identity(self.manifest))

    def _check_fields(self) -> None:
        """Raise if a new object has a field that its kind lacks.

        The provider reports other errors.
        """
        try:
            self.api.try_apply(self._path, self.manifest, FIELD_MANAGER)
        except Rejected as refusal:
            self._refuse_unknown_fields(refusal.cause)
        except StackwireError:
            pass

    def _refuse_unknown_fields(self, refusal: str) -> None:
        if fields := re.findall(r"\.(\S+): field not declared in schema", refusal):
            cause = f"{label_of(self.manifest)} has no field {', '.join(fields)}"
            raise Rejected(cause, "Check the field's spelling and nesting, or remove the field.")

    def _take_over_fields(self, live: Live) -> None:
        if "deletionTimestamp" in live["metadata"]:
            raise StackwireError(
                f"{label_of(live)} is being deleted", "Run again once the deletion has finished."
            )
        if (entries := self._in_served_versions(live)) != managed_fields.entries_of(live):
            live = self._with_metadata(live, {"managedFields": entries})
        paths = [*self._try_update(live).blocking_fields, *self._dropped_fields(live)]
        changes: Manifest = {}
        if paths:
            changes["managedFields"] = managed_fields.with_fields_taken_over(
                paths, live, FIELD_MANAGER
            )
        # Annotations with a copy of the object may contain old secrets, which the provider would
        # store in the state.
        copies = [
            name for name, text in annotations_of(live).items() if is_manifest_copy(name, text)
        ]
        if self._is_adoption(live) and (
            stale := set(copies) - annotations_of(self.manifest).keys()
        ):
            changes["annotations"] = dict.fromkeys(stale)
        if changes:
            self._with_metadata(live, changes)

    def _with_metadata(self, live: Live, changes: Manifest) -> Live:
        """Patch the object's metadata.

        Raises `Conflict` if the object has changed since it was read.
        """
        metadata = changes | {"resourceVersion": live["metadata"]["resourceVersion"]}
        return self.api.merge(self._path, {"metadata": metadata}, FIELD_MANAGER) or live

    def _in_served_versions(self, live: Live) -> list[Live]:
        """Return the object's `managedFields`, with unserved API versions replaced.

        The server rejects every apply while an entry names a version that the CRD has dropped.
        """

        def served(api_version: str) -> str:
            is_served = api_version == live["apiVersion"] or live["kind"] in self.api.kinds(
                api_version
            )
            return api_version if is_served else live["apiVersion"]

        return [
            entry | {"apiVersion": served(entry["apiVersion"])}
            for entry in managed_fields.entries_of(live)
        ]

    def _is_adoption(self, live: Live) -> bool:
        return annotations_of(live).get(OWNER_ANNOTATION) != self.owner

    def _dropped_fields(self, live: Live) -> Iterator[FieldPath]:
        """Yield the dropped fields that an apply would keep, since others also manage them."""
        if self._is_adoption(live):
            # As the plan shows, a declared list loses its undeclared items.
            found = managed_fields.extra_fields(live, self.manifest, live)
            paths = [
                path for path in found if path[-1].startswith("k:") and path[0] != "f:metadata"
            ]
        elif (
            self.applied_before
            and self.applied_before.get("apiVersion") == self.manifest["apiVersion"]
        ):
            paths = list(managed_fields.extra_fields(self.applied_before, self.manifest, live))
        else:
            paths = []
        return (
            path for path in paths if managed_fields.is_held_by_others(path, live, FIELD_MANAGER)
        )

    def _try_update(self, live: Live | None) -> DryRunResult:
        if (
            live
            and is_subset(self.manifest, live)
            and is_subset(self.applied_before, self.manifest)
        ):
            return DryRunResult(UpdateMethod.IN_PLACE)
        try:
            self.api.try_apply(self._path, self.manifest, FIELD_MANAGER)
        except Forbidden:
            pass  # The provider reports this error, if it still occurs during the apply.
        except Rejected as refusal:
            # For a built-in kind, the provider would silently drop unknown fields.
            if not is_custom(self.manifest["apiVersion"]):
                self._refuse_unknown_fields(refusal.cause)
            if live and (cleared := self._try_replace(live)):
                return DryRunResult(
                    UpdateMethod.AFTER_CLEARING_FIELDS,
                    refusal.cause,
                    tuple(_blocking_fields(live, cleared, refusal)),
                )
            if live and self._can_be_created():
                return DryRunResult(UpdateMethod.RECREATE, refusal.cause)
            raise Rejected(
                f"{label_of(self.manifest)}: {refusal.cause}", "Correct the manifest or the args."
            ) from None
        return DryRunResult(UpdateMethod.IN_PLACE)

    def _try_replace(self, live: Live) -> Live | None:
        """Dry-run replacing the object by the manifest.

        Return the result, or None if that is refused.
        """
        current = {"metadata": {"resourceVersion": live["metadata"]["resourceVersion"]}}
        try:
            return self.api.try_replace(self._path, merged(self.manifest, current))
        except (Rejected, Forbidden):
            return None

    def _can_be_created(self) -> bool:
        api_version, kind, namespace, _ = identity(self.manifest)
        try:
            self.api.try_create(self.api.path(api_version, kind, namespace), self.manifest)
        except Rejected as refusal:
            # The old object still occupies its IP addresses and ports.
            return bool(refusal.causes) and all(
                "already allocated" in cause["message"] for cause in refusal.causes
            )
        except (Conflict, Forbidden):
            pass  # The manifest is valid: only the name or a quota is in conflict.
        return True


def _blocking_fields(live: Live, cleared: Live, refusal: Rejected) -> Iterator[FieldPath]:
    """Yield the undeclared fields that make the server reject an apply.

    If the server's error names a declared field, the undeclared siblings of that field are yielded.
    """
    undeclared = [
        path
        for path in managed_fields.extra_fields(live, cleared, live)
        if path[0] not in ("f:metadata", "f:status")
    ]
    for reason in refusal.causes:
        field = tuple(re.sub(r"\[.*?\]", "", reason.get("field", "")).split("."))
        matching = [
            path for path in undeclared if field_names(path) == field[: len(field_names(path))]
        ]
        yield from matching or (
            path for path in undeclared if field_names(path)[: len(field) - 1] == field[:-1]
        )

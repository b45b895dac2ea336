"""Upgrades a stack's record from format 1."""

from typing import Any

from stackwire.contract.provider import HARMLESS_PROVIDERS, provider_name_of

_CONTAINER_KINDS = ("CustomResourceDefinition", "Namespace", "StatefulSet")
_RENAMED_FIELDS = {"lies_in": "parent_key", "remade_by_hooks": "replaces_data"}


def upgrade_record(intent: dict[str, Any], completion: dict[str, Any] | None) -> None:
    """Upgrade the claims in place. An unfinished run leaves a new intent with an old completion."""
    for part in filter(None, [intent, completion]):
        for claim in part["holdings"].get("claims", ()):
            if "is_container" not in claim["fields"]:
                claim["fields"] = _upgraded_fields(claim, intent)


def _upgraded_fields(claim: dict[str, Any], intent: dict[str, Any]) -> dict[str, Any]:
    fields = {_RENAMED_FIELDS.get(name, name): value for name, value in claim["fields"].items()}
    key: str = fields["key"]
    if claim.get("type") == "stores.backup-folder":
        bucket_key = key.rpartition("/stackwire-backups/")[0]
        label = fields["label"].replace("Folder", "Backups", 1)
        backups = {"label": label, "holds_data": True, "is_backup": True, "parent_key": bucket_key}
        return fields | backups
    if provider_name_of(fields.get("resource", "")) in HARMLESS_PROVIDERS:
        return fields | {"holds_data": False}
    if "kubeconfig" not in fields or not key.startswith(("k8s/", "helm/")):
        return fields
    # Format 1 counted containers as data, and generated Secrets and most custom resources as not.
    if key.startswith("helm/") or fields.get("kind") in _CONTAINER_KINDS:
        return fields | {"holds_data": False, "is_container": True}
    group = fields.get("api_version", "").rpartition("/")[0]
    is_custom = "." in group and not group.endswith(".k8s.io")
    has_generated_values = any(name.startswith("key ") for name in intent.get("generated", ()))
    if (intent["unit"] == "k8s.secret" and has_generated_values) or (
        is_custom and (intent["unit"] == "k8s.manifest" or fields.get("part_of"))
    ):
        return fields | {"holds_data": True}
    return fields

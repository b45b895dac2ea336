"""Upgrades a stack's record from format 1, which releases 0.1.0 and 0.2.0 wrote."""

from typing import Any

from stackwire.contract.provider import KUBERNETES, is_local_resource

_CONTAINER_KINDS = ("CustomResourceDefinition", "Namespace", "StatefulSet")
_RENAMED_FIELDS = {"lies_in": "parent_key", "remade_by_hooks": "replaces_data"}
CLAIM_TYPES_BY_OLD_PATH = {
    "stackwire_units.k8s.claim:ObjectClaim": "k8s.object",
    "stackwire_units.k8s.helm_release:ReleaseClaim": "k8s.helm-release",
    "stackwire_units.k8s.kubeadm.claims:ControlPlaneClaim": "k8s.control-plane-node",
    "stackwire_units.k8s.kubeadm.claims:WorkerClaim": "k8s.worker-node",
    "stackwire_units.k8s.patches:PatchClaim": "k8s.patch",
    "stackwire_units.ssh.load_balancer:BalancerClaim": "net.load-balancer",
}
"""Release 0.1.0 stored only the module path of a claim's class."""
_DRIVERS_BY_OLD_PATH = {
    "stackwire_units.compute.aws.driver:Ec2Driver": "compute.ec2",
    "stackwire_units.compute.local:SandboxDriver": "compute.sandbox",
    "stackwire_units.dns.local:SandboxZoneDriver": "dns.sandbox",
    "stackwire_units.dns.rfc2136:Rfc2136Driver": "dns.rfc2136",
    "stackwire_units.dns.route53:Route53Driver": "dns.route53",
}


def upgrade_record(intent: dict[str, Any], completion: dict[str, Any] | None) -> None:
    """Upgrade the claims of a record's intent and completion in place.

    Each claim is examined, because an unfinished run leaves a new intent with an old completion.
    """
    for part in filter(None, [intent, completion]):
        # Release 0.1.0 had only the Kubernetes provider, and did not record providers.
        part["holdings"].setdefault("providers", [KUBERNETES])
        for claim in part["holdings"].get("claims", ()):
            if claim_type := CLAIM_TYPES_BY_OLD_PATH.get(claim.get("location")):
                claim["type"] = claim_type
            if "is_container" not in claim["fields"]:
                claim["fields"] = _upgraded_fields(claim, intent)


def current_driver_name(name: str) -> str:
    """Return a driver's registered name, given the module path that release 0.2.0 stored.

    Such paths are in outputs, in claims and in other graphs' exports.
    """
    return _DRIVERS_BY_OLD_PATH.get(name, name)


def _upgraded_fields(claim: dict[str, Any], intent: dict[str, Any]) -> dict[str, Any]:
    fields = {_RENAMED_FIELDS.get(name, name): value for name, value in claim["fields"].items()}
    key: str = fields["key"]
    if claim.get("type") == "stores.backup-folder":
        bucket_key = key.rpartition("/stackwire-backups/")[0]
        label = fields["label"].replace("Folder", "Backups", 1)
        backups = {"label": label, "holds_data": True, "is_backup": True, "parent_key": bucket_key}
        return fields | backups
    if is_local_resource(fields.get("resource", "")):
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

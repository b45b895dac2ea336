"""Roles and their bindings."""

from stackwire.k8s import Role, Rule
from stackwire_units.kit import Manifest, manifest, present

RBAC = "rbac.authorization.k8s.io"


def role_manifest(role: Role, rules: list[Rule]) -> Manifest:
    written = list(map(_rule, rules))
    return manifest(f"{RBAC}/v1", _kind_of(role), role.namespace, role.name, rules=written)


def binding_manifest(
    namespace: str | None, name: str, role: Role, subjects: list[Manifest]
) -> Manifest:
    kind = "RoleBinding" if namespace else "ClusterRoleBinding"
    reference = {"apiGroup": RBAC, "kind": _kind_of(role), "name": role.name}
    return manifest(f"{RBAC}/v1", kind, namespace, name, roleRef=reference, subjects=subjects)


def account_subject(namespace: str, name: str) -> Manifest:
    return {"kind": "ServiceAccount", "name": name, "namespace": namespace}


def _kind_of(role: Role) -> str:
    return "Role" if role.namespace else "ClusterRole"


def _rule(rule: Rule) -> Manifest:
    return present(
        {
            "apiGroups": None if rule.urls else rule.groups,
            "resources": rule.resources,
            "resourceNames": rule.names,
            "nonResourceURLs": rule.urls,
            "verbs": rule.verbs,
        }
    )

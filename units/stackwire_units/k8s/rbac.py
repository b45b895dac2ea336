"""The programs for service accounts, roles and role bindings."""

from typing import Any

from stackwire import Context, StackwireError
from stackwire.k8s import (
    ClusterRoleBindingUnit,
    ClusterRoleUnit,
    Role,
    RoleBinding,
    RoleBindingUnit,
    RoleUnit,
    Rule,
    ServiceAccount,
    ServiceAccountUnit,
)
from stackwire_units.kit import Applied, Manifest, Objects, Placement, manifest, present

_RBAC_GROUP = "rbac.authorization.k8s.io"


def service_account(ctx: Context[ServiceAccountUnit]) -> ServiceAccountUnit.Outputs:
    args = ctx.args
    place = Placement.ready(ctx)
    name = args.name or ctx.id
    objects = Objects(ctx, place.cluster, args)
    settings = {
        "automountServiceAccountToken": args.mount_token,
        "imagePullSecrets": [{"name": secret} for secret in args.pull_secrets],
    }
    objects.main(manifest("v1", "ServiceAccount", place.namespace, name, **settings))

    subject = account_subject(place.namespace, name)
    # Cluster-wide names include the namespace, because another namespace may have an account with
    # this name.
    cluster_wide_name = f"{place.namespace}:{name}"
    if args.rules:
        grant(objects, subject, place.namespace, name, args.rules)
    if args.cluster_rules:
        grant(objects, subject, None, cluster_wide_name, args.cluster_rules)
    for role in args.roles:
        objects.apply(
            _binding_manifest(place.namespace, f"{name}:{role}", Role(name=role), [subject])
        )
    for role in args.cluster_roles:
        objects.apply(
            _binding_manifest(None, f"{cluster_wide_name}:{role}", Role(name=role), [subject])
        )

    is_granted = bool(args.rules or args.roles or args.cluster_rules or args.cluster_roles)
    account = ServiceAccount(
        **place.located(name), uses_api=is_granted or args.uses_api, mounts_token=args.mount_token
    )
    return ServiceAccountUnit.Outputs(account=account)


def account_subject(namespace: str, name: str) -> Manifest:
    return {"kind": "ServiceAccount", "name": name, "namespace": namespace}


def grant(
    objects: Objects, subject: Manifest, namespace: str | None, name: str, rules: list[Rule]
) -> Applied:
    """Create a role with these rules, and bind it to `subject`. Both are cluster-wide if
    `namespace` is None.
    """
    role = Role(name=name, namespace=namespace)
    applied = objects.apply(_role_manifest(role, rules))
    return objects.apply(_binding_manifest(namespace, name, role, [subject]), applied)


def role(ctx: Context[RoleUnit]) -> RoleUnit.Outputs:
    place = Placement.ready(ctx)
    entity = Role(name=ctx.args.name or ctx.id, namespace=place.namespace)
    Objects(ctx, place.cluster, ctx.args).main(_role_manifest(entity, ctx.args.rules))
    return RoleUnit.Outputs(role=entity)


def cluster_role(ctx: Context[ClusterRoleUnit]) -> ClusterRoleUnit.Outputs:
    args = ctx.args
    entity = Role(name=args.name or ctx.id)
    selectors = present(
        {"clusterRoleSelectors": [{"matchLabels": labels} for labels in args.aggregates]}
    )
    body = _role_manifest(entity, args.rules) | present({"aggregationRule": selectors})
    Objects(ctx, Placement.chosen(ctx).cluster, args).main(body)
    return ClusterRoleUnit.Outputs(role=entity)


def role_binding(ctx: Context[RoleBindingUnit]) -> RoleBindingUnit.Outputs:
    place = Placement.ready(ctx)
    named = Role(name=ctx.args.role, namespace=place.namespace) if ctx.args.role else None
    return RoleBindingUnit.Outputs(binding=_bind(ctx, place, place.namespace, named))


def cluster_role_binding(ctx: Context[ClusterRoleBindingUnit]) -> ClusterRoleBindingUnit.Outputs:
    return ClusterRoleBindingUnit.Outputs(binding=_bind(ctx, Placement.chosen(ctx), None, None))


def _role_manifest(role: Role, rules: list[Rule]) -> Manifest:
    written = list(map(_rule_manifest, rules))
    return manifest(f"{_RBAC_GROUP}/v1", _kind_of(role), role.namespace, role.name, rules=written)


def _binding_manifest(
    namespace: str | None, name: str, role: Role, subjects: list[Manifest]
) -> Manifest:
    kind = "RoleBinding" if namespace else "ClusterRoleBinding"
    reference = {"apiGroup": _RBAC_GROUP, "kind": _kind_of(role), "name": role.name}
    return manifest(
        f"{_RBAC_GROUP}/v1", kind, namespace, name, roleRef=reference, subjects=subjects
    )


def _kind_of(role: Role) -> str:
    return "Role" if role.namespace else "ClusterRole"


def _rule_manifest(rule: Rule) -> Manifest:
    return present(
        {
            "apiGroups": None if rule.urls else rule.groups,
            "resources": rule.resources,
            "resourceNames": rule.names,
            "nonResourceURLs": rule.urls,
            "verbs": rule.verbs,
        }
    )


def _bind(
    ctx: Context[Any], place: Placement, namespace: str | None, named: Role | None
) -> RoleBinding:
    args = ctx.args
    name = args.name or ctx.id
    granted = ctx.inputs.role or named or Role(name=args.cluster_role)
    if granted.namespace not in (None, namespace):
        cause = (
            f"the role '{granted.name}' can be granted only in its own namespace, "
            f"{granted.namespace}"
        )
        raise StackwireError(
            cause, f"Create the binding in {granted.namespace}, or use a `k8s.cluster-role`."
        )
    subjects = [account_subject(wired.namespace, wired.name) for wired in ctx.inputs.accounts]
    for written in args.accounts:
        account_namespace, _, account = written.rpartition("/")
        subjects.append(account_subject(account_namespace or place.namespace, account))
    for kind, names in (("User", args.users), ("Group", args.groups)):
        subjects += [
            {"apiGroup": _RBAC_GROUP, "kind": kind, "name": subject_name} for subject_name in names
        ]
    Objects(ctx, place.cluster, args).main(_binding_manifest(namespace, name, granted, subjects))
    return RoleBinding(name=name)

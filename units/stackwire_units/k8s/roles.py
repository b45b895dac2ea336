from typing import Any

from stackwire import Context, StackwireError
from stackwire.k8s import (
    ClusterRoleBindingUnit,
    ClusterRoleUnit,
    Role,
    RoleBinding,
    RoleBindingUnit,
    RoleUnit,
)
from stackwire_units.k8s.manifests.access import (
    RBAC,
    account_subject,
    binding_manifest,
    role_manifest,
)
from stackwire_units.kit import Objects, Placement, present


def role(ctx: Context[RoleUnit]) -> RoleUnit.Outputs:
    place = Placement.ready(ctx)
    made = Role(name=ctx.args.name or ctx.id, namespace=place.namespace)
    Objects(ctx, place.cluster, ctx.args).main(role_manifest(made, ctx.args.rules))
    return RoleUnit.Outputs(role=made)


def cluster_role(ctx: Context[ClusterRoleUnit]) -> ClusterRoleUnit.Outputs:
    args = ctx.args
    made = Role(name=args.name or ctx.id)
    selectors = present({"clusterRoleSelectors": [{"matchLabels": it} for it in args.aggregates]})
    body = role_manifest(made, args.rules) | present({"aggregationRule": selectors})
    Objects(ctx, Placement.chosen(ctx).cluster, args).main(body)
    return ClusterRoleUnit.Outputs(role=made)


def role_binding(ctx: Context[RoleBindingUnit]) -> RoleBindingUnit.Outputs:
    place = Placement.ready(ctx)
    named = Role(name=ctx.args.role, namespace=place.namespace) if ctx.args.role else None
    return RoleBindingUnit.Outputs(binding=_bind(ctx, place, place.namespace, named))


def cluster_role_binding(ctx: Context[ClusterRoleBindingUnit]) -> ClusterRoleBindingUnit.Outputs:
    return ClusterRoleBindingUnit.Outputs(binding=_bind(ctx, Placement.chosen(ctx), None, None))


def _bind(
    ctx: Context[Any], place: Placement, namespace: str | None, named: Role | None
) -> RoleBinding:
    args = ctx.args
    name = args.name or ctx.id
    granted = ctx.inputs.role or named or Role(name=args.cluster_role)
    if granted.namespace not in (None, namespace):
        cause = f"the role '{granted.name}' can be granted only in {granted.namespace}"
        raise StackwireError(cause, "Bind it there, or make it a `k8s.cluster-role`.")
    subjects = [account_subject(each.namespace, each.name) for each in ctx.inputs.accounts]
    for written in args.accounts:
        where, _, account = written.rpartition("/")
        subjects.append(account_subject(where or place.namespace, account))
    for kind, names in (("User", args.users), ("Group", args.groups)):
        subjects += [{"apiGroup": RBAC, "kind": kind, "name": each} for each in names]
    Objects(ctx, place.cluster, args).main(binding_manifest(namespace, name, granted, subjects))
    return RoleBinding(name=name)

from stackwire import Context
from stackwire.k8s import Rule, ServiceAccount, ServiceAccountUnit
from stackwire_units.kit import Applied, Manifest, Objects, Placement, manifest, present

_RBAC = "rbac.authorization.k8s.io"


def program(ctx: Context[ServiceAccountUnit]) -> ServiceAccountUnit.Outputs:
    args = ctx.args
    place = Placement.ready(ctx)
    name = args.name or ctx.id
    objects = Objects(ctx, place.cluster, args)
    objects.main(manifest("v1", "ServiceAccount", place.namespace, name))
    subject = {"kind": "ServiceAccount", "name": name, "namespace": place.namespace}
    # Outside a namespace, the name alone could be another account's.
    everywhere = f"{place.namespace}:{name}"
    if args.rules:
        grant(objects, subject, place.namespace, name, args.rules)
    if args.cluster_rules:
        grant(objects, subject, None, everywhere, args.cluster_rules)
    for role in args.roles:
        objects.apply(_binding(subject, place.namespace, f"{name}:{role}", "ClusterRole", role))
    for role in args.cluster_roles:
        objects.apply(_binding(subject, None, f"{everywhere}:{role}", "ClusterRole", role))
    uses_api = bool(args.rules or args.roles or args.cluster_rules or args.cluster_roles)
    return ServiceAccountUnit.Outputs(
        account=ServiceAccount(**place.located(name), uses_api=uses_api)
    )


def grant(
    objects: Objects, subject: Manifest, namespace: str | None, name: str, rules: list[Rule]
) -> Applied:
    kind = "Role" if namespace else "ClusterRole"
    written = [
        present(
            {
                "apiGroups": rule.groups,
                "resources": rule.resources,
                "resourceNames": rule.names,
                "verbs": rule.verbs,
            }
        )
        for rule in rules
    ]
    role = objects.apply(manifest(f"{_RBAC}/v1", kind, namespace, name, rules=written))
    return objects.apply(_binding(subject, namespace, name, kind, name), role)


def _binding(
    subject: Manifest, namespace: str | None, name: str, role_kind: str, role: str
) -> Manifest:
    kind = "RoleBinding" if namespace else "ClusterRoleBinding"
    reference = {"apiGroup": _RBAC, "kind": role_kind, "name": role}
    return manifest(f"{_RBAC}/v1", kind, namespace, name, roleRef=reference, subjects=[subject])

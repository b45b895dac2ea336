from stackwire import Context
from stackwire.k8s import Role, Rule, ServiceAccount, ServiceAccountUnit
from stackwire_units.k8s.manifests.access import account_subject, binding_manifest, role_manifest
from stackwire_units.kit import Applied, Manifest, Objects, Placement, manifest


def program(ctx: Context[ServiceAccountUnit]) -> ServiceAccountUnit.Outputs:
    args = ctx.args
    place = Placement.ready(ctx)
    name = args.name or ctx.id
    objects = Objects(ctx, place.cluster, args)
    settings = {
        "automountServiceAccountToken": args.mount_token,
        "imagePullSecrets": [{"name": each} for each in args.pull_secrets],
    }
    objects.main(manifest("v1", "ServiceAccount", place.namespace, name, **settings))

    subject = account_subject(place.namespace, name)
    # Outside a namespace, the name alone could be another account's.
    everywhere = f"{place.namespace}:{name}"
    if args.rules:
        grant(objects, subject, place.namespace, name, args.rules)
    if args.cluster_rules:
        grant(objects, subject, None, everywhere, args.cluster_rules)
    for role in args.roles:
        objects.apply(
            binding_manifest(place.namespace, f"{name}:{role}", Role(name=role), [subject])
        )
    for role in args.cluster_roles:
        objects.apply(binding_manifest(None, f"{everywhere}:{role}", Role(name=role), [subject]))

    is_granted = bool(args.rules or args.roles or args.cluster_rules or args.cluster_roles)
    account = ServiceAccount(
        **place.located(name), uses_api=is_granted or args.uses_api, mounts_token=args.mount_token
    )
    return ServiceAccountUnit.Outputs(account=account)


def grant(
    objects: Objects, subject: Manifest, namespace: str | None, name: str, rules: list[Rule]
) -> Applied:
    role = Role(name=name, namespace=namespace)
    applied = objects.apply(role_manifest(role, rules))
    return objects.apply(binding_manifest(namespace, name, role, [subject]), applied)

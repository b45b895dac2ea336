from stackwire import Context
from stackwire.k8s import Namespace, NamespaceUnit
from stackwire_units.k8s import policies
from stackwire_units.kit import Objects, manifest, present


def program(ctx: Context[NamespaceUnit]) -> NamespaceUnit.Outputs:
    args = ctx.args
    cluster = ctx.inputs.cluster
    name = args.name or ctx.id
    objects = Objects(ctx, cluster, args)
    labels = present({"pod-security.kubernetes.io/enforce": args.pod_security})
    namespace = objects.main(manifest("v1", "Namespace", None, name, metadata={"labels": labels}))
    if args.isolated:
        objects.apply(
            policies.policy(name, "isolated", {}, ingress=[], egress=policies.DNS_EGRESS), namespace
        )
    ctx.status("isolated", args.isolated)
    return NamespaceUnit.Outputs(
        namespace=Namespace(cluster=cluster, name=name, isolated=args.isolated)
    )

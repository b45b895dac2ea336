from stackwire import Context, Secret, when_known
from stackwire.k8s.hosted.steps import ClusterStep
from stackwire_units.k8s.made_cluster import await_cluster, offer_cluster
from stackwire_units.kit import performed

_INSIDE = (
    "A ClusterIP is reached only from inside the host. From outside, "
    "set `service.type` to NodePort or LoadBalancer, "
    "or the host's quirk `inside_proxy`."
)
_OUTSIDE = "Check that this address leads to the host cluster's Service, or raise `patience`."


def program(ctx: Context[ClusterStep]) -> ClusterStep.Outputs:
    args = ctx.args
    endpoint = ctx.inputs.endpoint
    kubeconfig = when_known(Secret.reveal, ctx.inputs.access.kubeconfig)
    remedy = _INSIDE if args.service.type == "ClusterIP" and not args.service.address else _OUTSIDE
    uid = performed(ctx, lambda: await_cluster(ctx, str(kubeconfig), args.patience, remedy))
    quirks = args.quirks.model_copy(update={"runs_pods": False})
    cluster = offer_cluster(ctx, args, kubeconfig, uid=uid, api_endpoints=[endpoint], quirks=quirks)
    return ClusterStep.Outputs(cluster=cluster, api_endpoints=[endpoint])

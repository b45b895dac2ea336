from stackwire import Context
from stackwire.k8s import TlsIssuer, TlsIssuerUnit
from stackwire_units.k8s.existing import look_up
from stackwire_units.k8s.manifests.manifest import Manifest, manifest, present
from stackwire_units.k8s.objects import Objects
from stackwire_units.k8s.place import Place

_KIND = ("cert-manager.io/v1", "ClusterIssuer")


def program(ctx: Context[TlsIssuerUnit]) -> TlsIssuerUnit.Outputs:
    args, cluster = ctx.args, ctx.inputs.cluster
    name = args.name or ctx.id
    if not args.existing:
        Objects(ctx, cluster, args).main(manifest(*_KIND, None, name, spec=_spec(args, name)))
    elif not ctx.is_offline:
        look_up(ctx, Place(cluster, ""), *_KIND, name)
    return TlsIssuerUnit.Outputs(issuer=TlsIssuer(cluster=cluster, name=name))


def _spec(args: TlsIssuerUnit.Args, name: str) -> Manifest:
    if acme := args.acme:
        solver = {"http01": {"ingress": present({"ingressClassName": acme.ingress_class})}}
        account = {"email": acme.email, "server": acme.server, "privateKeySecretRef": {"name": f"{name}-account"}}
        return {"acme": account | {"solvers": [solver]}}
    return {"ca": {"secretName": args.ca_secret}} if args.ca_secret else {"selfSigned": {}}

"""The programs of `k8s.certificate` and `k8s.tls-issuer`."""

from stackwire import UNKNOWN, Context, Late, when_known
from stackwire.dns import Zone
from stackwire.k8s import Certificate, CertificateUnit, Gateway, TlsIssuer, TlsIssuerUnit
from stackwire_units.dns.zone import zone_driver
from stackwire_units.kit import (
    Forbidden,
    Manifest,
    Objects,
    Placement,
    Subject,
    api_for,
    certificate_expiry,
    checksum,
    key_pair,
    look_up,
    manifest,
    present,
    secret_manifest,
    value_in_use,
)

_ISSUER_KIND = ("cert-manager.io/v1", "ClusterIssuer")


def certificate(ctx: Context[CertificateUnit]) -> CertificateUnit.Outputs:
    args = ctx.args
    place = Placement.ready(ctx)
    name = args.name or ctx.id
    pair = key_pair(
        ctx,
        "tls",
        Subject(args.hosts[0], args.hosts),
        args.days,
        in_use=lambda part: value_in_use(ctx, place, name, f"tls.{part}"),
    )
    files = {"tls.crt": pair.certificate.encode(), "tls.key": pair.key.reveal().encode()}
    Objects(ctx, place.cluster, args).main(
        secret_manifest(place.namespace, name, files, "kubernetes.io/tls")
    )
    ctx.status("expires", f"{certificate_expiry(pair.certificate):%Y-%m-%d}")
    # An offline run generates a different certificate than a deploy would, so its value is unknown.
    pem: Late[str] = when_known(str, UNKNOWN) if ctx.is_offline else pair.certificate
    certificate = Certificate(
        **place.located(name),
        keys=list(files),
        checksum="" if ctx.is_offline else checksum({"pem": pem}),
        hosts=args.hosts,
        pem=pem,
    )
    return CertificateUnit.Outputs(certificate=certificate)


def tls_issuer(ctx: Context[TlsIssuerUnit]) -> TlsIssuerUnit.Outputs:
    args = ctx.args
    cluster = ctx.inputs.cluster
    gateway = ctx.inputs.gateway
    zones = ctx.inputs.zones
    name = args.name or ctx.id
    if not args.existing:
        objects = Objects(ctx, cluster, args)
        dns_solvers = [_dns_solver(objects, args, name, zone) for zone in zones]
        objects.main(
            manifest(*_ISSUER_KIND, None, name, spec=_issuer_spec(args, name, gateway, dns_solvers))
        )
        if args.acme and not (gateway or zones) and _has_only_gateways(ctx):
            ctx.warn(
                "the cluster has no ingress class to serve ACME HTTP challenges: wire the "
                "issuer's `gateway`"
            )
    elif not ctx.is_offline:
        look_up(ctx, Placement(cluster, ""), *_ISSUER_KIND, name)
    return TlsIssuerUnit.Outputs(issuer=TlsIssuer(cluster=cluster, name=name))


def _has_only_gateways(ctx: Context[TlsIssuerUnit]) -> bool:
    cluster = ctx.inputs.cluster
    if ctx.is_offline or "gateway" not in cluster.routing_apis:
        return False
    api = api_for(cluster.kubeconfig)
    try:
        has_gateways = "HTTPRoute" in api.kinds("gateway.networking.k8s.io/v1")
        return has_gateways and not api.items("/apis/networking.k8s.io/v1/ingressclasses")
    except Forbidden:
        return False


def _http_solver(ingress_class: str | None, gateway: Gateway | None) -> Manifest:
    if gateway:
        parent = {"kind": "Gateway", "namespace": gateway.namespace, "name": gateway.name}
        return {"gatewayHTTPRoute": {"parentRefs": [parent]}}
    return {"ingress": present({"ingressClassName": ingress_class})}


def _dns_solver(objects: Objects, args: TlsIssuerUnit.Args, name: str, zone: Zone) -> Manifest:
    """Return the cert-manager DNS solver for a zone, and create the Secret with the zone's
    credentials.
    """
    secret_name = f"{name}-{zone.name.replace('_', '-')}"
    if zone.secrets:
        namespace = (args.acme and args.acme.secrets_namespace) or "cert-manager"
        objects.apply(secret_manifest(namespace, secret_name, zone.secrets))
    solver = zone_driver(zone).cert_manager_solver(secret_name)
    return {"selector": {"dnsZones": [zone.name]}, "dns01": solver}


def _issuer_spec(
    args: TlsIssuerUnit.Args, name: str, gateway: Gateway | None, dns_solvers: list[Manifest]
) -> Manifest:
    if acme := args.acme:
        solver = {"http01": _http_solver(acme.ingress_class, gateway)}
        account = {
            "email": acme.email,
            "server": acme.server,
            "privateKeySecretRef": {"name": f"{name}-account"},
        }
        return {"acme": account | {"solvers": [*dns_solvers, solver]}}
    return {"ca": {"secretName": args.ca_secret}} if args.ca_secret else {"selfSigned": {}}

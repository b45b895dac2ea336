from stackwire import UNKNOWN, Context, Late, when_known
from stackwire.k8s import Certificate, CertificateUnit
from stackwire_units.kit import (
    Objects,
    Placement,
    Subject,
    certificate_expiry,
    checksum,
    key_pair,
    secret_manifest,
    value_in_use,
)


def program(ctx: Context[CertificateUnit]) -> CertificateUnit.Outputs:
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
    # Offline, this certificate is not the one that a deploy would make.
    pem: Late[str] = when_known(str, UNKNOWN) if ctx.is_offline else pair.certificate
    certificate = Certificate(
        **place.located(name),
        keys=list(files),
        checksum="" if ctx.is_offline else checksum({"pem": pem}),
        hosts=args.hosts,
        pem=pem,
    )
    return CertificateUnit.Outputs(certificate=certificate)

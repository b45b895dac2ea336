from stackwire import UNKNOWN, Context, Late, when_known
from stackwire.k8s import Certificate, CertificateUnit
from stackwire_units.certificates import Subject, expiry, key_pair
from stackwire_units.k8s.key_values import checksum, secret_manifest
from stackwire_units.k8s.objects import Objects
from stackwire_units.k8s.place import Place


def program(ctx: Context[CertificateUnit]) -> CertificateUnit.Outputs:
    args, place = ctx.args, Place.ready(ctx)
    name = args.name or ctx.id
    pair = key_pair(ctx, "tls", Subject(args.hosts[0], args.hosts), args.days)
    files = {"tls.crt": pair.certificate.encode(), "tls.key": pair.key.reveal().encode()}
    Objects(ctx, place.cluster, args).main(
        secret_manifest(place.namespace, name, files, "kubernetes.io/tls")
    )
    ctx.status("expires", f"{expiry(pair.certificate):%Y-%m-%d}")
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

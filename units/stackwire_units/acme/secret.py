from typing import Any

from stackwire import Context
from stackwire.acme.certificate import CertificateSecretStep
from stackwire.k8s import Certificate
from stackwire_units.kit import Objects, Placement, checksum, secret_manifest


def program(ctx: Context[CertificateSecretStep]) -> CertificateSecretStep.Outputs:
    issued = ctx.inputs.issued
    place = Placement.ready(ctx)
    name = ctx.args.name or ctx.id
    files: dict[str, Any] = {"tls.crt": issued.chain, "tls.key": issued.key}
    Objects(ctx, place.cluster, ctx.args).main(
        secret_manifest(place.namespace, name, files, "kubernetes.io/tls")
    )
    certificate = Certificate(
        **place.located(name),
        keys=list(files),
        checksum=checksum({"pem": issued.chain}),
        hosts=issued.hosts,
        pem=issued.chain,
    )
    return CertificateSecretStep.Outputs(certificate=certificate)

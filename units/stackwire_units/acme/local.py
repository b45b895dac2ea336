"""A certificate from the sandbox's own authority, which asks for no proof."""

from pathlib import Path

from stackwire import Context, Secret
from stackwire.acme.certificate import IssuedCertificate, SandboxOrderStep
from stackwire_units.dns.editing import zone_for
from stackwire_units.kit import KeyPair, Subject, certificate_expiry, key_pair

_DAYS = 90


def program(ctx: Context[SandboxOrderStep]) -> SandboxOrderStep.Outputs:
    args = ctx.args
    for host in args.hosts:
        zone_for(host, ctx.inputs.zones)  # A real order would fail without one.
    root = Path(f"{args.authority}.crt")
    signer = KeyPair(Secret(Path(f"{args.authority}.key").read_text()), root.read_text())
    pair = key_pair(ctx, "certificate", Subject(args.hosts[0], args.hosts), _DAYS, signer)
    ctx.status("expires", f"{certificate_expiry(pair.certificate):%Y-%m-%d}")
    ctx.status("authority", str(root))
    issued = IssuedCertificate(hosts=args.hosts, server="", chain=pair.certificate, key=pair.key)
    return SandboxOrderStep.Outputs(issued=issued)

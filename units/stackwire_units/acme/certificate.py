"""The programs of `acme.certificate`: order the certificate, then store it in a Secret."""

from collections import defaultdict
from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from stackwire import (
    Claim,
    Context,
    Late,
    ObjectStatus,
    Ownership,
    Secret,
    StackwireError,
    when_known,
)
from stackwire.acme import CertificateSecretStep, IssuedCertificate, OrderStep, SandboxOrderStep
from stackwire.dns import RecordChange, RecordSet, Zone, ZoneDriver
from stackwire.k8s import Certificate
from stackwire_units.dns.zone import (
    edit_zone,
    marker_name,
    text_records,
    texts_in,
    wait_for_propagation,
    zone_driver,
    zone_for,
)
from stackwire_units.kit import (
    KeyPair,
    Objects,
    Placement,
    Subject,
    certificate_expiry,
    checksum,
    key_pair,
    performed,
    private_key,
    public_key,
    require_engine,
    secret_manifest,
)
from stackwire_units.kit.certificates import is_due_for_renewal, schedule_renewal

_CHALLENGE_TTL = 10
_SANDBOX_CERTIFICATE_DAYS = 90


class ChallengeClaim(Claim, type="acme.challenges"):
    """The claim on an instance's ACME challenge records in one DNS zone.

    The records exist only while the instance orders a certificate. Other owners may have challenges
    under the same name, so a marker record lists this instance's values. If a run is killed, the
    next command uses the marker to find the values to remove.
    """

    zone: Zone
    domains: list[str]
    holder: str
    """The graph's ownership marker, followed by the instance's id."""

    def ownership(self, owner: str) -> Ownership:
        driver = zone_driver(self.zone)
        markers = (driver.read(marker_name(domain, "challenge"), "TXT") for domain in self.domains)
        return Ownership.OURS if any(map(self._own_markers, markers)) else Ownership.ABSENT

    def observe(self) -> ObjectStatus:
        return ObjectStatus(may_be_absent=True)

    def prepare(self, *, is_recorded: bool) -> None:
        self.remove()

    def remove(self) -> None:
        driver = zone_driver(self.zone)
        for domain in self.domains:
            self.present(driver, domain, ())

    def present(self, driver: ZoneDriver, domain: str, proofs: Collection[str]) -> None:
        """Set this instance's challenge values for a domain, and keep other owners' values."""
        name = _challenge_name(domain)
        markers_name = marker_name(domain, "challenge")

        def changes() -> list[RecordChange]:
            markers = driver.read(markers_name, "TXT")
            own = self._own_markers(markers)
            if not (own or proofs):
                return []
            live = driver.read(name, "TXT")
            outdated = {f'"{marker.rpartition(" ")[2]}"' for marker in own}
            others = live.values - outdated if live else frozenset()
            values = others | {f'"{proof}"' for proof in proofs}
            ttl = live.ttl if live else _CHALLENGE_TTL
            after = RecordSet(values, ttl) if values else None
            new_markers = texts_in(markers) - own | {f"{self.holder} {proof}" for proof in proofs}
            return [
                RecordChange(name, "TXT", live, after),
                RecordChange(markers_name, "TXT", markers, text_records(new_markers)),
            ]

        edit_zone(driver, changes)

    def _own_markers(self, markers: RecordSet | None) -> set[str]:
        return {marker for marker in texts_in(markers) if marker.startswith(f"{self.holder} ")}


def order(ctx: Context[OrderStep]) -> OrderStep.Outputs:
    require_engine(ctx)
    args = ctx.args
    account_key = private_key(ctx, "account", in_use=lambda: _shared_account_key(ctx))
    key = private_key(ctx, "certificate", lasting=False)
    claims = _claim_challenges(ctx)
    chain: Late[str]
    if previous := _reusable_certificate(ctx, key):
        chain = previous
        schedule_renewal(ctx, previous)
    else:
        chain = performed(ctx, lambda: _order_certificate(ctx, claims, account_key, key))
    ctx.status("expires", when_known(lambda pem: f"{certificate_expiry(pem):%Y-%m-%d}", chain))
    issued = IssuedCertificate(hosts=args.hosts, server=args.server, chain=chain, key=key)
    return OrderStep.Outputs(issued=issued)


def sandbox_order(ctx: Context[SandboxOrderStep]) -> SandboxOrderStep.Outputs:
    args = ctx.args
    for host in args.hosts:
        zone_for(host, ctx.inputs.zones)  # A real order would fail without one.
    root = Path(f"{args.authority}.crt")
    signer = KeyPair(Secret(Path(f"{args.authority}.key").read_text()), root.read_text())
    pair = key_pair(
        ctx, "certificate", Subject(args.hosts[0], args.hosts), _SANDBOX_CERTIFICATE_DAYS, signer
    )
    ctx.status("expires", f"{certificate_expiry(pair.certificate):%Y-%m-%d}")
    ctx.status("authority", str(root))
    issued = IssuedCertificate(hosts=args.hosts, server="", chain=pair.certificate, key=pair.key)
    return SandboxOrderStep.Outputs(issued=issued)


def secret(ctx: Context[CertificateSecretStep]) -> CertificateSecretStep.Outputs:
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


def _shared_account_key(ctx: Context[OrderStep]) -> str:
    """Return the ACME account key that all of the environment's new certificates share.

    CAs limit new accounts: Let's Encrypt allows ten per IP address in three hours.
    """
    external = ctx.args.external_account
    seed = ctx.derived_secret(f"acme account {external and external.key_id}", outlasts_state=False)
    if seed is None:
        return ""
    # With its top bit dropped, the number is below the order of the curve.
    key = ec.derive_private_key((int(seed.reveal(), 16) >> 1) + 1, ec.SECP256R1())
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*form, serialization.NoEncryption()).decode()


def _claim_challenges(ctx: Context[OrderStep]) -> dict[str, ChallengeClaim]:
    """Claim the challenge records in each zone, and return the claims by domain."""
    domains = sorted({host.removeprefix("*.") for host in ctx.args.hosts})
    zones = {domain: zone_for(_challenge_name(domain), ctx.inputs.zones) for domain in domains}
    claims: dict[str, ChallengeClaim] = {}
    for zone in {zone.id: zone for zone in zones.values()}.values():
        claim = ChallengeClaim(
            key=f"acme/{ctx.id}/{zone.id}",
            label=f"ACME challenge records in {zone.name}",
            zone=zone,
            domains=[domain for domain in domains if zones[domain].id == zone.id],
            holder=f"{ctx.owner} {ctx.id}",
        )
        ctx.claim(claim)
        claims |= dict.fromkeys(claim.domains, claim)
    return claims


def _reusable_certificate(ctx: Context[OrderStep], key: Secret) -> str | None:
    """Return the previous certificate, unless renewal is due or the hosts, CA or key changed."""
    if not (previous := ctx.previous_outputs.get("issued")):
        return None
    chain: str = previous["chain"]
    form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    certified_key = x509.load_pem_x509_certificate(chain.encode()).public_key().public_bytes(*form)
    is_unchanged = (
        set(previous["hosts"]) == set(ctx.args.hosts)
        and previous["server"] == ctx.args.server
        and certified_key.decode() == public_key(key)
    )
    return chain if is_unchanged and not is_due_for_renewal(chain) else None


def _order_certificate(
    ctx: Context[OrderStep], claims: dict[str, ChallengeClaim], account_key: Secret, key: Secret
) -> str:
    # Imported lazily: the ACME library is slow to import, and a plan does not need it.
    from stackwire_units.acme.client import AcmeClient

    ctx.progress(f"ordering a certificate from {ctx.args.server}")
    client = AcmeClient(ctx.args, ctx.folder, account_key, ctx.progress)
    acme_order = client.order(key)
    by_domain: dict[str, list[Any]] = defaultdict(list)
    for domain, challenge in client.open_challenges(acme_order):
        by_domain[domain].append(challenge)
    proofs = {
        domain: list(map(client.proof_for, challenges)) for domain, challenges in by_domain.items()
    }
    drivers = {domain: zone_driver(claims[domain].zone) for domain in proofs}
    try:
        for domain, texts in proofs.items():
            ctx.progress(f"creating the DNS challenge for {domain}")
            claims[domain].present(drivers[domain], domain, texts)
        # CAs limit failed validations, so wait until every challenge has propagated.
        for domain, texts in proofs.items():
            wanted = _challenge_name(domain), "TXT", frozenset(f'"{text}"' for text in texts)
            wait_for_propagation(drivers[domain], [wanted], ctx.args.patience, ctx.progress)
        for challenges in by_domain.values():
            for challenge in challenges:
                client.answer(challenge)
        chain = client.finish(acme_order)
    finally:
        for domain in proofs:
            _remove_challenge(ctx, claims[domain], domain)
    schedule_renewal(ctx, chain)
    return chain


def _remove_challenge(ctx: Context[OrderStep], claim: ChallengeClaim, domain: str) -> None:
    """Remove a challenge record. Only warn on failure, so that an issued certificate is not
    lost.
    """
    try:
        claim.present(zone_driver(claim.zone), domain, ())
    except StackwireError as error:
        ctx.warn(
            f"could not remove the ACME challenge record for {domain}, so the next run will try "
            f"again: {error.cause}"
        )
        ctx.rerun_after(datetime.now(UTC))


def _challenge_name(domain: str) -> str:
    return f"_acme-challenge.{domain}"

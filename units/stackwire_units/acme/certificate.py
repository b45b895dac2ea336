"""The TXT records that prove a name to an authority."""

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

# MERGED stackwire_units.acme.challenges: The TXT records that prove a name to an authority.


_CHALLENGE_TTL = 10


def _challenge_name(domain: str) -> str:
    return f"_acme-challenge.{domain}"


class ChallengeClaim(Claim, type="acme.challenges"):
    """An instance's challenges in one zone, which are there only while it orders a certificate.

    Others' may have the same name. So a mark beside each lists its text, and after a kill the next
    command finds by that what to remove.
    """

    zone: Zone
    domains: list[str]
    holder: str
    """The graph's mark and the instance's id."""

    def ownership(self, owner: str) -> Ownership:
        driver = zone_driver(self.zone)
        marks = (driver.read(marker_name(each, "challenge"), "TXT") for each in self.domains)
        return Ownership.OURS if any(map(self._own, marks)) else Ownership.ABSENT

    def observe(self) -> ObjectStatus:
        return ObjectStatus(may_be_absent=True)

    def prepare(self, *, is_recorded: bool) -> None:
        self.remove()

    def remove(self) -> None:
        driver = zone_driver(self.zone)
        for domain in self.domains:
            self.present(driver, domain, ())

    def present(self, driver: ZoneDriver, domain: str, proofs: Collection[str]) -> None:
        """Make these the instance's challenges for a domain. Anyone else's stay."""
        name = _challenge_name(domain)
        marks_name = marker_name(domain, "challenge")

        def changes() -> list[RecordChange]:
            marks = driver.read(marks_name, "TXT")
            own = self._own(marks)
            if not (own or proofs):
                return []
            live = driver.read(name, "TXT")
            outdated = {f'"{mark.rpartition(" ")[2]}"' for mark in own}
            others = live.values - outdated if live else frozenset()
            values = others | {f'"{proof}"' for proof in proofs}
            ttl = live.ttl if live else _CHALLENGE_TTL
            after = RecordSet(values, ttl) if values else None
            new_marks = texts_in(marks) - own | {f"{self.holder} {proof}" for proof in proofs}
            return [
                RecordChange(name, "TXT", live, after),
                RecordChange(marks_name, "TXT", marks, text_records(new_marks)),
            ]

        edit_zone(driver, changes)

    def _own(self, marks: RecordSet | None) -> set[str]:
        return {mark for mark in texts_in(marks) if mark.startswith(f"{self.holder} ")}


def order(ctx: Context[OrderStep]) -> OrderStep.Outputs:
    require_engine(ctx)
    args = ctx.args
    account_key = private_key(ctx, "account", in_use=lambda: _shared_account_key(ctx))
    key = private_key(ctx, "certificate", lasting=False)
    claims = _claim_challenges(ctx)
    chain: Late[str]
    if kept := _reusable_certificate(ctx, key):
        chain = kept
        schedule_renewal(ctx, kept)
    else:
        chain = performed(ctx, lambda: _order_certificate(ctx, claims, account_key, key))
    ctx.status("expires", when_known(lambda pem: f"{certificate_expiry(pem):%Y-%m-%d}", chain))
    issued = IssuedCertificate(hosts=args.hosts, server=args.server, chain=chain, key=key)
    return OrderStep.Outputs(issued=issued)


def _shared_account_key(ctx: Context[OrderStep]) -> str:
    """Return the key that all of the environment's new certificates sign in with.

    Authorities limit new accounts: Let's Encrypt takes ten from one address in three hours.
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
    """Return, by domain, the claim under which its challenges are made."""
    domains = sorted({host.removeprefix("*.") for host in ctx.args.hosts})
    zones = {domain: zone_for(_challenge_name(domain), ctx.inputs.zones) for domain in domains}
    claims: dict[str, ChallengeClaim] = {}
    for zone in {each.id: each for each in zones.values()}.values():
        claim = ChallengeClaim(
            key=f"acme/{ctx.id}/{zone.id}",
            label=f"any challenge of its own in {zone.name}",
            zone=zone,
            domains=[domain for domain in domains if zones[domain].id == zone.id],
            holder=f"{ctx.owner} {ctx.id}",
        )
        ctx.claim(claim)
        claims |= dict.fromkeys(claim.domains, claim)
    return claims


def _reusable_certificate(ctx: Context[OrderStep], key: Secret) -> str | None:
    """Return the last run's certificate, unless it is due or another is asked for."""
    if not (earlier := ctx.previous_outputs.get("issued")):
        return None
    chain: str = earlier["chain"]
    form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    its_key = x509.load_pem_x509_certificate(chain.encode()).public_key().public_bytes(*form)
    is_the_same = (
        set(earlier["hosts"]) == set(ctx.args.hosts)
        and earlier["server"] == ctx.args.server
        and its_key.decode() == public_key(key)
    )
    return chain if is_the_same and not is_due_for_renewal(chain) else None


def _order_certificate(
    ctx: Context[OrderStep], claims: dict[str, ChallengeClaim], account_key: Secret, key: Secret
) -> str:
    # Only here: a plan must not need it, and it takes a while to import.
    from stackwire_units.acme.client import AcmeClient

    ctx.progress(f"ordering a certificate from {ctx.args.server}")
    authority = AcmeClient(ctx.args, ctx.folder, account_key, ctx.progress)
    order = authority.order(key)
    by_domain: dict[str, list[Any]] = defaultdict(list)
    for domain, challenge in authority.open_challenges(order):
        by_domain[domain].append(challenge)
    proofs = {domain: list(map(authority.proof_for, each)) for domain, each in by_domain.items()}
    drivers = {domain: zone_driver(claims[domain].zone) for domain in proofs}
    try:
        for domain, texts in proofs.items():
            ctx.progress(f"proving {domain}")
            claims[domain].present(drivers[domain], domain, texts)
        # Authorities limit failed proofs, so none is asked to look before all can see it.
        for domain, texts in proofs.items():
            wanted = _challenge_name(domain), "TXT", frozenset(f'"{text}"' for text in texts)
            wait_for_propagation(drivers[domain], [wanted], ctx.args.patience, ctx.progress)
        for challenges in by_domain.values():
            for challenge in challenges:
                authority.answer(challenge)
        chain = authority.finish(order)
    finally:
        for domain in proofs:
            _remove_challenge(ctx, claims[domain], domain)
    schedule_renewal(ctx, chain)
    return chain


def _remove_challenge(ctx: Context[OrderStep], claim: ChallengeClaim, domain: str) -> None:
    """Remove a challenge. A failure to must not cost a certificate that has been issued."""
    try:
        claim.present(zone_driver(claim.zone), domain, ())
    except StackwireError as error:
        ctx.warn(f"the challenge for {domain} is left for the next run to remove: {error.cause}")
        ctx.rerun_after(datetime.now(UTC))


# MERGED stackwire_units.acme.local: A certificate from the sandbox's own authority, which asks for no proof.


_SANDBOX_CERTIFICATE_DAYS = 90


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

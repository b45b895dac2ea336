from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from stackwire import Context, Late, Secret, StackwireError, when_known
from stackwire.acme.certificate import IssuedCertificate, OrderStep
from stackwire_units.acme.challenges import ChallengeClaim, challenge_name
from stackwire_units.dns.editing import await_values, zone_driver, zone_for
from stackwire_units.kit import (
    certificate_expiry,
    performed,
    private_key,
    public_key,
    require_engine,
)
from stackwire_units.kit.certificates import is_due, renew_in_time


def program(ctx: Context[OrderStep]) -> OrderStep.Outputs:
    require_engine(ctx)
    args = ctx.args
    account_key = private_key(ctx, "account", in_use=lambda: _shared_account_key(ctx))
    key = private_key(ctx, "certificate", lasting=False)
    claims = _claim_challenges(ctx)
    chain: Late[str]
    if kept := _still_good(ctx, key):
        chain = kept
        renew_in_time(ctx, kept)
    else:
        chain = performed(ctx, lambda: _obtain(ctx, claims, account_key, key))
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
    zones = {domain: zone_for(challenge_name(domain), ctx.inputs.zones) for domain in domains}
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


def _still_good(ctx: Context[OrderStep], key: Secret) -> str | None:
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
    return chain if is_the_same and not is_due(chain) else None


def _obtain(
    ctx: Context[OrderStep], claims: dict[str, ChallengeClaim], account_key: Secret, key: Secret
) -> str:
    # Only here: a plan must not need it, and it takes a while to import.
    from stackwire_units.acme.authority import Authority

    ctx.progress(f"ordering a certificate from {ctx.args.server}")
    authority = Authority(ctx.args, ctx.folder, account_key, ctx.progress)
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
            wanted = challenge_name(domain), "TXT", frozenset(f'"{text}"' for text in texts)
            await_values(drivers[domain], [wanted], ctx.args.patience, ctx.progress)
        for challenges in by_domain.values():
            for challenge in challenges:
                authority.answer(challenge)
        chain = authority.finish(order)
    finally:
        for domain in proofs:
            _withdraw(ctx, claims[domain], domain)
    renew_in_time(ctx, chain)
    return chain


def _withdraw(ctx: Context[OrderStep], claim: ChallengeClaim, domain: str) -> None:
    """Remove a challenge. A failure to must not cost a certificate that has been issued."""
    try:
        claim.present(zone_driver(claim.zone), domain, ())
    except StackwireError as error:
        ctx.warn(f"the challenge for {domain} is left for the next run to remove: {error.cause}")
        ctx.rerun_after(datetime.now(UTC))

"""Generates private keys and X.509 certificates, and renews certificates before they expire."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from stackwire import Context, Secret

# Allows for another machine's clock being a little behind.
_BACKDATING = timedelta(minutes=5)
_AUTHORITY_KEY_USAGE = x509.KeyUsage(
    digital_signature=True,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)


@dataclass(frozen=True)
class KeyPair:
    """A private key and its certificate, both in PEM."""

    key: Secret
    certificate: str


@dataclass(frozen=True)
class Subject:
    """The subject of a certificate: its common name, host names and groups."""

    common_name: str
    hosts: Sequence[str] = ()
    groups: Sequence[str] = ()
    is_authority: bool = False


def private_key(
    ctx: Context[Any], name: str, *, lasting: bool = True, in_use: Callable[[], str] = str
) -> Secret:
    """Return a P-256 private key in PEM, generated on the instance's first run and then reused.

    `stackwire rotate` generates a new key unless `lasting` is set. `in_use` returns the existing
    key of an adopted object, if there is one, and that key is kept.
    """

    def make() -> str:
        key = ec.generate_private_key(ec.SECP256R1())
        form = (
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        return key.private_bytes(*form).decode()

    return ctx.generated(f"{name} key", lambda: in_use() or make(), lasting=lasting)


def public_key(key: Secret) -> str:
    """Return the public key, in PEM, for a key from `private_key`."""
    form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    return _load_key(key).public_key().public_bytes(*form).decode()


def key_pair(
    ctx: Context[Any],
    name: str,
    subject: Subject,
    days: int,
    signer: KeyPair | None = None,
    *,
    in_use: Callable[[str], str] = lambda _: "",
) -> KeyPair:
    """Return a generated key and its certificate, signed by `signer` or else self-signed.

    The certificate is reissued if `subject` or `days` changes, and in the last third of its
    lifetime. `stackwire rotate` replaces both key and certificate, except for a certificate
    authority. `in_use` is called with `key` or `crt`, and returns that value of an adopted object,
    if there is one.
    """
    key = private_key(ctx, name, lasting=subject.is_authority, in_use=lambda: in_use("key"))

    def is_good(pem: str) -> bool:
        certificate = x509.load_pem_x509_certificate(pem.encode())
        names = [
            extension.value
            for extension in certificate.extensions
            if isinstance(extension.value, x509.SubjectAlternativeName)
        ]
        term = certificate.not_valid_after_utc - certificate.not_valid_before_utc
        hosts = list(names[0]) if names else []
        is_same = certificate.subject == _distinguished_name(
            subject
        ) and hosts == _alternative_names(subject.hosts)
        return is_same and term.days == days and not is_due_for_renewal(pem)

    def make() -> str:
        existing = in_use("crt") if in_use("key") == key.reveal() else ""
        return (
            existing
            if existing and is_good(existing)
            else issue_certificate(key, subject, days, signer)
        )

    pem = ctx.generated(
        f"{name} certificate",
        make,
        keep=is_good,
        lasting=subject.is_authority,
    ).reveal()
    schedule_renewal(ctx, pem)
    return KeyPair(key, pem)


def certificate_expiry(pem: str) -> datetime:
    """Return when a certificate expires."""
    return x509.load_pem_x509_certificate(pem.encode()).not_valid_after_utc


def is_due_for_renewal(pem: str) -> bool:
    """Whether a certificate is in the last third of its lifetime, or has expired."""
    return datetime.now(UTC) >= _time_at_fraction(pem, 2 / 3)


def schedule_renewal(ctx: Context[Any], pem: str) -> None:
    """Make the instance rerun after two thirds of the certificate's lifetime.

    `stackwire status` warns about the renewal after half of the lifetime.
    """
    ctx.rerun_after(_time_at_fraction(pem, 2 / 3), warn_from=_time_at_fraction(pem, 1 / 2))


def issue_certificate(key: Secret, subject: Subject, days: int, signer: KeyPair | None) -> str:
    own = _load_key(key)
    signing = _load_key(signer.key) if signer else own
    issuer = (
        x509.load_pem_x509_certificate(signer.certificate.encode()).subject
        if signer
        else _distinguished_name(subject)
    )
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer,
        _distinguished_name(subject),
        own.public_key(),
        x509.random_serial_number(),
        now - _BACKDATING,
        now + timedelta(days),
    )
    builder = builder.add_extension(
        x509.BasicConstraints(subject.is_authority, None), critical=True
    )
    builder = builder.add_extension(
        x509.SubjectKeyIdentifier.from_public_key(own.public_key()), critical=False
    )
    builder = builder.add_extension(
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signing.public_key()), False
    )
    if subject.is_authority:
        builder = builder.add_extension(_AUTHORITY_KEY_USAGE, critical=True)
    else:
        uses = x509.ExtendedKeyUsage(
            [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        )
        builder = builder.add_extension(uses, critical=False)
    if subject.hosts:
        builder = builder.add_extension(
            x509.SubjectAlternativeName(_alternative_names(subject.hosts)), critical=False
        )
    return builder.sign(signing, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def _distinguished_name(subject: Subject) -> x509.Name:
    groups = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in subject.groups]
    return x509.Name([*groups, x509.NameAttribute(NameOID.COMMON_NAME, subject.common_name[:64])])


def _time_at_fraction(pem: str, share: float) -> datetime:
    certificate = x509.load_pem_x509_certificate(pem.encode())
    start = certificate.not_valid_before_utc
    return start + (certificate.not_valid_after_utc - start) * share


def _load_key(key: Secret) -> ec.EllipticCurvePrivateKey:
    loaded = serialization.load_pem_private_key(key.reveal().encode(), None)
    assert isinstance(loaded, ec.EllipticCurvePrivateKey)
    return loaded


def _alternative_names(hosts: Sequence[str]) -> list[x509.GeneralName]:
    def name(host: str) -> x509.GeneralName:
        try:
            return x509.IPAddress(ip_address(host))
        except ValueError:
            return x509.DNSName(host)

    return list(map(name, hosts))

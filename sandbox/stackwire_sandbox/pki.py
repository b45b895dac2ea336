"""The sandbox's certificates and its kubeconfig."""

import json
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from stackwire_sandbox.layout import API_SERVICE_IP, NODE_IP, Layout

_AUTHORITY = x509.Name.from_rfc4514_string("CN=stackwire-sandbox")
_SITE_AUTHORITY = x509.Name.from_rfc4514_string("CN=stackwire-sandbox-sites")


def write_credentials(layout: Layout) -> None:
    """Write the kubeconfig. On the sandbox's first start, also create the certificates."""
    if not layout.kubeconfig.exists():
        _write_certificates(layout)
    _write_kubeconfig(layout)


def _write_certificates(layout: Layout) -> None:
    layout.pki.mkdir(exist_ok=True)
    authority = _new_key(layout, "ca")
    _new_key(layout, "service-account")
    signs_certificates = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
    _certify(layout, "ca", _AUTHORITY, authority, authority, signs_certificates)
    # Sites get a separate CA, because any certificate from the cluster's CA is a credential.
    site_authority = _new_key(layout, layout.authority.name)
    _certify(
        layout,
        layout.authority.name,
        _SITE_AUTHORITY,
        site_authority,
        site_authority,
        signs_certificates,
    )
    addresses = [
        x509.IPAddress(ip_address(address)) for address in ("127.0.0.1", NODE_IP, API_SERVICE_IP)
    ]
    names = [
        x509.DNSName(name) for name in ("localhost", "kubernetes.default", "kubernetes.default.svc")
    ]
    alternatives = x509.SubjectAlternativeName([*addresses, *names])
    for name, subject in (("server", "CN=server"), ("admin", "CN=admin,O=system:masters")):
        key = _new_key(layout, name)
        _certify(layout, name, x509.Name.from_rfc4514_string(subject), key, authority, alternatives)


def _new_key(layout: Layout, name: str) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    pem = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    (layout.pki / f"{name}.key").write_bytes(pem)
    return key


def _certify(
    layout: Layout,
    name: str,
    subject: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    authority: ec.EllipticCurvePrivateKey,
    extension: x509.ExtensionType,
) -> None:
    now = datetime.now(UTC)
    issuer = subject if key is authority else _AUTHORITY
    certificate = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=3650))
        .add_extension(x509.BasicConstraints(ca=key is authority, path_length=None), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()), False
        )
        .add_extension(extension, critical=False)
        .sign(authority, hashes.SHA256())
    )
    (layout.pki / f"{name}.crt").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))


def _write_kubeconfig(layout: Layout) -> None:
    def data(name: str) -> str:
        return b64encode((layout.pki / name).read_bytes()).decode()

    cluster = {
        "server": f"https://127.0.0.1:{layout.ports['api']}",
        "certificate-authority-data": data("ca.crt"),
    }
    user = {"client-certificate-data": data("admin.crt"), "client-key-data": data("admin.key")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "sandbox",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "admin", "user": user}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "admin"}}],
    }
    layout.kubeconfig.touch(mode=0o600)
    layout.kubeconfig.write_text(json.dumps(config, indent=2))

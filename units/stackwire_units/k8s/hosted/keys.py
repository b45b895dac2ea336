from base64 import b64encode
from collections.abc import Mapping
from ipaddress import ip_network
from typing import Any

import pulumi

from stackwire import Context, Late, Secret
from stackwire.k8s import SecretObject
from stackwire.k8s.hosted.pods import etcd_name
from stackwire.k8s.hosted.steps import API_PORT, Access, KeysStep
from stackwire.kit import MarkedArgs
from stackwire_units.kit import (
    KeyPair,
    Kubeconfig,
    Objects,
    Placement,
    Subject,
    certificate_expiry,
    key_pair,
    private_key,
    public_key,
    secret_checksum,
    secret_manifest,
)

_AUTHORITY_DAYS = 3650


def program(ctx: Context[KeysStep]) -> KeysStep.Outputs:
    args = ctx.args
    service = ctx.inputs.service
    objects = Objects(ctx, service.cluster, MarkedArgs(labels=args.labels))
    place = Placement.of(service)

    def authority(name: str) -> KeyPair:
        return key_pair(ctx, name, Subject(name, is_authority=True), _AUTHORITY_DAYS)

    def signed(signer: KeyPair, name: str, **subject: Any) -> KeyPair:
        return key_pair(ctx, name, Subject(name, **subject), args.certificate_days, signer)

    def stored(name: str, files: Mapping[str, Any]) -> SecretObject:
        content: dict[str, Late[bytes]] = {key: _as_bytes(text) for key, text in files.items()}
        objects.apply(secret_manifest(place.namespace, name, content))
        return SecretObject(
            **place.located(name), keys=list(files), checksum=secret_checksum(ctx, content)
        )

    # etcd has an authority of its own, or any user of the tenant could read it directly. Neither
    # key leaves the state.
    ca = authority("kubernetes")
    etcd_ca = authority("etcd")
    etcd = signed(etcd_ca, "etcd-server", hosts=[etcd_name(args.name)])
    etcd_client = signed(etcd_ca, "etcd-client")
    admin = signed(ca, "stackwire-admin", groups=["system:masters"])
    unknown: Any = pulumi.Output.from_input(pulumi.output.UNKNOWN)
    hosts = _hosts(ctx)
    address = ctx.inputs.endpoint.address
    server = signed(ca, "kube-apiserver", hosts=hosts) if hosts else None
    files = {
        "ca.crt": ca.certificate,
        "server.crt": server.certificate if server else unknown,
        "server.key": private_key(ctx, "kube-apiserver"),
        "service-account.key": private_key(ctx, "service-account"),
        "service-account.pub": public_key(private_key(ctx, "service-account")),
        "etcd-ca.crt": etcd_ca.certificate,
        "etcd-client.crt": etcd_client.certificate,
        "etcd-client.key": etcd_client.key,
    }
    for client in ("controller-manager", "scheduler"):
        user = signed(ca, f"system:kube-{client}")
        files[f"{client}.conf"] = _kubeconfig(args.name, f"127.0.0.1:{API_PORT}", ca, user)
    ctx.status("expires", f"{certificate_expiry(admin.certificate):%Y-%m-%d}")
    proxy = place.cluster.quirks.inside_proxy
    return KeysStep.Outputs(
        control_plane=stored(f"{args.name}-keys", files),
        etcd=stored(
            f"{etcd_name(args.name)}-keys",
            {"ca.crt": etcd_ca.certificate, "server.crt": etcd.certificate, "server.key": etcd.key},
        ),
        access=Access(
            kubeconfig=_kubeconfig(args.name, address, ca, admin, proxy)
            if isinstance(address, str)
            else unknown
        ),
    )


def _hosts(ctx: Context[KeysStep]) -> list[str] | None:
    """Return the names in the API server's certificate.

    None in a preview, while the Service has no address.
    """
    service = ctx.inputs.service
    in_host = [
        service.cluster_ip,
        service.name,
        f"{service.name}.{service.namespace}.svc",
        service.dns_name,
    ]
    in_tenant = [str(ip_network(ctx.args.service_range)[1]), "kubernetes.default.svc"]
    hosts = [
        ctx.inputs.endpoint.host,
        *ctx.args.hosts,
        *in_host,
        *in_tenant,
        "127.0.0.1",
        "localhost",
    ]
    known = [host for host in hosts if isinstance(host, str)]
    return list(dict.fromkeys(known)) if len(known) == len(hosts) else None


def _kubeconfig(
    name: str, address: str, ca: KeyPair, user: KeyPair, proxy: str | None = None
) -> Secret:
    def data(text: str) -> str:
        return b64encode(text.encode()).decode()

    cluster = {"server": f"https://{address}", "certificate-authority-data": data(ca.certificate)}
    login = {
        "client-certificate-data": data(user.certificate),
        "client-key-data": data(user.key.reveal()),
    }
    return Secret(
        Kubeconfig(name, "default", cluster | ({"proxy-url": proxy} if proxy else {}), login).text()
    )


def _as_bytes(text: Any) -> Any:
    text = text.reveal() if isinstance(text, Secret) else text
    return text.encode() if isinstance(text, str) else text

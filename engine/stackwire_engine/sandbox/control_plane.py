"""etcd, the API server, the controller manager and the scheduler."""

from stackwire_engine.sandbox.admin_api import AdminApi
from stackwire_engine.sandbox.daemons import Daemons
from stackwire_engine.sandbox.layout import NODE_IP, SERVICE_RANGE, Layout, free_port


def start_control_plane(layout: Layout, daemons: Daemons, api: AdminApi) -> None:
    pki = layout.pki
    clients, peers = (f"https://127.0.0.1:{free_port()}" for _ in range(2))
    # With certificates even on loopback: other users of the machine can connect there too.
    etcd_tls = [
        f"cert-file={pki}/server.crt",
        f"key-file={pki}/server.key",
        f"trusted-ca-file={pki}/ca.crt",
    ]
    daemons.start(
        "etcd",
        "--data-dir=etcd",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
        *(f"--{side}{flag}" for side in ("", "peer-") for flag in [*etcd_tls, "client-cert-auth"]),
    )
    with_node = [
        "--bind-address=0.0.0.0",
        f"--advertise-address={NODE_IP}",
        "--kubelet-preferred-address-types=InternalIP",
        f"--kubelet-client-certificate={pki}/admin.crt",
        f"--kubelet-client-key={pki}/admin.key",
    ]
    alone = [
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
    ]
    daemons.start(
        "kube-apiserver",
        *(with_node if layout.has_node else alone),
        f"--secure-port={layout.ports['api']}",
        f"--etcd-servers={clients}",
        f"--etcd-cafile={pki}/ca.crt",
        f"--etcd-certfile={pki}/admin.crt",
        f"--etcd-keyfile={pki}/admin.key",
        f"--tls-cert-file={pki}/server.crt",
        f"--tls-private-key-file={pki}/server.key",
        f"--client-ca-file={pki}/ca.crt",
        "--authorization-mode=RBAC",
        "--allow-privileged",
        f"--service-cluster-ip-range={SERVICE_RANGE}",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={pki}/service-account.key",
        f"--service-account-signing-key-file={pki}/service-account.key",
    )
    daemons.wait_for("the API server", lambda: api.get("/readyz"))
    shared = [f"--kubeconfig={layout.kubeconfig}", "--secure-port=0", "--leader-elect=false"]
    daemons.start(
        "kube-controller-manager",
        *shared,
        f"--root-ca-file={pki}/ca.crt",
        f"--service-account-private-key-file={pki}/service-account.key",
        f"--flex-volume-plugin-dir={layout.folder}/flex",
    )
    daemons.start("kube-scheduler", *shared)

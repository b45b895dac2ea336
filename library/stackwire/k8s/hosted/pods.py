"""The two workloads of a hosted control plane."""

from typing import Any

from stackwire.k8s.hosted.settings import HostedArgs
from stackwire.k8s.hosted.steps import API_PORT, CONTROL_PLANE_LABEL, VERSION_LABEL
from stackwire.k8s.workload import WorkloadUnit

_NOBODY = 65534
_KEYS = "/etc/keys"


def etcd_name(name: str) -> str:
    return f"{name}-etcd"


def etcd(name: str, args: HostedArgs) -> WorkloadUnit.Args:
    container = _container(
        f"{args.image_repository}/etcd:{args.etcd_version}",
        "etcd",
        "--data-dir=/data/etcd",
        "--listen-client-urls=https://0.0.0.0:2379",
        f"--advertise-client-urls=https://{etcd_name(name)}:2379",
        "--listen-metrics-urls=http://0.0.0.0:2381",
        "--client-cert-auth",
        f"--trusted-ca-file={_KEYS}/ca.crt",
        f"--cert-file={_KEYS}/server.crt",
        f"--key-file={_KEYS}/server.key",
    )
    return _workload(
        args,
        container,
        name=etcd_name(name),
        kind="StatefulSet",
        container_name="etcd",
        ports={"client": 2379},
        mounts={_KEYS: "keys", "/data": "data"},
        probes={"readiness": {"path": "/health", "port": 2381, "period": 2}},
        service={},
    )


def control_plane(name: str, args: HostedArgs) -> WorkloadUnit.Args:
    def program(which: str, *flags: str) -> dict[str, Any]:
        return _container(f"{args.image_repository}/{which}:{args.version}", which, *flags)

    api_server = program(
        "kube-apiserver",
        f"--secure-port={API_PORT}",
        "--advertise-address=$(POD_IP)",
        # A pod's address in the host means nothing in the tenant.
        "--endpoint-reconciler-type=none",
        "--authorization-mode=Node,RBAC",
        f"--client-ca-file={_KEYS}/ca.crt",
        f"--tls-cert-file={_KEYS}/server.crt",
        f"--tls-private-key-file={_KEYS}/server.key",
        "--etcd-servers=$(ETCD)",
        f"--etcd-cafile={_KEYS}/etcd-ca.crt",
        f"--etcd-certfile={_KEYS}/etcd-client.crt",
        f"--etcd-keyfile={_KEYS}/etcd-client.key",
        f"--service-cluster-ip-range={args.service_range}",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={_KEYS}/service-account.pub",
        f"--service-account-signing-key-file={_KEYS}/service-account.key",
    )
    controllers = program(
        "kube-controller-manager",
        f"--kubeconfig={_KEYS}/controller-manager.conf",
        "--secure-port=0",
        "--use-service-account-credentials",
        f"--root-ca-file={_KEYS}/ca.crt",
        f"--service-account-private-key-file={_KEYS}/service-account.key",
        # It would create the default folder, on a read-only file system.
        f"--flex-volume-plugin-dir={_KEYS}",
    )
    scheduler = program("kube-scheduler", f"--kubeconfig={_KEYS}/scheduler.conf", "--secure-port=0")
    return _workload(
        args,
        api_server,
        name=name,
        labels=args.labels | {VERSION_LABEL: args.version},
        selector={CONTROL_PLANE_LABEL: name},
        replicas=args.replicas,
        container_name="api-server",
        ports={"api": API_PORT},
        env={
            "POD_IP": {"field": "status.podIP"},
            "ETCD": {"service": "etcd", "value": "https://{address}"},
        },
        probes={"readiness": {"path": "/readyz", "https": True, "period": 2, "timeout": 10}},
        resources=args.resources,
        containers={"controller-manager": controllers, "scheduler": scheduler},
    )


def _container(image: str, *command: str) -> dict[str, Any]:
    # The API server's binary bears this capability, and does not start where it may not have it.
    security = {
        "read_only_root": True,
        "drop_capabilities": ["ALL"],
        "add_capabilities": ["NET_BIND_SERVICE"],
    }
    return {
        "image": image,
        "command": list(command),
        "mounts": {_KEYS: "keys"},
        "security": security,
        "pre_stop": [],  # Clients of etcd and of the API server retry.
    }


def _workload(args: HostedArgs, container: dict[str, Any], **own: Any) -> WorkloadUnit.Args:
    shared = {
        "namespace": args.namespace,
        "labels": args.labels,
        "scheduling": args.scheduling,
        "patience": args.patience,
        "pod_security": {"user": _NOBODY, "group": _NOBODY, "fs_group": _NOBODY, "non_root": True},
    }
    return WorkloadUnit.Args.model_validate(container | shared | own)

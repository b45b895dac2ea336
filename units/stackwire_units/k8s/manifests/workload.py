from stackwire.k8s import WorkloadUnit
from stackwire_units.k8s.manifests.container import container
from stackwire_units.k8s.manifests.manifest import Manifest, manifest, present


def selector(name: str) -> dict[str, str]:
    return {"stackwire/workload": name}


def workload(args: WorkloadUnit.Args, namespace: str, name: str, pod_annotations: Manifest) -> Manifest:
    labels = selector(name) | {"app.kubernetes.io/name": name}
    pod = {
        "automountServiceAccountToken": args.mount_service_account_token,
        "terminationGracePeriodSeconds": args.termination_grace,
        "containers": [container(name, args, f"{name}-env")],
    }
    spec = {
        "replicas": args.replicas,
        "selector": {"matchLabels": selector(name)},
        "serviceName": f"{name}-pods" if args.kind == "StatefulSet" else None,
        "template": {"metadata": present({"labels": labels, "annotations": pod_annotations}), "spec": present(pod)},
    }
    return manifest("apps/v1", args.kind, namespace, name, metadata={"labels": labels}, spec=present(spec))


def headless_service(namespace: str, name: str) -> Manifest:
    spec = {"clusterIP": "None", "selector": selector(name), "publishNotReadyAddresses": True}
    return manifest("v1", "Service", namespace, f"{name}-pods", spec=spec)

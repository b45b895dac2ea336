from collections.abc import Iterator

from stackwire.k8s import Container, ExposableWorkload, SecretObject, Toleration, WorkloadUnit
from stackwire.kit import canonical_quantity
from stackwire_units.k8s.manifests.container import (
    TUN_DEVICE,
    TUN_VOLUME,
    Surroundings,
    container,
    run_as,
)
from stackwire_units.kit import Manifest, present


def containers_of(args: WorkloadUnit.Args, main: str) -> dict[str, Container]:
    return {main: args, **args.containers, **args.init_containers}


def pod_spec(
    args: WorkloadUnit.Args, workload: ExposableWorkload, around: Surroundings
) -> Manifest:
    inputs = around.inputs
    scheduling = args.scheduling
    main = workload.containers[0]
    token = args.mount_service_account_token
    if token is None and around.hardened:
        token = bool(inputs.account and inputs.account.uses_api)
    seccomp = args.pod_security.seccomp or ("RuntimeDefault" if around.hardened else None)
    fs_group = args.pod_security.fs_group
    if fs_group is None and "openshift" not in around.place.cluster.routing_apis:
        fs_group = args.pod_security.default_fs_group
    security = {"fsGroup": fs_group, "seccompProfile": seccomp and {"type": seccomp}}
    spread = {
        "maxSkew": 1,
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": workload.selector},
    }
    return present(
        {
            "serviceAccountName": inputs.account.name if inputs.account else args.account_name,
            "automountServiceAccountToken": token,
            "imagePullSecrets": [{"name": secret.name} for secret in inputs.pull_secrets],
            "terminationGracePeriodSeconds": args.termination_grace,
            "securityContext": run_as(args.pod_security) | present(security),
            "hostNetwork": args.host_network or None,
            "dnsPolicy": "ClusterFirstWithHostNet" if args.host_network else None,
            "nodeSelector": scheduling.node_selector,
            "tolerations": list(map(_toleration, scheduling.tolerations)),
            "topologySpreadConstraints": [
                spread | {"topologyKey": key} for key in scheduling.spread
            ],
            "affinity": scheduling.affinity,
            "priorityClassName": scheduling.priority_class,
            "initContainers": [
                container(name, each, around) for name, each in args.init_containers.items()
            ],
            "containers": [
                container(name, each, around)
                for name, each in {main: args, **args.containers}.items()
            ],
            "volumes": list(_volumes(args, main, around)),
        }
    )


def _toleration(toleration: Toleration) -> Manifest:
    operator = "Exists" if toleration.value is None else "Equal"
    return present(
        {
            "key": toleration.key,
            "operator": operator,
            "value": toleration.value,
            "effect": toleration.effect,
        }
    )


def _volumes(args: WorkloadUnit.Args, main: str, around: Surroundings) -> Iterator[Manifest]:
    """Yield the pod's volumes: one for each source, whichever containers mount it."""
    containers = containers_of(args, main).values()
    inputs = around.inputs
    mounted = dict.fromkeys(mount.source for each in containers for mount in each.mounts.values())
    for name in (name for name in {**mounted, **args.volumes} if name not in args.claims):
        if config := inputs.config.get(name):
            is_secret = isinstance(config, SecretObject)
            yield {"name": name} | (
                {"secret": {"secretName": config.name}}
                if is_secret
                else {"configMap": {"name": config.name}}
            )
        elif claim := inputs.volumes.get(name):
            yield {"name": name, "persistentVolumeClaim": {"claimName": claim.name}}
        elif (own := args.volumes[name]).host_path:
            yield {"name": name, "hostPath": {"path": own.host_path}}
        else:
            limits = {
                "medium": "Memory" if own.memory else None,
                "sizeLimit": own.size and canonical_quantity(own.size),
            }
            yield {"name": name, "emptyDir": present(limits)}
    if (
        any(each.enable_tun for each in containers)
        and not around.place.cluster.quirks.tun_device.resource
    ):
        yield {"name": TUN_VOLUME, "hostPath": {"path": TUN_DEVICE, "type": "CharDevice"}}

from collections.abc import Iterator

from stackwire.k8s import (
    Container,
    DnsSettings,
    ExposableWorkload,
    PodVolume,
    Toleration,
    WorkloadUnit,
)
from stackwire_units.k8s.manifests.container import (
    TUN_DEVICE,
    TUN_VOLUME,
    Surroundings,
    container,
    run_as,
)
from stackwire_units.k8s.manifests.volumes import volume_source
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
        account = inputs.account
        token = bool(
            account and (account.uses_api if account.mounts_token is None else account.mounts_token)
        )
    spread = {
        "maxSkew": 1,
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": workload.selector},
    }
    empty: Manifest = {"affinity": {}} if scheduling.keep_empty_affinity else {}
    return empty | present(
        {
            "serviceAccountName": inputs.account.name if inputs.account else args.account_name,
            "automountServiceAccountToken": token,
            "imagePullSecrets": [{"name": secret.name} for secret in inputs.pull_secrets],
            "terminationGracePeriodSeconds": args.termination_grace,
            "securityContext": _security(args, around),
            "hostNetwork": args.host_network or None,
            "hostPID": args.host_pid or None,
            "hostIPC": args.host_ipc or None,
            "hostUsers": args.host_users,
            "shareProcessNamespace": args.share_processes,
            "enableServiceLinks": args.service_links,
            "hostname": args.hostname,
            "subdomain": args.subdomain,
            **_dns(args.dns, args.host_network),
            "readinessGates": [{"conditionType": each} for each in args.readiness_gates],
            "nodeSelector": scheduling.node_selector,
            "tolerations": list(map(_toleration, scheduling.tolerations)),
            "topologySpreadConstraints": [
                *(spread | {"topologyKey": key} for key in scheduling.spread),
                *scheduling.spread_constraints,
            ],
            "affinity": scheduling.affinity,
            "priorityClassName": scheduling.priority_class,
            "runtimeClassName": scheduling.runtime_class,
            "schedulerName": scheduling.scheduler,
            "nodeName": scheduling.node,
            "os": scheduling.os and {"name": scheduling.os},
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


def _security(args: WorkloadUnit.Args, around: Surroundings) -> Manifest:
    security = args.pod_security
    fs_group = security.fs_group
    if fs_group is None and "openshift" not in around.place.cluster.routing_apis:
        fs_group = security.default_fs_group
    fields = {
        "seccompProfile": {"type": "RuntimeDefault"} if around.hardened else None,
        "fsGroup": fs_group,
        "fsGroupChangePolicy": security.fs_group_change,
        "supplementalGroups": security.supplemental_groups,
        "supplementalGroupsPolicy": security.supplemental_groups_policy,
        "sysctls": [{"name": name, "value": value} for name, value in security.sysctls.items()],
    }
    return present(fields) | run_as(security)


def _dns(dns: DnsSettings, is_on_host_network: bool) -> Manifest:
    options = [present({"name": name, "value": it or None}) for name, it in dns.options.items()]
    config = {"nameservers": dns.nameservers, "searches": dns.searches, "options": options}
    return {
        "dnsPolicy": dns.policy or ("ClusterFirstWithHostNet" if is_on_host_network else None),
        "dnsConfig": present(config),
        "hostAliases": [{"ip": ip, "hostnames": names} for ip, names in dns.hosts.items()],
    }


def _toleration(toleration: Toleration) -> Manifest:
    operator = "Exists" if toleration.value is None else "Equal"
    return present(
        {
            "key": toleration.key,
            "operator": None if toleration.omit_operator and operator == "Equal" else operator,
            "value": toleration.value,
            "effect": toleration.effect,
            "tolerationSeconds": toleration.duration,
        }
    )


def _volumes(args: WorkloadUnit.Args, main: str, around: Surroundings) -> Iterator[Manifest]:
    """Yield the pod's volumes: one for each source, whichever containers mount it."""
    containers = containers_of(args, main).values()
    inputs = around.inputs
    mounted = dict.fromkeys(mount.source for each in containers for mount in each.mounts.values())
    for name in dict.fromkeys([*args.volume_order, *mounted, *args.volumes]):
        if claim := inputs.volumes.get(name):
            yield {"name": name, "persistentVolumeClaim": {"claimName": claim.name}}
        elif name not in args.claims:
            volume = args.volumes.get(name) or PodVolume(config=name)
            yield {"name": name} | volume_source(volume, inputs.config)
    if (
        any(each.enable_tun for each in containers)
        and not around.place.cluster.quirks.tun_device.resource
    ):
        yield {"name": TUN_VOLUME, "hostPath": {"path": TUN_DEVICE, "type": "CharDevice"}}

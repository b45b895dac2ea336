"""Builds the pod spec of a workload from its args and wired entities."""

from collections.abc import Iterator
from dataclasses import dataclass

from stackwire import Late, Secret, StackwireError, suggest, when_known
from stackwire.k8s import (
    Amounts,
    Container,
    DnsSettings,
    EnvFrom,
    EnvSource,
    ExposableWorkload,
    Hook,
    InitContainer,
    KeyValues,
    PodVolume,
    Probe,
    SecretObject,
    Security,
    Service,
    Toleration,
    WorkloadUnit,
)
from stackwire.k8s.args.container import ADDRESS_PARTS, RunAs
from stackwire.k8s.args.exposure import env_port_number
from stackwire.k8s.args.workload import PodInputs
from stackwire.k8s.entities import is_named
from stackwire.kit import canonical_quantity
from stackwire.net import L3Endpoint, L4Endpoint, L7Endpoint
from stackwire_units.k8s.storage import volume_source
from stackwire_units.k8s.volume_copies import TOOLS_VOLUME, copying_containers
from stackwire_units.kit import Manifest, Placement, present

_TUN_VOLUME = "tun-device"
_TUN_DEVICE = "/dev/net/tun"


@dataclass(frozen=True)
class PodContext:
    """What a pod's manifest depends on, other than the workload's args."""

    place: Placement
    inputs: PodInputs
    env_secret: str
    hardened: bool


def secret_key(container_name: str, variable: str) -> str:
    """Return the key under which a secret environment variable is stored in the workload's Secret.

    Characters that a Secret's key cannot contain are escaped.
    """
    return f"{container_name}." + "".join(
        character if character.isalnum() or character == "_" else f"-{ord(character):x}"
        for character in variable
    )


def containers_of(args: WorkloadUnit.Args, main: str) -> dict[str, Container]:
    return {main: args, **args.containers, **args.init_containers}


def pod_spec(
    args: WorkloadUnit.Args, workload: ExposableWorkload, pod_context: PodContext
) -> Manifest:
    inputs = pod_context.inputs
    scheduling = args.scheduling
    main = workload.containers[0]
    token = args.mount_service_account_token
    if token is None and pod_context.hardened:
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
            "securityContext": _pod_security(args, pod_context),
            "hostNetwork": args.host_network or None,
            "hostPID": args.host_pid or None,
            "hostIPC": args.host_ipc or None,
            "hostUsers": args.host_users,
            "shareProcessNamespace": args.share_processes,
            "enableServiceLinks": args.service_links,
            "hostname": args.hostname,
            "subdomain": args.subdomain,
            **_dns(args.dns, args.host_network),
            "readinessGates": [{"conditionType": gate} for gate in args.readiness_gates],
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
                _container_manifest(name, container, pod_context)
                for name, container in (copying_containers(args) | args.init_containers).items()
            ],
            "containers": [
                _container_manifest(name, container, pod_context)
                for name, container in {main: args, **args.containers}.items()
            ],
            "volumes": list(_volumes(args, main, pod_context)),
        }
    )


def _container_manifest(name: str, spec: Container, pod_context: PodContext) -> Manifest:
    tun_resource = pod_context.place.cluster.quirks.tun_device.resource
    resources = {kind: _amounts(amounts) for kind, amounts in spec.resources}
    mounts = [
        present(
            {
                "name": mount.source,
                "mountPath": path,
                "subPath": mount.sub_path,
                "subPathExpr": mount.sub_path_expression,
                "readOnly": mount.read_only or None,
                "mountPropagation": mount.propagation,
            }
        )
        for path, mount in spec.mounts.items()
    ]
    if spec.enable_tun and tun_resource:
        resources["limits"][tun_resource] = "1"
    elif spec.enable_tun:
        mounts.append({"name": _TUN_VOLUME, "mountPath": _TUN_DEVICE})
    security = _container_security(spec.security, spec.enable_tun, pod_context.hardened)
    if "capabilities" in spec.keep_empty:
        security.setdefault("capabilities", {})
    empty: Manifest = {field: {} for field in spec.keep_empty if field != "capabilities"}
    return empty | present(
        {
            "name": name,
            "image": spec.image,
            "imagePullPolicy": spec.pull_policy,
            "command": spec.command,
            "args": spec.args,
            "workingDir": spec.working_dir,
            "env": [
                _env_entry(name, variable, value, pod_context)
                for variable, value in spec.env.items()
            ],
            "envFrom": [
                _env_from_entry(source, pod_context.inputs.config[source.config])
                for source in spec.env_sources
            ],
            "ports": [
                present(
                    {
                        "name": key if is_named(key) else None,
                        "containerPort": port.port,
                        "hostPort": spec.host_ports.get(key),
                        "protocol": port.protocol.upper(),
                    }
                )
                for key, port in spec.port_map.items()
            ],
            "volumeMounts": mounts,
            "resources": present(resources),
            **{f"{kind}Probe": _probe(probe, spec) for kind, probe in spec.probes if probe},
            "lifecycle": present(
                {"postStart": _hook(spec.post_start, spec), "preStop": _hook(spec.pre_stop, spec)}
            ),
            "stdin": spec.stdin or None,
            "tty": spec.tty or None,
            "terminationMessagePath": spec.last_words,
            "terminationMessagePolicy": "FallbackToLogsOnError"
            if spec.logs_as_last_words
            else None,
            "securityContext": security,
            "restartPolicy": "Always" if isinstance(spec, InitContainer) and spec.sidecar else None,
        }
    )


def _run_as(identity: RunAs) -> Manifest:
    return present(
        {
            "runAsUser": identity.user,
            "runAsGroup": identity.group,
            "runAsNonRoot": identity.non_root,
            "seccompProfile": identity.seccomp and _profile(identity.seccomp),
            "appArmorProfile": identity.apparmor and _profile(identity.apparmor),
        }
    ) | ({} if identity.selinux is None else {"seLinuxOptions": identity.selinux})


def _profile(written: str) -> Manifest:
    kind, _, name = written.partition("/")
    return {"type": "Localhost", "localhostProfile": name} if name else {"type": kind}


def _hook(hook: list[str] | Hook | None, spec: Container) -> Manifest | None:
    if not isinstance(hook, Hook):
        return {"exec": {"command": hook}} if hook else None
    if hook.path:
        return {"httpGet": {"path": hook.path, "port": spec.probed_port(hook.port)}}
    return {"sleep": {"seconds": hook.sleep}}


def _env_entry(
    container_name: str, name: str, value: Late[str] | Secret | EnvSource, pod_context: PodContext
) -> Manifest:
    if isinstance(value, Secret) or (isinstance(value, EnvSource) and value.connection):
        reference = {"name": pod_context.env_secret, "key": secret_key(container_name, name)}
        return {"name": name, "valueFrom": {"secretKeyRef": reference}}
    if not isinstance(value, EnvSource):
        return (
            {"name": name}
            if isinstance(value, str) and not value
            else {"name": name, "value": value}
        )
    if value.field:
        return {
            "name": name,
            "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": value.field}},
        }
    if value.resource:
        amount = {
            "resource": value.resource,
            "divisor": value.divisor,
            "containerName": value.container,
        }
        return {"name": name, "valueFrom": {"resourceFieldRef": present(amount)}}
    if value.config:
        source = pod_context.inputs.config[value.config]
        key = value.key or name
        if not (key in source.keys or value.optional or source.may_have_other_keys):
            raise StackwireError(
                f"env.{name}: '{source.name}' has no key {key!r}", suggest(key, source.keys)
            )
        kind = "secretKeyRef" if isinstance(source, SecretObject) else "configMapKeyRef"
        entry = {"name": source.name, "key": key, "optional": value.optional}
        return {"name": name, "valueFrom": {kind: present(entry)}}
    if value.service:
        endpoint = _service_endpoint(
            pod_context.inputs.services[value.service], value.port, pod_context.place
        )
    else:
        endpoint = pod_context.inputs.endpoints[str(value.endpoint)]
    return {"name": name, "value": address_text(name, endpoint, value.value)}


def _env_from_entry(given: EnvFrom, source: KeyValues) -> Manifest:
    kind = "secretRef" if isinstance(source, SecretObject) else "configMapRef"
    reference = present({"name": source.name, "optional": given.optional})
    return present({kind: reference, "prefix": given.prefix})


def _service_endpoint(service: Service, wanted: int | str | None, place: Placement) -> L3Endpoint:
    if service.cluster.id != place.cluster.id:
        raise StackwireError(
            f"the service {service.name} is in another cluster",
            "Wire one of the Service's `endpoints` instead.",
        )
    host = service.name if place.holds(service) else service.dns_name
    port = env_port_number(service.name, service.ports, wanted)
    return L4Endpoint(host=host, port=port) if port else L3Endpoint(host=host)


def address_text(variable: str, endpoint: L3Endpoint, form: str) -> Late[str]:
    template = f"{{{form}}}" if form in ADDRESS_PARTS else form
    if not isinstance(endpoint, L4Endpoint):
        if "{port}" in template:
            raise StackwireError(
                f"env.{variable}: the endpoint {endpoint} has no port",
                "Give the endpoint a port, or use `value: host`.",
            )
        parts = [endpoint.host, "", endpoint.host, when_known("http://{}".format, endpoint.host)]
    else:
        url = (
            endpoint.text
            if isinstance(endpoint, L7Endpoint)
            else when_known("http://{}".format, endpoint.address)
        )
        parts = [endpoint.host, when_known(str, endpoint.port), endpoint.address, url]

    def fill(*values: str) -> str:
        text = template
        for part, value in zip(ADDRESS_PARTS, values, strict=True):
            text = text.replace(f"{{{part}}}", value)
        return text

    return when_known(fill, *parts)


def _amounts(amounts: Amounts) -> Manifest:
    return {name: canonical_quantity(amount) for name, amount in amounts.by_name.items()}


def _container_security(security: Security, enable_tun: bool, hardened: bool) -> Manifest:
    add = list(dict.fromkeys([*security.add_capabilities, *["NET_ADMIN"] * enable_tun]))
    drop = security.drop_capabilities
    escalation = security.allow_escalation
    if hardened and not security.privileged:
        drop = drop if drop is not None or "NET_RAW" in add else ["NET_RAW"]
        # Kubernetes rejects SYS_ADMIN unless privilege escalation is allowed.
        escalation = (
            escalation
            if escalation is not None or {"SYS_ADMIN", "CAP_SYS_ADMIN"} & {*add}
            else False
        )
    fields = {
        "readOnlyRootFilesystem": security.read_only_root,
        "privileged": security.privileged,
        "procMount": security.proc_mount,
        "allowPrivilegeEscalation": escalation,
        "capabilities": present({"add": add, "drop": drop}),
    }
    return _run_as(security) | present(fields)


def _probe(probe: Probe, spec: Container) -> Manifest:
    port = spec.probed_port(probe.port)
    action: Manifest = {"tcpSocket": present({"port": port, "host": probe.host})}
    if probe.command:
        action = {"exec": {"command": probe.command}}
    elif probe.grpc:
        number = spec.port_map[port].port if isinstance(port, str) else port
        action = {"grpc": present({"port": number, "service": probe.grpc_service})}
    elif probe.path:
        headers = [{"name": name, "value": value} for name, value in probe.headers.items()]
        request = {
            "path": probe.path,
            "port": port,
            "host": probe.host,
            "httpHeaders": headers,
            "scheme": "HTTPS" if probe.https else None,
        }
        action = {"httpGet": present(request)}
    timing = {
        "initialDelaySeconds": probe.initial_delay or None,
        "periodSeconds": probe.period,
        "timeoutSeconds": probe.timeout,
        "successThreshold": probe.success_threshold,
        "failureThreshold": probe.failure_threshold,
        "terminationGracePeriodSeconds": probe.termination_grace,
    }
    return action | present(timing)


def _pod_security(args: WorkloadUnit.Args, pod_context: PodContext) -> Manifest:
    security = args.pod_security
    fs_group = security.fs_group
    if fs_group is None and "openshift" not in pod_context.place.cluster.routing_apis:
        fs_group = security.default_fs_group
    fields = {
        "seccompProfile": {"type": "RuntimeDefault"} if pod_context.hardened else None,
        "fsGroup": fs_group,
        "fsGroupChangePolicy": security.fs_group_change,
        "supplementalGroups": security.supplemental_groups,
        "supplementalGroupsPolicy": security.supplemental_groups_policy,
        "sysctls": [{"name": name, "value": value} for name, value in security.sysctls.items()],
    }
    return present(fields) | _run_as(security)


def _dns(dns: DnsSettings, is_on_host_network: bool) -> Manifest:
    options = [
        present({"name": name, "value": value or None}) for name, value in dns.options.items()
    ]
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


def _volumes(args: WorkloadUnit.Args, main: str, pod_context: PodContext) -> Iterator[Manifest]:
    """Yield the pod's volumes, once for each source, even if several containers mount it."""
    containers = [*containers_of(args, main).values(), *copying_containers(args).values()]
    inputs = pod_context.inputs
    mounted = dict.fromkeys(
        mount.source for container in containers for mount in container.mounts.values()
    )
    for name in dict.fromkeys([*args.volume_order, *mounted, *args.volumes]):
        if claim := inputs.volumes.get(name):
            yield {"name": name, "persistentVolumeClaim": {"claimName": claim.name}}
        elif name == TOOLS_VOLUME:
            yield {"name": name, "emptyDir": {}}
        elif name not in args.claims:
            volume = args.volumes.get(name) or PodVolume(config=name)
            yield {"name": name} | volume_source(volume, inputs.config)
    if (
        any(container.enable_tun for container in containers)
        and not pod_context.place.cluster.quirks.tun_device.resource
    ):
        yield {"name": _TUN_VOLUME, "hostPath": {"path": _TUN_DEVICE, "type": "CharDevice"}}

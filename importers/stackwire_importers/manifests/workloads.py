"""Converts Deployments, StatefulSets, DaemonSets, Jobs and CronJobs to `k8s.workload` instances.

A workload's containers, volumes, autoscaler and disruption budget all become its args.
"""

import re
from dataclasses import dataclass, field
from typing import Any

from stackwire.values.tree import leaves
from stackwire_importers.draft import (
    Args,
    Draft,
    Manifest,
    ObjectKey,
    containers_of,
    labels_and_annotations,
    non_empty,
    pick,
    template_of,
)

_KINDS = {"configMap": "ConfigMap", "secret": "Secret"}

_REFERENCES = {
    "configMapKeyRef": "ConfigMap",
    "secretKeyRef": "Secret",
    "configMapRef": "ConfigMap",
    "secretRef": "Secret",
}
_AMOUNTS = {"cpu": "cpu", "memory": "memory", "ephemeral_storage": "ephemeral-storage"}
_MAY_BE_EMPTY = ("securityContext", "capabilities", "lifecycle")
_PROBES = ("startup", "readiness", "liveness")


def add_workload(draft: Draft, key: ObjectKey, workload: Manifest) -> None:
    spec = workload["spec"]
    template = template_of(workload)
    pod = template["spec"]
    metadata = labels_and_annotations(template)
    labels = metadata.get("labels", {})
    selector = spec.get("selector", {}).get("matchLabels") or labels
    wires = _PodWires(draft, key, {volume["name"] for volume in pod.get("volumes", ())})
    volume_order = _add_volumes(pod, wires)
    account = key.sibling("ServiceAccount", pod.get("serviceAccountName"))
    args = {
        "kind": None if key.kind == "Deployment" else key.kind,
        **_containers(key, pod, wires),
        "volumes": wires.own_volumes,
        "volume_order": volume_order,
        **(
            _job(spec, pod, labels)
            if key.kind in ("Job", "CronJob")
            else _controller_args(key, spec)
        ),
        "selector": selector,
        "pod_labels": {name: value for name, value in labels.items() if name not in selector},
        "pod_annotations": metadata.get("annotations"),
        "template_name": template.get("metadata", {}).get("name"),
        "template_namespace": template.get("metadata", {}).get("namespace"),
        "account_name": None if draft.is_typed(account) else pod.get("serviceAccountName"),
        **_pod_settings(pod),
        # The default of either arg would change the pod template, and restart adopted pods.
        "hardened": False,
        "roll_on_change": False if wires.config and not _reads_generated_config(pod) else None,
    }
    if key.kind == "Deployment" and wires.volumes:
        # Keep Kubernetes' default. Stackwire's differs if there is a ReadWriteOnce volume.
        args["rollout"] = {"strategy": "RollingUpdate"} | args["rollout"]
    pull_secrets = (
        key.sibling("Secret", secret["name"]) for secret in pod.get("imagePullSecrets", ())
    )
    inputs = {
        "account": draft.names[account] if draft.is_typed(account) else None,
        "config": _list_if_unlabelled(wires.config),
        "volumes": _list_if_unlabelled(wires.volumes),
        "pull_secrets": list(map(draft.config_source, pull_secrets)),
    }
    draft.add(
        key, "k8s.workload", "workload", args, draft.placement(key.namespace) | non_empty(inputs)
    )
    _add_scaling(draft, key)
    for *owners, last in draft.fallbacks.omitted_args[key]:
        holder = draft.args_of(key)
        for owner in owners:
            holder = holder.get(owner, {})
        holder.pop(last, None)


def port_map(container: Manifest) -> Args:
    return {_port_name(port): _port(port) for port in container.get("ports", ())}


def storage_args(claim: Manifest) -> Args:
    spec = claim["spec"]
    modes = None if spec.get("accessModes") == ["ReadWriteOnce"] else spec.get("accessModes")
    size = spec.get("resources", {}).get("requests", {}).get("storage")
    further = pick(
        spec,
        storage_class="storageClassName",
        volume_name="volumeName",
        volume_selector="selector",
        data_source="dataSource",
    )
    return (
        non_empty({"size": size, "access_modes": modes}) | further | labels_and_annotations(claim)
    )


def _reads_generated_config(pod: Manifest) -> bool:
    """Whether a pod names a ConfigMap or Secret whose name ends in kustomize's content hash.

    Under kustomize, an edit changes that name, and so restarts the pod.
    """
    return any(re.search("-[245-9bcdfghkmt]{10}$", str(leaf)) for leaf in leaves(pod))


def _list_if_unlabelled(wires: dict[str, str]) -> dict[str, str] | list[str]:
    return list(wires) if all(label == instance for label, instance in wires.items()) else wires


@dataclass
class _PodWires:
    """Collects a pod's volumes, and its wires to config maps, secrets and volume claims."""

    draft: Draft
    workload: ObjectKey
    volume_names: set[str]
    config: dict[str, str] = field(default_factory=dict)
    volumes: dict[str, str] = field(default_factory=dict)
    own_volumes: dict[str, Args] = field(default_factory=dict)

    def add_volume(self, volume: Manifest, is_mounted: bool) -> None:
        name = volume["name"]
        [(kind, source)] = ((key, value) for key, value in volume.items() if key != "name")
        claim = self.workload.sibling("PersistentVolumeClaim", source.get("claimName"))
        if is_mounted and source.keys() == {"claimName"} and self.draft.is_typed(claim):
            self.volumes[name] = self.draft.names[claim]
        elif is_mounted and kind in _KINDS and source.keys() in ({"name"}, {"secretName"}):
            self.config[name] = self._instance(_KINDS[kind], next(iter(source.values())))
        else:
            self.own_volumes[name] = self._own(kind, source)

    def label(self, kind: str, name: str) -> str:
        """Wire a ConfigMap or Secret to the workload, and return the label that args refer to."""
        instance = self._instance(kind, name)
        label = next((label for label, wired in self.config.items() if wired == instance), None)
        label = label or (f"{instance}-source" if instance in self.volume_names else instance)
        self.config[label] = instance
        return label

    def _instance(self, kind: str, name: str) -> str:
        return self.draft.config_source(self.workload.sibling(kind, name))

    def _own(self, kind: str, source: Manifest) -> Args:
        mode = {"mode": f"{source['defaultMode']:04o}"} if "defaultMode" in source else {}
        if kind == "emptyDir" and source.get("medium") in (None, "Memory"):
            return non_empty(
                {"memory": "medium" in source or None, "size": source.get("sizeLimit")}
            )
        if kind == "hostPath":
            return pick(source, host_path="path", host_path_type="type")
        if kind == "ephemeral":
            return {"ephemeral": storage_args(source["volumeClaimTemplate"])}
        parts = source.get("sources", [{kind: source}])
        if source.get("defaultMode", 0) <= 0o777 and parts and all(map(_fits_volume_args, parts)):
            files = [self._files(*next(iter(part.items()))) for part in parts]
            return ({"projected": files} if kind == "projected" else files[0]) | mode
        return {"other": {kind: source}}

    def _files(self, kind: str, source: Manifest) -> Args:
        items = source.get("items", ())
        if kind == "serviceAccountToken":
            return pick(source, token="path", audience="audience", lifetime="expirationSeconds")
        if kind == "downwardAPI":
            return {"fields": {item["path"]: item["fieldRef"]["fieldPath"] for item in items}}
        label = self.label(_KINDS[kind], source.get("name") or source["secretName"])
        chosen = {item["path"]: item["key"] for item in items}
        return non_empty({"config": label, "items": chosen, "optional": source.get("optional")})


def _add_volumes(pod: Manifest, wires: _PodWires) -> list[str]:
    """Add the pod's volumes. Return their order, or an empty list if it is the default order."""
    mounts = (
        mount for container in containers_of(pod) for mount in container.get("volumeMounts", ())
    )
    mounted = dict.fromkeys(mount["name"] for mount in mounts)
    for volume in pod.get("volumes", ()):
        wires.add_volume(volume, volume["name"] in mounted)
    written = [volume["name"] for volume in pod.get("volumes", ())]
    default_order = [name for name in {**mounted, **wires.own_volumes} if name in written]
    return [] if written == default_order else written


def _containers(key: ObjectKey, pod: Manifest, wires: _PodWires) -> Args:
    main, *others = pod["containers"]
    return {
        "container_name": None if main["name"] == key.name else main["name"],
        **_container_args(main, wires),
        "containers": {
            container["name"]: _container_args(container, wires) for container in others
        },
        "init_containers": {
            container["name"]: _container_args(container, wires)
            | non_empty({"sidecar": container.get("restartPolicy") == "Always" or None})
            for container in pod.get("initContainers", ())
        },
    }


def _controller_args(key: ObjectKey, spec: Manifest) -> Args:
    strategy = spec.get("strategy") or spec.get("updateStrategy") or {}
    rollout = pick(strategy, strategy="type")
    rollout |= pick(
        strategy.get("rollingUpdate"),
        max_surge="maxSurge",
        max_unavailable="maxUnavailable",
        partition="partition",
    )
    rollout |= pick(
        spec,
        min_ready="minReadySeconds",
        deadline="progressDeadlineSeconds",
        history="revisionHistoryLimit",
    )
    args = {"replicas": spec.get("replicas"), "rollout": rollout}
    if key.kind != "StatefulSet":
        return args
    retention = spec.get("persistentVolumeClaimRetentionPolicy")
    return args | {
        "claims": {
            claim["metadata"]["name"]: storage_args(claim)
            for claim in spec.get("volumeClaimTemplates", ())
        },
        "claim_retention": pick(retention, when_deleted="whenDeleted", when_scaled="whenScaled"),
        "headless_service": non_empty({"name": spec.get("serviceName") or None, "existing": True}),
        "pod_management": spec.get("podManagementPolicy"),
    }


def _job(spec: Manifest, pod: Manifest, pod_labels: Manifest) -> Args:
    run = spec.get("jobTemplate", {}).get("spec", spec)
    job = pick(
        spec,
        schedule="schedule",
        time_zone="timeZone",
        concurrency="concurrencyPolicy",
        suspend="suspend",
        starting_deadline="startingDeadlineSeconds",
        keep_succeeded="successfulJobsHistoryLimit",
        keep_failed="failedJobsHistoryLimit",
    )
    job |= pick(
        run,
        retries="backoffLimit",
        completions="completions",
        parallelism="parallelism",
        deadline="activeDeadlineSeconds",
        ttl="ttlSecondsAfterFinished",
        failure_policy="podFailurePolicy",
    )
    if "schedule" not in spec:
        # Keep Kubernetes' default, which differs from Stackwire's.
        job["retries"] = job.get("retries", 6) or None
    rest = {
        "restart": "OnFailure" if pod.get("restartPolicy") == "OnFailure" else None,
        "indexed": run.get("completionMode") == "Indexed" or None,
        "label_pods": None if pod_labels else False,
    }
    return {"job": non_empty(job | rest) | labels_and_annotations(spec.get("jobTemplate", {}))}


def _pod_settings(pod: Manifest) -> Args:
    return {
        "pod_security": _pod_security(pod.get("securityContext", {})),
        "scheduling": _scheduling(pod),
        "dns": _dns(pod),
        "readiness_gates": [gate["conditionType"] for gate in pod.get("readinessGates", ())],
    } | pick(
        pod,
        host_network="hostNetwork",
        host_pid="hostPID",
        host_ipc="hostIPC",
        host_users="hostUsers",
        share_processes="shareProcessNamespace",
        service_links="enableServiceLinks",
        hostname="hostname",
        subdomain="subdomain",
        termination_grace="terminationGracePeriodSeconds",
        mount_service_account_token="automountServiceAccountToken",
    )


def _pod_security(security: Manifest) -> Args:
    groups = pick(
        security,
        fs_group="fsGroup",
        fs_group_change="fsGroupChangePolicy",
        supplemental_groups="supplementalGroups",
        supplemental_groups_policy="supplementalGroupsPolicy",
    )
    sysctls = {sysctl["name"]: sysctl["value"] for sysctl in security.get("sysctls", ())}
    return _shared_security(security) | groups | non_empty({"sysctls": sysctls})


def _scheduling(pod: Manifest) -> Args:
    tolerations = [
        # Unless the operator is Exists, a toleration matches one exact value, by default "".
        ({} if toleration.get("operator") == "Exists" else {"value": ""})
        | ({} if "operator" in toleration else {"omit_operator": True})
        | pick(toleration, key="key", value="value", effect="effect", duration="tolerationSeconds")
        for toleration in pod.get("tolerations", ())
    ]
    return pick(
        pod,
        node_selector="nodeSelector",
        affinity="affinity",
        spread_constraints="topologySpreadConstraints",
        priority_class="priorityClassName",
        runtime_class="runtimeClassName",
        scheduler="schedulerName",
        node="nodeName",
    ) | non_empty(
        {
            "tolerations": tolerations,
            "os": pod.get("os", {}).get("name"),
            "keep_empty_affinity": pod.get("affinity") == {} or None,
        }
    )


def _dns(pod: Manifest) -> Args:
    config = pod.get("dnsConfig", {})
    default_policy = "ClusterFirstWithHostNet" if pod.get("hostNetwork") else "ClusterFirst"
    policy = pod.get("dnsPolicy", "ClusterFirst")
    rest = {
        "policy": None if policy == default_policy else policy,
        "options": {
            option["name"]: option.get("value", "") for option in config.get("options", ())
        },
        "hosts": {alias["ip"]: alias["hostnames"] for alias in pod.get("hostAliases", ())},
    }
    return pick(config, nameservers="nameservers", searches="searches") | non_empty(rest)


def _fits_volume_args(part: Manifest) -> bool:
    """Return whether the volume args can express this volume source completely."""
    [(kind, source)] = part.items()
    items = source.get("items", ())
    if kind == "downwardAPI":
        return bool(items) and all(item.keys() == {"path", "fieldRef"} for item in items)
    has_plain_items = all(item.keys() == {"path", "key"} for item in items)
    return kind == "serviceAccountToken" or (kind in _KINDS and has_plain_items)


def _container_args(container: Manifest, wires: _PodWires) -> Args:
    listed = container.get("ports", ())
    resources = container.get("resources", {})
    lifecycle = container.get("lifecycle", {})
    probes = {kind: container.get(f"{kind}Probe") for kind in _PROBES}
    fields = container | container.get("securityContext", {})
    basics = pick(
        container,
        image="image",
        pull_policy="imagePullPolicy",
        command="command",
        args="args",
        working_dir="workingDir",
    )
    settings = {
        "ports": port_map(container)
        if any("name" in port for port in listed)
        else list(map(_port, listed)),
        "host_ports": {_port_name(port): port["hostPort"] for port in listed if "hostPort" in port},
        "env": {
            variable["name"]: _variable(variable, wires) for variable in container.get("env", ())
        },
        "env_from": [_env_from(source, wires) for source in container.get("envFrom", ())],
        "mounts": {
            mount["mountPath"]: _mount(mount) for mount in container.get("volumeMounts", ())
        },
        "resources": non_empty(
            {bound: _amounts(resources.get(bound, {})) for bound in ("requests", "limits")}
        ),
        "probes": {kind: _probe(probe) for kind, probe in probes.items() if probe},
        "post_start": _lifecycle_hook(lifecycle.get("postStart", {})),
        "pre_stop": _lifecycle_hook(lifecycle.get("preStop", {})),
        "security": _container_security(container.get("securityContext", {})),
        "keep_empty": [name for name in _MAY_BE_EMPTY if fields.get(name) == {}],
        "logs_as_last_words": "terminationMessagePolicy" in container or None,
    }
    rest = pick(container, stdin="stdin", tty="tty", last_words="terminationMessagePath")
    return basics | non_empty(settings) | rest


def _shared_security(security: Manifest) -> Args:
    """Return the args for the fields that pod and container security contexts have in common."""
    identity = pick(security, user="runAsUser", group="runAsGroup", non_root="runAsNonRoot")
    profiles = {
        "seccomp": _profile(security.get("seccompProfile", {})),
        "apparmor": _profile(security.get("appArmorProfile", {})),
    }
    selinux = {"selinux": security["seLinuxOptions"]} if "seLinuxOptions" in security else {}
    return identity | non_empty(profiles) | selinux


def _profile(profile: Manifest) -> str | None:
    name = profile.get("localhostProfile")
    return f"localhost/{name}" if name else profile.get("type")


def _container_security(security: Manifest) -> Args:
    own = pick(
        security,
        read_only_root="readOnlyRootFilesystem",
        privileged="privileged",
        allow_escalation="allowPrivilegeEscalation",
        proc_mount="procMount",
    )
    capabilities = security.get("capabilities")
    return (
        _shared_security(security)
        | own
        | pick(capabilities, add_capabilities="add", drop_capabilities="drop")
    )


def _amounts(amounts: Manifest) -> Args:
    other = {name: amount for name, amount in amounts.items() if name not in _AMOUNTS.values()}
    return pick(amounts, **_AMOUNTS) | non_empty({"other": other})


def _port_name(port: Manifest) -> str:
    return str(port.get("name") or _port(port))


def _port(port: Manifest) -> int | str:
    number: int = port["containerPort"]
    return f"{number}/udp" if port.get("protocol") == "UDP" else number


def _reference(source: Manifest, wires: _PodWires) -> tuple[Args, Manifest]:
    """Return the args that refer to a ConfigMap or Secret, and the original reference's fields."""
    [part] = source.keys() & _REFERENCES.keys()
    fields = source[part]
    label = wires.label(_REFERENCES[part], fields["name"])
    return {"config": label} | pick(fields, optional="optional"), fields


def _variable(variable: Manifest, wires: _PodWires) -> Any:
    source = variable.get("valueFrom")
    if not source:
        return variable.get("value", "")
    if "fieldRef" in source:
        return {"field": source["fieldRef"]["fieldPath"]}
    if amount := source.get("resourceFieldRef"):
        return pick(amount, resource="resource", divisor="divisor", container="containerName")
    args, fields = _reference(source, wires)
    return args if fields["key"] == variable["name"] else args | {"key": fields["key"]}


def _env_from(source: Manifest, wires: _PodWires) -> Any:
    args = _reference(source, wires)[0] | pick(source, prefix="prefix")
    return args if len(args) > 1 else args["config"]


def _mount(mount: Manifest) -> Any:
    more = pick(
        mount,
        sub_path="subPath",
        sub_path_expression="subPathExpr",
        read_only="readOnly",
        propagation="mountPropagation",
    )
    return {"source": mount["name"], **more} if more else mount["name"]


def _lifecycle_hook(hook: Manifest) -> Any:
    pause = pick(hook.get("sleep"), sleep="seconds")
    request = pick(hook.get("httpGet"), path="path", port="port")
    return hook.get("exec", {}).get("command") or pause or request


def _probe(probe: Manifest) -> Args:
    request = probe.get("httpGet", {})
    target = request or probe.get("grpc") or probe.get("tcpSocket")
    check = {
        "path": request.get("path", "/") if request else None,
        "command": probe.get("exec", {}).get("command"),
        "grpc": "grpc" in probe or None,
        **pick(target, port="port", host="host", grpc_service="service"),
        "https": request.get("scheme") == "HTTPS" or None,
        "headers": {header["name"]: header["value"] for header in request.get("httpHeaders", ())},
    }
    return non_empty(check) | pick(
        probe,
        initial_delay="initialDelaySeconds",
        period="periodSeconds",
        timeout="timeoutSeconds",
        success_threshold="successThreshold",
        failure_threshold="failureThreshold",
        termination_grace="terminationGracePeriodSeconds",
    )


def _add_scaling(draft: Draft, key: ObjectKey) -> None:
    """Merge a workload's autoscaler and disruption budget into its args.

    If the args cannot express one of them, the next draft keeps that object as a plain manifest.
    """
    if key.kind not in ("Deployment", "StatefulSet"):
        return
    args = draft.args_of(key)
    for other, autoscaler in draft.of_kinds("HorizontalPodAutoscaler", "ScaledObject"):
        target = autoscaler["spec"]["scaleTargetRef"]
        if other.sibling(target.get("kind", "Deployment"), target["name"]) != key:
            continue
        if other.kind != "ScaledObject" and draft.can_merge(other):
            args["autoscale"] = _name_arg(other, key) | _autoscale(autoscaler["spec"])
            args.pop("replicas", None)
            draft.parts[other] = draft.names[key]
        elif "replicas" not in args:
            args["scaled_elsewhere"] = True
    selector = draft.objects[key]["spec"].get("selector")
    for other, budget in draft.of_kinds("PodDisruptionBudget"):
        selects_workload = (
            other.namespace == key.namespace and budget["spec"].get("selector") == selector
        )
        if selects_workload and draft.can_merge(other) and "disruption_budget" not in args:
            limits = pick(
                budget["spec"], min_available="minAvailable", max_unavailable="maxUnavailable"
            )
            args["disruption_budget"] = _name_arg(other, key) | limits
            draft.parts[other] = draft.names[key]


def _name_arg(part: ObjectKey, workload: ObjectKey) -> Args:
    return {} if part.name == workload.name else {"name": part.name}


def _autoscale(spec: Manifest) -> Args:
    metrics = spec.get("metrics", [])
    resources = (metric.get("resource", {}) for metric in metrics)
    targets = {
        resource.get("name"): resource.get("target", {}).get("averageUtilization")
        for resource in resources
    }
    shares = pick(targets, cpu="cpu", memory="memory")
    is_simple = list(shares) == list(targets) and len(shares) == len(metrics)
    bounds = pick(spec, min="minReplicas", max="maxReplicas", behavior="behavior")
    return bounds | (shares if is_simple else non_empty({"metrics": metrics}))

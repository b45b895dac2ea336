"""Deployments, StatefulSets, DaemonSets, Jobs and CronJobs."""

from stackwire_designer.importing.cleaning import Manifest
from stackwire_designer.importing.containers import container_args, run_as
from stackwire_designer.importing.draft import (
    Args,
    Draft,
    Key,
    containers_of,
    marks_of,
    present,
    renamed,
    template_of,
)
from stackwire_designer.importing.scaling import add_scaling
from stackwire_designer.importing.volumes import PodWires, storage


def add_workload(draft: Draft, key: Key, workload: Manifest) -> None:
    spec = workload["spec"]
    template = template_of(workload)
    pod = template["spec"]
    marks = marks_of(template)
    labels = marks.get("labels", {})
    selector = spec.get("selector", {}).get("matchLabels") or labels
    wires = PodWires(draft, key, {volume["name"] for volume in pod.get("volumes", ())})
    volume_order = _add_volumes(pod, wires)
    account = key.beside("ServiceAccount", pod.get("serviceAccountName"))
    args = {
        "kind": None if key.kind == "Deployment" else key.kind,
        **_containers(key, pod, wires),
        "volumes": wires.own_volumes,
        "volume_order": volume_order,
        **(_job(spec, pod, labels) if key.kind in ("Job", "CronJob") else _lasting(key, spec)),
        "selector": selector,
        "pod_labels": {name: value for name, value in labels.items() if name not in selector},
        "pod_annotations": marks.get("annotations"),
        "template_name": template.get("metadata", {}).get("name"),
        "template_namespace": template.get("metadata", {}).get("namespace"),
        "account_name": None if draft.is_typed(account) else pod.get("serviceAccountName"),
        **_pod_settings(pod),
        # Either of these would change the pods' template, and so restart pods that are adopted.
        "hardened": False,
        "roll_on_change": False if wires.config else None,
    }
    if key.kind == "Deployment" and wires.volumes:
        # Kubernetes' default, which is not Stackwire's for a ReadWriteOnce volume.
        args["rollout"] = {"strategy": "RollingUpdate"} | args["rollout"]
    pull_secrets = (key.beside("Secret", each["name"]) for each in pod.get("imagePullSecrets", ()))
    inputs = {
        "account": draft.names[account] if draft.is_typed(account) else None,
        "config": _short(wires.config),
        "volumes": _short(wires.volumes),
        "pull_secrets": list(map(draft.config_source, pull_secrets)),
    }
    draft.add(
        key, "k8s.workload", "workload", args, draft.placement(key.namespace) | present(inputs)
    )
    add_scaling(draft, key)
    for *owners, last in draft.concessions.unsaid[key]:
        holder = draft.args_of(key)
        for owner in owners:
            holder = holder.get(owner, {})
        holder.pop(last, None)


def _short(wires: dict[str, str]) -> dict[str, str] | list[str]:
    return list(wires) if all(label == instance for label, instance in wires.items()) else wires


def _add_volumes(pod: Manifest, wires: PodWires) -> list[str]:
    """Return the order of the volumes, if it is not the one that they would get."""
    mounts = (mount for each in containers_of(pod) for mount in each.get("volumeMounts", ()))
    mounted = dict.fromkeys(mount["name"] for mount in mounts)
    for volume in pod.get("volumes", ()):
        wires.add_volume(volume, volume["name"] in mounted)
    written = [volume["name"] for volume in pod.get("volumes", ())]
    usual = [name for name in {**mounted, **wires.own_volumes} if name in written]
    return [] if written == usual else written


def _containers(key: Key, pod: Manifest, wires: PodWires) -> Args:
    main, *others = pod["containers"]
    return {
        "container_name": None if main["name"] == key.name else main["name"],
        **container_args(main, wires),
        "containers": {each["name"]: container_args(each, wires) for each in others},
        "init_containers": {
            each["name"]: container_args(each, wires)
            | present({"sidecar": each.get("restartPolicy") == "Always" or None})
            for each in pod.get("initContainers", ())
        },
    }


def _lasting(key: Key, spec: Manifest) -> Args:
    strategy = spec.get("strategy") or spec.get("updateStrategy") or {}
    rollout = renamed(strategy, strategy="type")
    rollout |= renamed(
        strategy.get("rollingUpdate"),
        max_surge="maxSurge",
        max_unavailable="maxUnavailable",
        partition="partition",
    )
    rollout |= renamed(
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
            it["metadata"]["name"]: storage(it) for it in spec.get("volumeClaimTemplates", ())
        },
        "claim_retention": renamed(retention, when_deleted="whenDeleted", when_scaled="whenScaled"),
        "headless_service": present({"name": spec.get("serviceName") or None, "existing": True}),
        "pod_management": spec.get("podManagementPolicy"),
    }


def _job(spec: Manifest, pod: Manifest, pod_labels: Manifest) -> Args:
    run = spec.get("jobTemplate", {}).get("spec", spec)
    job = renamed(
        spec,
        schedule="schedule",
        time_zone="timeZone",
        concurrency="concurrencyPolicy",
        suspend="suspend",
        starting_deadline="startingDeadlineSeconds",
        keep_succeeded="successfulJobsHistoryLimit",
        keep_failed="failedJobsHistoryLimit",
    )
    job |= renamed(
        run,
        retries="backoffLimit",
        completions="completions",
        parallelism="parallelism",
        deadline="activeDeadlineSeconds",
        ttl="ttlSecondsAfterFinished",
        failure_policy="podFailurePolicy",
    )
    if "schedule" not in spec:
        # Kubernetes' default, which is not Stackwire's.
        job["retries"] = job.get("retries", 6) or None
    rest = {
        "restart": "OnFailure" if pod.get("restartPolicy") == "OnFailure" else None,
        "indexed": run.get("completionMode") == "Indexed" or None,
        "label_pods": None if pod_labels else False,
    }
    return {"job": present(job | rest) | marks_of(spec.get("jobTemplate", {}))}


def _pod_settings(pod: Manifest) -> Args:
    return {
        "pod_security": _security(pod.get("securityContext", {})),
        "scheduling": _scheduling(pod),
        "dns": _dns(pod),
        "readiness_gates": [each["conditionType"] for each in pod.get("readinessGates", ())],
    } | renamed(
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


def _security(security: Manifest) -> Args:
    groups = renamed(
        security,
        fs_group="fsGroup",
        fs_group_change="fsGroupChangePolicy",
        supplemental_groups="supplementalGroups",
        supplemental_groups_policy="supplementalGroupsPolicy",
    )
    sysctls = {each["name"]: each["value"] for each in security.get("sysctls", ())}
    return run_as(security) | groups | present({"sysctls": sysctls})


def _scheduling(pod: Manifest) -> Args:
    tolerations = [
        # Without an operator, it is for a taint of this very value.
        ({} if each.get("operator") == "Exists" else {"value": ""})
        | ({} if "operator" in each else {"omit_operator": True})
        | renamed(each, key="key", value="value", effect="effect", duration="tolerationSeconds")
        for each in pod.get("tolerations", ())
    ]
    return renamed(
        pod,
        node_selector="nodeSelector",
        affinity="affinity",
        spread_constraints="topologySpreadConstraints",
        priority_class="priorityClassName",
        runtime_class="runtimeClassName",
        scheduler="schedulerName",
        node="nodeName",
    ) | present(
        {
            "tolerations": tolerations,
            "os": pod.get("os", {}).get("name"),
            "keep_empty_affinity": pod.get("affinity") == {} or None,
        }
    )


def _dns(pod: Manifest) -> Args:
    config = pod.get("dnsConfig", {})
    usual = "ClusterFirstWithHostNet" if pod.get("hostNetwork") else "ClusterFirst"
    policy = pod.get("dnsPolicy", "ClusterFirst")
    rest = {
        "policy": None if policy == usual else policy,
        "options": {each["name"]: each.get("value", "") for each in config.get("options", ())},
        "hosts": {each["ip"]: each["hostnames"] for each in pod.get("hostAliases", ())},
    }
    return renamed(config, nameservers="nameservers", searches="searches") | present(rest)

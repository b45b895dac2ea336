"""Deployments, StatefulSets, DaemonSets, Jobs and CronJobs, with their autoscalers and budgets."""

from stackwire_designer.importing.cleaning import Manifest
from stackwire_designer.importing.containers import RUN_AS, PodWires, container_args
from stackwire_designer.importing.draft import Args, Draft, Key, present, renamed

KINDS = ("Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob")


def template_of(workload: Manifest) -> Manifest:
    spec = workload["spec"]
    template: Manifest = spec.get("jobTemplate", {}).get("spec", spec)["template"]
    return template


def add_workload(draft: Draft, key: Key, workload: Manifest) -> None:
    spec = workload["spec"]
    template = template_of(workload)
    pod = template["spec"]
    labels = template.get("metadata", {}).get("labels", {})
    selector = spec.get("selector", {}).get("matchLabels") or labels
    (main, *others) = pod["containers"]
    first = pod.get("initContainers", ())
    wires = PodWires(draft, key)
    mounted = {
        mount["name"] for each in (main, *others, *first) for mount in each.get("volumeMounts", ())
    }
    for volume in pod.get("volumes", ()):
        wires.add_volume(volume, volume["name"] in mounted)
    account = draft.names.get(key.beside("ServiceAccount", pod.get("serviceAccountName")))
    args = {
        "kind": None if key.kind == "Deployment" else key.kind,
        "container_name": None if main["name"] == key.name else main["name"],
        **container_args(main, wires),
        "containers": {each["name"]: container_args(each, wires) for each in others},
        "init_containers": {
            each["name"]: container_args(each, wires)
            | present({"sidecar": each.get("restartPolicy") == "Always" or None})
            for each in first
        },
        "volumes": wires.own_volumes,
        **(_job(spec, pod) if key.kind in ("Job", "CronJob") else _lasting(key, spec)),
        "selector": selector,
        "pod_labels": {name: value for name, value in labels.items() if name not in selector},
        "pod_annotations": template.get("metadata", {}).get("annotations"),
        "account_name": None if account else pod.get("serviceAccountName"),
        **_placement(pod),
        # Either of these would change the pods' template, and so restart pods that are adopted.
        "hardened": False,
        "roll_on_change": False if wires.config else None,
    }
    name = draft.add(key, "k8s.workload", "workload", args)
    pull_secrets = [
        draft.names.get(key.beside("Secret", each.get("name")))
        for each in pod.get("imagePullSecrets", ())
    ]
    wired = {"account": account, "config": short(wires.config), "volumes": short(wires.volumes)}
    draft.instances[name]["inputs"] |= present(
        wired | {"pull_secrets": pull_secrets if all(pull_secrets) else None}
    )
    _add_parts(draft, key, name)


def short(wires: dict[str, str]) -> dict[str, str] | list[str]:
    return list(wires) if all(label == instance for label, instance in wires.items()) else wires


def storage(spec: Manifest) -> Args:
    modes = None if spec.get("accessModes") == ["ReadWriteOnce"] else spec.get("accessModes")
    size = spec.get("resources", {}).get("requests", {}).get("storage")
    return present(
        {"size": size, "storage_class": spec.get("storageClassName") or None, "access_modes": modes}
    )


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
    if key.kind == "StatefulSet":
        args["claims"] = {
            each["metadata"]["name"]: storage(each["spec"])
            for each in spec.get("volumeClaimTemplates", ())
        }
        args["headless_service"] = present(
            {"name": spec.get("serviceName") or None, "existing": True}
        )
        args["pod_management"] = spec.get("podManagementPolicy")
    return args


def _job(spec: Manifest, pod: Manifest) -> Args:
    job = renamed(
        spec,
        schedule="schedule",
        time_zone="timeZone",
        concurrency="concurrencyPolicy",
        suspend="suspend",
    )
    run = spec.get("jobTemplate", {}).get("spec", spec)
    job |= renamed(
        run,
        retries="backoffLimit",
        completions="completions",
        parallelism="parallelism",
        deadline="activeDeadlineSeconds",
    )
    return {
        "job": job | ({"restart": "OnFailure"} if pod.get("restartPolicy") == "OnFailure" else {})
    }


def _placement(pod: Manifest) -> Args:
    security = pod.get("securityContext", {})
    seccomp = security.get("seccompProfile", {}).get("type")
    scheduling = renamed(
        pod, node_selector="nodeSelector", affinity="affinity", priority_class="priorityClassName"
    )
    tolerations = [
        renamed(each, key="key", value="value", effect="effect")
        for each in pod.get("tolerations", ())
    ]
    return {
        "pod_security": renamed(security, **RUN_AS, fs_group="fsGroup")
        | present({"seccomp": None if seccomp == "Localhost" else seccomp}),
        "scheduling": scheduling | present({"tolerations": tolerations}),
        **renamed(
            pod,
            host_network="hostNetwork",
            termination_grace="terminationGracePeriodSeconds",
            mount_service_account_token="automountServiceAccountToken",
        ),
    }


def _add_parts(draft: Draft, key: Key, name: str) -> None:
    """Take in the objects that have the workload's own name.

    One that turns out to say more is tried again as a plain manifest.
    """
    args = draft.instances[name]["args"]
    if key.kind not in ("Deployment", "StatefulSet"):
        return
    if autoscaler := draft.claim_part(key.beside("HorizontalPodAutoscaler", key.name), name):
        resources = (metric.get("resource", {}) for metric in autoscaler["spec"].get("metrics", ()))
        targets = {
            each.get("name"): each.get("target", {}).get("averageUtilization") for each in resources
        }
        args["autoscale"] = renamed(
            autoscaler["spec"], min="minReplicas", max="maxReplicas"
        ) | renamed(targets, cpu="cpu", memory="memory")
        args.pop("replicas", None)
    if budget := draft.claim_part(key.beside("PodDisruptionBudget", key.name), name):
        args["disruption_budget"] = renamed(
            budget["spec"], min_available="minAvailable", max_unavailable="maxUnavailable"
        )

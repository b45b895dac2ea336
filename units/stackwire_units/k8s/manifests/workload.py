from stackwire.k8s import (
    Autoscale,
    DisruptionBudget,
    ExposableWorkload,
    StatefulSet,
    Storage,
    WorkloadUnit,
)
from stackwire.kit import canonical_quantity
from stackwire_units.kit import Manifest, manifest, merged, present


def workload_manifest(
    args: WorkloadUnit.Args, workload: ExposableWorkload, template: Manifest
) -> Manifest:
    if workload.kind in ("Job", "CronJob"):
        spec = _job(args, template)
        return manifest("batch/v1", workload.kind, workload.namespace, workload.name, spec=spec)
    spec = changeable_spec(args, workload.kind, template) | {
        "selector": {"matchLabels": workload.selector}
    }
    if workload.kind != "DaemonSet" and not args.autoscale:
        spec = {"replicas": 1} | spec
    if isinstance(workload, StatefulSet):
        claims = [
            {"metadata": {"name": name}, "spec": volume_spec(storage)}
            for name, storage in args.claims.items()
        ]
        fixed = {
            "serviceName": workload.headless_service,
            "podManagementPolicy": args.pod_management,
        }
        spec |= present(fixed | {"volumeClaimTemplates": claims})
    return manifest("apps/v1", workload.kind, workload.namespace, workload.name, spec=spec)


def changeable_spec(args: WorkloadUnit.Args, kind: str, template: Manifest) -> Manifest:
    """Return what can be set on an existing workload too."""
    rollout = args.rollout
    pace = present(
        {
            "maxSurge": rollout.max_surge,
            "maxUnavailable": rollout.max_unavailable,
            "partition": rollout.partition,
        }
    )
    strategy = present(
        {"type": rollout.strategy or ("RollingUpdate" if pace else None), "rollingUpdate": pace}
    )
    return present(
        {
            "replicas": args.replicas,
            "strategy" if kind == "Deployment" else "updateStrategy": strategy,
            "minReadySeconds": rollout.min_ready or None,
            "progressDeadlineSeconds": rollout.deadline,
            "revisionHistoryLimit": rollout.history,
            "template": template,
        }
    )


def volume_spec(storage: Storage) -> Manifest:
    size = {"requests": {"storage": canonical_quantity(storage.size)}}
    return present(
        {
            "accessModes": storage.access_modes,
            "storageClassName": storage.storage_class,
            "resources": size,
        }
    )


def headless_service(workload: StatefulSet, port_names: list[str]) -> Manifest:
    ports = [
        {
            "name": name,
            "port": workload.ports[name].port,
            "protocol": workload.ports[name].protocol.upper(),
        }
        for name in port_names
    ]
    # Members of a cluster must find each other before any of them is ready.
    spec = {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": workload.selector,
        "ports": ports,
    }
    return manifest(
        "v1", "Service", workload.namespace, workload.headless_service, spec=present(spec)
    )


def autoscaler(scale: Autoscale, workload: ExposableWorkload) -> Manifest:
    targets = present({"cpu": scale.cpu, "memory": scale.memory}) or {"cpu": 80}
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": workload.kind, "name": workload.name},
        "minReplicas": scale.min,
        "maxReplicas": scale.max,
        "metrics": [
            {
                "type": "Resource",
                "resource": {
                    "name": name,
                    "target": {"type": "Utilization", "averageUtilization": share},
                },
            }
            for name, share in targets.items()
        ],
    }
    return manifest(
        "autoscaling/v2", "HorizontalPodAutoscaler", workload.namespace, workload.name, spec=spec
    )


def disruption_budget(budget: DisruptionBudget, workload: ExposableWorkload) -> Manifest:
    limits = present(
        {"minAvailable": budget.min_available, "maxUnavailable": budget.max_unavailable}
    )
    spec = limits | {"selector": {"matchLabels": workload.selector}}
    return manifest(
        "policy/v1", "PodDisruptionBudget", workload.namespace, workload.name, spec=spec
    )


def _job(args: WorkloadUnit.Args, template: Manifest) -> Manifest:
    job = args.job
    run = {
        "backoffLimit": job.retries,
        "completions": job.completions,
        "parallelism": job.parallelism,
        "activeDeadlineSeconds": job.deadline,
        "template": merged(template, {"spec": {"restartPolicy": job.restart}}),
    }
    if args.kind == "Job":
        return present(run | {"suspend": job.suspend})
    timing = {
        "schedule": job.schedule,
        "timeZone": job.time_zone,
        "concurrencyPolicy": job.concurrency,
    }
    return present(timing | {"suspend": job.suspend, "jobTemplate": {"spec": present(run)}})

from stackwire.k8s import (
    Autoscale,
    ClaimRetention,
    DisruptionBudget,
    ExposableWorkload,
    StatefulSet,
    WorkloadUnit,
)
from stackwire_units.k8s.manifests.volumes import claim_template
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
    if workload.kind != "DaemonSet" and not (args.autoscale or args.scaled_elsewhere):
        spec = {"replicas": 1} | spec
    if isinstance(workload, StatefulSet):
        claims = [claim_template(name, storage) for name, storage in args.claims.items()]
        retention = args.claim_retention
        if retention != ClaimRetention():
            policy = {"whenDeleted": retention.when_deleted, "whenScaled": retention.when_scaled}
            spec["persistentVolumeClaimRetentionPolicy"] = policy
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
    targets = present({"cpu": scale.cpu, "memory": scale.memory})
    if not (targets or scale.metrics):
        targets = {"cpu": 80}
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
        ]
        + scale.metrics,
        "behavior": scale.behavior,
    }
    name = scale.name or workload.name
    return manifest(
        "autoscaling/v2", "HorizontalPodAutoscaler", workload.namespace, name, spec=present(spec)
    )


def disruption_budget(budget: DisruptionBudget, workload: ExposableWorkload) -> Manifest:
    limits = present(
        {"minAvailable": budget.min_available, "maxUnavailable": budget.max_unavailable}
    )
    spec = limits | {"selector": {"matchLabels": workload.selector}}
    return manifest(
        "policy/v1",
        "PodDisruptionBudget",
        workload.namespace,
        budget.name or workload.name,
        spec=spec,
    )


def _job(args: WorkloadUnit.Args, template: Manifest) -> Manifest:
    job = args.job
    run = {
        "backoffLimit": job.retries,
        "completions": job.completions,
        "parallelism": job.parallelism,
        "activeDeadlineSeconds": job.deadline,
        "ttlSecondsAfterFinished": job.ttl,
        "completionMode": "Indexed" if job.indexed else None,
        "podFailurePolicy": job.failure_policy,
        "template": merged(template, {"spec": {"restartPolicy": job.restart}}),
    }
    if args.kind == "Job":
        return present(run | {"backoffLimit": job.retries or 0, "suspend": job.suspend})
    timing = {
        "schedule": job.schedule,
        "timeZone": job.time_zone,
        "concurrencyPolicy": job.concurrency,
        "startingDeadlineSeconds": job.starting_deadline,
        "successfulJobsHistoryLimit": job.keep_succeeded,
        "failedJobsHistoryLimit": job.keep_failed,
    }
    marks = present({"labels": job.labels, "annotations": job.annotations})
    return present(
        timing
        | {
            "suspend": job.suspend,
            "jobTemplate": present({"metadata": marks, "spec": present(run)}),
        }
    )

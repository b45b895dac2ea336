"""The health checks of the built-in lookups for clusters, workloads and Services."""

from stackwire import Lookout
from stackwire.k8s import ExistingClusterUnit, ExistingServiceUnit, ExistingWorkloadUnit
from stackwire_units.kit import watch_cluster, watch_object


def cluster(lookout: Lookout[ExistingClusterUnit]) -> None:
    watch_cluster(lookout, lookout.outputs.cluster)


def workload(lookout: Lookout[ExistingWorkloadUnit]) -> None:
    found = lookout.outputs.workload
    group = "batch/v1" if found.kind in ("Job", "CronJob") else "apps/v1"
    watch_object(lookout, found.cluster.kubeconfig, group, found.kind, found.namespace, found.name)


def service(lookout: Lookout[ExistingServiceUnit]) -> None:
    found = lookout.outputs.service
    watch_object(lookout, found.cluster.kubeconfig, "v1", "Service", found.namespace, found.name)

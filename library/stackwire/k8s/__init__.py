"""Kubernetes entities and unit declarations."""

from stackwire.k8s.entities import (
    Cluster,
    ContainerPort,
    Deployment,
    ExposableWorkload,
    HttpRoute,
    Quirks,
    Service,
    ServicePort,
    StatefulSet,
)
from stackwire.k8s.existing_cluster import ExistingClusterUnit
from stackwire.k8s.http_route import HttpRouteUnit
from stackwire.k8s.service import ServiceUnit
from stackwire.k8s.workload import WorkloadUnit

__all__ = [
    "Cluster",
    "ContainerPort",
    "Deployment",
    "ExistingClusterUnit",
    "ExposableWorkload",
    "HttpRoute",
    "HttpRouteUnit",
    "Quirks",
    "Service",
    "ServicePort",
    "ServiceUnit",
    "StatefulSet",
    "WorkloadUnit",
]

"""Kubernetes entities, unit declarations, and the records in their args."""

from typing import TYPE_CHECKING

from stackwire._lazy import lazy_exports
from stackwire.k8s.args.container import Container, EnvSource, InitContainer, Mount, Security
from stackwire.k8s.args.exposure import (
    LoadBalancerSettings,
    PathTarget,
    PortMapping,
    RouteSettings,
    ServiceSettings,
)
from stackwire.k8s.args.health import Amounts, Probe, Probes, Resources
from stackwire.k8s.args.pods import (
    Autoscale,
    DisruptionBudget,
    HeadlessService,
    JobSettings,
    PodSecurity,
    PodVolume,
    Rollout,
    Scheduling,
    Storage,
    Toleration,
)
from stackwire.k8s.entities.cluster import Cluster, Namespace, Namespaced, Quirks, TunDevice
from stackwire.k8s.entities.routing import (
    Gateway,
    HttpRoute,
    Service,
    ServicePort,
    TcpRoute,
    TlsIssuer,
)
from stackwire.k8s.entities.storage import Certificate, ConfigMap, KeyValues, SecretObject, Volume
from stackwire.k8s.entities.workloads import (
    ContainerPort,
    Deployment,
    ExposableWorkload,
    ServiceAccount,
    StatefulSet,
)

if TYPE_CHECKING:
    from stackwire.k8s.args.nodes import NodeSize
    from stackwire.k8s.certificate import CertificateUnit
    from stackwire.k8s.cluster import ClusterUnit
    from stackwire.k8s.config_map import ConfigMapUnit
    from stackwire.k8s.existing import ExistingServiceUnit, ExistingWorkloadUnit
    from stackwire.k8s.existing_cluster import ExistingClusterUnit
    from stackwire.k8s.gateway import GatewayUnit
    from stackwire.k8s.helm_release import HelmReleaseUnit
    from stackwire.k8s.hosted.settings import ApiService
    from stackwire.k8s.hosted_cluster import HostedClusterUnit
    from stackwire.k8s.http_route import HttpRouteUnit
    from stackwire.k8s.manifest import Manifests, ManifestUnit
    from stackwire.k8s.namespace import NamespaceUnit
    from stackwire.k8s.network_policy import NetworkPolicyUnit, Traffic
    from stackwire.k8s.node_pool import NodePoolUnit
    from stackwire.k8s.secret import SecretUnit
    from stackwire.k8s.service import ServiceUnit
    from stackwire.k8s.service_account import Rule, ServiceAccountUnit
    from stackwire.k8s.tcp_route import TcpRouteUnit
    from stackwire.k8s.tls_issuer import Acme, TlsIssuerUnit
    from stackwire.k8s.volume import VolumeUnit
    from stackwire.k8s.workload import WorkloadUnit
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "CertificateUnit": "certificate",
            "ConfigMapUnit": "config_map",
            "ExistingServiceUnit": "existing",
            "ExistingWorkloadUnit": "existing",
            "ExistingClusterUnit": "existing_cluster",
            "GatewayUnit": "gateway",
            "HelmReleaseUnit": "helm_release",
            "HttpRouteUnit": "http_route",
            "Manifests": "manifest",
            "ManifestUnit": "manifest",
            "NamespaceUnit": "namespace",
            "NetworkPolicyUnit": "network_policy",
            "Traffic": "network_policy",
            "SecretUnit": "secret",
            "ServiceUnit": "service",
            "Rule": "service_account",
            "ServiceAccountUnit": "service_account",
            "TcpRouteUnit": "tcp_route",
            "Acme": "tls_issuer",
            "TlsIssuerUnit": "tls_issuer",
            "VolumeUnit": "volume",
            "WorkloadUnit": "workload",
            "ClusterUnit": "cluster",
            "NodePoolUnit": "node_pool",
            "HostedClusterUnit": "hosted_cluster",
            "ApiService": "hosted.settings",
            "NodeSize": "args.nodes",
        },
    )

__all__ = [
    "Acme",
    "Amounts",
    "ApiService",
    "Autoscale",
    "Certificate",
    "CertificateUnit",
    "Cluster",
    "ClusterUnit",
    "ConfigMap",
    "ConfigMapUnit",
    "Container",
    "ContainerPort",
    "Deployment",
    "DisruptionBudget",
    "EnvSource",
    "ExistingClusterUnit",
    "ExistingServiceUnit",
    "ExistingWorkloadUnit",
    "ExposableWorkload",
    "Gateway",
    "GatewayUnit",
    "HeadlessService",
    "HelmReleaseUnit",
    "HostedClusterUnit",
    "HttpRoute",
    "HttpRouteUnit",
    "InitContainer",
    "JobSettings",
    "KeyValues",
    "LoadBalancerSettings",
    "ManifestUnit",
    "Manifests",
    "Mount",
    "Namespace",
    "NamespaceUnit",
    "Namespaced",
    "NetworkPolicyUnit",
    "NodePoolUnit",
    "NodeSize",
    "PathTarget",
    "PodSecurity",
    "PodVolume",
    "PortMapping",
    "Probe",
    "Probes",
    "Quirks",
    "Resources",
    "Rollout",
    "RouteSettings",
    "Rule",
    "Scheduling",
    "SecretObject",
    "SecretUnit",
    "Security",
    "Service",
    "ServiceAccount",
    "ServiceAccountUnit",
    "ServicePort",
    "ServiceSettings",
    "ServiceUnit",
    "StatefulSet",
    "Storage",
    "TcpRoute",
    "TcpRouteUnit",
    "TlsIssuer",
    "TlsIssuerUnit",
    "Toleration",
    "Traffic",
    "TunDevice",
    "Volume",
    "VolumeUnit",
    "WorkloadUnit",
]

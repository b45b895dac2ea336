from collections.abc import Iterable
from typing import Literal

import stackwire
from stackwire import Duration, Invalid, Unit
from stackwire.k8s.container import Container, Count
from stackwire.k8s.entities import Cluster, ExposableWorkload
from stackwire.k8s.names import DnsLabel, object_name_faults
from stackwire.k8s.object_args import ObjectArgs


class WorkloadUnit(Unit, type="k8s.workload", program="stackwire_units.k8s.workload:program"):
    """Runs a container, and waits until its pods are ready.

    A pod that cannot start fails the instance promptly, with its events and its last log lines.
    """

    class Args(ObjectArgs, Container):
        namespace: DnsLabel | None = None
        """By default, the cluster's."""
        kind: Literal["Deployment", "StatefulSet"] = "Deployment"
        """A StatefulSet also gets a headless Service, named `NAME-pods`."""
        replicas: Count = 1
        """The number of pods."""
        termination_grace: Duration | None = None
        """The time between SIGTERM and SIGKILL. Kubernetes' default is 30s."""
        mount_service_account_token: bool = False
        """Whether pods get a token for the Kubernetes API."""
        terminal_shell: str | None = None
        """The shell of its terminal. By default bash, or sh where there is no bash."""
        wait: bool = True
        """Whether to wait until the pods are ready."""
        patience: Duration = 20
        """How long a pod may be stuck (unschedulable, without its image, crashing) before the run fails."""

    class Inputs(stackwire.Inputs):
        cluster: Cluster

    class Outputs(stackwire.Outputs):
        workload: ExposableWorkload

    @classmethod
    def check(cls, instance_id: str, args: Args) -> Iterable[Invalid]:
        return object_name_faults(args.kind, instance_id, args.name)

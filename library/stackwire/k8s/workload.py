from collections.abc import Iterator
from typing import Any

import stackwire
from stackwire import Invalid, Remark, Unit
from stackwire.k8s.args.locations import Foresee
from stackwire.k8s.args.workload import WorkloadArgs, WorkloadInputs
from stackwire.k8s.entities import (
    ExposableWorkload,
    HttpRoute,
    Service,
)
from stackwire.k8s.workload_checks import foreseen_workload, workload_errors, workload_remarks


class WorkloadUnit(
    Unit,
    type="k8s.workload",
    category="Start here",
    program="stackwire_units.k8s.workload:program",
    exec="stackwire_units.k8s.workload_exec:terminal",
    shows=["image", "route.hosts", "job.schedule"],
    role="workload",
    essential=["image", "ports", "route", "env", "replicas", "command", "resources", "probes"],
):
    """Runs containers, and waits until they are ready.

    If a pod cannot start, the instance fails early and shows the pod's events and last log lines.
    If `existing` is wired, the args that are set are patched onto that workload, and the patch is
    removed when the instance is destroyed.
    """

    class Args(WorkloadArgs):
        pass

    class Inputs(WorkloadInputs):
        pass

    class Outputs(stackwire.Outputs):
        workload: ExposableWorkload
        service: Service | None = None
        """The Service that the `service` or `route` arg creates, or the existing workload's
        Service.
        """
        route: HttpRoute | None = None

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        return workload_errors(instance_id, args, inputs)

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any] | None:
        has_route = args.route is not None
        has_service = args.service is not None or has_route or bool(inputs.existing)
        has_output = {"service": has_service, "route": has_route}.get(output, True)
        return foreseen_workload(args, inputs) if has_output else None

    @classmethod
    def review(cls, args: Args, inputs: Inputs, foresee: Foresee) -> Iterator[Remark]:
        return workload_remarks(args, inputs, foresee)

from typing import Any

import stackwire
from stackwire import Composite, Model, Parts
from stackwire.k8s import (
    ExposableWorkload,
    HttpRouteUnit,
    RouteSettings,
    Service,
    ServiceSettings,
    ServiceUnit,
    WorkloadUnit,
)
from stackwire.k8s.args.exposure import RouteInputs
from stackwire.k8s.args.workload import PodArgs, PodInputs
from stackwire.net import L7Endpoint


class WebAppUnit(
    Composite,
    type="apps.web-app",
    shows=["image", "route.hosts"],
    role="workload",
):
    """A Deployment, a Service and an HTTP route to the Service, all named after the instance."""

    class Args(PodArgs):
        service: ServiceSettings = ServiceSettings()
        """The settings of the Service. They are the args of `k8s.service`."""
        route: RouteSettings
        """The settings of the route. They are the args of `k8s.http-route`, such as `{hosts:
        [shop.example.com]}`.
        """

    class Inputs(RouteInputs, PodInputs):
        pass

    class Outputs(stackwire.Outputs):
        workload: ExposableWorkload
        service: Service
        urls: list[L7Endpoint]

    @classmethod
    def compose(cls, parts: Parts, args: Args, inputs: Inputs) -> Outputs:
        shared: dict[str, Any] = {"name": args.name or parts.id, "labels": args.labels}
        workload = parts.add(
            "workload",
            WorkloadUnit,
            WorkloadUnit.Args(**shared | _explicit_fields(args, PodArgs)),
            WorkloadUnit.Inputs(**_explicit_fields(inputs, PodInputs)),
        ).workload
        service = parts.add(
            "service",
            ServiceUnit,
            ServiceUnit.Args(**shared | _explicit_fields(args.service, ServiceSettings)),
            ServiceUnit.Inputs(workload=[workload]),
        ).service
        route = parts.add(
            "route",
            HttpRouteUnit,
            HttpRouteUnit.Args(**shared | _explicit_fields(args.route, RouteSettings)),
            HttpRouteUnit.Inputs(service=service, **_explicit_fields(inputs, RouteInputs)),
        )
        return cls.Outputs(workload=workload, service=service, urls=route.urls)


def _explicit_fields(model: Model, fields_of: type[Model]) -> dict[str, Any]:
    return {
        name: value
        for name, value in model
        if name in fields_of.model_fields and name in model.model_fields_set
    }

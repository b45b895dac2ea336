"""Uses Stackwire's units in plain Pulumi. `pulumi up` deploys to kubectl's current context."""

import pulumi
import pulumi_kubernetes as kubernetes

from stackwire.k8s import ExistingClusterUnit, HttpRouteUnit, ServiceUnit, WorkloadUnit
from stackwire_units.components import Component

config = pulumi.Config()
cluster = Component(
    ExistingClusterUnit, "cluster", ExistingClusterUnit.Args(namespace=config.get("namespace"))
).outputs.cluster

# An ordinary Pulumi resource. Pulumi adds a random suffix to its name, so the name is an output.
own = kubernetes.core.v1.ConfigMap("own", metadata={"namespace": cluster.namespace})

web = Component(
    WorkloadUnit,
    "web",
    WorkloadUnit.Args(
        image="busybox:stable",
        command=["sh", "-c", 'echo "$GREETING" > /tmp/index.html && exec httpd -f -p 8080 -h /tmp'],
        env={"GREETING": own.metadata.name.apply("hello from {}".format)},
        ports={"http": 8080},
        termination_grace=1,
    ),
    WorkloadUnit.Inputs(cluster=cluster),
)
service = Component(
    ServiceUnit, "web", inputs=ServiceUnit.Inputs(workload=[web.outputs.workload])
).outputs.service
Component(
    HttpRouteUnit,
    "web",
    HttpRouteUnit.Args(hosts=["plain.localhost"]),
    HttpRouteUnit.Inputs(service=service),
)

pulumi.export("cluster_ip", service.cluster_ip)
pulumi.export("deployment_uid", web.resource("Deployment").metadata["uid"])

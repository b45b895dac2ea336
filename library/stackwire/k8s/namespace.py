from collections.abc import Iterator
from typing import Any, Literal

import stackwire
from stackwire import Invalid, Unit
from stackwire.k8s.entities import Cluster, Namespace
from stackwire.kit import ObjectArgs, object_name_faults


class NamespaceUnit(
    Unit,
    type="k8s.namespace",
    category="Configuration and storage",
    program="stackwire_units.k8s.namespace:program",
    tools=["kubectl"],
    shows=["isolated"],
):
    """A Kubernetes namespace. Destroying it deletes everything in it."""

    class Args(ObjectArgs):
        isolated: bool = False
        """Deny traffic by default: pods in the namespace can reach only DNS and the instances wired
        to them.
        """
        pod_security: Literal["privileged", "baseline", "restricted"] | None = None
        """The Pod Security Standard to enforce in the namespace."""

    class Inputs(stackwire.Inputs):
        cluster: Cluster

    class Outputs(stackwire.Outputs):
        namespace: Namespace

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        return object_name_faults("Namespace", instance_id, args.name)

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return {"cluster": inputs.cluster, "name": args.name}

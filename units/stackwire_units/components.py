"""Units as components of a plain Pulumi program. No graph and no engine are involved."""

from dataclasses import dataclass
from typing import Any, Generic, cast

import pulumi

from stackwire import Composite, Context, GraphError, Parts, Problem, StackwireError, Unit
from stackwire.contract.context import ProgramResult
from stackwire.contract.provider_adapter import has_adapter
from stackwire.contract.unit import A, Declaration, I, O, program_of
from stackwire.values.tree import to_tree
from stackwire_units.kit.k8s.provider import KubernetesAdapter

__all__ = ["Component"]


class Component(pulumi.ComponentResource, Generic[O]):
    """Any unit or composite, built in or not.

    Args that are `Late` take Pulumi outputs as well as literals.

    cluster = Component(ExistingClusterUnit, "cluster").outputs.cluster
    inputs = WorkloadUnit.Inputs(cluster=cluster)
    web = Component(WorkloadUnit, "web", WorkloadUnit.Args(image=image.ref), inputs)
    pulumi.export("uid", web.resource("Deployment").metadata["uid"])
    """

    outputs: O
    resources: list[tuple[str, pulumi.CustomResource]]
    """The raw resources under it, each after its type."""

    def __init__(
        self,
        unit: type[Declaration[A, I, O]],
        name: str,
        args: A | None = None,
        inputs: I | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        declaration = cast(type[Unit], unit)
        given_args = args or declaration.Args()
        given_inputs = inputs or declaration.Inputs()
        if faults := list(declaration.check(name, given_args, given_inputs)):
            raise GraphError(Problem(name, 0, fault.cause, fault.remedy) for fault in faults)
        self.resources = []
        opts = pulumi.ResourceOptions.merge(
            opts, pulumi.ResourceOptions(transformations=[self._collect])
        )
        result = ProgramResult()
        ctx: Context[Any] = Context(name, given_args, given_inputs, result, parent=self)
        placer = _ClusterRouter(ctx)
        pulumi.runtime.register_stack_transformation(placer.admit)
        super().__init__(f"stackwire:units:{declaration.unit_type}", name, None, opts)
        if issubclass(declaration, Composite):
            outputs: object = declaration.compose(
                _ComponentParts(name, "", parent=self), given_args, given_inputs
            )
        else:
            outputs = placer.run(declaration)
        if result.generated:
            remedy = "Give it the values, from Pulumi's config or its random provider."
            raise StackwireError(
                f"{name}: outside a graph there is nowhere to keep generated secrets", remedy
            )
        for warning in result.warnings:
            pulumi.warn(warning, self)
        self.outputs = cast(O, outputs)
        self.register_outputs({})

    def resource(self, kind: str) -> Any:
        """Return the first raw resource of a kind, such as `Deployment`.

        Its `metadata` and `spec` are outputs.
        """
        for resource_type, resource in self.resources:
            if resource_type.endswith(f":{kind}"):
                return resource
        raise KeyError(kind)

    def _collect(self, args: pulumi.ResourceTransformationArgs) -> None:
        if isinstance(args.resource, pulumi.CustomResource) and not isinstance(
            args.resource, pulumi.ProviderResource
        ):
            self.resources.append((args.type_, args.resource))


@dataclass
class _ClusterRouter:
    """Sends a program's Kubernetes resources to its cluster, and none of the stack's others."""

    ctx: Context[Any]
    steward: KubernetesAdapter | None = None

    def run(self, unit: type[Unit]) -> object:
        self.steward = KubernetesAdapter(to_tree(self.ctx.inputs))
        try:
            return program_of(unit)(self.ctx)
        finally:
            self.steward = None

    def admit(self, args: pulumi.ResourceTransformationArgs) -> Any:
        if self.steward and has_adapter(args.type_):
            return self.steward.admit(self.ctx, args)
        return None


@dataclass
class _ComponentParts(Parts):
    parent: pulumi.Resource | None = None

    def add(
        self,
        name: str,
        unit: type[Declaration[A, I, O]],
        args: A | None = None,
        inputs: I | None = None,
        *,
        id: str | None = None,
    ) -> O:
        return Component(
            unit,
            id or f"{self.id}-{name}",
            args,
            inputs,
            pulumi.ResourceOptions(parent=self.parent),
        ).outputs

"""Runs units as components of a plain Pulumi program, without a graph or Stackwire's engine."""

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
    """Runs any unit or composite as a Pulumi component resource.

    Args that are `Late` accept Pulumi outputs as well as literals. For example:

        cluster = Component(ExistingClusterUnit, "cluster").outputs.cluster
        inputs = WorkloadUnit.Inputs(cluster=cluster)
        web = Component(WorkloadUnit, "web", WorkloadUnit.Args(image=image.ref), inputs)
        pulumi.export("uid", web.resource("Deployment").metadata["uid"])
    """

    outputs: O
    resources: list[tuple[str, pulumi.CustomResource]]
    """The Pulumi resources that the unit created, as `(type, resource)` pairs."""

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
        if errors := list(declaration.check(name, given_args, given_inputs)):
            raise GraphError(Problem(name, 0, error.cause, error.remedy) for error in errors)
        self.resources = []
        opts = pulumi.ResourceOptions.merge(
            opts, pulumi.ResourceOptions(transformations=[self._collect])
        )
        result = ProgramResult()
        ctx: Context[Any] = Context(name, given_args, given_inputs, result, parent=self)
        router = _ClusterRouter(ctx)
        pulumi.runtime.register_stack_transformation(router.admit)
        super().__init__(f"stackwire:units:{declaration.unit_type}", name, None, opts)
        if issubclass(declaration, Composite):
            outputs: object = declaration.compose(
                _ComponentParts(name, "", parent=self), given_args, given_inputs
            )
        else:
            outputs = router.run(declaration)
        if result.generated:
            remedy = "Pass the secrets as args, from Pulumi's config or from the random provider."
            raise StackwireError(
                f"{name}: the unit generates secrets, which cannot be stored outside a Stackwire "
                "graph",
                remedy,
            )
        for warning in result.warnings:
            pulumi.warn(warning, self)
        self.outputs = cast(O, outputs)
        self.register_outputs({})

    def resource(self, kind: str) -> Any:
        """Return the unit's first Pulumi resource of a kind, such as `Deployment`.

        The resource's `metadata` and `spec` are Pulumi outputs.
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
    """Points a unit's Kubernetes resources at its wired cluster. Other resources are unaffected."""

    ctx: Context[Any]
    adapter: KubernetesAdapter | None = None

    def run(self, unit: type[Unit]) -> object:
        self.adapter = KubernetesAdapter(to_tree(self.ctx.inputs))
        try:
            return program_of(unit)(self.ctx)
        finally:
            self.adapter = None

    def admit(self, args: pulumi.ResourceTransformationArgs) -> Any:
        if self.adapter and has_adapter(args.type_):
            return self.adapter.admit(self.ctx, args)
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

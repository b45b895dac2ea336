"""Roles and bindings as instances, for those that a service account's own args cannot say."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import AfterValidator

import stackwire
from stackwire import Invalid
from stackwire.k8s.entities.workloads import Role, RoleBinding, ServiceAccount
from stackwire.k8s.service_account import Rule
from stackwire.kit import DnsLabel, Labels, MarkedArgs, PlacedInputs, PlacedUnit, text_rule

_CATEGORY = "Configuration and storage"
_check_name = text_rule("the name", r"(?!\.\.?$)[^/%\s]+", 253, "Leave out '/', '%' and spaces.")
_check_account = text_rule(
    "an account", r"([-a-z0-9]+/)?[-.a-z0-9]+", 317, "Write NAME or NAMESPACE/NAME."
)
_Name = Annotated[str, AfterValidator(_check_name)]


class _RoleArgs(MarkedArgs):
    name: _Name | None = None
    """The object's name. By default, the instance's id."""
    rules: list[Rule] = []
    """What it allows."""


class _BindingArgs(MarkedArgs):
    name: _Name | None = None
    """The object's name. By default, the instance's id."""
    cluster_role: _Name | None = None
    """An existing ClusterRole, such as `view`, if no role is wired."""
    accounts: list[Annotated[str, AfterValidator(_check_account)]] = []
    """Existing service accounts, beside the wired ones: `NAME`, or `NAMESPACE/NAME`."""
    users: list[str] = []
    """By name."""
    groups: list[str] = []
    """By name."""


class _BindingInputs(PlacedInputs):
    role: Role | None = None
    """What it grants."""
    accounts: list[ServiceAccount] = []
    """To whom."""


class RoleUnit(
    PlacedUnit, type="k8s.role", category=_CATEGORY, program="stackwire_units.k8s.roles:role"
):
    """What may be done in one namespace."""

    class Args(_RoleArgs):
        namespace: DnsLabel | None = None
        """An existing namespace, if none is wired. By default, the cluster's."""

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        role: Role


class ClusterRoleUnit(
    PlacedUnit,
    type="k8s.cluster-role",
    category=_CATEGORY,
    program="stackwire_units.k8s.roles:cluster_role",
):
    """What may be done in the whole cluster, or in any namespace that it is bound in."""

    class Args(_RoleArgs):
        aggregates: list[Labels] = []
        """In place of rules: it has those of the ClusterRoles with any of these sets of labels."""

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        role: Role

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from super().check(instance_id, args, inputs)
        if args.rules and args.aggregates:
            yield Invalid("Kubernetes would replace these", "Remove `aggregates`.", ("rules",))


class RoleBindingUnit(
    PlacedUnit,
    type="k8s.role-binding",
    category=_CATEGORY,
    program="stackwire_units.k8s.roles:role_binding",
):
    """Grants a role, or a cluster role, in one namespace."""

    class Args(_BindingArgs):
        role: _Name | None = None
        """An existing Role, if none is wired."""
        namespace: DnsLabel | None = None
        """An existing namespace, if none is wired. By default, the cluster's."""

    class Inputs(_BindingInputs):
        pass

    class Outputs(stackwire.Outputs):
        binding: RoleBinding

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from super().check(instance_id, args, inputs)
        yield from _one_role(inputs.role, args.role, args.cluster_role)


class ClusterRoleBindingUnit(
    PlacedUnit,
    type="k8s.cluster-role-binding",
    category=_CATEGORY,
    program="stackwire_units.k8s.roles:cluster_role_binding",
):
    """Grants a cluster role everywhere."""

    class Args(_BindingArgs):
        pass

    class Inputs(_BindingInputs):
        pass

    class Outputs(stackwire.Outputs):
        binding: RoleBinding

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from super().check(instance_id, args, inputs)
        yield from _one_role(inputs.role, args.cluster_role)


def _one_role(*given: object) -> Iterator[Invalid]:
    if sum(map(bool, given)) != 1:
        yield Invalid("a binding grants exactly one role", "Wire a `role`, or else name one.")

"""stackwire.k8s.rbac"""

from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

import stackwire
from stackwire import Invalid, Model
from stackwire.k8s.args.locations import location_fields
from stackwire.k8s.entities import Role, RoleBinding, ServiceAccount
from stackwire.kit import (
    DnsLabel,
    DnsName,
    Labels,
    MarkedArgs,
    PlacedArgs,
    PlacedInputs,
    PlacedUnit,
    text_rule,
)


class Rule(Model):
    verbs: Annotated[list[str], Field(min_length=1)]
    """Like `[get, list, watch]`."""
    resources: list[str] = []
    """Like `[pods, pods/log]`."""
    groups: list[str] = [""]
    """Their API groups. By default, the core group."""
    names: list[str] = []
    """Only the objects of these names."""
    urls: list[str] = []
    """In place of resources, and only for the whole cluster: paths such as `/metrics`."""

    @model_validator(mode="after")
    def _is_about_one_thing(self) -> Self:
        if bool(self.resources) == bool(self.urls):
            raise Invalid("a rule is about either `resources` or `urls`", "Give exactly one.")
        return self


class ServiceAccountUnit(
    PlacedUnit,
    type="k8s.service-account",
    category="Configuration and storage",
    program="stackwire_units.k8s.rbac:service_account",
):
    """An identity for pods, with what it may do."""

    class Args(PlacedArgs):
        rules: list[Rule] = []
        """What it may do in its namespace."""
        roles: list[str] = []
        """Existing ClusterRoles, such as `view`, that it has in its namespace."""
        cluster_rules: list[Rule] = []
        """What it may do everywhere."""
        cluster_roles: list[str] = []
        """Existing ClusterRoles that it has everywhere."""
        uses_api: bool = False
        """Its pods need a token and a way to the API server, though it is granted nothing here."""
        mount_token: bool | None = None
        """Whether its pods get its token, unless they say. Hardened ones go by this too."""
        pull_secrets: list[DnsName] = []
        """The names of the Secrets that its pods pull images with."""

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        account: ServiceAccount

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return location_fields(args, inputs)


# MERGED stackwire.k8s.roles: Roles and bindings as instances, for those that a service account's own args cannot say.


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
    PlacedUnit, type="k8s.role", category=_CATEGORY, program="stackwire_units.k8s.rbac:role"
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
    program="stackwire_units.k8s.rbac:cluster_role",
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
    program="stackwire_units.k8s.rbac:role_binding",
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
        yield from _role_count_errors(inputs.role, args.role, args.cluster_role)


class ClusterRoleBindingUnit(
    PlacedUnit,
    type="k8s.cluster-role-binding",
    category=_CATEGORY,
    program="stackwire_units.k8s.rbac:cluster_role_binding",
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
        yield from _role_count_errors(inputs.role, args.cluster_role)


def _role_count_errors(*given: object) -> Iterator[Invalid]:
    if sum(map(bool, given)) != 1:
        yield Invalid("a binding grants exactly one role", "Wire a `role`, or else name one.")

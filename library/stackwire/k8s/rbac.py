"""Units for service accounts, roles and role bindings."""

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

_CATEGORY = "Configuration and storage"
_check_name = text_rule("the name", r"(?!\.\.?$)[^/%\s]+", 253, "Leave out '/', '%' and spaces.")
_check_account = text_rule(
    "an account", r"([-a-z0-9]+/)?[-.a-z0-9]+", 317, "Write NAME or NAMESPACE/NAME."
)
_Name = Annotated[str, AfterValidator(_check_name)]


class Rule(Model):
    verbs: Annotated[list[str], Field(min_length=1)]
    """The allowed verbs, such as `[get, list, watch]`."""
    resources: list[str] = []
    """The resources that the rule covers, such as `[pods, pods/log]`."""
    groups: list[str] = [""]
    """The API groups of the resources. By default, the core group."""
    names: list[str] = []
    """Limit the rule to the objects with these names."""
    urls: list[str] = []
    """Non-resource URLs such as `/metrics`, instead of `resources`. They work only in cluster-wide
    rules.
    """

    @model_validator(mode="after")
    def _check_resources_or_urls(self) -> Self:
        if bool(self.resources) == bool(self.urls):
            raise Invalid(
                "an RBAC rule needs exactly one of `resources` and `urls`", "Set one of them."
            )
        return self


class ServiceAccountUnit(
    PlacedUnit,
    type="k8s.service-account",
    category="Configuration and storage",
    program="stackwire_units.k8s.rbac:service_account",
    role="supporting",
    icon=("@", "grey"),
):
    """A ServiceAccount for pods, with its permissions."""

    class Args(PlacedArgs):
        rules: list[Rule] = []
        """The account's permissions in its own namespace."""
        roles: list[str] = []
        """Existing ClusterRoles, such as `view`, to grant to the account in its own namespace."""
        cluster_rules: list[Rule] = []
        """The account's cluster-wide permissions."""
        cluster_roles: list[str] = []
        """Existing ClusterRoles to grant to the account cluster-wide."""
        uses_api: bool = False
        """Give the account's pods a token and network access to the API server, even if this
        instance grants no permissions.
        """
        mount_token: bool | None = None
        """Whether the account's pods get its token, unless the workload says otherwise. This also
        applies to hardened workloads.
        """
        pull_secrets: list[DnsName] = []
        """The names of the image pull Secrets for the account's pods."""

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        account: ServiceAccount

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return location_fields(args, inputs)


class _RoleArgs(MarkedArgs):
    name: _Name | None = None
    """The role's name. By default, the instance's id."""
    rules: list[Rule] = []
    """The permissions that the role grants."""


class _BindingArgs(MarkedArgs):
    name: _Name | None = None
    """The binding's name. By default, the instance's id."""
    cluster_role: _Name | None = None
    """An existing ClusterRole to grant, such as `view`, if no role is wired."""
    accounts: list[Annotated[str, AfterValidator(_check_account)]] = []
    """Existing service accounts that get the role, in addition to the wired accounts: `NAME` or
    `NAMESPACE/NAME`.
    """
    users: list[str] = []
    """The names of the users that get the role."""
    groups: list[str] = []
    """The names of the groups that get the role."""


class _BindingInputs(PlacedInputs):
    role: Role | None = None
    """The role to grant."""
    accounts: list[ServiceAccount] = []
    """The service accounts that get the role."""


class RoleUnit(
    PlacedUnit,
    type="k8s.role",
    category=_CATEGORY,
    program="stackwire_units.k8s.rbac:role",
    role="supporting",
    icon=("@", "grey"),
):
    """A Role: a set of permissions in one namespace."""

    class Args(_RoleArgs):
        namespace: DnsLabel | None = None
        """An existing namespace to use if no namespace is wired. By default, the cluster's default
        namespace.
        """

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        role: Role


class ClusterRoleUnit(
    PlacedUnit,
    type="k8s.cluster-role",
    category=_CATEGORY,
    program="stackwire_units.k8s.rbac:cluster_role",
    role="supporting",
    icon=("@", "grey"),
):
    """A ClusterRole: a set of permissions that can be granted cluster-wide or in a namespace."""

    class Args(_RoleArgs):
        aggregates: list[Labels] = []
        """Aggregate the rules of the ClusterRoles that match any of these label sets. Use this
        instead of `rules`.
        """

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        role: Role

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from super().check(instance_id, args, inputs)
        if args.rules and args.aggregates:
            yield Invalid(
                "Kubernetes overwrites the `rules` of a ClusterRole that has `aggregates`",
                "Remove `rules` or `aggregates`.",
                ("rules",),
            )


class RoleBindingUnit(
    PlacedUnit,
    type="k8s.role-binding",
    category=_CATEGORY,
    program="stackwire_units.k8s.rbac:role_binding",
    role="supporting",
    icon=("@", "grey"),
):
    """A RoleBinding, which grants a Role or a ClusterRole in one namespace."""

    class Args(_BindingArgs):
        role: _Name | None = None
        """The name of an existing Role to grant, if no role is wired."""
        namespace: DnsLabel | None = None
        """An existing namespace to use if no namespace is wired. By default, the cluster's default
        namespace.
        """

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
    role="supporting",
    icon=("@", "grey"),
):
    """A ClusterRoleBinding, which grants a ClusterRole in the whole cluster."""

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
        yield Invalid(
            "a binding must grant exactly one role",
            "Either wire the input `role`, or name one existing role in the args.",
        )

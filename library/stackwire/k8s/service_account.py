from typing import Annotated, Any, Self

from pydantic import Field, model_validator

import stackwire
from stackwire import Invalid, Model
from stackwire.k8s.args.places import foreseen_place
from stackwire.k8s.entities.workloads import ServiceAccount
from stackwire.kit import DnsName, PlacedArgs, PlacedInputs, PlacedUnit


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
    program="stackwire_units.k8s.service_account:program",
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
        return foreseen_place(args, inputs)

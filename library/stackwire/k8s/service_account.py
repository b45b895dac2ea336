from typing import Annotated

from pydantic import Field

import stackwire
from stackwire import Model
from stackwire.k8s.entities.workloads import ServiceAccount
from stackwire.kit import PlacedArgs, PlacedInputs, PlacedUnit


class Rule(Model):
    verbs: Annotated[list[str], Field(min_length=1)]
    """Like `[get, list, watch]`."""
    resources: Annotated[list[str], Field(min_length=1)]
    """Like `[pods, pods/log]`."""
    groups: list[str] = [""]
    """Their API groups. By default, the core group."""
    names: list[str] = []
    """Only the objects of these names."""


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

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        account: ServiceAccount

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

import stackwire
from stackwire import Invalid, Late, Secret
from stackwire.k8s.args.places import foreseen_place
from stackwire.k8s.entities.storage import SecretObject
from stackwire.kit import DataKey, PlacedArgs, PlacedInputs, PlacedUnit


class SecretUnit(
    PlacedUnit,
    type="k8s.secret",
    category="Configuration and storage",
    program="stackwire_units.k8s.secret:program",
    shows=["data", "generated"],
):
    """Secret values for containers, given or generated. It is edited in place, and the workloads
    wired to it roll.
    """

    class Args(PlacedArgs):
        data: dict[DataKey, Late[Secret]] = {}
        """By key: `{password: {secret: db-password}}`."""
        base64: dict[DataKey, Late[Secret]] = {}
        """The same for binary values, which are stored in base64."""
        generated: dict[DataKey, Annotated[int, Field(ge=8, le=1024)]] = {}
        """Letters and digits that are made once, with their length: `{password: 32}`. A value that
        the Secret has already, as when it is adopted, is kept until `stackwire rotate`.
        """
        type: str | None = None
        """Such as `kubernetes.io/dockerconfigjson`. By default Opaque."""

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        secret: SecretObject

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from super().check(instance_id, args, inputs)
        keys = [*args.data, *args.base64, *args.generated]
        for key in {key for key in keys if keys.count(key) > 1}:
            yield Invalid(f"the key '{key}' has two values", "Remove one of them.")

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return foreseen_place(args, inputs) | {"keys": [*args.data, *args.base64, *args.generated]}

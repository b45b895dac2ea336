from typing import Annotated, Any

from pydantic import Field

import stackwire
from stackwire.k8s.args.places import foreseen_place
from stackwire.k8s.args.texts import RouteHost
from stackwire.k8s.entities.storage import Certificate
from stackwire.kit import IpAddress, PlacedArgs, PlacedInputs, PlacedUnit


class CertificateUnit(
    PlacedUnit,
    type="k8s.certificate",
    category="Traffic and TLS",
    program="stackwire_units.k8s.certificate:program",
    shows=["hosts"],
):
    """A self-signed certificate in a Secret. It needs no controller.

    Its key is made once. The first run in the last third of its life renews it.
    """

    class Args(PlacedArgs):
        hosts: Annotated[list[RouteHost | IpAddress], Field(min_length=1)]
        """The names and addresses that it is valid for."""
        days: Annotated[int, Field(gt=0, le=36500)] = 365
        """How long it is valid."""

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        certificate: Certificate

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return foreseen_place(args, inputs) | {"keys": ["tls.crt", "tls.key"]}

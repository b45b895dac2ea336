from typing import Annotated

from pydantic import Field

import stackwire
from stackwire._review import Foresight
from stackwire.k8s.args.objects import PlacedArgs, PlacedInputs, PlacedUnit
from stackwire.k8s.entities.storage import Certificate
from stackwire.k8s.names import IpAddress, RouteHost


class CertificateUnit(
    PlacedUnit, type="k8s.certificate", program="stackwire_units.k8s.certificate:program"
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
    def _foresee(cls, output: str, args: Args, inputs: Inputs) -> Foresight:
        return {"keys": ["tls.crt", "tls.key"]}

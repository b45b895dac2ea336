import stackwire
from stackwire import Unit
from stackwire.net import PortNumber
from stackwire.net.server import Compute


class SandboxComputeStep(
    Unit,
    type="compute.sandbox",
    program="stackwire_units.compute.sandbox:program",
    lookup=True,
    providers=[],
):
    """The sandbox's own machines. The engine puts this in the place of every compute."""

    class Args(stackwire.Args):
        socket: str
        """Of the process that keeps them."""
        mirror: str
        proxy_port: PortNumber

    class Outputs(stackwire.Outputs):
        compute: Compute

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
    """Replaces every compute source in the sandbox, where machines are local containers."""

    class Args(stackwire.Args):
        socket: str
        """The path of the Unix socket of the sandbox process that manages the machines."""
        mirror: str
        proxy_port: PortNumber

    class Outputs(stackwire.Outputs):
        compute: Compute

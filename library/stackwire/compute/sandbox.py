from typing import Any

import stackwire
from stackwire import SandboxInfo, Unit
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

        def sandbox_overrides(self, sandbox: SandboxInfo) -> dict[str, Any]:
            return {
                "socket": str(sandbox.machines_socket()),
                "mirror": sandbox.mirror,
                "proxy_port": sandbox.ports.get("proxy", 1),
            }

    class Outputs(stackwire.Outputs):
        compute: Compute

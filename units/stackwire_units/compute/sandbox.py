"""The compute driver for the sandbox, whose machines are local containers."""

import json
import socket
from typing import Any

from stackwire import Context, StackwireError
from stackwire.compute import Capacity, Compute, ComputeDriver, Machine, MachineOrder, MachineType
from stackwire.compute.driver import STANDARD_SIZES
from stackwire.compute.sandbox import SandboxComputeStep
from stackwire.net import L4Endpoint


def program(ctx: Context[SandboxComputeStep]) -> SandboxComputeStep.Outputs:
    args = ctx.args
    compute = Compute(
        id=f"sandbox/{ctx.id}",
        driver="compute.sandbox",
        place={"socket": args.socket},
        mirror=args.mirror,
        proxy=L4Endpoint(host="127.0.0.1", port=args.proxy_port),
    )
    ctx.status("machines", "containers in the sandbox")
    return SandboxComputeStep.Outputs(compute=compute)


def exact_type(size: Capacity | str) -> MachineType:
    """Return a machine type of exactly this capacity. A provider's type name gets `standard-2`."""
    return MachineType("", STANDARD_SIZES["standard-2"] if isinstance(size, str) else size)


class SandboxDriver(ComputeDriver):
    """Manages sandbox machines through a Unix socket, with one JSON line per request and reply."""

    def type_for(self, size: Capacity | str) -> MachineType:
        return exact_type(size)

    def find(self, machine_id: str) -> Machine | None:
        found = self._request("find", id=machine_id)
        return Machine(**found, host=found["address"]) if found else None

    def make(self, order: MachineOrder) -> None:
        self._request(
            "make",
            id=order.id,
            owner=order.owner,
            name=order.name,
            cpus=order.type.capacity.cpus,
            memory=order.type.capacity.memory_bytes,
            address=order.address,
            user_key=order.user_key,
            host_key=order.host_key.reveal(),
        )

    def start(self, machine_id: str) -> None:
        self._request("start", id=machine_id)

    def remove(self, machine_id: str) -> None:
        self._request("remove", id=machine_id)

    def _request(self, verb: str, **request: object) -> Any:
        try:
            with (
                socket.socket(socket.AF_UNIX) as connection,
                connection.makefile("rb") as responses,
            ):
                connection.connect(str(self.compute.place["socket"]))
                connection.sendall(json.dumps({"verb": verb, **request}).encode() + b"\n")
                response = json.loads(responses.readline())
        except (OSError, ValueError) as error:
            cause = f"the sandbox's machine manager does not respond: {error}"
            raise StackwireError(cause, "Run `stackwire sandbox down`, and start again.") from None
        if "error" in response:
            raise StackwireError(f"the sandbox could not {verb} the machine: {response['error']}")
        return response["result"]

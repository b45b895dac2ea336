"""The claim on a machine, which is also the way to it."""

from typing import Any

from pydantic import PrivateAttr

from stackwire import Claim, Credential, ObjectStatus, Ownership, Secret, StackwireError
from stackwire.compute import Compute, Machine
from stackwire.compute.driver import MACHINE_USER
from stackwire.net import L4Endpoint
from stackwire.ssh import Server
from stackwire_units.kit import Remote, Unreachable
from stackwire_units.kit.ssh.drivers import driver_of, is_made_yet

SSH_PORT = 22
_HAS_IDLE_KUBELET = """
[ ! -e /etc/kubernetes/kubelet.conf ] || systemctl is-active --quiet kubelet || echo yes
"""


class MachineClaim(Claim, type="compute.machine"):
    """A machine. Its provider finds it by an id that is known before it is made, so none leaks."""

    needs_refresh = True
    compute: Compute
    machine_id: str
    name: str
    group: str
    """Of a cluster's machine. Those of one group stand in for one another."""
    ssh_key: Secret
    host_key: str
    _is_removed: bool = PrivateAttr(False)

    def find(self) -> Machine | None:
        return driver_of(self.compute).find(self.machine_id) if is_made_yet(self.compute) else None

    def server(self, **fields: Any) -> Server:
        """Return the machine as a server. `fields` has what only the machine itself can tell."""
        basics: dict[str, Any] = {
            "id": self.machine_id,
            "name": self.name,
            "user": MACHINE_USER,
            "key": Credential(f"{self.name}.key", self.ssh_key.reveal()),
            "host_key": self.host_key,
            "cpus": 0,
            "memory": 0,
            "disk": 0,
            "prepare": True,
            "mirror": self.compute.mirror,
            "proxy": self.compute.proxy,
            "compute": self.compute,
        }
        return Server(**basics | fields)

    def reach(self) -> Remote:
        """Return the way into the machine, or raise `Unreachable` if it does not answer now."""
        machine = self.find()
        if not (machine and machine.state == "running" and machine.host):
            state = machine.state if machine else "gone"
            raise Unreachable(f"{self.name} is {state}, with no address to be reached at")
        endpoint = L4Endpoint(host=machine.host, port=SSH_PORT)
        remote = Remote(self.server(endpoint=endpoint, address=machine.address))
        remote.run("true")
        return remote

    def ownership(self, owner: str) -> Ownership:
        if (machine := self.find()) is None:
            return Ownership.ABSENT
        return Ownership.OURS if machine.owner == owner else Ownership.FOREIGN

    def observe(self) -> ObjectStatus:
        if (machine := self.find()) is None:
            return ObjectStatus()
        return ObjectStatus(
            owner=machine.owner, held_by="its provider" if self._is_removed else None
        )

    def find_drift(self, recorded: Any) -> tuple[Any, Any]:
        machine = self.find()
        state: str = machine.state if machine else "gone"
        if state == "running":
            try:
                remote = self.reach()
                if self.group and remote.script(_HAS_IDLE_KUBELET):
                    state = "running, with its kubelet stopped"
            except Unreachable:
                state = "silent"
        return {"state": "running"}, {"state": state}

    def adopt(self) -> None:
        raise StackwireError(
            f"{self.label} cannot be taken over: its keys were in the state that it was made from",
            "Restore that state, or delete the machine at its provider.",
        )

    def remove(self) -> None:
        driver_of(self.compute).remove(self.machine_id)
        self._is_removed = True

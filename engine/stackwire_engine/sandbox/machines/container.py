"""One machine: its files, its container and its link to the bridge."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from ipaddress import ip_network
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryFile
from typing import Literal

from pydantic import BaseModel

from stackwire import StackwireError
from stackwire_engine.sandbox.layout import MACHINE_RANGE, MACHINES_GATEWAY, Layout
from stackwire_engine.sandbox.machines import runtime_spec
from stackwire_engine.sandbox.machines.hardware import describe_hardware
from stackwire_engine.sandbox.machines.system import write_files


class MachineSettings(BaseModel):
    """What a machine was ordered with."""

    owner: str
    name: str
    cpus: int
    memory: int
    address: str
    user_key: str


@dataclass(frozen=True)
class MachineContainer:
    """A machine by its id, whether or not it exists."""

    layout: Layout
    id: str

    @property
    def folder(self) -> Path:
        return self.layout.machines / self.id

    def exists(self) -> bool:
        return self.folder.exists()

    def settings(self) -> MachineSettings:
        return MachineSettings.model_validate_json((self.folder / "settings.json").read_bytes())

    def process_id(self) -> int | None:
        """Return that of its systemd, or None if it is stopped."""
        listing = json.loads(self._runc("list", "--format=json")) or []
        running = {each["id"]: each["pid"] for each in listing if each["status"] != "stopped"}
        return running.get(self.id)

    def install(self, settings: MachineSettings, host_key: str) -> None:
        folder = self.folder
        for name in ("root", "changes", "work", *runtime_spec.OWN_DISKS):
            (folder / name).mkdir(parents=True)
        (folder / "settings.json").write_text(settings.model_dump_json())
        (folder / "system").symlink_to(self.layout.machine_system)
        # By relative paths, which no comma or colon in the sandbox's own can break.
        layers = "lowerdir=system,upperdir=changes,workdir=work"
        self._run("busybox", "mount", "-t", "overlay", "-o", layers, "overlay", "root")
        (folder / "root").chmod(0o755)
        (folder / "root/etc/ssh/host_key").touch(0o600)
        files = {
            "etc/machine-id": f"{token_hex(16)}\n",
            "etc/hostname": f"{settings.name}\n",
            "etc/hosts": f"127.0.0.1 localhost\n{settings.address} {settings.name}\n",
            "etc/ssh/host_key": host_key,
            "etc/ssh/user_keys": f"{settings.user_key}\n",
            # `nproc` goes by this before it asks the kernel, which is the host's.
            "etc/ssh/cpus.conf": f"SetEnv OMP_NUM_THREADS={settings.cpus}\n",
        }
        write_files(folder / "root", files)
        shown = describe_hardware(folder / "hardware", settings.cpus, settings.memory)
        spec = runtime_spec.spec_for(self.id, settings.name, settings.cpus, settings.memory, shown)
        (folder / "config.json").write_text(json.dumps(spec))

    def start(self) -> None:
        if self.process_id():
            return
        self.stop()
        self._runc("create", self.id)
        self._link("ADD")
        self._runc("start", self.id)

    def stop(self) -> None:
        """Stop it as a power cut would."""
        if self.process_id():
            # Half-closed sockets would keep its network alive, and answering at its address.
            self._link("DEL")
        self._runc("delete", "--force", self.id)

    def remove(self) -> None:
        self.stop()
        if (self.folder / "root").is_mount():
            self._run("busybox", "umount", "-l", "root")
        shutil.rmtree(self.folder)

    def _link(self, command: Literal["ADD", "DEL"]) -> None:
        """Give it an address and a default route that ends at the bridge, or take those away."""
        address = f"{self.settings().address}/{ip_network(MACHINE_RANGE).prefixlen}"
        network = {
            "cniVersion": "0.4.0",
            "name": "machines",
            "type": "bridge",
            "bridge": "machines",
            "isDefaultGateway": True,
            "ipam": {
                "type": "static",
                "addresses": [{"address": address, "gateway": MACHINES_GATEWAY}],
            },
        }
        variables = {
            "CNI_COMMAND": command,
            "CNI_CONTAINERID": self.id,
            "CNI_NETNS": f"/proc/{self.process_id()}/ns/net",
            "CNI_IFNAME": "eth0",
            "CNI_PATH": str(self.layout.programs["bridge"].parent),
        }
        self._run("bridge", stdin=json.dumps(network), variables=variables)

    def _runc(self, *args: str) -> str:
        return self._run("runc", "--root=/run/machines", *args)

    def _run(
        self, program: str, *args: str, stdin: str = "", variables: dict[str, str] | None = None
    ) -> str:
        # Not to a pipe, which a container would inherit and keep open.
        with TemporaryFile("w+", dir=self.folder) as output:
            done = subprocess.run(
                [self.layout.programs[program], *args],
                cwd=self.folder,
                env=os.environ | (variables or {}),
                input=stdin.encode(),
                stdout=output,
                stderr=output,
            )
            output.seek(0)
            if done.returncode:
                raise StackwireError(f"{program}: {output.read().strip()}")
            return output.read()

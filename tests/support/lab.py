"""Servers for tests: the sandbox's machines, ordered without a graph, as if by someone else."""

import ctypes
import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex

import psutil

from harness.polling import eventually
from stackwire_sandbox.control import Sandbox
from stackwire_sandbox.layout import MACHINES_FETCHER, Layout
from stackwire_sandbox.machines.container import MachineContainer
from stackwire_sandbox.machines.mirror import MIRROR_PATH
from stackwire_sandbox.relay import relay
from tests.support.project import instance

MIRROR = MACHINES_FETCHER + MIRROR_PATH
_RACKS = """
import stackwire
from stackwire import Unit
from stackwire.compute import Compute
from stackwire_units.compute.sandbox import SandboxDriver


class Driver(SandboxDriver):
    pass


class Rack(Unit, type="acme.rack", lookup=True, providers=[]):
    class Args(stackwire.Args):
        socket: str
        mirror: str

    class Outputs(stackwire.Outputs):
        rack: Compute


def program(ctx):
    place = {"socket": ctx.args.socket}
    rack = Compute(id="rack", driver="racks:Driver", place=place, mirror=ctx.args.mirror)
    return Rack.Outputs(rack=rack)
"""


def run(*command, check=True, stdin=""):
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True)
    assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


def new_key(path):
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path)
    return Path(f"{path}.pub").read_text().strip()


class Lab:
    """Works on the machines of a sandbox, and deletes in the end those that it has ordered."""

    def __init__(self, folder, cluster):
        self.folder = folder
        self.servers = {}
        self.key = folder / "key"
        self.layout = Layout.model_validate_json((cluster.folder / "layout.json").read_bytes())
        supervisor = psutil.Process(
            json.loads((cluster.folder / "supervisor.json").read_text())["pid"]
        )
        self._sandbox = Sandbox(self.layout, supervisor)
        self.init = supervisor.children()[0].pid
        self.inside = ["nsenter", f"--net=/proc/{self.init}/ns/net"]

    def __enter__(self):
        self.folder.mkdir()
        self.public_key = new_key(self.key)
        self._sandbox.allow_machines(print)
        return self

    def __exit__(self, *_):
        for server in self.servers.values():
            server.remove()

    def ask(self, verb, **request):
        with socket.socket(socket.AF_UNIX) as keeper, keeper.makefile("rb") as answers:
            keeper.connect(str(self.layout.machine_server_socket))
            keeper.sendall(json.dumps({"verb": verb, **request}).encode() + b"\n")
            answer = json.loads(answers.readline())
        assert "error" not in answer, answer
        return answer["result"]

    def server(self, name):
        """A bare one."""
        host_key = new_key(self.folder / name)
        self.servers[name] = server = Server(self, token_hex(8), host_key)
        keys = {"user_key": self.public_key, "host_key": (self.folder / name).read_text()}
        size = {"cpus": 2, "memory": 8 * 2**30}
        self.ask("make", id=server.id, owner="", name=name, address=None, **keys, **size)
        server.await_boot()
        return server

    def as_a_compute(self, project):
        """Return an instance of a pack's own compute. The graph must list the module `racks.py`."""
        project.put("racks.py", _RACKS)
        return instance("acme.rack", socket=str(self.layout.machine_server_socket), mirror=MIRROR)

    def machines(self, graph):
        """By their names, the machines that the graph of that name has made."""
        found = {}
        for folder in self.layout.machines.glob("*"):
            server = Server(self, folder.name)
            try:
                if server.settings.owner.startswith(f"{graph}/"):
                    found[server.name] = server
            except (OSError, ValueError):
                continue  # It is coming or going.
        return dict(sorted(found.items()))

    @contextmanager
    def door_to(self, port, inside=None):
        """While it lasts, that port of this machine's loopback is on the sandbox's loopback too."""

        def listen_inside():
            with Path(f"/proc/{self.init}/ns/net").open() as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
            return socket.create_server(("127.0.0.1", inside or port))

        with ThreadPoolExecutor(1) as thread, thread.submit(listen_inside).result() as listener:
            relay(listener, port)
            yield

    def page(self, address, host="any"):
        fetch = ["wget", "-qO-", "-Yoff", f"--header=Host: {host}", f"http://{address}/"]
        busybox = self.layout.programs["busybox"]
        return run(*self.inside, "timeout", "3", busybox, *fetch, check=False).strip()


@dataclass
class Server:
    lab: Lab
    id: str
    host_key: str = ""

    @property
    def settings(self):
        return MachineContainer(self.lab.layout, self.id).settings()

    @property
    def name(self):
        return self.settings.name

    @property
    def address(self):
        return self.settings.address

    @property
    def root(self):
        """Its files, also while it is stopped."""
        inside = (self.lab.layout.machines / self.id / "root").relative_to("/")
        return Path(f"/proc/{self.lab.init}/root") / inside

    def instance(self, **args):
        basics = {"endpoint": self.address, "key": str(self.lab.key), "host_key": self.host_key}
        preparation = {"prepare": True, "mirror": MIRROR} if args.get("prepare", True) else {}
        return instance("ssh.existing-server", **basics | preparation | args)

    def run(self, *command, **options):
        return self._runc("exec", self.id, *command, **options)

    def await_boot(self):
        eventually(lambda: self.run("ss", "-Hltn", "sport", "=", ":22", check=False))

    def start(self):
        self.lab.ask("start", id=self.id)
        self.await_boot()

    def stop(self):
        """As a power cut would."""
        self.lab.ask("stop", id=self.id)

    def cut_off(self):
        """It still runs, and reaches nothing."""
        self.run("ip", "link", "set", "eth0", "down")

    def remove(self):
        self.lab.ask("remove", id=self.id)

    def _runc(self, *args, **options):
        runc = [self.lab.layout.programs["runc"], "--root=/run/machines"]
        return run("nsenter", "--all", f"--target={self.lab.init}", *runc, *args, **options)

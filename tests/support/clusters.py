import json
import os
import socket
import ssl
import subprocess
from dataclasses import dataclass, replace
from http.client import HTTPConnection
from pathlib import Path

import yaml

from stackwire_engine.system import file_lock
from stackwire_engine.tools.catalogue import BUSYBOX, KUBECTL
from stackwire_sandbox.images import busybox_layer, write_image
from tests.support.project import REPOSITORY, stackwire

PUBLIC_DATA = Path(os.environ.get("STACKWIRE_TEST_DATA") or REPOSITORY.parent / "shared")


def without_its_release(tool):
    """Install a tool from the package registries alone, so that nothing asks its makers' host."""
    if not tool.find():
        replace(tool, sources=tool.sources[1:]).ensure(lambda _: None)


@dataclass(frozen=True)
class TestCluster:
    __test__ = False

    folder: Path
    ok: bool
    kubeconfig: str
    node: bool
    ports: dict

    @classmethod
    def started(cls, folder, *flags, crds):
        cluster = cls(
            folder,
            **stackwire(
                "sandbox", "up", "--json", *flags, env={"STACKWIRE_SANDBOX": str(folder)}
            ).json,
        )
        if crds and PUBLIC_DATA.is_dir():
            # Before any test: loading restarts Traefik.
            files = [
                file
                for name in crds
                for file in sorted((PUBLIC_DATA / "crds" / name).glob("*.y*ml"))
            ]
            cluster.load_once("crds", lambda: files)
        return cluster

    def load_once(self, name, files):
        with file_lock(self.folder / f"{name}.lock"):
            if not (marker := self.folder / f"{name}.loaded").exists():
                self.sandbox("load", *files())
                marker.touch()

    def image(self, *programs):
        """An image of busybox and these programs, with the libraries that they need."""
        name = f"localhost/{programs[0].name}:test"

        def archive():
            write_image(
                self.folder / "image.tar",
                [name],
                busybox_layer(BUSYBOX.ensure(print).path, programs),
                ["sh"],
            )
            return [(self.folder / "image.tar").rename(self.folder / f"{programs[0].name}.tar")]

        self.load_once(programs[0].name, archive)
        return name

    def sandbox(self, *args, **options):
        return stackwire("sandbox", *args, env={"STACKWIRE_SANDBOX": str(self.folder)}, **options)

    def kubectl(self, *args, stdin=None, check=True):
        program = KUBECTL.ensure(print).path
        command = [
            program,
            f"--kubeconfig={self.kubeconfig}",
            f"--cache-dir={self.folder / 'kubectl-cache'}",
            *args,
        ]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def create(self, *manifests):
        self.kubectl(
            "apply",
            "-f-",
            stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}),
        )

    def config(self, user=None, **cluster):
        """The kubeconfig, with another user or other cluster settings."""
        document = yaml.safe_load(Path(self.kubeconfig).read_text())
        document["clusters"][0]["cluster"] |= cluster
        if user is not None:
            document["users"][0]["user"] = user
        return document

    def page(self, host, path="/", *, trusting=None, port=None, header=None, method="GET"):
        """The body or one header of the answer, or else the error. With `trusting`, over TLS."""
        connection = HTTPConnection(
            "127.0.0.1", self.ports[port or ("https" if trusting else "http")], timeout=5
        )
        try:
            if trusting:
                plain = socket.create_connection((connection.host, connection.port), 5)
                connection.sock = ssl.create_default_context(cadata=trusting).wrap_socket(
                    plain, server_hostname=host
                )
            connection.request(method, path, headers={"Host": host})
            response = connection.getresponse()
            return response.getheader(header) if header else response.read().decode().strip()
        except OSError as error:
            return str(error)
        finally:
            connection.close()

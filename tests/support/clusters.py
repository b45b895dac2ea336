import json
import subprocess
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import yaml

from stackwire_engine.tools.catalogue import KUBECTL
from tests.support.project import stackwire


@dataclass(frozen=True)
class TestCluster:
    __test__ = False

    folder: Path
    kubeconfig: str
    node: bool
    ports: dict

    @classmethod
    def started(cls, folder, *flags):
        return cls(folder, **stackwire("sandbox", "up", "--json", *flags, env={"STACKWIRE_SANDBOX": str(folder)}).json)

    def sandbox(self, *args, **options):
        return stackwire("sandbox", *args, env={"STACKWIRE_SANDBOX": str(self.folder)}, **options)

    def kubectl(self, *args, stdin=None, check=True):
        program = KUBECTL.ensure(print).path
        command = [program, f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder / 'kubectl-cache'}", *args]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def create(self, *manifests):
        self.kubectl("apply", "-f-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}))

    def config(self, user=None, **cluster):
        """The kubeconfig, with another user or other cluster settings."""
        document = yaml.safe_load(Path(self.kubeconfig).read_text())
        document["clusters"][0]["cluster"] |= cluster
        if user is not None:
            document["users"][0]["user"] = user
        return document

    def page(self, host, path="/", headers=None):
        connection = HTTPConnection("127.0.0.1", self.ports["http"], timeout=5)
        try:
            connection.request("GET", path, headers={"Host": host, **(headers or {})})
            return connection.getresponse().read().decode().strip()
        except OSError as error:
            return str(error)
        finally:
            connection.close()

"""Stackwire and the tools that it is compared with, each deploying the same applications."""

import json
import os
import shutil
import sys
from abc import ABC, abstractmethod
from pathlib import Path

import yaml

from benchmarks.measuring import Command
from harness.commands import STACKWIRE, applications, run, write_graph
from stackwire_engine.tools.catalogue import KUBECTL, KUBERNETES_PLUGIN, PULUMI
from stackwire_engine.tools.providers import CondaProvider
from stackwire_engine.tools.sources import Conda
from stackwire_engine.tools.tool import Tool

APPLICATIONS = 20
PARALLEL = 4

_CHART = Path(__file__).parent / "peers" / "chart"
_MODULES = Path(__file__).parent / "peers" / "terraform"
_PEERS_TOOLS = (
    Tool("pulumi-language-python", (), None, (Conda("pulumi-sdk-python", "3.125"),)),
    Tool("helmfile", (), None, (Conda("helmfile", "1.5.2"),)),
    Tool("terragrunt", (), None, (Conda("terragrunt", "1.0.6"),)),
    Tool("tofu", (), None, (Conda("opentofu", "1.11.5"),)),
)
_TERRAFORM_PROVIDER = Tool(
    "terraform-provider-kubernetes",
    (),
    None,
    (CondaProvider("terraform-provider-kubernetes", "3.1.0"),),
)


def set_up_environment(folder: Path) -> None:
    """Set the environment variables that the other tools run with.

    The other tools get the same Pulumi, provider and kubectl as Stackwire, and none of the user's
    settings.
    """
    tools = [
        tool.ensure(print).path.parent
        for tool in (PULUMI, KUBERNETES_PLUGIN, KUBECTL, *_PEERS_TOOLS)
    ]
    (folder / "backend").mkdir()
    os.environ |= {
        "PYTHONPATH": str(Path(__file__).parent.parent),
        "PULUMI_HOME": str(folder / "pulumi"),
        "PULUMI_BACKEND_URL": (folder / "backend").as_uri(),
        "PULUMI_CONFIG_PASSPHRASE": "bench",
        "PULUMI_PYTHON_CMD": sys.executable,
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        "PULUMI_DISABLE_REGISTRY_RESOLVE": "true",
        "HELMFILE_UPGRADE_NOTICE_DISABLED": "true",
        "PEERS_PATH": os.pathsep.join([*map(str, tools), os.environ["PATH"]]),
    }
    os.environ |= {
        f"HELM_{area}_HOME": str(folder / "helm") for area in ("CACHE", "CONFIG", "DATA")
    }


class Contender(ABC):
    """A deployment tool under test. The tool's commands run in the contender's `folder`."""

    name: str
    deploy: list[Command]
    preview: list[Command]
    destroy: list[Command]

    def __init__(self, folder: Path) -> None:
        self.folder = folder / self.name.replace(" ", "-")
        self.folder.mkdir()

    @abstractmethod
    def write(self, greetings: dict[str, str]) -> None:
        """Write the files that describe the applications."""


def _peer(*command: str) -> Command:
    # Only the other tools get this PATH. Stackwire would find the programs on it, and spend time
    # checking their versions.
    return ["env", f"PATH={os.environ['PEERS_PATH']}", *command]


class Stackwire(Contender):
    name = "Stackwire"
    deploy = [[STACKWIRE, "run-graph", "--yes", f"--parallel={PARALLEL}"]]
    preview = [[STACKWIRE, "preview", f"--parallel={PARALLEL}"]]
    destroy = [[STACKWIRE, "destroy", "--yes", f"--parallel={PARALLEL}"]]

    settings: dict[str, str] = {}

    def write(self, greetings: dict[str, str]) -> None:
        write_graph(self.folder, applications(len(greetings), greetings), **self.settings)


class StackwireOnServer(Stackwire):
    """Stackwire with its state in PostgreSQL or S3."""

    def __init__(self, folder: Path, name: str, backend: str) -> None:
        self.name = name
        self.settings = {"backend": backend}
        super().__init__(folder)


class ManyStacks(Contender):
    name = "many stacks"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.deploy, self.preview, self.destroy = (
            [_peer(sys.executable, "-m", "benchmarks.peers.many_stacks", verb, str(PARALLEL))]
            for verb in ("up", "preview", "destroy")
        )

    def write(self, greetings: dict[str, str]) -> None:
        (self.folder / "greetings.json").write_text(json.dumps(greetings))


class OneStack(ManyStacks):
    name = "one stack"

    def __init__(self, folder: Path) -> None:
        Contender.__init__(self, folder)
        (self.folder / "Pulumi.yaml").write_text("name: one-stack\nruntime: python\n")
        (self.folder / "__main__.py").write_text("import benchmarks.peers.one_stack\n")
        run(*_peer("pulumi", "stack", "init", "bench", f"--cwd={self.folder}"))
        self.deploy = [_peer("pulumi", "up", "--yes", "--skip-preview")]
        self.preview = [_peer("pulumi", "preview")]
        self.destroy = [_peer("pulumi", "destroy", "--yes", "--skip-preview")]


class Terragrunt(Contender):
    """Terragrunt with OpenTofu, and a unit for each instance. `init` is not timed."""

    name = "Terragrunt"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        mirror = self.folder / ".mirror"
        platform = _TERRAFORM_PROVIDER.ensure(print).path.parent
        inside = mirror / "registry.opentofu.org/hashicorp/kubernetes/3.1.0" / platform.name
        shutil.copytree(platform, inside)
        settings = self.folder / ".tofurc"
        block = f"filesystem_mirror {{ path = {json.dumps(str(mirror))} }}"
        settings.write_text(f"provider_installation {{\n  {block}\n}}\n")
        variables = f"TF_CLI_CONFIG_FILE={settings}", f"KUBE_CONFIG_PATH={os.environ['KUBECONFIG']}"
        run_all = ["terragrunt", "run", "--all", "--non-interactive", f"--parallelism={PARALLEL}"]
        run_all += ["--no-auto-provider-cache-dir"]  # The local mirror makes a cache needless.
        self.deploy, self.preview, self.destroy, init = (
            [_peer(*variables, *run_all, verb)] for verb in ("apply", "plan", "destroy", "init")
        )
        self.write({f"app-{index}": "" for index in range(APPLICATIONS)})
        run(*init[0], f"--working-dir={self.folder}")

    def write(self, greetings: dict[str, str]) -> None:
        for name, greeting in greetings.items():
            self._write_unit(name, "workload", f'greeting = "{greeting}"')
            for part, source in (("service", "workload"), ("route", "service")):
                dependency = (
                    f'dependency "source" {{\n  config_path = "../{name}-{source}"\n'
                    '  mock_outputs = { result = "mock" }\n}\n'
                )
                self._write_unit(
                    name, part, "target = dependency.source.outputs.result", dependency
                )

    def _write_unit(self, name: str, part: str, inputs: str, head: str = "") -> None:
        unit = self.folder / f"{name}-{part}"
        shutil.copytree(_MODULES / part, unit, dirs_exist_ok=True)
        (unit / "terragrunt.hcl").write_text(f'{head}inputs = {{ name = "{name}", {inputs} }}\n')


class Helmfile(Contender):
    name = "Helmfile"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.deploy = [_peer("helmfile", "sync", f"--concurrency={PARALLEL}")]
        self.preview = []  # A preview needs the plug-in helm-diff, which conda-forge lacks.
        self.destroy = [_peer("helmfile", "destroy", f"--concurrency={PARALLEL}")]

    def write(self, greetings: dict[str, str]) -> None:
        releases = [
            {"name": name, "chart": str(_CHART), "values": [{"greeting": greeting}]}
            for name, greeting in greetings.items()
        ]
        defaults = {"wait": True, "deleteWait": True, "deleteTimeout": 300, "cascade": "foreground"}
        (self.folder / "helmfile.yaml").write_text(
            yaml.safe_dump({"helmDefaults": defaults, "releases": releases})
        )


class Kubectl(Contender):
    name = "kubectl"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        apply = ("kubectl", "apply", "--server-side", "--filename=all.yaml")
        self.deploy = [_peer(*apply), _peer("kubectl", "rollout", "status", "deployment")]
        self.preview = [_peer(*apply, "--dry-run=server")]
        self.destroy = [_peer("kubectl", "delete", "--cascade=foreground", "--filename=all.yaml")]

    def write(self, greetings: dict[str, str]) -> None:
        template = (_CHART / "templates" / "application.yaml").read_text()
        filled = (
            template.replace("{{ .Release.Name }}", name).replace(
                "{{ .Values.greeting }}", greeting
            )
            for name, greeting in greetings.items()
        )
        (self.folder / "all.yaml").write_text("".join(filled))

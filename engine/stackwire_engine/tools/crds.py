"""The CRDs that `traefik.controller` installs, as one file. Each part has its checksum pinned."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from stackwire import StackwireError
from stackwire_engine.tools.release import download
from stackwire_engine.tools.source import Progress, Source, run_step

NAME = "traefik-crds"


@dataclass(frozen=True)
class _Project:
    repository: str
    go_module: str
    version: str
    files: dict[str, str]
    """Their SHA-256 sums, by their paths."""


_GATEWAY_SUMS = {
    "backendtlspolicies": "9b8818172153d72f9c84032db0be0a4a657277d13f5bbc22226ad9481ff57971",
    "gatewayclasses": "234ad4b2757ee1b3596a4187bb98df071c5bbdd9e1806f692f2dbf8387e6bef4",
    "gateways": "7416e8300eb4d8c0a71a23445609075bbacbe8bc80104584b019cfe1ebe77c31",
    "grpcroutes": "979f4125d44d3df24659ba00d1d04ff8e76c45423193e8aae82dd5810d7827df",
    "httproutes": "682203b109baecb18d38073a578f7bc2c17d22fe9b0c27bf030850abe014c370",
    "referencegrants": "a8902c486eed0b7339f5bb8a476ccaba0918eb038048402bdc01cbb69b0fbb51",
    "tlsroutes": "818e4827c469a40e2527a2851591e656782c50fea8dd44812c900d219da09345",
}
_TRAEFIK_FILE = "docs/content/reference/dynamic-configuration/kubernetes-crd-definition-v1.yml"
_PROJECTS = (
    _Project(
        "kubernetes-sigs/gateway-api",
        "sigs.k8s.io/gateway-api",
        "v1.5.1",
        {
            f"config/crd/standard/gateway.networking.k8s.io_{kind}.yaml": digest
            for kind, digest in _GATEWAY_SUMS.items()
        },
    ),
    _Project(
        "traefik/traefik",
        "github.com/traefik/traefik/v3",
        "v3.7.1",
        {_TRAEFIK_FILE: "cd2a9f0ac0575dab99cc0f1743e5177684e001122e2e12fa4afd700102f99def"},
    ),
)


class ReleasedCrds(Source):
    origin = "the makers' release"
    folder_name = f"{NAME}-{_PROJECTS[-1].version}-release"

    def install(self, staging: Path, final: Path, progress: Progress) -> None:
        def fetch(project: _Project, path: str) -> bytes:
            url = f"https://raw.githubusercontent.com/{project.repository}/{project.version}/{path}"
            download(url, staging / "part", progress)
            return (staging / "part").read_bytes()

        _join(fetch, self.program(staging, NAME))


@dataclass(frozen=True)
class ModuleCrds(Source):
    """The same files, for machines that reach a module proxy but no release."""

    find_go: Callable[[Progress], Path]

    origin = "their Go modules"
    folder_name = f"{NAME}-{_PROJECTS[-1].version}-go"

    def install(self, staging: Path, final: Path, progress: Progress) -> None:
        go = self.find_go(progress)

        def fetch(project: _Project, path: str) -> bytes:
            progress("downloading")
            module = f"{project.go_module}@{project.version}"
            found = json.loads(run_step([go, "mod", "download", "-json", module], staging))
            return Path(found["Dir"], path).read_bytes()

        _join(fetch, self.program(staging, NAME))


def _join(fetch: Callable[[_Project, str], bytes], target: Path) -> None:
    parts = []
    for project in _PROJECTS:
        for path, digest in project.files.items():
            parts.append(fetch(project, path))
            if hashlib.sha256(parts[-1]).hexdigest() != digest:
                cause = f"{path} of {project.repository} does not match its pinned checksum"
                raise StackwireError(cause, "Check your proxy, and run again.")
    target.parent.mkdir()
    target.write_bytes(b"\n---\n".join(parts))
    target.chmod(0o755)  # Units find their tools on PATH.

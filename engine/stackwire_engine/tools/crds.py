"""The CRDs that `traefik.controller` installs, as one file. Each part has its checksum pinned."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from stackwire import StackwireError
from stackwire_engine.tools.release import download
from stackwire_engine.tools.source import Progress, Source, short_digest

NAME = "traefik-crds"
_GATEWAY_SUMS = {
    "backendtlspolicies": "9b8818172153d72f9c84032db0be0a4a657277d13f5bbc22226ad9481ff57971",
    "gatewayclasses": "234ad4b2757ee1b3596a4187bb98df071c5bbdd9e1806f692f2dbf8387e6bef4",
    "gateways": "7416e8300eb4d8c0a71a23445609075bbacbe8bc80104584b019cfe1ebe77c31",
    "grpcroutes": "979f4125d44d3df24659ba00d1d04ff8e76c45423193e8aae82dd5810d7827df",
    "httproutes": "682203b109baecb18d38073a578f7bc2c17d22fe9b0c27bf030850abe014c370",
    "referencegrants": "a8902c486eed0b7339f5bb8a476ccaba0918eb038048402bdc01cbb69b0fbb51",
    "tlsroutes": "818e4827c469a40e2527a2851591e656782c50fea8dd44812c900d219da09345",
}
_GATEWAY_FOLDER = "kubernetes-sigs/gateway-api/v1.5.1/config/crd/standard"
_TRAEFIK_FOLDER = "traefik/traefik/v3.7.1/docs/content/reference/dynamic-configuration"
SUMS = {
    **{
        f"{_GATEWAY_FOLDER}/gateway.networking.k8s.io_{kind}.yaml": digest
        for kind, digest in _GATEWAY_SUMS.items()
    },
    f"{_TRAEFIK_FOLDER}/kubernetes-crd-definition-v1.yml": (
        "cd2a9f0ac0575dab99cc0f1743e5177684e001122e2e12fa4afd700102f99def"
    ),
}
"""In SHA-256, by the files' paths on the server."""


@dataclass(frozen=True)
class ReleasedCrds(Source):
    base_url: str = "https://raw.githubusercontent.com"

    origin = "the makers' release"

    @property
    def folder_name(self) -> str:
        return f"{NAME}-{short_digest(repr(SUMS))}"

    def install(self, staging: Path, final: Path, progress: Progress) -> None:
        parts = []
        for path, digest in SUMS.items():
            download(f"{self.base_url}/{path}", staging / "part", progress)
            parts.append((staging / "part").read_bytes())
            if hashlib.sha256(parts[-1]).hexdigest() != digest:
                cause = f"{path} does not match its pinned checksum"
                raise StackwireError(cause, "Check your proxy, and run again.")
        target = self.program(staging, NAME)
        target.parent.mkdir()
        target.write_bytes(b"\n---\n".join(parts))
        target.chmod(0o755)  # Units find their tools on PATH.

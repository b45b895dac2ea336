"""OpenTofu and Terraform providers, from their registries or from conda-forge."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from stackwire_engine.tools.conda import Conda
from stackwire_engine.tools.release import architecture, download, published_sums, unpack_release
from stackwire_engine.tools.source import Progress, Source, Unavailable, short_digest


def platform_name() -> str:
    """Return what registries call this kind of machine."""
    return f"{sys.platform}_{architecture()}"


@dataclass(frozen=True)
class ProviderRegistry(Source):
    url: str
    namespace: str
    name: str
    version: str

    origin = "its registry"

    @property
    def folder_name(self) -> str:
        maker = short_digest(f"{self.url}/{self.namespace}")
        return f"terraform-provider-{self.name}-{self.version}-{maker}-release"

    def install(self, staging: Path, final: Path, progress: Progress) -> None:
        def ask(url: str, *keys: str) -> list[str]:
            download(url, staging / "answer", progress)
            try:
                answer: Any = json.loads((staging / "answer").read_bytes())
                return [str(answer[key]) for key in keys]
            except (ValueError, LookupError, TypeError):
                raise Unavailable(f"{url} does not answer as a provider registry") from None

        discovery = f"{self.url}/.well-known/terraform.json"
        [service] = ask(discovery, "providers.v1")
        system = platform_name().replace("_", "/")
        package = urljoin(
            urljoin(discovery, service),
            f"{self.namespace}/{self.name}/{self.version}/download/{system}",
        )
        name, *links = ask(package, "filename", "download_url", "shasums_url")
        archive, sums = (urljoin(package, link) for link in links)
        # Pins go by the end of the name, which the registry must not be free to choose.
        if not name.endswith(f"_{platform_name()}.zip"):
            raise Unavailable(f"it offers {name}, which is not for {platform_name()}")
        unpack_release(archive, name, sums, staging, "terraform-provider-", progress)
        (staging / "answer").unlink()
        if sum(each.endswith(f"_{platform_name()}.zip") for each in published_sums(staging)) > 1:
            raise Unavailable(f"it lists several archives for {platform_name()}")

    def program(self, folder: Path, name: str) -> Path:
        return next(folder.glob(f"bin/{name}*"), folder / "bin" / name)

    def checksums(self, folder: Path) -> dict[str, str]:
        return {
            "_".join(name.removesuffix(".zip").split("_")[-2:]): digest
            for name, digest in published_sums(folder).items()
            if name.endswith(".zip")
        }


class CondaProvider(Conda):
    """conda-forge has one provider of each name, and does not say whose it is."""

    def program(self, folder: Path, name: str) -> Path:
        return next(folder.glob(f"plugins/*/*/*/*/*/{name}*"), folder / "bin" / name)

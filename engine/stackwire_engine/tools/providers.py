"""Installs the Pulumi and Terraform providers that units declare, and pins their checksums."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any
from urllib.parse import urljoin

from stackwire import Invalid, Provider, StackwireError
from stackwire.contract.provider import KUBERNETES
from stackwire.document.files import read_text, write_atomically
from stackwire_engine.tools.catalogue import (
    BRIDGE_PLUGIN,
    KUBERNETES_PLUGIN,
    PULUMI,
    find_go,
    plugin_release,
)
from stackwire_engine.tools.sources import (
    Conda,
    GoBuild,
    ProgressCallback,
    SourceUnavailable,
    ToolSource,
    architecture,
    download,
    published_checksums,
    short_digest,
    unpack_release,
)
from stackwire_engine.tools.tool import Tool

_LOCK_FORMAT = 1
_LOCK_FILE_NAME = "providers.lock.json"

Checksums = dict[str, str]


def platform_name() -> str:
    """Return this machine's platform as Terraform registries name it, such as `linux_amd64`."""
    return f"{sys.platform}_{architecture()}"


@dataclass(frozen=True)
class ProviderRegistry(ToolSource):
    """Downloads a Terraform provider from an OpenTofu or Terraform registry."""

    url: str
    namespace: str
    name: str
    version: str

    origin = "its registry"

    @property
    def folder_name(self) -> str:
        origin = short_digest(f"{self.url}/{self.namespace}")
        return f"terraform-provider-{self.name}-{self.version}-{origin}-release"

    def install(self, staging: Path, final: Path, progress: ProgressCallback) -> None:
        def ask(url: str, *keys: str) -> list[str]:
            download(url, staging / "answer", progress)
            try:
                answer: Any = json.loads((staging / "answer").read_bytes())
                return [str(answer[key]) for key in keys]
            except (ValueError, LookupError, TypeError):
                raise SourceUnavailable(
                    f"{url} did not return a valid provider registry response"
                ) from None

        discovery = f"{self.url}/.well-known/terraform.json"
        [service] = ask(discovery, "providers.v1")
        system = platform_name().replace("_", "/")
        package = urljoin(
            urljoin(discovery, service),
            f"{self.namespace}/{self.name}/{self.version}/download/{system}",
        )
        name, *links = ask(package, "filename", "download_url", "shasums_url")
        archive, sums = (urljoin(package, link) for link in links)
        # The lock file keys checksums by this suffix, so do not let the registry choose it.
        suffix = f"_{platform_name()}.zip"
        if not name.endswith(suffix):
            raise SourceUnavailable(
                f"the registry offers {name}, which is not for {platform_name()}"
            )
        unpack_release(archive, name, sums, staging, "terraform-provider-", progress)
        (staging / "answer").unlink()
        if sum(filename.endswith(suffix) for filename in published_checksums(staging)) > 1:
            raise SourceUnavailable(f"the registry lists several archives for {platform_name()}")

    def program(self, folder: Path, name: str) -> Path:
        return next(folder.glob(f"bin/{name}*"), folder / "bin" / name)

    def checksums(self, folder: Path) -> dict[str, str]:
        return {
            "_".join(name.removesuffix(".zip").split("_")[-2:]): digest
            for name, digest in published_checksums(folder).items()
            if name.endswith(".zip")
        }


class CondaProvider(Conda):
    """Installs a Terraform provider from conda-forge, by name only, ignoring its namespace."""

    def program(self, folder: Path, name: str) -> Path:
        return next(folder.glob(f"plugins/*/*/*/*/*/{name}*"), folder / "bin" / name)


@dataclass(frozen=True)
class ProviderLockFile:
    """The `providers.lock.json` file beside a graph, which pins its providers' checksums.

    A checksum is recorded on first use, and a different one is rejected from then on.
    """

    folder: Path

    def verify_and_pin(self, provider: Provider, sums: Checksums, program: Path) -> None:
        """Raise if a provider's checksums differ from the lock file's, and record any new ones."""
        pins = self._read() if sums else {}
        pinned = pins.get(str(provider), {})
        if changed := [name for name in sums if pinned.get(name, sums[name]) != sums[name]]:
            cause = f"{provider} does not match the checksum for {changed[0]} in {self._file}"
            remedy = (
                f"The provider was not run. Delete the cache folder that holds {program}, and run "
                "again. If this version really was republished, delete its entry in the lock file."
            )
            raise StackwireError(cause, remedy)
        if not sums.keys() <= pinned.keys():
            document = {"format": _LOCK_FORMAT, "providers": pins | {str(provider): pinned | sums}}
            text = json.dumps(document, indent=2, sort_keys=True)
            write_atomically(self._file, f"{text}\n".encode())

    @property
    def _file(self) -> Path:
        return self.folder / _LOCK_FILE_NAME

    def _read(self) -> dict[str, Checksums]:
        if not self._file.exists():
            return {}
        try:
            document = json.loads(read_text(self._file).text)
            is_newer = document["format"] > _LOCK_FORMAT
            pins = (
                {} if is_newer else {key: {**sums} for key, sums in document["providers"].items()}
            )
        except (ValueError, LookupError, TypeError, AttributeError):
            remedy = "Restore it from version control, or delete it to pin the providers again."
            raise Invalid(f"the provider lock file {self._file} is damaged", remedy) from None
        if is_newer:
            raise Invalid(
                f"{self._file} was written by a newer version of Stackwire", "Upgrade Stackwire."
            )
        return pins


@dataclass(frozen=True)
class PulumiBinaries:
    """The executables that one Pulumi invocation needs: the CLI and its providers."""

    tools: tuple[Path, ...] = ()
    """The Pulumi CLI, followed by its plugins. If two have the same name, the later is used."""
    bridged: Mapping[str, Path] = field(default_factory=dict)
    """The folder of each Terraform provider, by its path in the Pulumi bridge's cache."""


class ProviderInstaller:
    """Finds or installs the providers of one graph, each on first use, and caches their paths."""

    def __init__(self, graph_folder: Path) -> None:
        self._pins = ProviderLockFile(graph_folder)
        self._lock = Lock()
        self._paths: dict[Provider | Tool, Path] = {}

    def binaries(self, providers: Iterable[Provider], progress: ProgressCallback) -> PulumiBinaries:
        tools = [self.program(PULUMI, progress)]
        bridged = {}
        for provider in providers:
            path = self.program(provider, progress)
            if provider.address:
                bridged[f"{provider.address}/{provider.version}/{platform_name()}"] = path.parent
            tools.append(self.program(BRIDGE_PLUGIN, progress) if provider.address else path)
        return PulumiBinaries(tuple(tools), bridged)

    def program(self, wanted: Provider | Tool, progress: ProgressCallback) -> Path:
        if wanted not in self._paths:
            self._paths[wanted] = (
                wanted.ensure(progress).path
                if isinstance(wanted, Tool)
                else self._provider(wanted, progress)
            )
        return self._paths[wanted]

    def _provider(self, provider: Provider, progress: ProgressCallback) -> Path:
        if provider.name == KUBERNETES.name:
            return self.program(KUBERNETES_PLUGIN, progress)
        tool = tool_for(provider)
        if not (provider.address or tool.find()) and (
            own := _user_installed_plugin(tool.name, provider)
        ):
            return own
        program = tool.ensure(progress)
        with self._lock:
            self._pins.verify_and_pin(provider, tool.checksums(program), program.path)
        return program.path


def tool_for(provider: Provider) -> Tool:
    return _bridged_tool(provider) if provider.address else _native_tool(provider)


def _bridged_tool(provider: Provider) -> Tool:
    registry, namespace, name = provider.address.split("/")
    program = f"terraform-provider-{name}"
    version = provider.version
    major = version.partition(".")[0]
    module = f"github.com/{namespace}/{program}" + (f"/v{major}" if int(major) > 1 else "")
    sources = (
        ProviderRegistry(f"https://{registry}", namespace, name, version),
        CondaProvider(program, version),
        GoBuild(program, version, (), "main.version", find_go, f"{module}@v{version}"),
    )
    return Tool(program, (), None, sources, f"Check the address and the version of {provider}.")


def _native_tool(provider: Provider) -> Tool:
    program = f"pulumi-resource-{provider.name}"
    sources: list[ToolSource] = [plugin_release(provider)]
    if package := provider.go_package:
        sources.append(GoBuild(program, provider.version, (), "main.version", find_go, package))
    remedy = f"Declare the provider's release URL or Go package, or put {program} on PATH."
    return Tool(program, (), None, tuple(sources), remedy)


def _user_installed_plugin(program: str, provider: Provider) -> Path | None:
    """Return the provider plugin installed by `pulumi plugin install`, or else one on PATH."""
    home = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi")
    installed = home / "plugins" / f"resource-{provider.name}-v{provider.version}"
    found = shutil.which(program, path=installed) or shutil.which(program)
    return Path(found).absolute() if found else None

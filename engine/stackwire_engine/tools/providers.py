"""OpenTofu and Terraform providers, from their registries or from conda-forge."""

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

# MERGED stackwire_engine.tools.terraform: OpenTofu and Terraform providers, from their registries or from conda-forge.


def platform_name() -> str:
    """Return what registries call this kind of machine."""
    return f"{sys.platform}_{architecture()}"


@dataclass(frozen=True)
class ProviderRegistry(ToolSource):
    url: str
    namespace: str
    name: str
    version: str

    origin = "its registry"

    @property
    def folder_name(self) -> str:
        maker = short_digest(f"{self.url}/{self.namespace}")
        return f"terraform-provider-{self.name}-{self.version}-{maker}-release"

    def install(self, staging: Path, final: Path, progress: ProgressCallback) -> None:
        def ask(url: str, *keys: str) -> list[str]:
            download(url, staging / "answer", progress)
            try:
                answer: Any = json.loads((staging / "answer").read_bytes())
                return [str(answer[key]) for key in keys]
            except (ValueError, LookupError, TypeError):
                raise SourceUnavailable(f"{url} does not answer as a provider registry") from None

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
            raise SourceUnavailable(f"it offers {name}, which is not for {platform_name()}")
        unpack_release(archive, name, sums, staging, "terraform-provider-", progress)
        (staging / "answer").unlink()
        if (
            sum(each.endswith(f"_{platform_name()}.zip") for each in published_checksums(staging))
            > 1
        ):
            raise SourceUnavailable(f"it lists several archives for {platform_name()}")

    def program(self, folder: Path, name: str) -> Path:
        return next(folder.glob(f"bin/{name}*"), folder / "bin" / name)

    def checksums(self, folder: Path) -> dict[str, str]:
        return {
            "_".join(name.removesuffix(".zip").split("_")[-2:]): digest
            for name, digest in published_checksums(folder).items()
            if name.endswith(".zip")
        }


class CondaProvider(Conda):
    """conda-forge has one provider of each name, and does not say whose it is."""

    def program(self, folder: Path, name: str) -> Path:
        return next(folder.glob(f"plugins/*/*/*/*/*/{name}*"), folder / "bin" / name)


# MERGED stackwire_engine.tools.pins: The checksums of a graph's providers, which are kept beside it and committed.


_LOCK_FORMAT = 1
_LOCK_FILE_NAME = "providers.lock.json"

Checksums = dict[str, str]


@dataclass(frozen=True)
class ProviderLockFile:
    """A sum is pinned when it is first seen. From then on, no other is accepted."""

    folder: Path

    def verify_and_pin(self, provider: Provider, sums: Checksums, program: Path) -> None:
        """Raise if a program's sums are not the pinned ones, and pin those that are new."""
        pins = self._read() if sums else {}
        pinned = pins.get(str(provider), {})
        if changed := [name for name in sums if pinned.get(name, sums[name]) != sums[name]]:
            cause = f"{provider} does not match the checksum for {changed[0]} in {self._file}"
            remedy = (
                f"It was not run. Remove its folder, which holds {program}, and run again. "
                "If its makers really have released it anew, remove its entry from that file."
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
                {} if is_newer else {key: {**each} for key, each in document["providers"].items()}
            )
        except (ValueError, LookupError, TypeError, AttributeError):
            remedy = "Restore it from version control, or remove it to pin the providers anew."
            raise Invalid(f"{self._file} is damaged", remedy) from None
        if is_newer:
            raise Invalid(f"{self._file} is newer than this Stackwire reads", "Upgrade Stackwire.")
        return pins


# MERGED stackwire_engine.tools.providers: Installs the providers that units declare.


@dataclass(frozen=True)
class PulumiBinaries:
    """The programs that one start of Pulumi needs."""

    tools: tuple[Path, ...] = ()
    """The CLI itself, then its plug-ins. Of two with one name, the later is used."""
    bridged: Mapping[str, Path] = field(default_factory=dict)
    """The folder of each provider that the bridge runs, by its place in the bridge's cache."""


class ProviderInstaller:
    """One graph's providers. Each is looked for once, when it is first needed."""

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
    remedy = "Say where its releases are or which Go package it is, or put it on PATH."
    return Tool(program, (), None, tuple(sources), remedy)


def _user_installed_plugin(program: str, provider: Provider) -> Path | None:
    """Return the plug-in from `pulumi plugin install`, or else from PATH."""
    home = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi")
    installed = home / "plugins" / f"resource-{provider.name}-v{provider.version}"
    found = shutil.which(program, path=installed) or shutil.which(program)
    return Path(found).absolute() if found else None

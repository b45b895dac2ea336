"""Installs the providers that units declare."""

import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock

from stackwire import Provider
from stackwire.contract.provider import KUBERNETES
from stackwire_engine.tools.catalogue import (
    BRIDGE_PLUGIN,
    PROVIDER,
    PULUMI,
    find_go,
    plugin_release,
)
from stackwire_engine.tools.go_build import GoBuild
from stackwire_engine.tools.pins import Pins
from stackwire_engine.tools.source import Progress, Source
from stackwire_engine.tools.terraform import CondaProvider, ProviderRegistry, platform_name
from stackwire_engine.tools.tool import Tool


@dataclass(frozen=True)
class Equipment:
    """The programs that one start of Pulumi needs."""

    tools: tuple[Path, ...] = ()
    """The CLI itself, then its plug-ins. Of two with one name, the later is used."""
    bridged: Mapping[str, Path] = field(default_factory=dict)
    """The folder of each provider that the bridge runs, by its place in the bridge's cache."""


class ProviderShelf:
    """One graph's providers. Each is looked for once, when it is first needed."""

    def __init__(self, graph_folder: Path) -> None:
        self._pins = Pins(graph_folder)
        self._lock = Lock()
        self._paths: dict[Provider | Tool, Path] = {}

    def equipment(self, providers: Iterable[Provider], progress: Progress) -> Equipment:
        tools = [self.program(PULUMI, progress)]
        bridged = {}
        for provider in providers:
            path = self.program(provider, progress)
            if provider.address:
                bridged[f"{provider.address}/{provider.version}/{platform_name()}"] = path.parent
            tools.append(self.program(BRIDGE_PLUGIN, progress) if provider.address else path)
        return Equipment(tuple(tools), bridged)

    def program(self, wanted: Provider | Tool, progress: Progress) -> Path:
        if wanted not in self._paths:
            self._paths[wanted] = (
                wanted.ensure(progress).path
                if isinstance(wanted, Tool)
                else self._provider(wanted, progress)
            )
        return self._paths[wanted]

    def _provider(self, provider: Provider, progress: Progress) -> Path:
        if provider.name == KUBERNETES.name:
            return self.program(PROVIDER, progress)
        tool = tool_for(provider)
        if not (provider.address or tool.find()) and (own := _users_own(tool.name, provider)):
            return own
        program = tool.ensure(progress)
        with self._lock:
            self._pins.hold(provider, tool.checksums(program), program.path)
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
    sources: list[Source] = [plugin_release(provider)]
    if package := provider.go_package:
        sources.append(GoBuild(program, provider.version, (), "main.version", find_go, package))
    remedy = "Say where its releases are or which Go package it is, or put it on PATH."
    return Tool(program, (), None, tuple(sources), remedy)


def _users_own(program: str, provider: Provider) -> Path | None:
    """Return the plug-in from `pulumi plugin install`, or else from PATH."""
    home = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi")
    installed = home / "plugins" / f"resource-{provider.name}-v{provider.version}"
    found = shutil.which(program, path=installed) or shutil.which(program)
    return Path(found).absolute() if found else None

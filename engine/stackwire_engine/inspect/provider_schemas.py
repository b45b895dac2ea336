"""Asks a provider for its schema. It is installed and pinned first, like any that a run needs."""

import json
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from stackwire import Provider, StackwireError
from stackwire_engine.inspect.terraform_sets import Keys, sets_of
from stackwire_engine.reporting.events import Listener, Preparing
from stackwire_engine.state.lock import new_run_mark
from stackwire_engine.state.pulumi_cli import PulumiCli
from stackwire_engine.tools.providers import ProviderShelf
from stackwire_engine.tools.source import event_for

_LONGEST_WAIT = 20 * 60


class ProviderSchema(NamedTuple):
    pulumi: dict[str, Any]
    terraform: dict[str, Any]
    """Of a provider that the bridge runs: its own schema, and Pulumi's names for what is in it."""
    sets: dict[tuple[str, str], set[Keys]]
    """Of such a provider: the paths of the sets in each `resource` and `data` source."""


def schema_of(
    provider: Provider, only: Collection[str], graph_folder: Path, emit: Listener
) -> ProviderSchema:
    """Return a provider's schema. The bridge leaves out all but `only`, which is much quicker."""

    def progress(step: str) -> None:
        emit(event_for(step))

    shelf = ProviderShelf(graph_folder)
    equipment = shelf.equipment([provider], progress)
    plugin = str(equipment.tools[-1])
    emit(Preparing(f"Reading the schema of {provider}"))
    with tempfile.TemporaryDirectory(prefix="stackwire-") as folder:
        unused_state = Path(folder).as_uri()
        cli = PulumiCli("schema", unused_state, Path(), new_run_mark())
        cli = cli.equipped(equipment).within(Path(folder))

        def ask(*args: str) -> dict[str, Any]:
            try:
                return dict(json.loads(cli.run("package", *args, seconds=_LONGEST_WAIT)))
            except (StackwireError, ValueError) as error:
                cause = error.cause if isinstance(error, StackwireError) else "it is not JSON"
                remedy = "Check that this is a provider, and made for this kind of machine."
                raise StackwireError(f"{provider} gives no schema: {cause}", remedy) from None

        if not provider.address:
            return ProviderSchema(ask("get-schema", plugin), {}, {})
        which = ["--", provider.address, provider.version, f"--provider-name={provider.name}"]
        mapping = ask("get-mapping", "terraform", plugin, "", *which)
        known = {*mapping.get("resources", ()), *mapping.get("dataSources", ())}
        included = [f"--include={','.join(known.intersection(only))}"] if only else []
        if only and not known.issuperset(only):
            return ProviderSchema({}, mapping, {})  # Its reader says which name is wrong.
        sets = sets_of(shelf.program(provider, progress), Path(folder))
        return ProviderSchema(ask("get-schema", plugin, *which, *included), mapping, sets)

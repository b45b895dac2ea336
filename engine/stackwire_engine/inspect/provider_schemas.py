"""Asks a provider for its schema. It is installed and pinned first, like any that a run needs."""

import json
import os
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from google.protobuf import empty_pb2, unknown_fields

from stackwire import Provider, StackwireError
from stackwire_engine.reporting.events import Listener, Preparing
from stackwire_engine.state.lock import new_run_id
from stackwire_engine.state.pulumi_cli import PulumiCli
from stackwire_engine.tools.providers import ProviderInstaller
from stackwire_engine.tools.sources import progress_event

# MERGED stackwire_engine.inspect.terraform_sets: Asks an OpenTofu or Terraform provider which of its attributes are sets.
# MERGED
# MERGED The bridge tells all else, and calls those lists. The numbers here are the plug-in protocol's.


_HANDSHAKE = {
    "TF_PLUGIN_MAGIC_COOKIE": "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2",
    "PLUGIN_PROTOCOL_VERSIONS": "5,6",
}
_METHODS = {"5": "/tfplugin5.Provider/GetSchema", "6": "/tfplugin6.Provider/GetProviderSchema"}
_SECTIONS = {"resource": 2, "data": 3}
_NESTED_AS_SET = [3]
_GRPC_TIMEOUT_SECONDS = 300

Keys = tuple[str, ...]


def _set_attributes(program: Path, scratch: Path) -> dict[tuple[str, str], set[Keys]]:
    """Return the paths of the sets in each resource and data source, by its kind and name."""
    answer = _fields(_schema_from(program, scratch))
    sets = {}
    for kind, number in _SECTIONS.items():
        for entry in map(_fields, answer[number]):
            blocks = _fields(entry[2][0])[2]
            sets[kind, entry[1][0].decode()] = {path for each in blocks for path in _in_block(each)}
    return sets


def _schema_from(program: Path, scratch: Path) -> bytes:
    with subprocess.Popen(
        [program],
        env=os.environ | _HANDSHAKE | {"TMPDIR": str(scratch)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            assert process.stdout
            _, protocol, _, socket, *_ = process.stdout.readline().decode().split("|")
            unlimited = [("grpc.max_receive_message_length", -1)]
            with grpc.insecure_channel(f"unix:{socket}", unlimited) as channel:
                ask: Any = channel.unary_unary(_METHODS[protocol])
                return bytes(ask(b"", _GRPC_TIMEOUT_SECONDS))
        except (ValueError, KeyError, grpc.RpcError):
            raise StackwireError(f"{program} does not answer as a provider") from None
        finally:
            process.kill()


def _in_block(message: bytes) -> Iterator[Keys]:
    block = _fields(message)
    for attribute in block[2]:
        yield from _in_attribute(attribute)
    for nested in map(_fields, block[3]):
        name = nested[1][0].decode()
        if nested[3] == _NESTED_AS_SET:
            yield (name,)
        yield from ((name, *path) for each in nested[2] for path in _in_block(each))


def _in_attribute(message: bytes) -> Iterator[Keys]:
    attribute = _fields(message)
    name = attribute[1][0].decode()
    for kind in attribute[2]:
        yield from _in_type(json.loads(kind), (name,))
    # In the older protocol, that number is a flag.
    for nested in (_fields(each) for each in attribute[10] if isinstance(each, bytes)):
        if nested[3] == _NESTED_AS_SET:
            yield (name,)
        yield from ((name, *path) for each in nested[1] for path in _in_attribute(each))


def _in_type(kind: Any, path: Keys) -> Iterator[Keys]:
    match kind:
        case ["object", dict(attributes), *_]:
            for name, each in attributes.items():
                yield from _in_type(each, (*path, name))
        case [sort, inner]:
            if sort == "set":
                yield path
            yield from (each for each in _in_type(inner, path) if each != path)


def _fields(message: bytes) -> defaultdict[int, list[Any]]:
    """Return the values in a protobuf message, by the numbers of their fields."""
    fields = defaultdict(list)
    for each in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message)):
        fields[each.field_number].append(each.data)
    return fields


# MERGED stackwire_engine.inspect.provider_schemas: Asks a provider for its schema. It is installed and pinned first, like any that a run needs.


_SCHEMA_TIMEOUT_SECONDS = 20 * 60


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
        emit(progress_event(step))

    shelf = ProviderInstaller(graph_folder)
    binaries = shelf.binaries([provider], progress)
    plugin = str(binaries.tools[-1])
    emit(Preparing(f"Reading the schema of {provider}"))
    with tempfile.TemporaryDirectory(prefix="stackwire-") as folder:
        unused_state = Path(folder).as_uri()
        cli = PulumiCli("schema", unused_state, Path(), new_run_id())
        cli = cli.with_tools(binaries).within(Path(folder))

        def ask(*args: str) -> dict[str, Any]:
            try:
                return dict(json.loads(cli.run("package", *args, seconds=_SCHEMA_TIMEOUT_SECONDS)))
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
        sets = _set_attributes(shelf.program(provider, progress), Path(folder))
        return ProviderSchema(ask("get-schema", plugin, *which, *included), mapping, sets)

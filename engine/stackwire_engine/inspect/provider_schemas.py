"""Reads a provider's schema, from which `stackwire add` generates units."""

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

Keys = tuple[str, ...]
_HANDSHAKE = {
    "TF_PLUGIN_MAGIC_COOKIE": "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2",
    "PLUGIN_PROTOCOL_VERSIONS": "5,6",
}
_METHODS = {"5": "/tfplugin5.Provider/GetSchema", "6": "/tfplugin6.Provider/GetProviderSchema"}
_SECTIONS = {"resource": 2, "data": 3}
_NESTED_AS_SET = [3]
_GRPC_TIMEOUT_SECONDS = 300
_SCHEMA_TIMEOUT_SECONDS = 20 * 60


class ProviderSchema(NamedTuple):
    pulumi: dict[str, Any]
    terraform: dict[str, Any]
    """For a bridged Terraform provider, its own schema and the mapping to Pulumi's names."""
    sets: dict[tuple[str, str], set[Keys]]
    """For a bridged Terraform provider, the paths of set-typed attributes, by kind and name."""


def schema_of(
    provider: Provider, only: Collection[str], graph_folder: Path, emit: Listener
) -> ProviderSchema:
    """Install and pin a provider, and return its schema.

    For a bridged Terraform provider, `only` limits the schema to those resources, which is much
    faster.
    """

    def progress(step: str) -> None:
        emit(progress_event(step))

    installer = ProviderInstaller(graph_folder)
    binaries = installer.binaries([provider], progress)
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
                cause = (
                    error.cause if isinstance(error, StackwireError) else "the response is not JSON"
                )
                remedy = (
                    "Check that it is a provider, and that it is built for this OS and "
                    "architecture."
                )
                raise StackwireError(
                    f"cannot read the schema of {provider}: {cause}", remedy
                ) from None

        if not provider.address:
            return ProviderSchema(ask("get-schema", plugin), {}, {})
        which = ["--", provider.address, provider.version, f"--provider-name={provider.name}"]
        mapping = ask("get-mapping", "terraform", plugin, "", *which)
        known = {*mapping.get("resources", ()), *mapping.get("dataSources", ())}
        included = [f"--include={','.join(known.intersection(only))}"] if only else []
        if only and not known.issuperset(only):
            return ProviderSchema({}, mapping, {})  # The caller reports which name is unknown.
        sets = _set_attributes(installer.program(provider, progress), Path(folder))
        return ProviderSchema(ask("get-schema", plugin, *which, *included), mapping, sets)


def _set_attributes(program: Path, scratch: Path) -> dict[tuple[str, str], set[Keys]]:
    """Ask a Terraform provider for the paths of set-typed attributes, by resource kind and name.

    Pulumi's bridge reports sets as lists, so the provider is asked directly. The field numbers used
    here are those of Terraform's plug-in protocol.
    """
    answer = _fields(_schema_from(program, scratch))
    sets = {}
    for kind, number in _SECTIONS.items():
        for entry in map(_fields, answer[number]):
            blocks = _fields(entry[2][0])[2]
            sets[kind, entry[1][0].decode()] = {
                path for block in blocks for path in _in_block(block)
            }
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
            raise StackwireError(
                f"{program} does not answer as a Terraform or OpenTofu provider"
            ) from None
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
        yield from ((name, *path) for child in nested[2] for path in _in_block(child))


def _in_attribute(message: bytes) -> Iterator[Keys]:
    attribute = _fields(message)
    name = attribute[1][0].decode()
    for kind in attribute[2]:
        yield from _in_type(json.loads(kind), (name,))
    # In protocol version 5, field 10 is a boolean.
    for nested in (_fields(child) for child in attribute[10] if isinstance(child, bytes)):
        if nested[3] == _NESTED_AS_SET:
            yield (name,)
        yield from ((name, *path) for child in nested[1] for path in _in_attribute(child))


def _in_type(kind: Any, path: Keys) -> Iterator[Keys]:
    match kind:
        case ["object", dict(attributes), *_]:
            for name, attribute_type in attributes.items():
                yield from _in_type(attribute_type, (*path, name))
        case [sort, inner]:
            if sort == "set":
                yield path
            yield from (inner_path for inner_path in _in_type(inner, path) if inner_path != path)


def _fields(message: bytes) -> defaultdict[int, list[Any]]:
    """Parse a protobuf message without its schema, and return its values by field number."""
    fields = defaultdict(list)
    for field in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message)):
        fields[field.field_number].append(field.data)
    return fields

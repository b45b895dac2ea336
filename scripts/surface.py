"""Adds new public names to tests/release/surface.txt.

The script removes no line, because released names must keep working.
"""

import dataclasses
import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, get_args, get_origin

import click

from stackwire import Claim, Composite, Context, Entity, Model, Unit
from stackwire.catalogue.catalogue import Catalogue, FieldDescription, describe, fields_of
from stackwire.contract.entry_points import registered
from stackwire_designer.cli.dispatch import stackwire

REPOSITORY = Path(__file__).parent.parent
PINNED = REPOSITORY / "tests" / "release" / "surface.txt"
MODULES = (
    *(
        f"stackwire{part}"
        for part in (
            "",
            ".acme",
            ".apps",
            ".compute",
            ".dns",
            ".k8s",
            ".kit",
            ".net",
            ".ssh",
            ".stores",
            ".traefik",
        )
    ),
    "stackwire_engine",
    "stackwire_engine.testing",
    "stackwire_units.components",
    "stackwire_units.kit",
    "stackwire_units.stores",
)


def surface() -> set[str]:
    """Return one line for each thing that a user's program, script, graph or state may rely on."""
    return {*_python(), *_units(), *_command("stackwire", stackwire), *_claims(), *_status_keys()}


def _python() -> Iterator[str]:
    modules = map(import_module, MODULES)
    exports = {
        f"python {each.__name__}.{name}": getattr(each, name)
        for each in modules
        for name in each.__all__
    }
    for place, value in exports.items():
        yield place + (_signature(value) if inspect.isfunction(value) else "")
        if isinstance(value, type):
            bases = (
                each
                for each in value.__mro__[1:]
                if each in exports.values() or issubclass(each, BaseException)
            )
            yield from (f"{place} is a {base.__name__}" for base in bases)
            yield from (place + member for member in _members(value))


def _members(owner: type) -> Iterator[str]:
    if issubclass(owner, Entity):
        yield f" is the entity {owner.entity_type}"
    if issubclass(owner, Model):
        yield from (f".{_field(_as_released(owner, field))}" for field in fields_of(owner))
    elif dataclasses.is_dataclass(owner):
        yield from (
            f".{field.name}"
            for field in dataclasses.fields(owner)
            if not field.name.startswith("_")
        )
    if issubclass(owner, Unit) and owner not in (Unit, Composite):
        yield f" is the unit {owner.unit_type}"
        return
    own = [base for base in reversed(owner.__mro__) if base.__module__.startswith("stackwire")]
    has_own_init = (
        not dataclasses.is_dataclass(owner) and owner is not Context
    )  # Only the engine makes a context.
    for name, member in {
        name: member for base in own for name, member in vars(base).items()
    }.items():
        if not name.startswith(("_", "model_")) or (name == "__init__" and has_own_init):
            function = getattr(member, "__func__", member)
            yield f".{name}{_signature(function) if inspect.isfunction(function) else ''}"


def _as_released(owner: type[Model], field: FieldDescription) -> FieldDescription:
    """Describe a Mapping or Sequence field by that bare name, as surface.txt lists such fields."""
    annotation = owner.model_fields[field["name"]].annotation
    for each in (annotation, *get_args(annotation)):
        for container in (Mapping, Sequence):
            if get_origin(each) is container:
                return {**field, "type": container.__name__}
    return field


def _signature(function: Callable[..., Any]) -> str:
    def bare(parameter: inspect.Parameter) -> inspect.Parameter:
        is_plain = parameter.default is parameter.empty or isinstance(
            parameter.default, str | int | tuple | None
        )
        return parameter.replace(
            annotation=parameter.empty, default=parameter.default if is_plain else ...
        )

    return str(inspect.Signature(list(map(bare, inspect.signature(function).parameters.values()))))


def _units() -> Iterator[str]:
    for unit in (
        describe(each) for each in Catalogue().units() if each.__module__.startswith("stackwire.")
    ):
        for title, fields in {
            "arg": unit["args"],
            "input": unit["inputs"],
            "output": unit["outputs"],
        }.items():
            yield from (f"unit {unit['type']} {title} {_field(field)}" for field in fields)


def _field(field: FieldDescription) -> str:
    default = (
        ""
        if field["default"] in (None, {}, [])
        else f" = {json.dumps(field['default'], default=str)}"
    )
    return f"{field['name']}: {field['type']}{', required' if field['required'] else default}"


def _command(path: str, command: click.Command) -> Iterator[str]:
    arguments = [
        each.human_readable_name for each in command.params if isinstance(each, click.Argument)
    ]
    yield " ".join(["command", path, *arguments])
    for option in (each for each in command.params if isinstance(each, click.Option)):
        values = "|".join(option.type.choices) if isinstance(option.type, click.Choice) else "VALUE"
        yield from (
            f"command {path} {flag}{'' if option.is_flag else f'={values}'}" for flag in option.opts
        )
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            if child := command.get_command(context, name):
                yield from _command(f"{path} {name}", child)


def _claims() -> Iterator[str]:
    """Yield the fields of the built-in claims, under the names that the state stores."""
    for name, [entry] in registered("claims").items():
        yield from _claim(name, entry.load())


def _claim(name: str, claim: type[Claim]) -> Iterator[str]:
    return (f"claim {name}.{_field(field)}" for field in fields_of(claim))


def _status_keys() -> Iterator[str]:
    for file in (REPOSITORY / "units").rglob("*.py"):
        yield from (f"status {key}" for key in re.findall(r'\.status\("(\w+)"', file.read_text()))


if __name__ == "__main__":
    PINNED.write_text(
        "".join(f"{line}\n" for line in sorted(surface().union(PINNED.read_text().splitlines())))
    )

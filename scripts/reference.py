"""Writes the references of units, of the kit and of the designer's keys from their declarations."""

import inspect
import json
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, get_args

from scripts import api_reference
from stackwire import (
    Entity,
    Late,
    Model,
    Unit,
    acme,
    apps,
    compute,
    dns,
    k8s,
    net,
    ssh,
    stores,
    traefik,
)
from stackwire.catalogue.catalogue import Catalogue, FieldDescription, describe, fields_of
from stackwire_designer.tui.actions import ACTIONS, MOUSE

REFERENCE = Path(__file__).parents[1] / "docs" / "reference"
_NOTICE = "<!-- Written by `make docs`. Edit the declarations instead. -->"


def pages() -> dict[Path, str]:
    built_in = [each for each in Catalogue().units() if each.__module__.startswith("stackwire.")]
    lines = {
        "units/README.md": _index(built_in),
        "records.md": _records(built_in),
        "entities.md": _entities(),
        "kit.md": iter([f"# The kit\n\n{_NOTICE}", *api_reference.lines()]),
        "keys.md": _keys(),
    }
    for family in {_family(each) for each in built_in}:
        members = [each for each in built_in if _family(each) == family]
        lines[f"units/{family}.md"] = _family_page(family, members)
    return {REFERENCE / name: "\n".join([*page, ""]) for name, page in lines.items()}


def _family(unit: type[Unit]) -> str:
    return unit.unit_type.partition(".")[0]


def _index(units: list[type[Unit]]) -> Iterator[str]:
    yield f"# Units\n\n{_NOTICE}\n\n`stackwire units TYPE` describes a unit in the terminal.\n"
    yield "| unit | is |\n| --- | --- |"
    for unit in units:
        link = f"{_family(unit)}.md#{unit.unit_type.replace('.', '')}"
        yield f"| [`{unit.unit_type}`]({link}) | {describe(unit)['doc'].splitlines()[0]} |"


def _family_page(family: str, units: list[type[Unit]]) -> Iterator[str]:
    yield f"# The units of `{family}`\n\n{_NOTICE}\n"
    yield (
        "Inputs and outputs carry [entities](../entities.md). "
        "A capitalised arg type is a nested [record](../records.md)."
    )
    names = _public_names()
    for declared in units:
        unit = describe(declared)
        in_python = f"\n\nIn Python: `{names[declared]}`." if declared in names else ""
        yield f"\n## {unit['type']}\n\n{unit['doc']}{in_python}"
        yield from _table("input", unit["inputs"])
        yield from _table("arg", unit["args"])
        yield from _table("output", unit["outputs"])


def _records(units: list[type[Unit]]) -> Iterator[str]:
    yield f"# Records\n\n{_NOTICE}\n"
    yield "These are the types of the [units'](units/README.md) nested args."
    records = {name: fields for unit in units for name, fields in describe(unit)["records"].items()}
    for name, fields in sorted(records.items()):
        yield f"\n## {name}"
        yield from _table("field", fields)


def _entities() -> Iterator[str]:
    yield f"# Entities\n\n{_NOTICE}\n"
    yield "An entity is the typed value on a wire. An input accepts its entity type and subtypes."
    entities = {each: name for each, name in _public_names().items() if issubclass(each, Entity)}
    for entity, class_name in sorted(entities.items(), key=lambda item: item[0].entity_type):
        base: Any = entity.__base__
        kinship = f", a `{base.entity_type}`" if base in entities else ""
        doc = inspect.cleandoc(entity.__doc__ or "")
        yield f"\n## {entity.entity_type}\n\n`{class_name}`{kinship}. {doc}".rstrip()
        inherited = base.model_fields if base in entities else {}
        own = [field for field in _marking_late(entity) if field["name"] not in inherited]
        yield from _table("field", own)
    yield "\n## ServicePort"
    yield from _table("field", list(_marking_late(k8s.ServicePort)))


def _public_names() -> dict[Any, str]:
    return {
        value: f"{package.__name__}.{name}"
        for package in (acme, compute, dns, k8s, net, ssh, stores, traefik, apps)
        for name in package.__all__
        if isinstance(value := getattr(package, name), type)
    }


def _marking_late(model: type[Model]) -> Iterator[FieldDescription]:
    late_rule = get_args(Late)[-1]
    for field in fields_of(model):
        is_late = late_rule in model.model_fields[field["name"]].metadata
        yield {**field, "type": f"{field['type']}, known after deploy"} if is_late else field


def _table(heading: str, fields: list[FieldDescription]) -> Iterator[str]:
    if fields:
        yield f"\n| {heading} | type | |\n| --- | --- | --- |"
    for field in fields:
        note = "Required. " if field["required"] and heading != "output" else ""
        default = (
            ""
            if field["default"] in (None, {}, [])
            else f" By default `{json.dumps(field['default'])}`."
        )
        yield f"| `{field['name']}` | {field['type']} | {note}{field['doc']}{default} |"


def _keys() -> Iterator[str]:
    yield (
        f"# The designer's keys\n\n{_NOTICE}\n\n`^` is ctrl, and `⇧` shift. "
        "`:` searches all actions by name."
    )
    for group, actions in groupby(ACTIONS, lambda action: action.group):
        yield f"\n## {group}\n\n| key | |\n| --- | --- |"
        yield from (
            f"| {' '.join(f'`{key}`' for key in each.key_names.split())} | {each.title} |"
            for each in actions
        )
    yield "\n## Mouse\n\n| gesture | |\n| --- | --- |"
    yield from (f"| {gesture} | {meaning} |" for gesture, meaning in MOUSE)


if __name__ == "__main__":
    for path, text in pages().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")

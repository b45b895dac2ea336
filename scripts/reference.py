"""Writes the references of units, of the kit and of the designer's keys from their declarations."""

import inspect
import json
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, get_args

from scripts import api_reference
from stackwire import Entity, Late, Model, acme, apps, compute, dns, k8s, net, ssh, traefik
from stackwire.catalogue.catalogue import Catalogue
from stackwire.catalogue.describe import FieldDescription, describe, fields_of
from stackwire_designer.tui.actions import ACTIONS, MOUSE

DOCS = Path(__file__).parents[1] / "docs"
_NOTICE = "<!-- Written by `make docs`. Edit the declarations instead. -->"


def pages() -> dict[Path, str]:
    return {
        DOCS / "unit-reference.md": "\n".join([*_units(), *_entities(), ""]),
        DOCS / "kit-reference.md": "\n".join(
            [f"# Kit reference\n\n{_NOTICE}", *api_reference.lines(), ""]
        ),
        DOCS / "keys.md": "\n".join([*_keys(), ""]),
    }


def _units() -> Iterator[str]:
    built_in = [each for each in Catalogue().units() if each.__module__.startswith("stackwire.")]
    units = list(map(describe, built_in))
    yield f"# Unit reference\n\n{_NOTICE}\n\n| unit | is |\n| --- | --- |"
    for unit in units:
        yield (
            f"| [`{unit['type']}`](#{unit['type'].replace('.', '')}) | "
            f"{unit['doc'].splitlines()[0]} |"
        )
    names = _public_names()
    for declared, unit in zip(built_in, units, strict=True):
        in_python = f"\n\nIn Python: `{names[declared]}`." if declared in names else ""
        yield f"\n## {unit['type']}\n\n{unit['doc']}{in_python}"
        for heading, fields in (
            ("input", unit["inputs"]),
            ("arg", unit["args"]),
            ("output", unit["outputs"]),
        ):
            yield from _table(heading, fields)
    yield "\n## Records\n\nThe types of nested args."
    for name, fields in sorted(
        {name: fields for unit in units for name, fields in unit["records"].items()}.items()
    ):
        yield f"\n### {name}"
        yield from _table("field", fields)


def _entities() -> Iterator[str]:
    yield "\n## Entities\n\nWhat travels on wires. One fits every input that takes a base of it."
    entities = {each: name for each, name in _public_names().items() if issubclass(each, Entity)}
    for entity, class_name in sorted(entities.items(), key=lambda item: item[0].entity_type):
        base: Any = entity.__base__
        kinship = f", a `{base.entity_type}`" if base in entities else ""
        doc = inspect.cleandoc(entity.__doc__ or "")
        yield f"\n### Entity {entity.entity_type}\n\n`{class_name}`{kinship}. {doc}".rstrip()
        inherited = base.model_fields if base in entities else {}
        own = [field for field in _marking_late(entity) if field["name"] not in inherited]
        yield from _table("field", own)
    yield "\n### ServicePort"
    yield from _table("field", list(_marking_late(k8s.ServicePort)))


def _public_names() -> dict[Any, str]:
    return {
        value: f"{package.__name__}.{name}"
        for package in (acme, compute, dns, k8s, net, ssh, traefik, apps)
        for name in package.__all__
        if isinstance(value := getattr(package, name), type)
    }


def _marking_late(model: type[Model]) -> Iterator[FieldDescription]:
    late_rule = get_args(Late)[-1]
    for field in fields_of(model):
        is_late = late_rule in model.model_fields[field["name"]].metadata
        yield {**field, "type": f"{field['type']}, late"} if is_late else field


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
        "`:` finds any of them by name."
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
        path.write_text(text, encoding="utf-8")

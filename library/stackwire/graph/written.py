"""Args as a graph file would hold them."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from stackwire.catalogue.shapes import FixedValues, RecordField, RecordOf
from stackwire.contract.secret import Secret
from stackwire.values.tree import to_tree


def as_written(value: object) -> Any:
    """Return what a graph file would hold for a value. A secret with no source stays as it is."""
    if isinstance(value, BaseModel):
        return _fields_as_written(value)
    if isinstance(value, dict):
        return {key: as_written(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_written(item) for item in value]
    if isinstance(value, Secret) and value.source:
        return {value.source.kind: value.source.name}
    return str(value) if isinstance(value, Path) else to_tree(value)


def _fields_as_written(model: BaseModel) -> Any:
    if model.__pydantic_root_model__:
        return as_written(dict(model)["root"])
    fields = {field.name: field for field in RecordOf(type(model)).fields.values()}
    return {
        fields[name].key if name in fields else name: as_written(value)
        for name, value in model
        if name in model.model_fields_set or (name in fields and _is_tag(fields[name]))
    }


def _is_tag(field: RecordField) -> bool:
    """Whether it has one possible value, which tells its record from others in a union."""
    return isinstance(field.shape, FixedValues) and len(field.shape.values) == 1

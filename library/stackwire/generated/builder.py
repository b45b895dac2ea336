"""What all generated units have in common."""

import operator
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from types import new_class
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, Field, GetPydanticSchema
from pydantic_core import core_schema

import stackwire
from stackwire import Args, Entity, Invalid, Late, Model, Secret, Unit
from stackwire.catalogue.definitions import Definition
from stackwire.catalogue.shapes import SECRET_KEYS
from stackwire.contract.modules import import_location
from stackwire.contract.secret import MayBeSensitive
from stackwire.generated.schema import (
    FieldSchema,
    Records,
    RecordSchema,
    Type,
    holds_secrets,
    python_name,
)

# MERGED stackwire.generated.bases: What all generated units have in common.


T = TypeVar("T")


class GeneratedUnit(Unit, type="stackwire.generated"):
    """The base of the units that are built from a definition."""

    generated_from: ClassVar[Definition]
    details: ClassVar[dict[str, Any]]
    """The definition's body."""


class DataArgs(stackwire.Args):
    holds_data: bool = True
    """Whether replacing or dropping it may lose data, and so needs `--allow-data-loss`."""


def subclass(base: type[T], name: str, namespace: Mapping[str, Any], **keywords: Any) -> type[T]:
    """Return a class as `class NAME(BASE, **keywords)` would."""
    whole = {"__module__": base.__module__, "__is_generated__": True, **namespace}
    return new_class(name, (base,), keywords, lambda body: body.update(whole))


def outputs_of(**entities: type[Entity]) -> type[stackwire.Outputs]:
    return subclass(stackwire.Outputs, "Outputs", {"__annotations__": entities})


def declare_unit(
    base: type[GeneratedUnit],
    definition: Definition,
    details: dict[str, Any],
    parts: Mapping[str, Any],
    **keywords: Any,
) -> type[Unit]:
    """Return a definition's unit, given its `Args`, `Inputs` and `Outputs`."""
    namespace = {
        "__doc__": "\n\n".join(filter(None, [definition.summary, details.get("doc")])),
        "generated_from": definition,
        "details": details,
        **parts,
    }
    return subclass(base, definition.type, namespace, type=definition.type, **keywords)


# MERGED stackwire.generated.building: Chooses the way in which a definition becomes a unit.


# Each is imported only by the graphs that use it.
_BUILDERS = {
    "provider": "stackwire.generated.providers:settings_unit",
    "resource": "stackwire.generated.providers:resource_unit",
    "data": "stackwire.generated.providers:resource_unit",
    "crd": "stackwire.generated.crds:crd_unit",
    "chart": "stackwire.generated.charts:chart_unit",
}


def build_unit(definition: Definition) -> type[Unit]:
    try:
        unit: type[Unit] = import_location(_BUILDERS[definition.kind])(definition)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise Invalid(
            f"the schema of '{definition.type}' is damaged: {type(error).__name__}: {error}",
            "Restore its file in schemas/, or run `stackwire add` for it again.",
        ) from error
    return unit


# MERGED stackwire.generated.models: Turns records into pydantic models: strict ones for args, and lenient ones for results.


M = TypeVar("M", bound=BaseModel)

_SCALARS: dict[str, Any] = {
    "text": str,
    "int": int,
    "number": int | float,
    "bool": bool,
    "any": Any,
}
_UNCHECKED = GetPydanticSchema(lambda *_: core_schema.any_schema())
NULL_VALUE_ERROR = Invalid(
    "a null would be dropped on the way to Helm, and the chart's default would stay",
    "Leave it out to get that default, or give a value that the chart takes for none.",
)


@dataclass(frozen=True)
class ModelBuilder:
    """Makes the models of one unit."""

    unit_type: str
    records: Records
    is_late: bool = False
    """Whether any value may be one that only a deploy can tell."""
    is_result: bool = False
    """Whether the values come from the source, and so are never refused."""
    takes_secrets: bool = False
    """Whether a secret may stand for a text that is not sensitive."""
    is_chart: bool = False
    """Whether only the templates can tell which values go into a Secret."""
    _made: dict[object, type[Model]] = field(default_factory=dict, compare=False)

    def model(self, name: str, base: type[M], record: RecordSchema, **keywords: Any) -> type[M]:
        """Return a subclass with the record's fields, except those that the base has."""
        fields = {
            key: each
            for key, each in record["fields"].items()
            if key not in base.model_fields and (self.is_result or not each.get("read_only"))
        }
        namespace: dict[str, Any] = {
            "__qualname__": f"{self.unit_type}.{name}",
            "__fields_sent__": fields,
            "__annotations__": {},
            "model_config": {"extra": "allow"} if record.get("open") else {},
        }
        for key, each in fields.items():
            annotation = self._of_field(each)
            if issubclass(base, Args) and (self.is_chart or holds_secrets(each, self.records)):
                annotation = Annotated[annotation, MayBeSensitive]
            namespace["__annotations__"][python_name(key)] = annotation
            namespace[python_name(key)] = Field(
                ... if each.get("required") and not self.is_result else None,
                alias=None if python_name(key) == key else key,
                description=each.get("doc", ""),
            )
        with warnings.catch_warnings(action="ignore"):  # A field may be called `schema` or `copy`.
            return subclass(base, name, namespace, **keywords)

    def _of_field(self, schema: FieldSchema) -> Any:
        annotation: Any = Secret
        if not schema.get("sensitive"):
            annotation = self._of(schema["type"])
        elif not (self.is_result or schema["type"] == "text"):
            annotation = replace(self, takes_secrets=True)._of(schema["type"])
        elif self.is_result:
            annotation = _as_secrets(schema["type"])
        if self.is_result:
            return Annotated[annotation | None, _UNCHECKED]
        if schema.get("takes_one") and not schema.get("sensitive"):
            annotation = annotation | self._of(schema["type"][1])
        if schema.get("is_single"):
            annotation = Annotated[annotation, Field(max_length=1)]
        annotation = self._late(annotation if schema.get("required") else annotation | None)
        return Annotated[annotation, NULL_VALUE_ERROR] if schema.get("has_preset") else annotation

    def _of(self, kind: Type) -> Any:
        match kind:
            case "text" if self.takes_secrets:
                return str | Secret
            case str():
                return _SCALARS[kind]
            case ["enum", *values]:
                return Literal[tuple(values)]
            case ["list" | "set" as sort, item]:
                items: Any = self._late(self._of(item))
                plain = list[items]
                return Annotated[plain, AfterValidator(_as_set)] if sort == "set" else plain
            case ["map", value]:
                entries: Any = self._late(self._of(value))
                return dict[str, entries]
            case ["or", *members]:
                return reduce(operator.or_, map(self._of, members))
            case ["hint", usual]:
                annotation = self._of(usual)
                return Annotated[annotation | Any, _only_checked_if(annotation, _test_for(usual))]
            case ["record", name]:
                return self._record(name)
        raise ValueError(f"{kind!r} is no type")

    def _record(self, name: str) -> type[Model]:
        key = name, self.takes_secrets
        if key not in self._made:
            self._made[key] = self.model(name, Model, self.records[name])
        return self._made[key]

    def _late(self, annotation: Any) -> Any:
        late: Any = Late
        return late[annotation] if self.is_late else annotation


def _as_secrets(kind: Type) -> Any:
    """Return the type of a sensitive result, in which every single value is a secret."""
    match kind:
        case ["list" | "set", item]:
            items: Any = _as_secrets(item)
            return list[items]
        case ["map", _] | ["record", _]:
            return dict[str, Secret | Any]
    return Secret


def _as_set(items: list[Any]) -> list[Any]:
    """Put a set's items in one order, so that to write them in another changes nothing."""
    distinct = (item for index, item in enumerate(items) if item not in items[:index])
    return sorted(distinct, key=repr)


def _test_for(usual: Type) -> Callable[[Any], bool]:
    """Return what tells the values that must be read as the usual type: records, and secrets."""
    if usual == "text":
        return lambda value: (
            isinstance(value, dict) and [*value] in [[each] for each in SECRET_KEYS]
        )
    return lambda value: isinstance(value, dict) and usual[0] == "record"


def _only_checked_if(annotation: Any, is_meant: Callable[[Any], bool]) -> GetPydanticSchema:
    def validate(value: Any, check: Callable[[Any], Any]) -> Any:
        return check(value) if is_meant(value) else value

    wrapped = partial(core_schema.no_info_wrap_validator_function, validate)
    return GetPydanticSchema(lambda _, generate: wrapped(generate(annotation)))

"""Builds unit classes, and the pydantic models of their args and results, from definitions."""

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
from stackwire.catalogue.shapes import SECRET_KEYS, WRITTEN_NULL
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

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

_SCALARS: dict[str, Any] = {
    "text": str,
    "int": int,
    "number": int | float,
    "bool": bool,
    "any": Any,
}
_UNCHECKED = GetPydanticSchema(lambda *_: core_schema.any_schema())

# The builder for each kind of definition. Each is imported only when a graph uses it.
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
            f"the schema of '{definition.type}' is corrupt: {type(error).__name__}: {error}",
            "Restore the unit's file in schemas/, or run `stackwire add` again.",
        ) from error
    return unit


class GeneratedUnit(Unit, type="stackwire.generated"):
    """The base class of units that are generated from a provider's schema, a CRD or a chart."""

    generated_from: ClassVar[Definition]
    details: ClassVar[dict[str, Any]]
    """The parsed JSON body of the unit's definition."""


class DataArgs(stackwire.Args):
    holds_data: bool = True
    """Whether replacing or deleting the resource may lose data, and so needs
    `--allow-data-loss`.
    """


def subclass(base: type[T], name: str, namespace: Mapping[str, Any], **keywords: Any) -> type[T]:
    """Create a class at run time, as the statement `class NAME(BASE, **keywords)` would."""
    attributes = {"__module__": base.__module__, "__is_generated__": True, **namespace}
    return new_class(name, (base,), keywords, lambda body: body.update(attributes))


def outputs_of(**entities: type[Entity]) -> type[stackwire.Outputs]:
    return subclass(stackwire.Outputs, "Outputs", {"__annotations__": entities})


def declare_unit(
    base: type[GeneratedUnit],
    definition: Definition,
    details: dict[str, Any],
    parts: Mapping[str, Any],
    **keywords: Any,
) -> type[Unit]:
    """Create the unit class for a definition. `parts` holds its `Args`, `Inputs` and `Outputs`."""
    namespace = {
        "__doc__": "\n\n".join(filter(None, [definition.summary, details.get("doc")])),
        "generated_from": definition,
        "details": details,
        **parts,
    }
    return subclass(base, definition.type, namespace, type=definition.type, **keywords)


@dataclass(frozen=True)
class ModelBuilder:
    """Builds the pydantic models of one generated unit: strict for args, lenient for results."""

    unit_type: str
    records: Records
    is_late: bool = False
    """Whether fields accept unknown values, which are known only after a deploy."""
    is_result: bool = False
    """Whether the model holds results from the provider or cluster, which are not validated."""
    takes_secrets: bool = False
    """Whether string fields accept a secret even if the schema does not mark them sensitive."""
    is_chart: bool = False
    """Whether the model holds Helm values, any of which the chart may put into a Secret."""
    _cache: dict[object, type[Model]] = field(default_factory=dict, compare=False)

    def model(self, name: str, base: type[M], record: RecordSchema, **keywords: Any) -> type[M]:
        """Return a subclass of `base` with those fields of the record schema that `base` lacks."""
        fields = {
            key: schema
            for key, schema in record["fields"].items()
            if key not in base.model_fields and (self.is_result or not schema.get("read_only"))
        }
        namespace: dict[str, Any] = {
            "__qualname__": f"{self.unit_type}.{name}",
            "__fields_sent__": fields,
            "__annotations__": {},
            "model_config": {"extra": "allow"} if record.get("open") else {},
        }
        for key, schema in fields.items():
            annotation = self._field_annotation(schema)
            if self.is_chart and not issubclass(base, Args):
                check = _only_checked_if(annotation, lambda value: value != WRITTEN_NULL)
                annotation = Annotated[annotation, check, WRITTEN_NULL]
            if issubclass(base, Args) and (self.is_chart or holds_secrets(schema, self.records)):
                annotation = Annotated[annotation, MayBeSensitive]
            namespace["__annotations__"][python_name(key)] = annotation
            namespace[python_name(key)] = Field(
                ... if schema.get("required") and not self.is_result else None,
                alias=None if python_name(key) == key else key,
                description=schema.get("doc", ""),
            )
        with warnings.catch_warnings(action="ignore"):  # A field may be called `schema` or `copy`.
            return subclass(base, name, namespace, **keywords)

    def _field_annotation(self, schema: FieldSchema) -> Any:
        annotation: Any = Secret
        if not schema.get("sensitive"):
            annotation = self._annotation(schema["type"])
        elif not (self.is_result or schema["type"] == "text"):
            annotation = replace(self, takes_secrets=True)._annotation(schema["type"])
        elif self.is_result:
            annotation = _as_secrets(schema["type"])
        if self.is_result:
            return Annotated[annotation | None, _UNCHECKED]
        if schema.get("takes_one") and not schema.get("sensitive"):
            annotation = annotation | self._annotation(schema["type"][1])
        if schema.get("is_single"):
            annotation = Annotated[annotation, Field(max_length=1)]
        return self._late(annotation if schema.get("required") else annotation | None)

    def _annotation(self, kind: Type) -> Any:
        match kind:
            case "text" if self.takes_secrets:
                return str | Secret
            case str():
                return _SCALARS[kind]
            case ["enum", *values]:
                return Literal[tuple(values)]
            case ["list" | "set" as container, item]:
                items: Any = self._late(self._annotation(item))
                plain = list[items]
                return Annotated[plain, AfterValidator(_as_set)] if container == "set" else plain
            case ["map", value]:
                entries: Any = self._late(self._annotation(value))
                return dict[str, entries]
            case ["or", *members]:
                return reduce(operator.or_, map(self._annotation, members))
            case ["hint", hinted]:
                annotation = self._annotation(hinted)
                return Annotated[
                    annotation | Any, _only_checked_if(annotation, _needs_validation(hinted))
                ]
            case ["record", name]:
                return self._record(name)
        raise ValueError(f"{kind!r} is not a schema type")

    def _record(self, name: str) -> type[Model]:
        key = name, self.takes_secrets
        if key not in self._cache:
            self._cache[key] = self.model(name, Model, self.records[name])
        return self._cache[key]

    def _late(self, annotation: Any) -> Any:
        late: Any = Late
        return late[annotation] if self.is_late else annotation


def _as_secrets(kind: Type) -> Any:
    """Return the annotation for a sensitive result, in which every scalar is a `Secret`."""
    match kind:
        case ["list" | "set", item]:
            items: Any = _as_secrets(item)
            return list[items]
        case ["map", _] | ["record", _]:
            return dict[str, Secret | Any]
    return Secret


def _as_set(items: list[Any]) -> list[Any]:
    """Remove duplicates and sort the items, so that reordering a set causes no change."""
    distinct = (item for index, item in enumerate(items) if item not in items[:index])
    return sorted(distinct, key=repr)


def _needs_validation(hinted: Type) -> Callable[[Any], bool]:
    """Return a predicate for the values that must be parsed as the hinted type.

    Those values are records and references to secrets. All other values pass unchecked.
    """
    if hinted == "text":
        return lambda value: isinstance(value, dict) and [*value] in [[key] for key in SECRET_KEYS]
    return lambda value: isinstance(value, dict) and hinted[0] == "record"


def _only_checked_if(annotation: Any, predicate: Callable[[Any], bool]) -> GetPydanticSchema:
    def validate(value: Any, check: Callable[[Any], Any]) -> Any:
        return check(value) if predicate(value) else value

    wrapped = partial(core_schema.no_info_wrap_validator_function, validate)
    return GetPydanticSchema(lambda _, generate: wrapped(generate(annotation)))

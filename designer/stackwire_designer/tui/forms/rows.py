"""A declaration and its data, as the rows of a form."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from stackwire import Invalid, Secret
from stackwire._describe import fields_of, type_in_words
from stackwire._files import BadText
from stackwire._graph.editing import written
from stackwire._graph.nodes import Plain, parse
from stackwire._graph.writing import flow_text

RowPath = tuple[str | int, ...]
Kind = Literal["value", "record", "list", "map", "add"]


@dataclass(frozen=True)
class Row:
    path: RowPath
    label: str
    depth: int
    annotation: Any
    value: Any = None
    default: Any = None
    required: bool = False
    doc: str = ""
    adds_to: Literal["list", "map"] | None = None

    @property
    def choices(self) -> list[Any]:
        return alternatives(self.annotation)

    @property
    def takes_secret(self) -> bool:
        return Secret in self.choices

    @property
    def options(self) -> list[str]:
        """If it takes nothing but these."""
        if self.choices == [bool]:
            return ["true", "false"]
        literals = [get_args(each) for each in self.choices if get_origin(each) is Literal]
        return (
            [str(word) for words in literals for word in words]
            if len(literals) == len(self.choices)
            else []
        )

    @property
    def kind(self) -> Kind:
        """What the value is, where the field takes several things. Without one, the first that it takes."""
        if self.adds_to:
            return "add"
        shapes = [_shape(each) for each in self.choices]
        if isinstance(self.value, dict) and not (
            self.takes_secret and {*self.value} & {"secret", "env", "file"}
        ):
            return "record" if "record" in shapes else "map"
        if isinstance(self.value, list):
            return "list"
        return shapes[0] if self.value is None else "value"

    @property
    def help(self) -> str:
        return f"{self.doc}\n{type_in_words(self.annotation)}{', required' * self.required}".strip()


def alternatives(annotation: Any) -> list[Any]:
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return alternatives(members[0])
    if origin in (Union, UnionType):
        return [
            each for member in members if member is not NoneType for each in alternatives(member)
        ]
    return [annotation]


def record_rows(model: type[BaseModel], data: Any, path: RowPath, depth: int) -> list[Row]:
    given = data if isinstance(data, dict) else {}
    rows = [
        Row(
            (*path, each["name"]),
            each["name"],
            depth,
            model.model_fields[each["name"]].annotation,
            given.get(each["name"]),
            each["default"],
            each["required"],
            each["doc"],
        )
        for each in fields_of(model)
    ]
    unknown = [
        Row((*path, key), key, depth, Any, value)
        for key, value in given.items()
        if key not in model.model_fields
    ]
    return rows + unknown


def unfolded(rows: list[Row], opened: Collection[RowPath]) -> Iterator[Row]:
    for row in rows:
        yield row
        if row.path in opened and row.kind not in ("value", "add"):
            yield from unfolded(_children(row), opened)


def shown(value: Any) -> str:
    return value if isinstance(value, str) and "\n" not in value else flow_text(value)


def typed(text: str, annotation: Any) -> Any:
    """What the user means by a line: brackets start a list or a map only where the field takes one."""
    choices = alternatives(annotation)
    if not text:
        return None
    shapes = {"map" if each is Secret else _shape(each) for each in choices}
    openers = '"' + "[" * ("list" in shapes) + "{" * bool(shapes & {"map", "record"})
    if text[0] in ('"[{' if Any in choices else openers):
        try:
            return written(parse(text, [])[0])
        except (BadText, IndexError) as error:
            if choices[0] is str:
                return text
            raise Invalid(
                getattr(error, "cause", "this is empty"), "Check its brackets and quotes."
            ) from None
    return text if choices[0] is str and int not in choices else Plain(text)


def _shape(annotation: Any) -> Kind:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return "record"
    return (
        "list"
        if get_origin(annotation) is list
        else "map"
        if get_origin(annotation) is dict
        else "value"
    )


def _children(row: Row) -> list[Row]:
    own = next((each for each in row.choices if _shape(each) == row.kind), None)
    if row.kind == "record" and own:
        return record_rows(own, row.value, row.path, row.depth + 1)
    element = get_args(own)[-1] if own else Any
    entries = (
        list(enumerate(row.value or ())) if row.kind == "list" else list((row.value or {}).items())
    )
    children = [
        Row(
            (*row.path, key),
            "-" if row.kind == "list" else str(key),
            row.depth + 1,
            element,
            value,
            doc=row.doc,
        )
        for key, value in entries
    ]
    adds_to: Literal["list", "map"] = "list" if row.kind == "list" else "map"
    return [
        *children,
        Row(
            (*row.path, len(entries)), "+ add", row.depth + 1, element, doc=row.doc, adds_to=adds_to
        ),
    ]

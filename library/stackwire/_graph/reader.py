"""Reads nodes as a pydantic model, and turns each failure into a problem with a line."""

import re
from collections.abc import Iterable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from stackwire._errors import Invalid, Problem, suggest
from stackwire._graph.nodes import Mapping, Node, Scalar, Sequence
from stackwire._secret import Secret

M = TypeVar("M", bound=BaseModel)
Location = tuple[str | int, ...]

_EXPECTED = {
    "string": "text",
    "path": "a path",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "list": "a list, like [a, b]",
    "dict": "a map, like {name: value}",
    "model": "a map, like {name: value}",
}


class Reader:
    """Collects the problems of one file."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.problems: list[Problem] = []

    def report(self, line: int, cause: str, remedy: str) -> None:
        self.problems.append(Problem(self.file, line, cause, remedy))

    def reject(self, error: Invalid, node: Node, path: str, line: int) -> None:
        _, path, line = _descend(node, error.at, path, line)
        self.report(line, f"{path}: {error.cause}" if path else error.cause, error.remedy)

    def mapping(
        self, node: Node | None, path: str, allowed: Iterable[str] | None = None
    ) -> Mapping:
        """The node as a map, which is empty if the node is blank or wrong."""
        if node is None or node.is_null:
            return Mapping()
        if not isinstance(node, Mapping):
            self.report(
                node.line, f"{path} must be a map", "Write `name: value` pairs, indented below it."
            )
            return Mapping(start=node.start)
        if allowed is not None:
            for name in node.keys.keys() - allowed:
                cause = f"{path} has no key {name!r}"
                self.report(node.keys[name].line, cause, suggest(name, allowed))
        return node

    def model(self, model: type[M], node: Node | None, path: str, line: int) -> M | None:
        node = Mapping() if node is None or node.is_null else node
        try:
            return model.model_validate(self._data(node, model, path))
        except ValidationError as failure:
            for error in _most_telling(failure.errors(), node):
                self.reject(_explain(error, node), node, path, line)
            return None

    def _data(self, node: Node, annotation: Any, path: str) -> Any:
        choices = _choices(annotation)
        if isinstance(node, Scalar):
            return _scalar(node, choices)
        if isinstance(node, Sequence):
            element = next((get_args(each)[0] for each in choices if get_origin(each) is list), Any)
            return [
                self._data(item, element, f"{path}[{index}]")
                for index, item in enumerate(node.items)
            ]
        assert isinstance(node, Mapping)
        is_secret = (
            Secret in choices
            and len(node.values) == 1
            and {*node.values} <= {"secret", "env", "file"}
        )
        for choice in () if is_secret else choices:
            if isinstance(choice, type) and issubclass(choice, BaseModel):
                fields = choice.model_fields
                self.mapping(node, path, fields)
                given = {
                    name: value
                    for name in node.values
                    if name in fields and (value := node.get(name))
                }
                return {
                    name: self._data(value, fields[name].annotation, _join(path, name))
                    for name, value in given.items()
                }
        other = str if Secret in choices else Any
        element = next((get_args(each)[1] for each in choices if get_origin(each) is dict), other)
        return {
            name: self._data(value, element, _join(path, name))
            for name, value in node.values.items()
        }


def _choices(annotation: Any) -> list[Any]:
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _choices(members[0])
    if origin in (Union, UnionType):
        return [choice for member in members for choice in _choices(member)]
    return [type(member) for member in members] if origin is Literal else [annotation]


def _scalar(node: Scalar, choices: list[Any]) -> Any:
    """The source text, unless the field takes the type that YAML would give it."""
    if not node.plain:
        return node.text
    if node.is_null and (NoneType in choices or Any in choices):
        return None
    if Any in choices and re.fullmatch(r"0[0-7]{1,20}", node.text):
        return int(node.text, 8)  # Free-form data is read as kubectl reads it: 0644 is a file mode.
    value = _core_value(node.text)
    return value if Any in choices or type(value) in choices else node.text


def _core_value(text: str) -> object:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"[-+]?[0-9]{1,30}", text):
        return int(text)
    if re.fullmatch(r"[-+]?([0-9]{1,30}\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?", text):
        return float(text)
    return text


def untyped(node: Node) -> Any:
    """Plain data for a node that no declaration describes."""
    return Reader("")._data(node, Any, "")


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _descend(
    node: Node, location: Location, path: str = "", line: int = 0
) -> tuple[Node, str, int]:
    """Follow an error's location, skipping the steps that pydantic adds for the members of a union."""
    for step in location:
        if isinstance(node, Mapping) and isinstance(step, str) and step in node.values:
            line, path, node = node.keys[step].line, _join(path, step), node.values[step]
        elif isinstance(node, Sequence) and isinstance(step, int) and step < len(node.items):
            line, path, node = node.items[step].line, f"{path}[{step}]", node.items[step]
    return node, path, line


def _is_wrong_shape(error: ErrorDetails) -> bool:
    return error["type"].endswith(("_type", "_parsing"))


def _most_telling(errors: list[ErrorDetails], root: Node) -> Iterable[ErrorDetails]:
    """A union fails once for each member. Keep the failure of the member that the user meant."""
    best: dict[tuple[str, object], ErrorDetails] = {}
    for error in errors:
        node, path, _ = _descend(root, error["loc"])
        place = path, error["loc"][-1] if error["type"] == "missing" else None
        if place not in best or (_is_wrong_shape(best[place]) and _fits_better(error, node)):
            best[place] = error
    for (path, _), error in best.items():
        deeper = any(
            other.startswith((f"{path}.", f"{path}[")) or (other == path and key)
            for other, key in best
        )
        if not (deeper and _is_wrong_shape(error)):
            yield error


def _fits_better(error: ErrorDetails, node: Node) -> bool:
    return not _is_wrong_shape(error) and not isinstance(node, Sequence)


def _explain(error: ErrorDetails, root: Node) -> Invalid:
    location, kind, context = error["loc"], error["type"], error.get("ctx", {})
    if isinstance(raised := context.get("error"), Invalid):
        return Invalid(raised.cause, raised.remedy, (*location, *raised.at))
    if kind == "missing":
        return Invalid(
            f"'{location[-1]}' is required", f"Add `{location[-1]}:` with a value.", location
        )
    node = _descend(root, location)[0]
    found = (
        repr(node.text[:60])
        if isinstance(node, Scalar)
        else "a map"
        if isinstance(node, Mapping)
        else "a list"
    )
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        return Invalid(f"{found} is not a choice", f"Choose from: {', '.join(choices)}.", location)
    if _is_wrong_shape(error) and (expected := _EXPECTED.get(kind.partition("_")[0])):
        quoting = (
            " Text that holds ': ' or starts with a bracket needs quotes."
            if expected == "text"
            else ""
        )
        return Invalid(
            f"{found} is the wrong kind of value", f"Write {expected}.{quoting}", location
        )
    rule = re.sub(
        r"^(Input|String|List|Dictionary) should|^Value error,", "It should", error["msg"]
    )
    return Invalid(f"{found} is not allowed", f"{rule.removesuffix(', not 0')}.", location)

"""Reads the strings that document a model's fields."""

import ast
import inspect
from functools import cache
from itertools import pairwise
from textwrap import dedent

from pydantic import BaseModel


@cache
def field_docs(model: type[BaseModel]) -> dict[str, str]:
    """Return the string below each field, by the field's name.

    Pydantic can do this too, but it would parse the source at every import.
    """
    docs: dict[str, str] = {}
    for base in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        if vars(base).get("__is_generated__"):
            continue  # It has no source, and to look for one is slow.
        try:
            [definition] = ast.parse(dedent(inspect.getsource(base))).body
        except (OSError, TypeError):
            continue
        docs |= docs_in(getattr(definition, "body", []))
    return docs


def docs_in(body: list[ast.stmt]) -> dict[str, str]:
    """Return the string below each assignment in the body of a class or a module."""
    docs = {}
    for statement, following in pairwise(body):
        if name := _assigned_name(statement):
            match following:
                case ast.Expr(value=ast.Constant(value=str(doc))):
                    docs[name] = " ".join(doc.split())
    return docs


def _assigned_name(statement: ast.stmt) -> str | None:
    match statement:
        case ast.AnnAssign(target=ast.Name(id=name)) | ast.Assign(targets=[ast.Name(id=name)]):
            return name
    return None

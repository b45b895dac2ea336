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
    docs = {}
    for base in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        try:
            [definition] = ast.parse(dedent(inspect.getsource(base))).body
        except (OSError, TypeError):
            continue
        for statement, following in pairwise(getattr(definition, "body", [])):
            if name := _field_name(statement):
                match following:
                    case ast.Expr(value=ast.Constant(value=str(doc))):
                        docs[name] = " ".join(doc.split())
    return docs


def _field_name(statement: ast.stmt) -> str | None:
    match statement:
        case ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return None
